"""Choosing from one row of logits, without sorting it."""

import heapq
import math
from typing import TypeAlias

import numba
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from mpengine.kernels import noise
from mpengine.kernels.cpu.elementary import exponentiate, maximum
from mpengine.kernels.cpu.intrinsics import at, larger, pointer_to
from mpengine.kernels.cpu.jit import Floats, compiled, helper
from mpengine.kernels.interface import Flags, Ids

Row: TypeAlias = NDArray[float32]

STRETCH = 64  # scores that one vector comparison can dismiss
BUCKETS = 1024
_splitmix, _uniform = helper(noise.splitmix), helper(noise.uniform)


@helper
def _floats(row: Row) -> Floats:
    return pointer_to(row.ctypes.data, float32)


@helper
def bar_for(scores: Floats, size: int, count: int, maxima: Floats) -> float32:
    """A score that `count` scores reach, and not many more, found among buckets' maxima."""
    if size < BUCKETS or count > BUCKETS // 2:
        return float32(-np.inf)
    for i in range(BUCKETS):
        maxima[i] = scores[i]
    for first in range(BUCKETS, size, BUCKETS):
        stretch = at(scores, first)
        for i in range(min(BUCKETS, size - first)):
            maxima[i] = larger(maxima[i], stretch[i])
    high = maximum(maxima, BUCKETS)
    bar, step = float32(-np.inf), float32(16)
    trial = high - step
    for _ in range(9):  # bisection
        reached = float32(0)
        for i in range(BUCKETS):
            reached += float32(maxima[i] >= trial)
        step /= float32(2)
        bar, trial = (trial, trial + step) if reached >= count else (bar, trial - step)
    return bar


@helper
def any_reaches(scores: Floats, first: int, size: int, bar: float32) -> bool:
    """Of the STRETCH scores from `first`. A short last stretch always may."""
    return first + STRETCH > size or maximum(at(scores, first), STRETCH) >= bar


@compiled
def penalize(
    logits: Row, repeated: Ids, penalty: float, banned: Ids, allowed: Flags, scores: Row
) -> None:
    for i in range(len(logits)):
        scores[i] = logits[i]
    for i in repeated:
        scores[i] = logits[i] * float32(penalty) if logits[i] < 0 else logits[i] / float32(penalty)
    for i in banned:
        scores[i] = -np.inf
    for i in range(len(allowed)):
        scores[i] = scores[i] if allowed[i] else float32(-np.inf)


@compiled
def logsumexp(scores: Row, scratch: Row) -> float:
    best = maximum(_floats(scores), len(scores))
    if best == -np.inf:
        return -np.inf
    total = exponentiate(_floats(scores), len(scores), float32(1), _floats(scratch))
    return best + math.log(numba.float64(total))


@compiled
def top_k(scores: Row, best: Ids, scratch: Row) -> int:
    """Fill `best` with indices; returns how many there were."""
    heap = [(float32(-np.inf), 1)] * len(best)  # (score, -index), the worst on top
    floor, values = float32(-np.inf), _floats(scores)
    bar = bar_for(values, len(scores), len(best), _floats(scratch))
    for first in range(0, len(scores), STRETCH):
        if any_reaches(values, first, len(scores), larger(bar, floor)):
            for i in range(first, min(first + STRETCH, len(scores))):
                if values[i] >= bar and values[i] > floor:
                    heapq.heapreplace(heap, (values[i], -i))
                    floor = heap[0][0]
    found = 0
    for _, negated in heap:
        if negated <= 0:
            best[found] = -negated
            found += 1
    return found


@compiled
def draw(scores: Row, ids: Ids, sharpness: float, top_p: float, key: int, weights: Row) -> int:
    """A race: each token arrives after an exponential wait divided by its weight.

    A winner outside the nucleus rules out itself and all lighter tokens; the rest race again with
    the same waits. That ends at the nucleus's own winner, mostly in the first round.
    """
    if maximum(_floats(scores), len(scores)) == -np.inf:
        return -1
    total = exponentiate(_floats(scores), len(scores), float32(sharpness), _floats(weights))
    floor = float32(0)
    while True:
        winner, earliest = -1, np.inf
        for i in range(len(scores)):
            if weights[i] > floor:
                chance = _uniform(_splitmix(np.uint64(key), np.uint64(ids[i])))
                # The wait is at least `chance`, which spares most tokens the logarithm.
                if chance < earliest * weights[i]:
                    arrival = -math.log1p(-chance) / weights[i]
                    if arrival < earliest:
                        winner, earliest = i, arrival
        if top_p >= 1 or winner < 0:
            return winner
        floor, heavier = weights[winner], float32(0)
        for i in range(len(scores)):
            heavier += weights[i] if weights[i] > floor else float32(0)
        if heavier < top_p * total:
            return winner
