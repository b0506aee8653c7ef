"""One growing text, apart from its cache: what may come next, and when it is finished."""

import copy
import math
from typing import NamedTuple, Self

import numpy as np

from mpengine.decoding.request import Chunk, FinishReason
from mpengine.decoding.window import Window
from mpengine.kernels.interface import Ids
from mpengine.model.plan import NO_IDS, Query
from mpengine.options import SamplingParams
from mpengine.text.prompt import Prompt
from mpengine.text.stream import TextStream
from mpengine.text.tokenizer import Tokenizer

HISTORY_TOKENS = 4096  # how far penalties look back; a bound, so that an endless text stays flat


class Task(NamedTuple):
    """A prompt to continue, with every option settled."""

    prompt: Prompt
    params: SamplingParams
    tokenizer: Tokenizer
    window: Window

    @property
    def most_tokens(self) -> float:
        new_tokens = self.params.max_new_tokens
        return math.inf if new_tokens < 0 else len(self.prompt.ids) + new_tokens

    @property
    def end_ids(self) -> frozenset[int]:
        return (
            frozenset()
            if self.params.ignore_eos
            else self.tokenizer.end_ids - {self.prompt.line_id}
        )


class Continuation:
    def __init__(self, task: Task) -> None:
        self._params, self._end_ids = task.params, task.end_ids
        self._text = TextStream(task.tokenizer, task.prompt, task.params.stop)
        remembers = task.params.repetition_penalty != 1 or task.params.no_repeat_ngram_size
        self._history = np.array(task.prompt.ids[-HISTORY_TOKENS:]) if remembers else None
        self.length = 0
        self.finish_reason: FinishReason | None = None

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._text = copy.copy(self._text)
        return twin

    def query(self) -> Query:
        """The edits for the next token. A search adds what it wants back."""
        history, penalty, size = (
            self._history,
            self._params.repetition_penalty,
            self._params.no_repeat_ngram_size,
        )
        return Query(
            repeated=history if penalty != 1 else None,
            penalty=penalty,
            banned=_repeating_tokens(history, size) if history is not None and size else None,
            logprobs=self._params.logprobs,
        )

    def add(self, token: int, logprob: float, sample: int = 0) -> Chunk:
        self.length += 1
        if self._history is not None:
            self._history = np.append(self._history[1 - HISTORY_TOKENS :], token)
        text = self._text.add(token)
        if token in self._end_ids or self._text.stopped:
            text += self.end("stop").text
        elif self.length == self._params.max_new_tokens:
            text += self.end("length").text
        return Chunk(
            sample, text, (token,), (logprob,) if self._params.logprobs else (), self.finish_reason
        )

    def end(self, reason: FinishReason, sample: int = 0) -> Chunk:
        text = self._text.flush()
        self.finish_reason = "stop" if self._text.stopped else reason
        return Chunk(sample, text, finish_reason=self.finish_reason)


def _repeating_tokens(history: Ids, size: int) -> Ids:
    """The tokens that would complete an n-gram of this size that is already in `history`."""
    if len(history) < size:
        return NO_IDS
    starts = np.arange(len(history) - size + 1)
    for offset, token in enumerate(history[len(history) - size + 1 :]):
        starts = starts[history[starts + offset] == token]
    return history[starts + size - 1]
