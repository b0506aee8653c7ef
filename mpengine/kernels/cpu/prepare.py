"""Activations on their way into a product: normalised if asked, and rounded to its format."""

import numpy as np
from numpy import float32

from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.formats import BF16, DEPTH, INT4, INT8, LANES, OFFSET, STEP_WORDS
from mpengine.kernels.cpu.intrinsics import at, float_from_bits, pointer_to
from mpengine.kernels.cpu.jit import Floats, Kernel, helper
from mpengine.kernels.cpu.rowwise import ROWS_PER_TASK, padded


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


def prepare(format: int) -> Kernel:
    depth, words, offset = DEPTH[format], STEP_WORDS[format], OFFSET[format]

    def kernel(
        task: int, rows: int, out_width: int, out: Floats, x: Floats, width: int,
        has_norm: int, gain: Floats, bias: Floats, epsilon: int, normed: Floats, copy_rows: int,
    ) -> None:  # fmt: skip
        """With `copy_rows`, each task makes its own copy of all rows."""
        first = 0 if copy_rows else task * ROWS_PER_TASK
        for row in range(first, rows if copy_rows else min(rows, first + ROWS_PER_TASK)):
            source = at(x, row * padded(width))
            target = at(out, (task * copy_rows + row) * padded(out_width))
            if has_norm:
                spare = target if depth == 1 else at(normed, task * padded(width))
                _normalise(source, width, gain, bias, float_from_bits(epsilon), spare)
                source = spare
            if format == BF16:
                for i in range(0, width, LANES):
                    v.store_bfloats(
                        pointer_to(target, np.uint16), i, v.first(v.load(source, i), width - i, 0)
                    )
            elif format == INT8 or format == INT4:  # noqa: SIM109
                for group in range(out_width // words):
                    values, left = at(source, group * depth), width - group * depth
                    sizes, sums = v.full(1e-30), v.full(0)
                    for i in range(0, depth, LANES):
                        sizes = v.higher(
                            sizes, v.magnitude(v.first(v.load(values, i), left - i, 0))
                        )
                    largest, step = v.highest(sizes), at(target, group * words)
                    inverse = float32(127) / largest
                    for i in range(0, depth, LANES):
                        codes = v.nearest(v.first(v.load(values, i), left - i, 0) * inverse)
                        v.store_bytes(pointer_to(step, np.uint8), i, codes)
                        sums += codes
                    code_sum = v.total(sums)
                    step[words - 2] = (
                        largest * float32(1 / 127) if code_sum == code_sum else code_sum
                    )  # keeps NaN
                    pointer_to(step, np.int32)[words - 1] = -offset * np.int32(code_sum)

    return Kernel(kernel, format)
