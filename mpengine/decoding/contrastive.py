"""Contrastive search: of the likeliest tokens, the one least like those before it.

A candidate's merit is (1 - alpha) * its probability - alpha * the greatest cosine between its final
hidden state and that of any earlier token in the window (Su et al., 2022).
"""

import math
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from mpengine.decoding.blocks import BlockPool
from mpengine.decoding.continuation import Continuation, Task
from mpengine.decoding.job import Ask, Job, Rounds
from mpengine.decoding.request import Chunk, Request
from mpengine.decoding.sequence import Sequence
from mpengine.decoding.speculation.speculator import Speculator
from mpengine.model.plan import Candidates, Outcome

type Vectors = NDArray[np.float32]


class _Past:
    """The direction of the hidden state at each position of the window."""

    def __init__(self, hidden: Vectors) -> None:
        self._directions = _directions(hidden)
        self._length = len(hidden)

    def set_last(self, hidden: Vectors, length: int) -> None:
        """The window now has this length, and ends with these states."""
        capacity, hidden_size = self._directions.shape
        if length > capacity:
            grown = np.empty((2 * length, hidden_size), np.float32)
            grown[:capacity] = self._directions
            self._directions = grown
        self._directions[length - len(hidden) : length] = _directions(hidden)
        self._length = length

    def truncate(self, length: int) -> None:
        self._length = length

    def greatest_cosines(self, hidden: Vectors) -> list[float]:
        past = self._directions[: self._length]
        # Not `@`, because BLAS's threads would fight the model's.
        cosines = np.einsum("ch,ph->cp", _directions(hidden), past)
        return cosines.max(axis=1).tolist()


def _directions(hidden: Vectors) -> Vectors:
    return hidden / np.linalg.norm(hidden, axis=1, keepdims=True)


@dataclass
class _Trial:
    """A candidate token that has been run."""

    sequence: Sequence
    text: Continuation
    chunk: Chunk
    outcome: Outcome
    merit: float


class ContrastiveSearch(Job):
    """Each candidate runs on a fork. The winner's cache and logits carry on."""

    def __init__(self, request: Request, task: Task) -> None:
        width = 1 if task.params.low_memory else task.params.top_k
        super().__init__(request, task.window, task.most_tokens, width)
        self._task = task

    def _ask(self, sequence: Sequence, text: Continuation, hidden_states: int) -> Ask:
        query = text.query(logprobs=True, top_k=self._task.params.top_k)
        return Ask(sequence, [query], hidden_states)

    def run(self, pool: BlockPool, speculator: Speculator) -> Rounds[None]:
        sequence = self.hold(Sequence.of_prompt(pool, self.window, self._task.prompt.ids))
        text = Continuation(self._task).start(0, self.request.seeds[0])
        [outcome] = yield [self._ask(sequence, text, hidden_states=sequence.tokens.length)]
        past = _Past(outcome.hidden)

        while not text.finish_reason:
            [candidates] = outcome.answers
            if not candidates.ids:
                self.request.emit(text.end("dead_end"))
                return
            if self.request.is_paused:
                yield []
            if not sequence.room:
                yield from self._cut(sequence, past)
            best = yield from self._choose(sequence, text, candidates, past)
            sequence = best.sequence
            sequence.accept()
            text = best.text
            outcome = best.outcome
            past.set_last(outcome.hidden, sequence.tokens.length)
            self.request.emit(best.chunk)

    def _cut(self, sequence: Sequence, past: _Past) -> Rounds[None]:
        """Cut the window once, before it is forked, and get the moved tokens' new states."""
        sequence.cut()
        past.truncate(self.window.pinned)
        moved = sequence.tokens.length - self.window.pinned
        if moved:
            [outcome] = yield [Ask(sequence, [], hidden_states=moved)]
            past.set_last(outcome.hidden, sequence.tokens.length)

    def _choose(
        self, sequence: Sequence, text: Continuation, candidates: Candidates, past: _Past
    ) -> Rounds[_Trial]:
        """Try the candidates, `width` at a time. Only the winner's sequence is left."""
        alpha = self._task.params.penalty_alpha
        count = len(candidates.ids)
        trials: list[_Trial] = []
        for first in range(0, count, self.width):
            indices = range(first, min(first + self.width, count))
            forks = [self.hold(sequence.fork()) for _ in indices]
            texts = [text.fork() for _ in indices]
            if indices.stop == count:  # so that the last fork can write in place
                self.drop(sequence)
            chunks = []
            asks = []
            for index, fork, fork_text in zip(indices, forks, texts, strict=True):
                token = candidates.ids[index]
                fork.append(token)
                chunks.append(
                    fork_text.add(token, candidates.logits[index], candidates.alternatives)
                )
                asks.append(self._ask(fork, fork_text, hidden_states=1))

            outcomes = yield asks
            hidden = np.concatenate([outcome.hidden for outcome in outcomes])
            merits = [
                (1 - alpha) * math.exp(candidates.scores[index]) - alpha * cosine
                for index, cosine in zip(indices, past.greatest_cosines(hidden), strict=True)
            ]
            trials += map(_Trial, forks, texts, chunks, outcomes, merits)
            best = max(trials, key=attrgetter("merit"))
            for trial in trials:
                if trial is not best:
                    self.drop(trial.sequence)
            trials = [best]
        return trials[0]
