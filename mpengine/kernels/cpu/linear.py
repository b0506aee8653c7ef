"""The product with a packed weight, fused with its bias, activation and residual."""

from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.elementary import activate
from mpengine.kernels.cpu.formats import (
    BF16,
    FP16,
    KEPT_CHANNELS,
    LANES,
    OFFSET,
    PANEL,
    STEP_BYTES,
    STEP_WORDS,
    TILE_ROWS,
)
from mpengine.kernels.cpu.intrinsics import at
from mpengine.kernels.cpu.jit import Bytes, Floats, Kernel, helper
from mpengine.kernels.cpu.prepare import round_to_bfloats
from mpengine.kernels.cpu.rowwise import fetch_rows, padded
from mpengine.kernels.cpu.tile import ONE_PASS_ROWS, STREAMING, panel_tile

_STREAM_AHEAD = 8192  # bytes between the prefetch and the load, when weights are read once
_KEPT_BYTES = (KEPT_CHANNELS + 1) * 2 * PANEL
_CHUNK_BYTES = 34000  # weights that stay in the L1 cache while several tiles use them


@helper
def _finish_row(
    sums: Floats, is_integer: bool, row_scale: Floats, scales: Floats, has_bias: bool, bias: Floats,
    activation: int, has_residual: int, residual: Floats,
) -> None:  # fmt: skip
    """A panel's width of it. Float sums have started from their bias."""
    for i in range(0, PANEL, LANES):
        y = v.load(sums, i)
        if is_integer:
            y = y * (v.load(scales, i) * row_scale[0])
            y = y + v.load(bias, i) if has_bias else y
        y = activate(activation, y)
        v.store(sums, i, y + v.load(residual, i) if has_residual else y)


def linear(format: int, is_screen: bool = False) -> Kernel:
    """A screen has no bias, but adds a small fp16 product: `features` by `kept`."""
    step_bytes, step_words, is_integer = STEP_BYTES[format], STEP_WORDS[format], OFFSET[format] > 0

    def kernel(
        task: int, tasks: int, rows: int, steps: int, panels: int, out: Floats, x: Floats,
        weights: Bytes, bias: Floats, activation: int, residual: Floats, has_residual: int,
        features: Floats, kept: Bytes, copy_rows: int, rounded: Floats, width: int,
        scales: Floats, zeros: Floats,
    ) -> None:  # fmt: skip
        """A task is a run of panels, which is one stream of memory.

        Given a `width`, the result goes to `rounded` in bf16, ready for the next product.
        `out` then only holds a panel for each task.
        """
        x_stride = padded(steps * step_words + is_integer)
        out_stride, rounded_stride = PANEL if width else panels * PANEL, padded((width + 1) // 2)
        x = at(x, task * copy_rows * x_stride)  # each task may have a copy of its own
        row_scales = at(x, steps * step_words)
        tiles = (rows + TILE_ROWS - 1) // TILE_ROWS
        tile_width = PANEL + STREAMING * (tiles == 1)
        if tiles > 1:  # with few, the next chunk arrives so soon that both must fit
            chunk = _CHUNK_BYTES // (2 if tiles <= 4 else 1) // step_bytes
        else:  # narrow registers take several passes, which must not each stride through memory
            chunk = steps if rows <= ONE_PASS_ROWS else max(1, _STREAM_AHEAD // step_bytes)
        chunks = (steps + chunk - 1) // chunk
        chunk = (steps + chunks - 1) // chunks  # even, so that memory works at one pace
        for panel in range(panels * task // tasks, panels * (task + 1) // tasks):
            column = panel * PANEL
            own = at(out, task * rows * PANEL if width else column)
            target = at(rounded, column // 2)
            fetch_rows(at(scales, column), 0, is_integer, PANEL, False)
            fetch_rows(at(bias, column), 0, is_integer and not is_screen, PANEL, False)
            for first_step in range(0, steps, chunk):
                w = at(weights, (panel * steps + first_step) * step_bytes)
                count, end = min(chunk, steps - first_step), 0
                # Each tile fetches its share of the next chunk, so that memory is never idle.
                share = step_bytes // tiles
                ahead = at(w, _STREAM_AHEAD if tiles == 1 else chunk * step_bytes)
                for tile in range(tiles):
                    row, end = end, rows * (tile + 1) // tiles
                    sums, added = at(own, row * out_stride), at(residual, row * out_stride + column)
                    start, stride = sums, out_stride
                    if not first_step:
                        start, stride = zeros if is_integer else at(bias, column), 0
                        if width:
                            later = at(target, row * rounded_stride)
                            fetch_rows(later, rounded_stride, end - row, PANEL // 2, True)
                        else:
                            fetch_rows(sums, out_stride, end - row, PANEL, True)
                    is_last = first_step + count == steps
                    if has_residual and is_last:
                        fetch_rows(added, out_stride, end - row, PANEL, False)
                    panel_tile(
                        format, end - row, tile_width,
                        at(x, row * x_stride + first_step * step_words), x_stride,
                        w, step_bytes, count, start, stride, sums, out_stride,
                        at(ahead, count * step_bytes * tile // tiles), share,
                    )  # fmt: skip
                    if not is_last:
                        continue
                    for r in range(row, end if is_integer or activation or has_residual else 0):
                        _finish_row(
                            at(own, r * out_stride), is_integer, at(row_scales, r * x_stride),
                            at(scales, column), not is_screen, at(bias, column), activation,
                            has_residual, at(residual, r * out_stride + column),
                        )  # fmt: skip
                    if is_screen:
                        halves = at(kept, panel * _KEPT_BYTES)
                        panel_tile(
                            FP16, end - row, PANEL, at(features, row * PANEL), PANEL, halves,
                            2 * PANEL, KEPT_CHANNELS + 1, sums, out_stride, sums, out_stride,
                            at(halves, _KEPT_BYTES), 2 * PANEL,
                        )  # fmt: skip
                    for r in range(row, end if format == BF16 and width else 0):
                        floats = min(PANEL, width - column)
                        round_to_bfloats(at(own, r * PANEL), floats, at(target, r * rounded_stride))

    return Kernel(kernel, 2 * format + is_screen)
