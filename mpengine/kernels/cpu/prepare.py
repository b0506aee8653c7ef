"""Activations on their way into a product: normalised if asked, and rounded to its format."""

import numpy as np
from numpy import float32

from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.formats import BF16, DEPTH, LANES, OFFSET, STEP_WORDS
from mpengine.kernels.cpu.intrinsics import at, float_from_bits, pointer_to
from mpengine.kernels.cpu.jit import Floats, Kernel, helper
from mpengine.kernels.cpu.rowwise import ROWS_PER_TASK, fetch_rows, padded
from mpengine.kernels.cpu.target import PREFERS_BF16


@helper
def _normalise(
    x: Floats, width: int, gain: Floats, bias: Floats, epsilon: float32, out: Floats
) -> None:
    sums = squares = v.full(0)
    for i in range(0, width, LANES):
        sums += v.first(v.load(x, i), width - i, 0)
    mean = v.total(sums) / float32(width)
    for i in range(0, width, LANES):
        centred = v.first(v.load(x, i) - mean, width - i, 0)
        squares += centred * centred
    scale = float32(1) / np.sqrt(v.total(squares) / float32(width) + epsilon)
    for i in range(width):
        out[i] = (x[i] - mean) * scale * gain[i] + bias[i]


@helper
def round_row(format: int, source: Floats, count: int, target: Floats) -> None:
    """Write floats as steps of a format that is deeper than 1, with zeros to the last one's end."""
    if PREFERS_BF16 and format == BF16:
        halves, last = pointer_to(target, np.uint16), (count - 1) // LANES * LANES
        for i in range(0, last, LANES):
            v.store_bfloats(halves, i, v.load(source, i))
        v.store_bfloats(halves, last, v.first(v.load(source, last), count - last, 0))
        return
    depth, words = DEPTH[format], STEP_WORDS[format]
    for group in range((count + depth - 1) // depth):
        floats, left = at(source, group * depth), count - group * depth
        sizes, sums = v.full(1e-30), v.full(0)
        for i in range(0, depth, LANES):
            sizes = v.higher(sizes, v.magnitude(v.first(v.load(floats, i), left - i, 0)))
        largest, step = v.highest(sizes), at(target, group * words)
        inverse = float32(127) / largest
        for i in range(0, depth, LANES):
            codes = v.nearest(v.first(v.load(floats, i), left - i, 0) * inverse)
            v.store_bytes(pointer_to(step, np.uint8), i, codes)
            sums += codes
        code_sum = v.total(sums)
        is_number = code_sum == code_sum
        step[words - 2] = largest * float32(1 / 127) if is_number else code_sum
        pointer_to(step, np.int32)[words - 1] = -OFFSET[format] * np.int32(code_sum)


def prepare(format: int) -> Kernel:
    depth = DEPTH[format]

    def kernel(
        task: int, rows: int, out_width: int, out: Floats, x: Floats, width: int,
        has_norm: int, gain: Floats, bias: Floats, epsilon: int, normed: Floats, copy_rows: int,
    ) -> None:  # fmt: skip
        """With `copy_rows`, each task makes its own copy of all rows."""
        first = 0 if copy_rows else task * ROWS_PER_TASK
        end = rows if copy_rows else min(rows, first + ROWS_PER_TASK)
        for row in range(first, end):
            source = at(x, row * padded(width))
            target = at(out, (task * copy_rows + row) * padded(out_width))
            if row + 1 < end:
                fetch_rows(at(source, padded(width)), 0, 1, width, False)
                fetch_rows(at(target, padded(out_width)), 0, 1, out_width, True)
            if has_norm:
                spare = target if depth == 1 else at(normed, task * padded(width))
                _normalise(source, width, gain, bias, float_from_bits(epsilon), spare)
                source = spare
            if depth > 1:
                round_row(format, source, width, target)

    return Kernel(kernel, format)
