"""The shapes that steps are recorded at.

A CUDA graph is costly to record and fixed in its shape, so on a GPU steps are padded up to a few
growing sizes. Large steps are bound by arithmetic, so their sizes lie closer together.
"""

from typing import NamedTuple

from mpengine.model.plan import Plan

_LEAST_DECODE_LENGTH = 256  # shorter sequences would need graphs of their own, and gain nothing
_LEAST_PREFILL_ROWS = 32  # likewise
_ROWS_STEP = 128  # between the sizes from here up
_MOST_RECORDED_OUTPUTS = 128  # of a prefill. A graph keeps its logits, and scoring has many


class Shape(NamedTuple):
    rows: int
    outputs: int
    wants_hidden: bool = True  # of every row, not only the outputs
    is_draft: bool = False
    is_padded: bool = False
    decode_length: int = 0  # if padded, and each row is of another sequence: none is longer


def bucket(size: int) -> int:
    """The least power of two that holds this size."""
    return 1 << (size - 1).bit_length()


def shape_of(plan: Plan, in_buckets: bool) -> Shape:
    lengths = [len(segment.tokens) for segment in plan.segments]
    rows = sum(lengths)
    outputs = len(plan.queries())
    is_decode = max(lengths) == 1
    if not in_buckets or (not is_decode and outputs > _MOST_RECORDED_OUTPUTS):
        wants_hidden = any(segment.wants_hidden for segment in plan.segments)
        return Shape(rows, outputs, wants_hidden, plan.is_draft)
    if not is_decode:
        padded_rows = min(bucket(rows), -(-rows // _ROWS_STEP) * _ROWS_STEP)
        return Shape(
            rows=max(padded_rows, _LEAST_PREFILL_ROWS),
            outputs=max(bucket(outputs), _LEAST_PREFILL_ROWS),
            is_padded=True,
        )
    longest = max(segment.start for segment in plan.segments) + 1
    decode_length = max(bucket(longest), _LEAST_DECODE_LENGTH)
    return Shape(bucket(rows), bucket(rows), is_padded=True, decode_length=decode_length)
