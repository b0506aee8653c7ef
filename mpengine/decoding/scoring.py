"""The log-probability of each token of a given text, through the same window as generation."""

from mpengine.decoding.blocks import BlockPool
from mpengine.decoding.job import Ask, Job, Rounds
from mpengine.decoding.request import Chunk, Request
from mpengine.decoding.sequence import Sequence
from mpengine.decoding.speculation.speculator import Speculator
from mpengine.decoding.window import Window
from mpengine.model.plan import Candidates, Query
from mpengine.options import SamplingParams


class Scoring(Job):
    """Each round fills the window, and gives one chunk, or with alternatives one a token."""

    def __init__(self, ids: list[int], window: Window, alternatives: int, stream: bool) -> None:
        params = SamplingParams(logprobs=True, top_logprobs=alternatives)
        super().__init__(Request(params, ids, stream), window, len(ids), width=1)
        self._ids = ids
        self._alternatives = alternatives

    def run(self, pool: BlockPool, speculator: Speculator) -> Rounds[None]:
        sequence = self.hold(Sequence.of_prompt(pool, self.window, []))
        start = 0
        while start < len(self._ids) - 1:
            if not sequence.room:
                sequence.cut()
            stop = min(start + sequence.room, len(self._ids) - 1)
            sequence.tokens.extend(self._ids[start:stop])
            targets = self._ids[start + 1 : stop + 1]
            queries = [
                Query(logprobs=True, alternatives=self._alternatives, target=target)
                for target in targets
            ]
            [outcome] = yield [Ask(sequence, queries)]
            self._emit(targets, outcome.answers)
            start = stop

    def _emit(self, targets: list[int], answers: list[Candidates]) -> None:
        if not self._alternatives:
            self.request.emit(Chunk(0, "", targets, [answer.logits[0] for answer in answers]))
            return
        for target, answer in zip(targets, answers, strict=True):
            chunk = Chunk(0, "", [target], answer.logits, alternatives=answer.alternatives)
            self.request.emit(chunk)
