"""Joining the ranks' shortlists. It needs no special instructions, so it serves every back end."""

from typing import Any

import numba
import numpy as np
from numpy import float32, int32

from mpengine.kernels.cpu.formats import LANES
from mpengine.kernels.cpu.intrinsics import at, pointer_to
from mpengine.kernels.cpu.jit import Compiled, Floats, helper
from mpengine.kernels.cpu.pairwise import copy_floats
from mpengine.kernels.cpu.sampling import draw
from mpengine.kernels.cpu.selection import keep_best
from mpengine.kernels.interface import (
    LIST_COUNT,
    LIST_ENTRY,
    LIST_HEADER,
    LIST_LOGIT_TOTAL,
    LIST_SCORE_TOTAL,
    LIST_WIDTH,
    MOST_LISTED,
    SAMPLER_RECORD,
)

_ID, _SCORE = range(2)  # in an entry
_SCRATCH_ROWS = 3


@helper
def _scratch_stride(ranks: int) -> int:
    return ranks * MOST_LISTED + LANES


def scratch_floats(ranks: int) -> int:
    return _SCRATCH_ROWS * _scratch_stride.py_func(ranks)


@helper
def _join_row(lists: Floats, ranks: int, settings: Any, scratch: Floats, out: Floats) -> None:
    scores = scratch
    places = pointer_to(at(scratch, _scratch_stride(ranks)), int32)  # of the entries, in `lists`
    ids = pointer_to(at(scratch, 2 * _scratch_stride(ranks)), int32)

    count = 0
    for start in range(0, ranks * LIST_WIDTH, LIST_WIDTH):
        for entry in range(int(lists[start + LIST_COUNT])):
            places[count] = start + LIST_HEADER + LIST_ENTRY * entry
            scores[count] = lists[places[count] + _SCORE]
            count += 1
    if 0 < settings.top_k < count:
        count = keep_best(scores, places, count, settings.top_k)
    if settings.inverse_temperature and count:
        for i in range(count):
            ids[i] = int32(lists[places[i] + _ID])
        count = draw(scores, ids, count, 0, settings, places)

    out[LIST_COUNT] = count
    for i in range(count):
        copy_floats(at(out, LIST_HEADER + LIST_ENTRY * i), at(lists, places[i]), LIST_ENTRY)
    for field in (LIST_LOGIT_TOTAL, LIST_SCORE_TOTAL):
        total = np.float64(lists[field])
        for rank in range(1, ranks if settings.wants_totals else 0):
            total = np.logaddexp(total, np.float64(lists[rank * LIST_WIDTH + field]))
        out[field] = total


@Compiled
def join_shortlists(
    rows: int, ranks: int, lists: int, settings: int, scratch: int, out: int
) -> None:
    """The last four are addresses. `lists` is [rows, ranks, LIST_WIDTH].

    A row's settings are those of a rank that has every id.
    """
    records = numba.carray(pointer_to(settings, SAMPLER_RECORD), rows)
    for row in range(rows):
        _join_row(
            at(pointer_to(lists, float32), row * ranks * LIST_WIDTH), ranks, records[row],
            pointer_to(scratch, float32), at(pointer_to(out, float32), row * LIST_WIDTH),
        )  # fmt: skip
