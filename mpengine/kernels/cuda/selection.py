# mypy: disable-error-code="no-untyped-def"
"""Totals and the top k of a row of scores in memory, by one program and with no sort."""

import triton
import triton.language as tl

NEGATIVE_INFINITY = tl.constexpr(float("-inf"))  # the score of a token that is ruled out
_LOWEST_SHIFT = tl.constexpr(-1e30)  # finite, so that a row with no token left makes no NaN

# `lower_bound_of_top_k` bisects a range of twice this below the best score, down to steps of 1/16.
_FIRST_STEP = tl.constexpr(16.0)
_BOUND_BISECTIONS = tl.constexpr(9)


@triton.jit
def ordinal(values):
    """An int32 for each float, in the same order as the floats."""
    bits = values.to(tl.int32, bitcast=True)
    return tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


@triton.jit
def mass_above(scores, count, floor, best, inverse_temperature, BLOCK: tl.constexpr):
    """The sum of exp((score - best) / temperature), over the scores above `floor`."""
    sums = tl.zeros((BLOCK,), tl.float32)
    first = 0
    while first < count:
        slots = first + tl.arange(0, BLOCK)
        block = tl.load(scores + slots, slots < count, NEGATIVE_INFINITY)
        sums += tl.where(block > floor, tl.exp((block - best) * inverse_temperature), 0.0)
        first += BLOCK
    return tl.sum(sums)


@triton.jit
def strided_maxima(scores, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    """BLOCK maxima, each of every BLOCK-th score."""
    maxima = tl.full((BLOCK,), NEGATIVE_INFINITY, tl.float32)
    for first in range(0, SIZE, BLOCK):
        slots = first + tl.arange(0, BLOCK)
        maxima = tl.maximum(maxima, tl.load(scores + slots, slots < SIZE, NEGATIVE_INFINITY))
    return maxima


@triton.jit
def logsumexp(scores, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    best = tl.maximum(tl.max(strided_maxima(scores, SIZE, BLOCK)), _LOWEST_SHIFT)
    return best + tl.log(mass_above(scores, SIZE, NEGATIVE_INFINITY, best, 1.0, BLOCK))


@triton.jit
def lower_bound_of_top_k(maxima, best, k):
    """A score that the k best all reach, and few others. It is -inf if k is 0.

    `maxima` are of disjoint parts of the row: if k of them reach a bound, then k scores do.
    """
    bound = tl.full((), NEGATIVE_INFINITY, tl.float32)
    step = tl.full((), _FIRST_STEP, tl.float32)
    trial = best - step
    for _ in range(_BOUND_BISECTIONS):
        holds = (k > 0) & (tl.sum((maxima >= trial).to(tl.int32)) >= k)
        step *= 0.5
        bound = tl.where(holds, trial, bound)
        trial = tl.where(holds, trial + step, trial - step)
    return bound


@triton.jit
def kth_best(scores, count, k, BLOCK: tl.constexpr):
    """Its ordinal, by bisecting all of int32, and how many scores lie above it."""
    low = tl.full((), -(1 << 31), tl.int64)
    high = tl.full((), (1 << 31) - 1, tl.int64)
    above = 0
    for _ in range(32):
        middle = (low + high) >> 1
        tallies = tl.zeros((BLOCK,), tl.int32)
        first = 0
        while first < count:
            slots = first + tl.arange(0, BLOCK)
            block = tl.load(scores + slots, slots < count, 0.0)
            tallies += ((slots < count) & (ordinal(block) >= middle)).to(tl.int32)
            first += BLOCK
        reaching = tl.sum(tallies)
        low = tl.where(reaching >= k, middle, low)
        high = tl.where(reaching >= k, high, middle)
        above = tl.where(reaching >= k, above, reaching)
    return low, above


@triton.jit
def keep_from(
    scores, columns, count, bound, most_ties, IS_WHOLE_ROW: tl.constexpr, BLOCK: tl.constexpr
):
    """Move the finite scores whose ordinals reach `bound` to the front, in order, and count them.

    Of those at the bound, only the first `most_ties` stay, unless that is None. `columns` says
    where in the row each score came from; for a whole row, it is only written.
    """
    kept_count = 0
    earlier_ties = 0
    first = 0
    while first < count:
        slots = first + tl.arange(0, BLOCK)
        block = tl.load(scores + slots, slots < count, NEGATIVE_INFINITY)
        block_columns = slots if IS_WHOLE_ROW else tl.load(columns + slots, slots < count, 0)
        tl.debug_barrier()  # every thread has read this block before any overwrites it
        is_kept = (block > NEGATIVE_INFINITY) & (ordinal(block) >= bound)
        if most_ties is not None:
            ties = (ordinal(block) == bound).to(tl.int32)
            is_kept &= (ties == 0) | (earlier_ties + tl.cumsum(ties, 0) <= most_ties)
            earlier_ties += tl.sum(ties)
        targets = kept_count + tl.cumsum(is_kept.to(tl.int32), 0) - 1
        tl.store(scores + targets, block, is_kept)
        tl.store(columns + targets, block_columns, is_kept)
        kept_count += tl.sum(is_kept.to(tl.int32))
        first += BLOCK
    tl.debug_barrier()
    return kept_count
