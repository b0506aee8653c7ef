"""Rounding weights to the integer formats, at load.

A group is one step of one column. Every inner loop runs across a panel's columns, as a vector.
"""

from typing import Annotated

import numpy as np
from numba import types
from numpy import float32, int32
from numpy.typing import NDArray

from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.formats import (
    CODE_BITS,
    HADAMARD_BLOCK,
    INT4,
    LANES,
    LEVELS,
    MOST_WEIGHT_NORM,
    PAIRED_INT8,
    PANEL,
    ROUNDING_NORM,
    RUN_WORDS,
    STEP_DEPTH,
    ZERO_POINT,
)
from mpengine.kernels.cpu.intrinsics import at, larger, pointer_to
from mpengine.kernels.cpu.jit import Bytes, Compiled, Floats, helper

type Array = NDArray[float32]

# The codes to try for a group's largest weight. With 16 levels it can pay to clip that weight, or
# to leave a level unused.
_INT4_REACHES = tuple(map(float32, (8, 7, 7.5, 8.5, 9)))
_LARGEST_GROUP_SCALE = 127  # in units of its column's scale, since it is stored as a signed byte


@helper
def _code(weight: float32, inverse_scale: float32, levels: float32) -> float32:
    """The nearest level, from -levels to levels - 1."""
    not_too_low = larger(np.rint(weight * inverse_scale), -levels)
    return -larger(-not_too_low, float32(1) - levels)


@helper
def _inverse(value: float32) -> float32:
    return float32(1) / value if value != 0 else float32(0)


@helper
def _rotate_back(weights: Floats, smoothing: Array) -> None:
    """In a panel [inputs, PANEL], undo the smoothing and rotation that `prepare` gives inputs."""
    for k in range(len(smoothing)):
        factor = float32(1 / HADAMARD_BLOCK) / smoothing[k]
        for i in range(k * PANEL, (k + 1) * PANEL, LANES):
            v.store(weights, i, v.load(weights, i) * factor)
    block_size = HADAMARD_BLOCK * PANEL
    for first in range(0, len(smoothing) * PANEL, block_size):
        distance = PANEL
        while distance < block_size:  # the butterflies of a fast Walsh-Hadamard transform
            for low in range(first, first + block_size, 2 * distance):
                for i in range(low, low + distance, LANES):
                    a = v.load(weights, i)
                    b = v.load(weights, i + distance)
                    v.store(weights, i, a + b)
                    v.store(weights, i + distance, a - b)
            distance *= 2


@helper
def _bound_norms(groups: Array, scale: Array, squares: Array) -> None:
    """Raise each scale until the weights that share a short have a small enough norm."""
    run_inputs = 4 * RUN_WORDS
    for run in range(0, len(groups), run_inputs):
        for pair in (0, 2):
            for c in range(PANEL):
                squares[c] = 0
            for k in range(run + pair, run + run_inputs, 4):
                for c in range(PANEL):
                    squares[c] += groups[k, c] * groups[k, c] + groups[k + 1, c] * groups[k + 1, c]
            for c in range(PANEL):
                least = np.sqrt(squares[c]) / float32(MOST_WEIGHT_NORM - ROUNDING_NORM)
                scale[c] = np.copysign(larger(abs(scale[c]), least), scale[c])


@helper
def _fit_scales(groups: Array, format: int, scale: Array, scratch: Array) -> None:
    """Find the scale of each column of `groups`, [depth, PANEL]."""
    levels = float32(LEVELS[format])
    extreme = scratch[0]
    inverse_scale = scratch[1]
    best_fit = scratch[2]
    code_by_weight = scratch[3]
    code_by_code = scratch[4]
    for c in range(PANEL):
        extreme[c] = best_fit[c] = 0
    for k in range(len(groups)):
        for c in range(PANEL):
            extreme[c] = groups[k, c] if abs(groups[k, c]) > abs(extreme[c]) else extreme[c]
    for c in range(PANEL):
        scale[c] = -extreme[c] / levels  # the negative side has one more level
    if format == PAIRED_INT8:
        _bound_norms(groups, scale, scratch[1])
    if format != INT4:
        return

    for attempt in range(len(_INT4_REACHES)):
        for c in range(PANEL):
            inverse_scale[c] = -_INT4_REACHES[attempt] * _inverse(extreme[c])
            code_by_weight[c] = code_by_code[c] = 0
        for k in range(len(groups)):
            for c in range(PANEL):
                code = _code(groups[k, c], inverse_scale[c], levels)
                code_by_weight[c] += code * groups[k, c]
                code_by_code[c] += code * code
        for c in range(PANEL):
            least_squares_scale = code_by_weight[c] * _inverse(code_by_code[c])
            fit = least_squares_scale * code_by_weight[c]  # the part of the squares it explains
            if fit > best_fit[c]:
                best_fit[c] = fit
                scale[c] = least_squares_scale


@helper
def _write_step(groups: Array, format: int, scale: Array, column_scale: Array, step: Bytes) -> None:
    """Round each group's scale to a multiple of its column's, then store it and the codes."""
    levels = float32(LEVELS[format])
    inverse_scale = scale
    for c in range(PANEL):
        multiple = abs(scale[c]) * _inverse(column_scale[c])
        # With many levels, clipping a weight costs far more than a coarser step, so round up.
        multiple = np.rint(multiple) if format == INT4 else np.ceil(multiple)
        multiple = np.copysign(min(multiple, float32(_LARGEST_GROUP_SCALE)), scale[c])
        pointer_to(step, np.int8)[c] = np.int8(multiple)
        inverse_scale[c] = _inverse(multiple * column_scale[c])

    words = pointer_to(at(step, PANEL), int32)
    bits = CODE_BITS[format]
    codes_per_word = 32 // bits
    zero_point = float32(ZERO_POINT[format])
    mask = int32((1 << bits) - 1)
    for k in range(len(groups)):
        row = at(words, k // codes_per_word * PANEL)
        place = k % codes_per_word
        shift = 8 * (place % 4) + 4 * (place // 4) if format == INT4 else bits * place
        for c in range(PANEL):
            code = int32(_code(groups[k, c], inverse_scale[c], levels) + zero_point)
            row[c] |= (code & mask) << shift


@Compiled
def quantize_panels(
    panels: Annotated[Array, types.float32[:, :, ::1]],
    smoothing: Annotated[Array, types.float32[::1]],
    format: int,
    out: Annotated[NDArray[np.uint8], types.uint8[:, :, ::1]],
    column_scales: Annotated[Array, types.float32[:, ::1]],
) -> None:
    """Overwrites `panels`, [panels, inputs, PANEL]. The last two start as zeros, and are filled."""
    steps = out.shape[1]
    scales = np.empty((steps, PANEL), float32)
    scratch = np.empty((5, PANEL), float32)
    for panel in range(len(panels)):
        _rotate_back(pointer_to(panels[panel].ctypes.data, float32), smoothing)
        groups = panels[panel].reshape(-1, STEP_DEPTH[format], PANEL)
        column_scale = column_scales[panel]
        for step in range(steps):
            _fit_scales(groups[step], format, scales[step], scratch)
            for c in range(PANEL):
                needed = abs(scales[step, c]) / float32(_LARGEST_GROUP_SCALE)
                column_scale[c] = larger(column_scale[c], needed)
        for step in range(steps):
            target = pointer_to(out[panel, step].ctypes.data, np.uint8)
            _write_step(groups[step], format, scales[step], column_scale, target)
