"""A step that keeps a GPU busy while Python digests its tokens.

The token that a sequence has just drawn is nearly always the next that it runs. So the next forward
pass is queued at once, fed on the device. If the next plan asks for just that, only its shortlists
are left to do; otherwise the pass is dropped, having written only past the end of each sequence.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

from torch import Tensor

from mpengine.kernels.interface import BLOCK_TOKENS, LIST_HEAD, Forward
from mpengine.model.buckets import Shape
from mpengine.model.plan import Plan, Segment
from mpengine.model.step import RECORDINGS, Step
from mpengine.model.transfer import download


class _Halves(NamedTuple):
    forward: Callable[[], None]
    finish: Forward


class AheadStep(Step):
    """For a whole model on one device. Between ranks, a draw needs the host."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._halves = lru_cache(RECORDINGS)(self._record_halves)
        self._begun: tuple[list[Segment], Shape] | None = None

    def _record_halves(self, shape: Shape) -> _Halves:
        """Each is recorded when it first runs, so that its inputs are in place."""
        results: list[Tensor] = []

        def recorded(half: Forward) -> Forward:
            once = cache(lambda: self._ops.capture(half, is_static=shape.is_padded))
            return lambda: once()()

        first = recorded(lambda: self._forward(shape))
        second = recorded(lambda: (self._shortlist(*results[1:]),))

        def finish() -> tuple[Tensor, ...]:
            finished = results[0], results[2], *second()
            results.clear()
            return finished

        def forward() -> None:
            results[:] = first()

        return _Halves(forward, finish)

    def run(self, plan: Plan) -> tuple[Tensor, ...]:
        begun, self._begun, queries = self._begun, None, plan.queries()
        if begun and not plan.copies() and _are_alike(begun[0], plan.segments):
            shape = begun[1]
        else:
            self._halves(shape := self._stage(plan)).forward()
        self._shortlister.stage(queries, shape.outputs)
        hidden, logits, lists = self._halves(shape).finish()
        wait_for_lists = download(lists[: len(queries)])
        if not all(map(self._goes_on, plan.segments)):
            return hidden, logits, wait_for_lists()

        following = [
            Segment([0], start + len(tokens), blocks.copy(), queries, False)
            for tokens, start, blocks, queries, *_ in plan.segments
        ]
        shape = self._stage(Plan(following))
        self._inputs.replace_tokens(lists[: len(following), LIST_HEAD])
        self._halves(shape).forward()
        lists = wait_for_lists()
        for segment, token in zip(following, lists.numpy()[:, LIST_HEAD].tolist(), strict=True):
            segment.tokens[0] = token
        self._begun = following, shape
        return hidden, logits, lists

    def _goes_on(self, segment: Segment) -> bool:
        """With room to, and with no more need of this step's logits or hidden states."""
        tokens, start, blocks, queries, wants_hidden, _ = segment
        has_room = start + len(tokens) < min(len(blocks) * BLOCK_TOKENS, self._limits.window)
        is_simple = len(queries) == 1 and not (wants_hidden or queries[0].alternatives)
        return has_room and is_simple and queries[0].goes_on


def _are_alike(begun: list[Segment], asked: list[Segment]) -> bool:
    return len(begun) == len(asked) and all(
        (one.tokens, one.start, one.blocks)
        == (two.tokens, two.start, two.blocks[: len(one.blocks)])
        and len(two.queries) == 1
        for one, two in zip(begun, asked, strict=True)
    )
