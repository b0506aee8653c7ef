"""The log-probability of each token of a given text, through the same window as generation."""

from mpengine.decoding.blocks import BlockPool
from mpengine.decoding.job import Ask, Job, Steps
from mpengine.decoding.request import Chunk, Request
from mpengine.decoding.sequence import Sequence
from mpengine.decoding.window import Window
from mpengine.model.plan import Query


class Scoring(Job):
    def __init__(self, request: Request, window: Window, ids: list[int]) -> None:
        super().__init__(request, window, len(ids))
        self._ids = ids

    def run(self, pool: BlockPool) -> Steps:
        sequence, done = self.hold(Sequence(pool, self.window, [])), 0
        while done < len(self._ids) - 1:
            sequence.make_room()
            targets = self._ids[done + 1 : done + 1 + self.window.size - len(sequence.tokens)]
            sequence.tokens += self._ids[done : done + len(targets)]
            [outcome] = yield [Ask(sequence, [Query(logprobs=True, target=t) for t in targets])]
            self.request.emit(
                Chunk(0, "", targets, [answer.logits[0] for answer in outcome.answers])
            )
            done += len(targets)
