"""Rounding weights to the integer formats, at load."""

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray

from mpengine.kernels.cpu.formats import INT4, OFFSET, PANEL, STEP_BYTES
from mpengine.kernels.cpu.intrinsics import at, from_half, larger, pointer_to, to_half
from mpengine.kernels.cpu.jit import compiled, helper

# With 16 levels it can pay to clip the largest weight, or to leave a level unused.
_INT4_REACHES = tuple(map(float32, (8, 7, 7.5, 8.5, 9)))


@helper
def _code(weight: float32, inverse_scale: float32, offset: float32) -> float32:
    return -larger(-larger(np.rint(weight * inverse_scale), -offset), float32(1) - offset)


@helper
def _inverse(value: float32) -> float32:
    return float32(1) / value if value != 0 else float32(0)


@compiled
def quantize_weights(groups: NDArray[float32], format: int, out: NDArray[np.uint8]) -> None:
    """groups is [count, depth, PANEL]. Every loop runs across the columns, as a vector."""
    offset, per_word = float32(OFFSET[format]), 8 if format == INT4 else 4
    extreme = np.empty(PANEL, float32)
    inverse, scale, best = np.empty_like(extreme), np.empty_like(extreme), np.empty_like(extreme)
    cross, square = np.empty_like(extreme), np.empty_like(extreme)
    for index in range(len(groups)):
        group = groups[index]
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

        step = at(pointer_to(out.ctypes.data, np.uint8), index * STEP_BYTES[format])
        scales, words = pointer_to(step, np.uint16), pointer_to(at(step, 2 * PANEL), int32)
        for c in range(PANEL):
            scales[c] = to_half(scale[c])
            inverse[c] = _inverse(from_half(scales[c]))
        for k in range(len(group)):
            row, shift = at(words, k // per_word * PANEL), k % 4 * 8 + k % per_word // 4 * 4
            for c in range(PANEL):
                row[c] |= int32(_code(group[k, c], inverse[c], offset) + offset) << shift
