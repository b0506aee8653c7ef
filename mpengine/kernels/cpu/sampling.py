"""Choosing from rows of logits, without sorting them."""

import math
from typing import Any

import numba
import numpy as np
from numpy import float32, int32

from mpengine.kernels import masks, noise
from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.elementary import exponentiate, maximum
from mpengine.kernels.cpu.formats import LANES
from mpengine.kernels.cpu.head import make_exact
from mpengine.kernels.cpu.intrinsics import at, pointer_to
from mpengine.kernels.cpu.jit import Bytes, Floats, Halves, Indices, Kernel, SamplerRecords, helper
from mpengine.kernels.cpu.rowwise import padded
from mpengine.kernels.cpu.selection import BUCKETS, gather_best, keep_best, scratch_row
from mpengine.kernels.interface import (
    ADJUSTED_BIAS,
    ADJUSTED_ID,
    ADJUSTED_PENALTY,
    ADJUSTMENT_WIDTH,
    LIST_COUNT,
    LIST_ENTRY,
    LIST_HEADER,
    LIST_LOGIT_TOTAL,
    LIST_SCORE_TOTAL,
    LIST_WIDTH,
)

_mask_holds = helper(masks.mask_holds)
_splitmix = helper(noise.splitmix)
_uniform = helper(noise.uniform)

# Of the best scores that a screened head makes exact after the edits: twice the top k, so that
# the screen's error cannot hide one of them, within these bounds.
_LEAST_RESCORED = 64
_MOST_RESCORED = BUCKETS * 3 // 4


@helper
def _logsumexp(scores: Floats, size: int, scratch: Floats) -> float32:
    best = maximum(scores, size)
    if best == -np.inf:
        return best
    return best + float32(math.log(exponentiate(scores, size, float32(1), scratch)))


@helper
def _score(
    logits: Floats, size: int, first_id: int, allowed: Bytes, repeated: Bytes, adjustments: Floats,
    settings: Any, scores: Floats,
) -> float32:  # fmt: skip
    """Edit the logits into `scores`. Returns the logits' total, if that is wanted."""
    logit_total = _logsumexp(logits, size, scores) if settings.wants_totals else float32(0)
    shift = logit_total if settings.penalize_logprobs else float32(0)
    penalty = float32(settings.repetition_penalty)
    inverse_penalty = float32(1) / penalty
    for i in range(0, size, LANES):
        score = v.load(logits, i) - shift
        penalised = score * v.if_below(score, 0, penalty, inverse_penalty)
        score = v.if_in_mask(repeated, first_id + i, penalised, score)
        v.store(scores, i, v.if_in_mask(allowed, first_id + i, score, -np.inf))

    # The few adjusted tokens are scored again, which leaves the loop above as it is without them.
    for index in range(settings.adjustment_count):
        adjustment = at(adjustments, index * ADJUSTMENT_WIDTH)
        token = int(adjustment[ADJUSTED_ID])
        column = token - first_id
        if _mask_holds(allowed, token):
            biased = logits[column] - shift + adjustment[ADJUSTED_BIAS]
            if _mask_holds(repeated, token):
                biased *= penalty if biased < 0 else inverse_penalty
            scores[column] = biased - adjustment[ADJUSTED_PENALTY]
    return logit_total


@helper
def _race(
    weights: Floats, ids: Indices, count: int, total: float32, first_id: int, settings: Any,
    left_out: int,
) -> int:  # fmt: skip
    """`noise.draw` as a race: each token arrives after an exponential wait divided by its weight.

    A winner with too much weight above it is outside the nucleus. It rules out itself and all
    lighter tokens, and the rest race again with the same waits. Mostly one round is enough.
    Returns -1 if no token is left.
    """
    key = np.uint64(settings.noise_key)
    least_weight = float32(settings.min_p)  # the best token's weight is 1
    ruled_out = float32(0)
    while True:
        winner = -1
        earliest = np.inf
        for i in range(count):
            if weights[i] > ruled_out and weights[i] >= least_weight and i != left_out:
                chance = _uniform(_splitmix(key, np.uint64(first_id + ids[i])))
                # The wait is at least `chance`, which spares most tokens the logarithm.
                if chance < earliest * weights[i]:
                    arrival = -math.log1p(-chance) / weights[i]
                    if arrival < earliest:
                        winner = i
                        earliest = arrival
        if settings.top_p >= 1 or winner < 0:
            return winner
        ruled_out = weights[winner]
        heavier = float32(0)
        for i in range(count):
            heavier += weights[i] if weights[i] > ruled_out else float32(0)
        if heavier < settings.top_p * total:
            return winner


@helper
def draw(
    scores: Floats, ids: Indices, count: int, first_id: int, settings: Any, labels: Indices
) -> int:
    """Move the winner's label to the front, and the runner-up's behind it if that is wanted.

    Returns how many were drawn. The scores are overwritten.
    """
    total = exponentiate(scores, count, float32(settings.inverse_temperature), scores)
    winner = max(_race(scores, ids, count, total, first_id, settings, -1), 0)
    runner_up = -1
    if settings.wants_runner_up:
        runner_up = _race(scores, ids, count, total, first_id, settings, winner)
    if runner_up < 0:
        labels[0] = labels[winner]
        return 1
    labels[0], labels[1] = labels[winner], labels[runner_up]
    return 2


@Kernel
def shortlist(
    task: int, tasks: int, rows: int, size: int, all_logits: Floats, first_id: int,
    all_settings: SamplerRecords, all_allowed: Bytes, all_repeated: Bytes, mask_stride: int,
    all_adjustments: Floats, lists: Floats, scratch: Floats,
    x: Floats, width: int, table: Halves, exact_logits: int,
) -> None:  # fmt: skip
    """The last four describe a screened head; with no `exact_logits`, every logit is exact."""
    scores = scratch_row(scratch, task, 0, size)
    values = scratch_row(scratch, task, 1, size)
    indices = pointer_to(scratch_row(scratch, task, 2, size), int32)
    for row in range(task, rows, tasks):
        settings = numba.carray(all_settings, rows)[row]
        top_k = settings.top_k
        logits = at(all_logits, row * padded(size))
        allowed = at(all_allowed, settings.mask_row * mask_stride)
        repeated = at(all_repeated, settings.mask_row * mask_stride)
        adjustments = at(all_adjustments, settings.first_adjustment * ADJUSTMENT_WIDTH)

        # The screen made the best logits exact. Edits or a wide top-k may bring others to the top.
        if exact_logits and (settings.mask_row or top_k > exact_logits):
            _score(logits, size, first_id, allowed, repeated, adjustments, settings, scores)
            rescored = min(max(2 * top_k, _LEAST_RESCORED), _MOST_RESCORED)
            count = gather_best(scores, size, rescored, values, indices)
            if count > BUCKETS:  # all of the row, if a bias has put one token far above the rest
                count = keep_best(values, indices, count, rescored)
            make_exact(logits, at(x, row * padded(width)), table, width, indices, count)
        logit_total = _score(
            logits, size, first_id, allowed, repeated, adjustments, settings, scores
        )
        score_total = _logsumexp(scores, size, values) if settings.wants_totals else float32(0)

        count = gather_best(scores, size, top_k or size, values, indices)
        if 0 < top_k < count:
            count = keep_best(values, indices, count, top_k)
        if settings.inverse_temperature and count:
            count = draw(values, indices, count, first_id, settings, indices)

        out = at(lists, row * padded(LIST_WIDTH))
        out[LIST_COUNT] = count if abs(logits[0]) < np.inf else -1
        out[LIST_LOGIT_TOTAL] = logit_total
        out[LIST_SCORE_TOTAL] = score_total
        for i in range(count):
            entry = at(out, LIST_HEADER + LIST_ENTRY * i)
            entry[0] = first_id + indices[i]
            entry[1] = scores[indices[i]]
            entry[2] = logits[indices[i]]
