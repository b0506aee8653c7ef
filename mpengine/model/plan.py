"""What rank 0 asks of the ranks in one step, and what it gets back."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpengine.kernels.interface import BLOCK_TOKENS, Ids
from mpengine.kernels.masks import TokenMask, mask_holds

NO_IDS: Ids = np.empty(0, np.int64)
NO_HIDDEN = np.empty((0, 0), np.float32)


class Limits(NamedTuple):
    """The bounds of every plan. They follow from the options, and size each rank's buffers."""

    window: int  # tokens in a sequence
    step_tokens: int
    cache_blocks: int
    batch_size: int  # sequences that the scheduler runs together


class Features(NamedTuple):
    """What the scheduler may do, given the options and the back end."""

    speculation: bool
    draft_model: bool  # the ranks hold a low-bit copy of the model, for plans marked `is_draft`
    prefix_cache: bool


class Query(NamedTuple):
    """What is wanted from one row of logits, in the order in which it is applied.

    The adjustments, the penalty and the masks are its edits, and turn the logits into scores.
    """

    adjustments: NDArray[np.float32] | None = None  # as in `SamplerInputs`, in order of id
    repeated: Ids | None = None
    penalty: float = 1.0  # on the `repeated` tokens
    penalize_logprobs: bool = False  # beam search's way, instead of on the logits
    banned: Ids | None = None
    allowed: TokenMask | None = None
    top_k: int = 0  # keep this many; 0 keeps all
    temperature: float = 0.0  # above 0: draw one of those kept
    top_p: float = 1.0
    min_p: float = 0.0  # leave out tokens less likely than this share of the likeliest
    noise_key: int = 0  # with a token's id, it makes that token's noise in the draw
    logprobs: bool = False  # give log-probabilities, not raw scores and logits
    alternatives: int = 0  # with that, also name this many likeliest tokens, before the edits
    target: int | None = None  # for scoring a text: answer with just this token
    goes_on: bool = False  # a hint: the one token chosen will be run next
    runner_up: bool = False  # also give the token that would be drawn but for the winner

    @property
    def has_edits(self) -> bool:
        has_mask = self.banned is not None or self.allowed is not None
        has_penalty = self.repeated is not None or self.adjustments is not None
        return has_mask or has_penalty or self.target is not None

    def allows(self, token: int) -> bool:
        return self.allowed is None or bool(mask_holds(self.allowed, token))


class Candidates(NamedTuple):
    """A query's answer, best first. With `logprobs`, both values are log-probabilities."""

    ids: list[int]
    scores: list[float]  # after the edits
    logits: list[float]  # before them
    alternatives: list[tuple[int, float]]
    log_mass: float = 0.0  # with `logprobs`: of the probability that the edits left, or made


class Segment(NamedTuple):
    """New tokens of one sequence."""

    tokens: list[int]
    start: int  # the first one's position
    blocks: list[int]  # the sequence's block table: where its tokens lie in the KV cache
    queries: list[Query]  # for its last few tokens
    wants_hidden: bool
    origin: int = -1  # a block to copy into the first token's block beforehand, or -1


class Plan(NamedTuple):
    """One step."""

    segments: list[Segment]
    is_draft: bool = False  # run the low-bit copy of the model

    def __reduce__(self) -> tuple[Any, ...]:
        """A plan travels as plain tuples, which pickle writes ten times as fast as named ones."""
        segments = [
            (tokens, start, blocks, list(map(tuple, queries)), *rest)
            for tokens, start, blocks, queries, *rest in self.segments
        ]
        return _plan_from_tuples, (segments, self.is_draft)

    def queries(self) -> list[Query]:
        return [query for segment in self.segments for query in segment.queries]

    def copies(self) -> list[tuple[int, int]]:
        """Of cache blocks: (from, to)."""
        return [
            (segment.origin, segment.blocks[segment.start // BLOCK_TOKENS])
            for segment in self.segments
            if segment.origin >= 0
        ]


def _plan_from_tuples(segments: list[tuple[Any, ...]], is_draft: bool) -> Plan:
    named = [
        Segment(tokens, start, blocks, list(map(Query._make, queries)), *rest)
        for tokens, start, blocks, queries, *rest in segments
    ]
    return Plan(named, is_draft)


class Outcome(NamedTuple):
    """What a step gives for one segment."""

    answers: list[Candidates]
    hidden: NDArray[np.float32]  # after the final norm, for each of its tokens, if it wanted them
