"""Activations on their way into a product: normalised if asked, and rounded to its format."""

import numpy as np
from numpy import float32

from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.formats import (
    BF16,
    DEPTH,
    INT8,
    LANES,
    OFFSET,
    STEP_WORDS,
    TURN,
    steps_for,
)
from mpengine.kernels.cpu.intrinsics import at, float_from_bits, pointer_to
from mpengine.kernels.cpu.jit import Floats, Kernel, helper
from mpengine.kernels.cpu.rowwise import ROWS_PER_TASK, padded
from mpengine.kernels.cpu.target import PREFERS_BF16, SUMS_PAIRS

_steps_for = helper(steps_for)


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
def round_to_bfloats(source: Floats, count: int, target: Floats) -> None:
    """With zeros to the last vector's end."""
    if PREFERS_BF16:  # no other processor has the instruction
        halves, last = pointer_to(target, np.uint16), (count - 1) // LANES * LANES
        for i in range(0, last, LANES):
            v.store_bfloats(halves, i, v.load(source, i))
        v.store_bfloats(halves, last, v.first(v.load(source, last), count - last, 0))


@helper
def _balanced(x: Floats, balance: Floats, index: int, width: int) -> v.Vector:
    return v.hadamard(v.first(v.load(x, index) * v.load(balance, index), width - index, 0))


@helper
def _turn(x: Floats, balance: Floats, width: int, out: Floats) -> float32:
    """Returns the largest magnitude."""
    sizes = v.full(1e-30)
    for i in range(0, width, TURN):
        a, b = _balanced(x, balance, i, width), _balanced(x, balance, i + LANES, width)
        c, d = (
            _balanced(x, balance, i + 2 * LANES, width),
            _balanced(x, balance, i + 3 * LANES, width),
        )
        a, b, c, d = a + b, a - b, c + d, c - d
        v.store(out, i, a + c)
        v.store(out, i + LANES, b + d)
        v.store(out, i + 2 * LANES, a - c)
        v.store(out, i + 3 * LANES, b - d)
        larger = v.higher(v.magnitude(a) + v.magnitude(c), v.magnitude(b) + v.magnitude(d))
        sizes = v.higher(sizes, larger)
    return v.highest(sizes)


@helper
def _round_to_bytes(
    format: int, x: Floats, balance: Floats, width: int, spare: Floats, target: Floats
) -> None:
    depth, words, steps = DEPTH[format], STEP_WORDS[format], _steps_for(format, width)
    largest = _turn(x, balance, width, spare)
    for i in range(padded(width), steps * depth, LANES):
        v.store(spare, i, 0)
    if SUMS_PAIRS and format == INT8:  # room for each pair's sum, which halves the instructions
        sizes = v.full(largest)
        for i in range(0, padded(width), LANES):
            sizes = v.higher(sizes, v.magnitude(v.load(spare, i) + v.neighbours(v.load(spare, i))))
        largest = v.highest(sizes)
    inverse, all_codes = float32(127) / largest, float32(0)
    for index in range(steps):
        step, sums = at(target, index * words), v.full(0)
        for i in range(0, depth, LANES):
            codes = v.nearest(v.load(spare, index * depth + i) * inverse)
            v.store_bytes(pointer_to(step, np.uint8), i, codes)
            sums += codes
        code_sum = v.total(sums)
        pointer_to(step, np.int32)[words - 1] = -OFFSET[format] * np.int32(code_sum)
        all_codes += code_sum
    is_number = all_codes == all_codes
    target[steps * words] = largest * float32(1 / 127) if is_number else all_codes


def prepare(format: int) -> Kernel:
    depth = DEPTH[format]

    def kernel(
        task: int, rows: int, out_width: int, out: Floats, x: Floats, width: int,
        has_norm: int, gain: Floats, bias: Floats, epsilon: int, balance: Floats, spares: Floats,
        copy_rows: int,
    ) -> None:  # fmt: skip
        """With `copy_rows`, each task makes its own copy of all rows."""
        first = 0 if copy_rows else task * ROWS_PER_TASK
        end = rows if copy_rows else min(rows, first + ROWS_PER_TASK)
        for row in range(first, end):
            source = at(x, row * padded(width))
            target = at(out, (task * copy_rows + row) * padded(out_width))
            spare = target if depth == 1 else at(spares, task * (padded(width) + TURN))
            if has_norm:
                _normalise(source, width, gain, bias, float_from_bits(epsilon), spare)
                source = spare
            if format == BF16:
                round_to_bfloats(source, width, target)
            elif depth > 1:
                _round_to_bytes(format, source, balance, width, spare, target)

    return Kernel(kernel, format)
