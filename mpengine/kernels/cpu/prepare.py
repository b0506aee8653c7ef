"""Activations on their way into a product: normalised if asked, and rounded to its format."""

import numpy as np
from numpy import float32

from mpengine.kernels.cpu import formats
from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.formats import (
    BF16,
    HADAMARD_BLOCK,
    INT16,
    IS_INTEGER,
    LANES,
    LARGEST_ACTIVATION,
    MOST_ACTIVATION_NORM,
    PAIRED_INT8,
    ROUNDING_NORM,
    RUN_WORDS,
    RUNS,
    STEP_DEPTH,
    STEP_WORDS,
    ZERO_POINT,
)
from mpengine.kernels.cpu.intrinsics import at, float_from_bits, is_null, larger, pointer_to
from mpengine.kernels.cpu.jit import FloatBits, Floats, Kernel, helper
from mpengine.kernels.cpu.rowwise import padded, rows_of
from mpengine.kernels.cpu.target import PREFERS_BF16

_steps_for = helper(formats.steps_for)
_RUN_INPUTS = 4 * RUN_WORDS
_TINY = 1e-30  # stands in for the size of a row of zeros, which is divided by


@helper
def _inverse_deviation(x: Floats, width: int, mean: float32, epsilon: float32) -> float32:
    squares = v.full(0)
    for i in range(0, width, LANES):
        centred = v.first(v.load(x, i) - mean, width - i, 0)
        squares += centred * centred
    return float32(1) / np.sqrt(v.total(squares) / float32(width) + epsilon)


@helper
def _layer_norm(
    x: Floats, width: int, gain: Floats, bias: Floats, epsilon: float32, out: Floats
) -> None:
    sums = v.full(0)
    for i in range(0, width, LANES):
        sums += v.first(v.load(x, i), width - i, 0)
    mean = v.total(sums) / float32(width)
    scale = _inverse_deviation(x, width, mean, epsilon)
    for i in range(width):
        out[i] = (x[i] - mean) * scale * gain[i] + bias[i]


@helper
def rms_norm(x: Floats, width: int, gain: Floats, epsilon: float32, out: Floats) -> None:
    scale = _inverse_deviation(x, width, float32(0), epsilon)
    whole = width // LANES * LANES
    for i in range(0, whole, LANES):
        v.store(out, i, v.load(x, i) * scale * v.load(gain, i))
    for i in range(whole, width):
        out[i] = x[i] * scale * gain[i]


@helper
def round_to_bfloats(source: Floats, count: int, target: Floats) -> None:
    """With zeros to the last vector's end. The target may be the source."""
    if PREFERS_BF16:  # other processors lack the instruction, and never get here
        halves = pointer_to(target, np.uint16)
        last = (count - 1) // LANES * LANES
        for i in range(0, last, LANES):
            v.store_bfloats(halves, i, v.load(source, i))
        v.store_bfloats(halves, last, v.first(v.load(source, last), count - last, 0))


@helper
def _rotated_vector(x: Floats, smoothing: Floats, index: int, width: int) -> v.Vector:
    return v.hadamard(v.first(v.load(x, index) * v.load(smoothing, index), width - index, 0))


@helper
def _rotate(x: Floats, smoothing: Floats, width: int, out: Floats) -> float32:
    """out = (x ⊙ smoothing) H, block by block. Returns the largest magnitude in it."""
    sizes = v.full(_TINY)
    for i in range(0, width, HADAMARD_BLOCK):
        # Each vector is rotated within itself; two rounds of butterflies then mix the four.
        a = _rotated_vector(x, smoothing, i, width)
        b = _rotated_vector(x, smoothing, i + LANES, width)
        c = _rotated_vector(x, smoothing, i + 2 * LANES, width)
        d = _rotated_vector(x, smoothing, i + 3 * LANES, width)
        a, b = a + b, a - b
        c, d = c + d, c - d
        v.store(out, i, a + c)
        v.store(out, i + LANES, b + d)
        v.store(out, i + 2 * LANES, a - c)
        v.store(out, i + 3 * LANES, b - d)
        largest = v.higher(v.magnitude(a) + v.magnitude(c), v.magnitude(b) + v.magnitude(d))
        sizes = v.higher(sizes, largest)
    return v.highest(sizes)


@helper
def _paired_scale(x: Floats) -> float32:
    """The least for one step of PAIRED_INT8, by the bounds of `formats` and `dots.byte_dot`."""
    sizes = v.full(_TINY)
    squares = v.full(0)
    for i in range(0, RUNS * _RUN_INPUTS, _RUN_INPUTS):
        front = v.load(x, i)
        back = v.load(x, i + LANES)
        for values in (front, back):
            sizes = v.higher(sizes, v.magnitude(values))
            sizes = v.higher(sizes, v.magnitude(values + v.neighbours(values)))
        squares = v.higher(squares, v.pair_totals(front * front + back * back))
    by_size = v.highest(sizes) * float32(1 / LARGEST_ACTIVATION[PAIRED_INT8])
    by_norm = np.sqrt(v.highest(squares)) * float32(1 / (MOST_ACTIVATION_NORM - ROUNDING_NORM))
    return larger(by_size, by_norm)


@helper
def _write_paired_step(x: Floats, step: Floats) -> v.Vector:
    scale = _paired_scale(x)
    inverse_scale = float32(1) / scale
    codes = pointer_to(step, np.uint8)
    corrections = pointer_to(at(step, RUNS * RUN_WORDS), np.int16)
    all_sums = v.full(0)
    for run in range(RUNS):
        sums = v.full(0)
        for i in range(run * _RUN_INPUTS, (run + 1) * _RUN_INPUTS, LANES):
            rounded = v.nearest(v.load(x, i) * inverse_scale)
            v.store_bytes(codes, i, rounded)
            sums += rounded
        totals = v.pair_totals(sums) * -ZERO_POINT[PAIRED_INT8]
        corrections[2 * run] = np.int32(v.lane(totals, 0))  # wraps, as the sums do
        corrections[2 * run + 1] = np.int32(v.lane(totals, 2))
        all_sums += sums
    step[RUNS * RUN_WORDS + RUNS] = scale
    return all_sums


@helper
def _write_step(format: int, x: Floats, inverse_scale: float32, step: Floats) -> v.Vector:
    """Returns the codes' sums, by lane."""
    sums = v.full(0)
    for i in range(0, STEP_DEPTH[format], LANES):
        codes = v.nearest(v.load(x, i) * inverse_scale)
        if format == INT16:
            v.store_shorts(pointer_to(step, np.uint16), i, codes)
        else:
            v.store_bytes(pointer_to(step, np.uint8), i, codes)
        sums += codes
    if ZERO_POINT[format]:
        correction = -ZERO_POINT[format] * np.int32(v.total(sums))
        pointer_to(step, np.int32)[STEP_WORDS[format] - 1] = correction
    return sums


@helper
def _quantize_row(
    format: int, x: Floats, smoothing: Floats, width: int, rotated: Floats, target: Floats
) -> None:
    """To signed codes, laid out as `formats` says. `rotated` is scratch."""
    depth = STEP_DEPTH[format]
    words = STEP_WORDS[format]
    steps = _steps_for(format, width)
    largest = _rotate(x, smoothing, width, rotated)
    for i in range(padded(width), steps * depth, LANES):
        v.store(rotated, i, 0)

    most = float32(LARGEST_ACTIVATION[format])
    sums = v.full(0)
    for index in range(steps):
        values = at(rotated, index * depth)
        step = at(target, index * words)
        if format == PAIRED_INT8:
            sums += _write_paired_step(values, step)
        else:
            sums += _write_step(format, values, most / largest, step)
    scale = float32(1) if format == PAIRED_INT8 else largest * (float32(1) / most)
    # Integers cannot hold a NaN, so the row's scale carries it on.
    sum_of_all = v.total(sums)
    target[steps * words] = sum_of_all if np.isnan(sum_of_all) else scale


def prepare(format: int) -> Kernel:
    is_integer = IS_INTEGER[format]
    is_rounded = is_integer or format == BF16

    def kernel(
        task: int, tasks: int, rows: int, width: int, x: Floats, out: Floats, out_stride: int,
        is_copied: int, gain: Floats, bias: Floats, epsilon: FloatBits, smoothing: Floats,
        scratch: Floats,
    ) -> None:  # fmt: skip
        """With no gain there is no norm, and with no bias it is RMSNorm.

        With `is_copied`, each task makes its own copy of all the rows, which are one task's worth.
        """
        own_out = at(out, task * rows * out_stride if is_copied else 0)
        for row in rows_of(0 if is_copied else task, rows):
            source = at(x, row * padded(width))
            target = at(own_out, row * out_stride)
            floats = at(scratch, task * (padded(width) + HADAMARD_BLOCK)) if is_rounded else target
            if not is_null(bias):
                _layer_norm(source, width, gain, bias, float_from_bits(epsilon), floats)
                source = floats
            elif not is_null(gain):
                rms_norm(source, width, gain, float_from_bits(epsilon), floats)
                source = floats
            if is_integer:
                _quantize_row(format, source, smoothing, width, floats, target)
            elif is_rounded:
                round_to_bfloats(source, width, target)

    return Kernel(kernel, str(format))
