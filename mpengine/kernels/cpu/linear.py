"""The product with a packed weight, fused with its bias, activation and residual."""

from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.elementary import activate
from mpengine.kernels.cpu.formats import (
    DEPTH,
    FP16,
    KEPT_CHANNELS,
    LANES,
    PANEL,
    STEP_BYTES,
    STEP_WORDS,
    TILE_ROWS,
)
from mpengine.kernels.cpu.intrinsics import at
from mpengine.kernels.cpu.jit import Bytes, Floats, Kernel
from mpengine.kernels.cpu.prepare import round_row
from mpengine.kernels.cpu.rowwise import fetch_rows, padded
from mpengine.kernels.cpu.tile import STREAMING, panel_tile

_STREAM_AHEAD = 8192  # bytes between the prefetch and the load, when weights are read once
_KEPT_BYTES = (KEPT_CHANNELS + 1) * 2 * PANEL
_CHUNK_BYTES = 34000  # weights that stay in the L1 cache while several tiles use them


def linear(format: int, is_screen: bool = False) -> Kernel:
    """A screen's sums start from a small fp16 product: `features` by `kept`."""
    step_bytes, step_words, depth = STEP_BYTES[format], STEP_WORDS[format], DEPTH[format]

    def kernel(
        task: int, tasks: int, rows: int, steps: int, panels: int, out: Floats, x: Floats,
        weights: Bytes, bias: Floats, activation: int, residual: Floats, has_residual: int,
        features: Floats, kept: Bytes, copy_rows: int, rounded: Floats, width: int,
    ) -> None:  # fmt: skip
        """A task is a run of panels, which is one stream of memory.

        Given a `width`, the result goes to `rounded`, ready for the next product of this format.
        `out` then only holds a panel for each task.
        """
        x_stride, out_stride = padded(steps * step_words), PANEL if width else panels * PANEL
        rounded_stride = padded((width + depth - 1) // depth * step_words)
        x = at(x, task * copy_rows * x_stride)  # each task may have a copy of its own
        tiles = (rows + TILE_ROWS - 1) // TILE_ROWS
        tile_width = PANEL + STREAMING * (tiles == 1)
        # With few tiles the next chunk arrives so soon that both must fit.
        chunk = steps if tiles == 1 else _CHUNK_BYTES // (2 if tiles <= 4 else 1) // step_bytes
        for panel in range(panels * task // tasks, panels * (task + 1) // tasks):
            column = panel * PANEL
            own = at(out, task * rows * PANEL if width else column)
            target = at(rounded, column // depth * step_words)
            for first_step in range(0, steps, chunk):
                w = at(weights, (panel * steps + first_step) * step_bytes)
                count, end = min(chunk, steps - first_step), 0
                # Each tile fetches its share of the next chunk, so that memory is never idle.
                share = step_bytes // tiles
                ahead = at(w, _STREAM_AHEAD if tiles == 1 else count * step_bytes)
                for tile in range(tiles):
                    row, end = end, rows * (tile + 1) // tiles
                    sums = at(own, row * out_stride)
                    start, stride = (sums, out_stride) if first_step else (at(bias, column), 0)
                    if width and not first_step:
                        words = PANEL // depth * step_words
                        later = at(target, row * rounded_stride)
                        fetch_rows(later, rounded_stride, end - row, words, True)
                    elif not first_step:
                        fetch_rows(sums, out_stride, end - row, PANEL, True)
                    if has_residual and first_step + count == steps:
                        added = at(residual, row * out_stride + column)
                        fetch_rows(added, out_stride, end - row, PANEL, False)
                    if is_screen and not first_step:
                        halves = at(kept, panel * _KEPT_BYTES)
                        panel_tile(
                            FP16, end - row, PANEL, at(features, row * PANEL), PANEL, halves,
                            2 * PANEL, KEPT_CHANNELS + 1, start, 0, sums, out_stride,
                            at(halves, _KEPT_BYTES), 2 * PANEL,
                        )  # fmt: skip
                        start, stride = sums, out_stride
                    panel_tile(
                        format, end - row, tile_width,
                        at(x, row * x_stride + first_step * step_words), x_stride,
                        w, step_bytes, count, start, stride, sums, out_stride,
                        at(ahead, count * step_bytes * tile // tiles), share,
                    )  # fmt: skip
            for row in range(rows if activation or has_residual else 0):
                for i in range(row * out_stride, row * out_stride + PANEL, LANES):
                    y = activate(activation, v.load(own, i))
                    v.store(own, i, y + v.load(residual, column + i) if has_residual else y)
            for row in range(rows if depth > 1 and width else 0):
                floats = min(PANEL, width - column)
                round_row(format, at(own, row * PANEL), floats, at(target, row * rounded_stride))

    return Kernel(kernel, 2 * format + is_screen)
