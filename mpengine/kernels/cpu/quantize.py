"""Rounding weights to the integer formats, at load."""

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray

from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.formats import DEPTH, INT4, LANES, OFFSET, PANEL, TURN
from mpengine.kernels.cpu.intrinsics import at, larger, pointer_to
from mpengine.kernels.cpu.jit import Bytes, Floats, compiled, helper

# With 16 levels it can pay to clip the largest weight, or to leave a level unused.
_INT4_REACHES = tuple(map(float32, (8, 7, 7.5, 8.5, 9)))


@helper
def _code(weight: float32, inverse_scale: float32, offset: float32) -> float32:
    return -larger(-larger(np.rint(weight * inverse_scale), -offset), float32(1) - offset)


@helper
def _inverse(value: float32) -> float32:
    return float32(1) / value if value != 0 else float32(0)


@helper
def _turn_back(weights: Floats, balance: NDArray[float32]) -> None:
    """Undo, in a panel [inputs, PANEL], what `prepare` does to the inputs."""
    for k in range(len(balance)):
        for i in range(k * PANEL, (k + 1) * PANEL, LANES):
            v.store(weights, i, v.load(weights, i) * (float32(1 / TURN) / balance[k]))
    for first in range(0, len(balance) * PANEL, TURN * PANEL):
        distance = PANEL
        while distance < TURN * PANEL:
            for low in range(first, first + TURN * PANEL, 2 * distance):
                for i in range(low, low + distance, LANES):
                    a, b = v.load(weights, i), v.load(weights, i + distance)
                    v.store(weights, i, a + b)
                    v.store(weights, i + distance, a - b)
            distance *= 2


@helper
def _fit_scales(
    group: NDArray[float32], format: int, scale: NDArray[float32], spare: NDArray[float32]
) -> None:
    """For each column of a group [depth, PANEL]. Every loop runs across them, as a vector."""
    offset = float32(OFFSET[format])
    extreme, inverse, best, cross, square = spare[0], spare[1], spare[2], spare[3], spare[4]
    for c in range(PANEL):
        extreme[c] = best[c] = 0
    for k in range(len(group)):
        for c in range(PANEL):
            extreme[c] = group[k, c] if abs(group[k, c]) > abs(extreme[c]) else extreme[c]
    for c in range(PANEL):
        scale[c] = -extreme[c] / offset  # the negative side has one more level
    for attempt in range(len(_INT4_REACHES) if format == INT4 else 0):
        for c in range(PANEL):
            inverse[c] = -_INT4_REACHES[attempt] * _inverse(extreme[c])
            cross[c] = square[c] = 0
        for k in range(len(group)):
            for c in range(PANEL):
                code = _code(group[k, c], inverse[c], offset)
                cross[c] += code * group[k, c]
                square[c] += code * code
        # The least-squares scale, and how much of the weights it explains.
        for c in range(PANEL):
            fitted = cross[c] * _inverse(square[c])
            if fitted * cross[c] > best[c]:
                best[c], scale[c] = fitted * cross[c], fitted


@helper
def _write_step(
    group: NDArray[float32],
    format: int,
    scale: NDArray[float32],
    unit: NDArray[float32],
    step: Bytes,
) -> None:
    """Each scale becomes a whole number of its column's unit, and then its inverse."""
    offset, per_word = float32(OFFSET[format]), 8 if format == INT4 else 4
    for c in range(PANEL):
        units = abs(scale[c]) * _inverse(unit[c])
        # With many levels, clipping costs far more than a coarser step.
        units = np.copysign(
            min(np.rint(units) if format == INT4 else np.ceil(units), float32(127)), scale[c]
        )
        pointer_to(step, np.int8)[c] = np.int8(units)
        scale[c] = _inverse(units * unit[c])
    words = pointer_to(at(step, PANEL), int32)
    for k in range(len(group)):
        row, shift = at(words, k // per_word * PANEL), k % 4 * 8 + k % per_word // 4 * 4
        for c in range(PANEL):
            row[c] |= int32(_code(group[k, c], scale[c], offset) + offset) << shift


@compiled
def quantize_weights(
    panels: NDArray[float32],
    balance: NDArray[float32],
    format: int,
    out: NDArray[np.uint8],
    units: NDArray[float32],
) -> None:
    """Overwrites [panels, inputs, PANEL], and fills zeroed steps and each column's scale."""
    scales, spare = np.empty((out.shape[1], PANEL), float32), np.empty((5, PANEL), float32)
    for panel in range(len(panels)):
        _turn_back(pointer_to(panels[panel].ctypes.data, float32), balance)
        groups, unit = panels[panel].reshape(-1, DEPTH[format], PANEL), units[panel]
        for index in range(len(groups)):
            _fit_scales(groups[index], format, scales[index], spare)
            for c in range(PANEL):
                unit[c] = larger(unit[c], abs(scales[index, c]) / float32(127))
        for index in range(len(groups)):
            step = pointer_to(out[panel, index].ctypes.data, np.uint8)
            _write_step(groups[index], format, scales[index], unit, step)
