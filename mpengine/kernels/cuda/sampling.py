# mypy: disable-error-code="no-untyped-def"
"""Edits, top-k, top-p and the draw for one row in one program, with no sort."""

import triton
import triton.language as tl

from mpengine.kernels import interface, noise
from mpengine.kernels.cuda.overlap import wait_for_inputs

BANNED, REPEATED = tl.constexpr(interface.BANNED), tl.constexpr(interface.REPEATED)
LIST_HEAD, LIST_WIDTH = tl.constexpr(interface.LIST_HEAD), tl.constexpr(interface.LIST_WIDTH)
SETTINGS = tl.constexpr(len(interface.SETTINGS))
STRIDE, FIRST_MIX, SECOND_MIX = map(tl.constexpr, noise.CONSTANTS)
NONE = tl.constexpr(float("-inf"))
FEW = tl.constexpr(128)  # candidates; a top-k leaves so few that a whole block would be mostly idle


@triton.jit
def _log_wait(key, ids):
    """The log of each token's exponential wait, from the bits of `noise.splitmix`."""
    bits = key + (ids.to(tl.uint64) + 1) * tl.full((), STRIDE, tl.uint64)
    bits = (bits ^ (bits >> 30)) * tl.full((), FIRST_MIX, tl.uint64)
    bits = (bits ^ (bits >> 27)) * tl.full((), SECOND_MIX, tl.uint64)
    chance = (((bits ^ (bits >> 31)) >> 12).to(tl.float32) + 0.5) * 2.220446049250313e-16
    # A series, for where 1 - chance would round.
    series = chance * (1 + chance * (0.5 + chance * (1 / 3 + chance * 0.25)))
    return tl.log(tl.where(chance < 0.02, series, -tl.log(tl.maximum(1 - chance, 1e-8))))


@triton.jit
def _ordinal(values):
    bits = values.to(tl.int32, bitcast=True)
    return tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


@triton.jit
def _mass_above(values, count, floor, best, sharpness, BLOCK: tl.constexpr):
    sums, first = tl.zeros((BLOCK,), tl.float32), 0
    while first < count:
        at = first + tl.arange(0, BLOCK)
        scores = tl.load(values + at, at < count, NONE)
        sums += tl.where(scores > floor, tl.exp((scores - best) * sharpness), 0.0)
        first += BLOCK
    return tl.sum(sums)


@triton.jit
def _maxima(values, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    """Of BLOCK interleaved buckets."""
    maxima = tl.full((BLOCK,), NONE, tl.float32)
    for first in range(0, SIZE, BLOCK):
        at = first + tl.arange(0, BLOCK)
        maxima = tl.maximum(maxima, tl.load(values + at, at < SIZE, NONE))
    return maxima


@triton.jit
def _logsumexp(values, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    best = tl.maximum(tl.max(_maxima(values, SIZE, BLOCK)), -1e30)
    return best + tl.log(_mass_above(values, SIZE, NONE, best, 1.0, BLOCK))


@triton.jit
def _kth_best(values, count, k, BLOCK: tl.constexpr):
    """Its ordinal, by bisection, and how many values lie above it."""
    low, high, above = tl.full((), -(1 << 31), tl.int64), tl.full((), (1 << 31) - 1, tl.int64), 0
    for _ in range(32):
        middle, reaching, first = (low + high) >> 1, tl.zeros((BLOCK,), tl.int32), 0
        while first < count:
            at = first + tl.arange(0, BLOCK)
            reaching += (
                (at < count) & (_ordinal(tl.load(values + at, at < count, 0.0)) >= middle)
            ).to(tl.int32)
            first += BLOCK
        reached = tl.sum(reaching)
        low, high = tl.where(reached >= k, middle, low), tl.where(reached >= k, high, middle)
        above = tl.where(reached >= k, above, reached)
    return low, above


@triton.jit
def _gather(values, indices, count, bar, ties, out_values, out_indices, BLOCK: tl.constexpr):
    """Copy out, in order, the finite values above the ordinal `bar`, and the first `ties` at it."""
    found, first, tied_before = 0, 0, 0
    while first < count:
        at = first + tl.arange(0, BLOCK)
        scores = tl.load(values + at, at < count, NONE)
        kept = (scores > NONE) & (_ordinal(scores) >= bar)
        if ties is not None:
            tied = (_ordinal(scores) == bar).to(tl.int32)
            kept &= (tied == 0) | (tied_before + tl.cumsum(tied, 0) <= ties)
            tied_before += tl.sum(tied)
        places = found + tl.cumsum(kept.to(tl.int32), 0) - 1
        tl.store(out_values + places, scores, kept)
        tl.store(out_indices + places, at if indices is None else tl.load(indices + at, kept), kept)
        found, first = found + tl.sum(kept.to(tl.int32)), first + BLOCK
    tl.debug_barrier()
    return found


@triton.jit
def _draw(values, indices, count, first_id, best, sharpness, top_p, key, BLOCK: tl.constexpr):
    """The place of the race's winner. One outside the nucleus rules out itself and all below."""
    cutoff = top_p * _mass_above(values, count, NONE, best, sharpness, BLOCK)
    floor, winner, racing = tl.full((), NONE, tl.float32), 0, 1
    while racing == 1:
        lead, first = tl.full((), NONE, tl.float32), 0
        while first < count:
            at = first + tl.arange(0, BLOCK)
            scores, ids = (
                tl.load(values + at, at < count, NONE),
                tl.load(indices + at, at < count, 0),
            )
            speeds = tl.where(
                scores > floor, (scores - best) * sharpness - _log_wait(key, first_id + ids), NONE
            )
            winner = tl.where(tl.max(speeds) > lead, first + tl.argmax(speeds, 0), winner)
            lead, first = tl.maximum(lead, tl.max(speeds)), first + BLOCK
        floor, racing = tl.load(values + winner), 0
        if (top_p < 1) & (floor < best):
            racing = (_mass_above(values, count, floor, best, sharpness, BLOCK) >= cutoff).to(
                tl.int32
            )
    return winner


@triton.jit
def _choose(
    values, indices, count, logits, out, first_id, top_k, best, sharpness, top_p, key,
    SIZE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """From the `count` candidates, write the row's list."""
    if (top_k > 0) & (top_k < count):
        kth, above = _kth_best(values, count, top_k, BLOCK)
        count = _gather(
            values, indices, count, kth, top_k - above, values + SIZE, indices + SIZE, BLOCK
        )
        values, indices = values + SIZE, indices + SIZE
    if (sharpness > 0) & (count > 0):
        winner = _draw(values, indices, count, first_id, best, sharpness, top_p, key, BLOCK)
        values, indices, count = values + winner, indices + winner, tl.full((), 1, tl.int32)

    at = tl.arange(0, BLOCK)
    chosen, entries = tl.load(indices + at, at < count, 0), out + LIST_HEAD + 3 * at
    tl.store(entries, first_id + chosen, at < count)
    tl.store(entries + 1, tl.load(values + at, at < count), at < count)
    tl.store(entries + 2, tl.load(logits + chosen, at < count), at < count)
    tl.store(out, tl.where(tl.abs(tl.load(logits)) < float("inf"), count, -1))


@triton.jit(do_not_specialize=["first_id"])
def shortlist(
    logits, settings, edits, lists, floats, integers, first_id,
    SIZE: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """Each row has scratch of 3 * SIZE floats and 2 * SIZE integers."""
    wait_for_inputs(OVERLAP)
    row = tl.program_id(0).to(tl.int64)
    logits, given, out = logits + row * SIZE, settings + row * SETTINGS, lists + row * LIST_WIDTH
    scores, indices = floats + row * 3 * SIZE, integers + row * 2 * SIZE
    edits += tl.load(given).to(tl.int64) * SIZE
    top_k, key = tl.minimum(tl.load(given + 1), SIZE).to(tl.int32), tl.load(given + 2).to(tl.uint64)
    penalty, sharpness = tl.load(given + 3).to(tl.float32), tl.load(given + 4).to(tl.float32)
    top_p, totals = tl.load(given + 5).to(tl.float32), tl.load(given + 6) != 0

    log_total, score_total = tl.zeros((), tl.float32), tl.zeros((), tl.float32)
    if totals:
        log_total = _logsumexp(logits, SIZE, BLOCK)
    shift, maxima = (
        tl.where(tl.load(given + 7) != 0, log_total, 0.0),
        tl.full((BLOCK,), NONE, tl.float32),
    )
    for first in range(0, SIZE, BLOCK):
        at = first + tl.arange(0, BLOCK)
        score, edit = (
            tl.load(logits + at, at < SIZE, 0.0) - shift,
            tl.load(edits + at, at < SIZE, BANNED),
        )
        score = tl.where(
            edit == REPEATED, tl.where(score < 0, score * penalty, score / penalty), score
        )
        score = tl.where(edit == BANNED, NONE, score)
        tl.store(scores + at, score, at < SIZE)
        maxima = tl.maximum(maxima, score)
    tl.debug_barrier()
    if totals:
        score_total = _logsumexp(scores, SIZE, BLOCK)

    # If k buckets' maxima reach a bar, then the k best scores do.
    best, bar, step = tl.max(maxima), tl.full((), NONE, tl.float32), tl.full((), 16, tl.float32)
    trial = best - step
    for _ in range(9):
        enough = (top_k > 0) & (tl.sum((maxima >= trial).to(tl.int32)) >= top_k)
        step *= 0.5
        bar, trial = tl.where(enough, trial, bar), tl.where(enough, trial + step, trial - step)
    values = scores + SIZE
    count = _gather(scores, None, SIZE, _ordinal(bar), None, values, indices, BLOCK)
    found = values, indices, count, logits, out, first_id
    if count <= FEW:
        _choose(*found, top_k, best, sharpness, top_p, key, SIZE, FEW)
    else:
        _choose(*found, top_k, best, sharpness, top_p, key, SIZE, BLOCK)
    tl.store(out + 1, log_total)
    tl.store(out + 2, score_total)
