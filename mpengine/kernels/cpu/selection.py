"""The best few of many scores, by vector passes alone."""

import numpy as np
from numpy import float32, int32

from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.elementary import maximum
from mpengine.kernels.cpu.formats import LANES
from mpengine.kernels.cpu.intrinsics import larger, lowest_bit, pointer_to
from mpengine.kernels.cpu.jit import Floats, Indices, helper

BUCKETS = 1024
_LOWEST = float32(np.finfo(float32).min)


@helper
def _bar_for(scores: Floats, size: int, count: int, maxima: Floats) -> float32:
    """A score that `count` scores reach, and not many more, found among buckets' maxima."""
    if size < BUCKETS or count > BUCKETS:
        return _LOWEST
    for i in range(0, BUCKETS, LANES):
        v.store(maxima, i, v.load(scores, i))
    for i in range(BUCKETS, size - LANES + 1, LANES):
        v.store(
            maxima,
            i & (BUCKETS - 1),
            v.higher(v.load(scores, i), v.load(maxima, i & (BUCKETS - 1))),
        )
    bar, step = _LOWEST, float32(16)
    trial = maximum(maxima, BUCKETS) - step
    for _ in range(9):  # bisection
        reached = v.full(0)
        for i in range(0, BUCKETS, LANES):
            reached += v.if_below(v.load(maxima, i), trial, 0, 1)
        step /= float32(2)
        bar, trial = (trial, trial + step) if v.total(reached) >= count else (bar, trial - step)
    return larger(bar, _LOWEST)


@helper
def gather_best(scores: Floats, size: int, count: int, values: Floats, indices: Indices) -> int:
    """Copy out, in order, finite scores that include the `count` best. Returns how many."""
    bar, found = _bar_for(scores, size, count, values), 0
    for first in range(0, size, LANES):
        lanes = v.reaching(v.first(v.load(scores, first), size - first, -np.inf), bar)
        while lanes:
            i = first + lowest_bit(lanes)
            values[found], indices[found] = scores[i], i
            found, lanes = found + 1, lanes & (lanes - 1)
    return found


@helper
def _ordinal(bits: int32) -> int32:
    """A float's bits as an integer that sorts the same way, with both zeros alike."""
    return int32(-(bits & 0x7FFFFFFF) if bits < 0 else bits)


@helper
def keep_best(values: Floats, indices: Indices, size: int, count: int) -> int:
    """Keep exactly `count`, the earliest among equals."""
    bits, low, high, above = pointer_to(values, int32), -(1 << 31), (1 << 31) - 1, 0
    while high - low > 1:  # `count` values reach low; only `above` reach high
        middle, reached = int32((low + high) >> 1), int32(0)
        for i in range(size):
            reached = int32(reached + (_ordinal(bits[i]) >= middle))
        if reached >= count:
            low = int(middle)
        else:
            high, above = int(middle), int(reached)
    kept, ties = 0, count - above
    for i in range(size):
        ordinal = int(_ordinal(bits[i]))
        if ordinal > low or (ordinal == low and ties > 0):
            ties -= ordinal == low
            bits[kept], indices[kept] = bits[i], indices[i]
            kept += 1
    return kept
