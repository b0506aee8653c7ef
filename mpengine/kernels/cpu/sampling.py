"""Choosing from rows of logits, without sorting them."""

import math

import numpy as np
from numpy import float32, int32

from mpengine.kernels import noise
from mpengine.kernels.cpu.elementary import exponentiate, maximum
from mpengine.kernels.cpu.head import make_exact
from mpengine.kernels.cpu.intrinsics import at, pointer_to
from mpengine.kernels.cpu.jit import Bytes, Floats, Halves, Indices, Kernel, helper
from mpengine.kernels.cpu.rowwise import padded
from mpengine.kernels.cpu.selection import BUCKETS, gather_best, keep_best
from mpengine.kernels.interface import BANNED, LIST_HEAD, LIST_WIDTH, REPEATED, SETTINGS

_splitmix, _uniform = helper(noise.splitmix), helper(noise.uniform)
_SETTINGS = len(SETTINGS)


@helper
def _logsumexp(scores: Floats, size: int, spare: Floats) -> float32:
    best = maximum(scores, size)
    if best == -np.inf:
        return best
    return best + float32(math.log(exponentiate(scores, size, float32(1), spare)))


@helper
def _edit(
    logits: Floats, size: int, edits: Bytes, shift: float32, penalty: float32, out: Floats
) -> None:
    inverse = float32(1) / penalty
    for i in range(size):
        score, edit = logits[i] - shift, edits[i]
        lowered = score * (penalty if score < 0 else inverse)
        out[i] = float32(-np.inf) if edit == BANNED else lowered if edit == REPEATED else score


@helper
def _draw(
    weights: Floats, indices: Indices, count: int, first_id: int, cutoff: float, key: int
) -> int:
    """A race: each token arrives after an exponential wait divided by its weight.

    A winner with `cutoff` or more of weight above it is outside the nucleus. It rules out itself,
    and all lighter tokens; the rest race again with the same waits. Mostly one round is enough.
    """
    floor = float32(0)
    while True:
        winner, earliest = -1, np.inf
        for i in range(count):
            if weights[i] > floor:
                chance = _uniform(_splitmix(np.uint64(key), np.uint64(first_id + indices[i])))
                # The wait is at least `chance`, which spares most tokens the logarithm.
                if chance < earliest * weights[i]:
                    arrival = -math.log1p(-chance) / weights[i]
                    if arrival < earliest:
                        winner, earliest = i, arrival
        if cutoff == np.inf or winner < 0:
            return winner
        floor, heavier = weights[winner], float32(0)
        for i in range(count):
            heavier += weights[i] if weights[i] > floor else float32(0)
        if heavier < cutoff:
            return winner


@Kernel
def shortlist(
    task: int, tasks: int, rows: int, size: int, all_logits: Floats, first_id: int,
    settings: Bytes, all_edits: Bytes, lists: Floats, scratch: Floats,
    x: Floats, width: int, table: Halves, exact: int,
) -> None:  # fmt: skip
    """`x`, `table` and `exact` describe a screened head, or `exact` is 0."""
    room = padded(size) + BUCKETS
    scores = at(scratch, task * 3 * room)
    spare, indices = at(scores, room), pointer_to(at(scores, 2 * room), int32)
    for row in range(task, rows, tasks):
        given = at(pointer_to(settings, np.float64), row * _SETTINGS)
        edit_row, top_k, key = int(given[0]), int(given[1]), int(given[2])
        penalty, sharpness, top_p = given[3], given[4], given[5]
        totals, on_logprobs = given[6], given[7]
        logits, out = at(all_logits, row * padded(size)), at(lists, row * padded(LIST_WIDTH))

        # The screen made the best logits exact. Edits or a wide top-k may want others.
        for is_last in range(0 if exact and (edit_row or top_k > exact) else 1, 2):
            log_total = _logsumexp(logits, size, spare) if totals else float32(0)
            shift = log_total if on_logprobs else float32(0)
            _edit(logits, size, at(all_edits, edit_row * size), shift, float32(penalty), scores)
            if not is_last:
                count = gather_best(
                    scores, size, min(2 * max(top_k, 32), BUCKETS * 3 // 4), spare, indices
                )
                make_exact(logits, at(x, row * padded(width)), table, width, indices, count)
        out[1], out[2] = log_total, _logsumexp(scores, size, spare) if totals else float32(0)

        count = gather_best(scores, size, top_k or size, spare, indices)
        if 0 < top_k < count:
            count = keep_best(spare, indices, count, top_k)
        if sharpness and count:
            total = exponentiate(spare, count, float32(sharpness), spare)
            winner = _draw(
                spare, indices, count, first_id, top_p * total if top_p < 1 else np.inf, key
            )
            indices[0], count = indices[max(winner, 0)], 1
        out[0] = count if abs(logits[0]) < np.inf else -1
        for i in range(count):
            entry = at(out, LIST_HEAD + 3 * i)
            entry[0], entry[1], entry[2] = (
                first_id + indices[i],
                scores[indices[i]],
                logits[indices[i]],
            )
