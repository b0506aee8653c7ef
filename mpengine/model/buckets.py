"""The shapes that steps are recorded at.

A CUDA graph is costly to record and fixed in its shape, so on a GPU steps are padded up to a few
growing sizes. A step with a long prefill in it is bound by arithmetic, and runs at its own size.
"""

from typing import NamedTuple

from mpengine.model.plan import Plan

_LEAST_LENGTH = 256
_LEAST_PREFILL_ROWS = 32
_LONGEST_PADDED_SEGMENT = 64  # beyond this, flash attention beats attending a row at a time


class Shape(NamedTuple):
    rows: int
    outputs: int
    wants_hidden: bool = True  # of every row, not only the outputs
    is_draft: bool = False
    is_padded: bool = False
    decode_length: int = 0  # if padded, and each row is of another sequence: none is longer


def bucket(size: int) -> int:
    return 1 << (size - 1).bit_length()


def shape_of(plan: Plan, in_buckets: bool) -> Shape:
    counts, outputs = [len(segment.tokens) for segment in plan.segments], len(plan.queries())
    if not in_buckets or max(counts) > _LONGEST_PADDED_SEGMENT:
        wants_hidden = any(segment.wants_hidden for segment in plan.segments)
        return Shape(sum(counts), outputs, wants_hidden, plan.is_draft)
    rows = bucket(sum(counts))
    if max(counts) > 1:
        least = _LEAST_PREFILL_ROWS
        return Shape(max(rows, least), max(bucket(outputs), least), is_padded=True)
    length = max(_LEAST_LENGTH, bucket(max(segment.start for segment in plan.segments) + 1))
    return Shape(rows, rows, is_padded=True, decode_length=length)
