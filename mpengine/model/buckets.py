"""The shapes that steps are recorded at.

A CUDA graph is costly to record and fixed in its shape, so on a GPU short steps are padded up to a
few growing sizes. A step with a prefill in it is bound by arithmetic, and runs at its own size.
"""

from typing import NamedTuple

from mpengine.model.plan import DECODE_TOKENS, Plan

_LEAST_LENGTH = 256


class Shape(NamedTuple):
    rows: int
    outputs: int
    length: int = 0  # no sequence is longer; 0 if the step is not padded to a bucket
    wants_hidden: bool = True  # of every row, not only the outputs
    is_draft: bool = False


def bucket(size: int) -> int:
    return 1 << (size - 1).bit_length()


def shape_of(plan: Plan, in_buckets: bool) -> Shape:
    counts = [len(segment.tokens) for segment in plan.segments]
    if not in_buckets or max(counts) > DECODE_TOKENS:
        wants_hidden = any(segment.wants_hidden for segment in plan.segments)
        return Shape(sum(counts), len(plan.queries()), 0, wants_hidden, plan.is_draft)
    longest = max(segment.start + len(segment.tokens) for segment in plan.segments)
    return Shape(bucket(sum(counts)), bucket(sum(counts)), max(_LEAST_LENGTH, bucket(longest)))
