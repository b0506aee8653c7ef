"""Sampling and greedy decoding: a request's samples, run side by side."""

from dataclasses import dataclass

from mpengine.decoding.blocks import BlockPool
from mpengine.decoding.continuation import Continuation, Task
from mpengine.decoding.job import Ask, Job, Rounds, drafts_first
from mpengine.decoding.lines import skip_forced_tokens, write_lines
from mpengine.decoding.request import Request
from mpengine.decoding.sequence import Sequence
from mpengine.decoding.speculation.chain import ChainDrafter
from mpengine.decoding.speculation.speculator import Speculator
from mpengine.options import SamplingParams


@dataclass(slots=True, eq=False)
class _Sample:
    """One that has been started: its own generator, and what that has asked for."""

    rounds: Rounds[None]
    asks: list[Ask]

    def is_drafting(self) -> bool:
        return bool(self.asks) and self.asks[0].is_draft


class Sampling(Job):
    """Samples fork one prefill of the prompt. Those beyond the batch start as others end."""

    def __init__(self, request: Request, task: Task, batch_size: int) -> None:
        self._task = task
        self._line_candidates = candidates_per_line(task.params)
        self.drafts_chains = self._line_candidates == 1
        samples_in_batch = max(1, batch_size // self._line_candidates)
        self._most_together = min(task.params.num_samples, samples_in_batch)
        self._together = self._most_together  # fewer, while the cache cannot hold them all
        self._overflowed_cache = False
        width = self._most_together * self._line_candidates
        super().__init__(request, task.window, task.most_tokens, width)

    def on_cache_full(self) -> None:
        self._overflowed_cache = True

    def run(self, pool: BlockPool, speculator: Speculator) -> Rounds[None]:
        seeds = self.request.seeds
        prompt_text = Continuation(self._task)
        prompt = self.hold(Sequence.of_prompt(pool, self.window, self._task.prompt.ids))
        if len(seeds) * self._line_candidates > 1:
            yield [Ask(prompt, [])]

        started = 0
        unfinished: list[_Sample] = []
        while unfinished or started < len(seeds):
            if self._overflowed_cache:  # or they would evict each other for every token
                self._together = max(1, self._together // 2)
                self._overflowed_cache = False
            while started < len(seeds) and len(unfinished) < self._together:
                text = prompt_text.start(started, seeds[started])
                unfinished.append(self._start(self.hold(prompt.fork()), text, speculator))
                started += 1
                if started == len(seeds):
                    self.drop(prompt)
            if self.request.is_paused:
                yield []

            samples = drafts_first(unfinished[: self._together], _Sample.is_drafting)
            outcomes = yield [ask for sample in samples for ask in sample.asks]
            stop = 0
            for sample in samples:
                start = stop
                stop += len(sample.asks)
                try:
                    sample.asks = sample.rounds.send(outcomes[start:stop])
                except StopIteration:
                    unfinished.remove(sample)
                    self._resize(samples_left=len(unfinished) + len(seeds) - started)

    def _resize(self, samples_left: int) -> None:
        """After a sample has ended, and freed its blocks."""
        self._most_together = min(self._most_together, samples_left)
        self._together = min(self._together + 1, self._most_together)
        self.width = self._most_together * self._line_candidates

    def _start(self, sequence: Sequence, text: Continuation, speculator: Speculator) -> _Sample:
        if self._line_candidates > 1:
            rounds = write_lines(self, sequence, text, self._line_candidates)
        else:
            rounds = self._write_tokens(sequence, text, speculator)
        return _Sample(rounds, next(rounds, []))  # none, if forced tokens were all that it took

    def _write_tokens(
        self, sequence: Sequence, text: Continuation, speculator: Speculator
    ) -> Rounds[None]:
        """One sample: a token a round, or several where draft tokens are accepted."""
        drafter = ChainDrafter(self, sequence, text)
        while True:
            if text.constraint:
                yield from skip_forced_tokens(self, sequence, text)
                if text.finish_reason:
                    break
            policy = speculator.policy_for(width=1)
            if policy and drafter.is_ready():
                answers = yield from drafter.speculate(policy)
            else:
                [outcome] = yield [Ask(sequence, [text.sampling_query()])]
                answers = outcome.answers
            sequence.accept()
            for answer in answers:
                self.request.emit(text.add_best(answer))
            if text.finish_reason:
                break
            sequence.append(answers[-1].ids[0])
        self.drop(sequence)


def candidates_per_line(params: SamplingParams) -> int:
    """Greedy candidates would all be the same."""
    if params.form and params.form.has_lines and params.temperature:
        return params.form.line_candidates
    return 1
