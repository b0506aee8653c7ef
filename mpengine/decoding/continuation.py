"""One growing text, apart from its cache: what may come next, and when it is finished."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mpengine.decoding.adjustments import Adjustments
from mpengine.decoding.bans import Bans
from mpengine.decoding.constraint import Constraint, StartConstraint
from mpengine.decoding.request import Chunk, FinishReason
from mpengine.decoding.seeds import derive
from mpengine.decoding.window import Window
from mpengine.kernels.interface import MOST_PENALIZED
from mpengine.model.plan import NO_IDS, Candidates, Query
from mpengine.options import SamplingParams
from mpengine.text.prompt import Prompt
from mpengine.text.stream import TextStream
from mpengine.text.tokenizer import Tokenizer

# How far penalties and bans look back, so that an endless text stays flat.
HISTORY_TOKENS = MOST_PENALIZED
_LOWEST_TEMPERATURE = 1e-6  # below this, dividing by it risks overflow, and the draw is greedy


class Task(NamedTuple):
    """A prompt to continue, with every option settled."""

    prompt: Prompt
    params: SamplingParams
    tokenizer: Tokenizer
    window: Window
    start_constraint: StartConstraint | None = None
    prompting_tokens: int = 0  # the most that the constraint has the model read, beyond the prompt

    @property
    def most_tokens(self) -> float:
        """The length that the text can reach, prompt included."""
        new_tokens = self.params.max_new_tokens
        if new_tokens < 0:
            return math.inf
        return len(self.prompt.ids) + self.prompting_tokens + new_tokens

    @property
    def cut_tokens(self) -> int:
        """Of the prompt as it was given: those that the model will not see."""
        ids = self.prompt.ids
        seen = self.window.cut(ids) if len(ids) > self.window.size else ids
        return self.prompt.cut_tokens + len(ids) - len(seen)

    @property
    def end_ids(self) -> frozenset[int]:
        if self.params.ignore_eos:
            return frozenset()
        return self.tokenizer.end_ids - {self.prompt.line_id}


class Continuation:
    """Makes the query for each next token, and turns each token that is chosen into a chunk."""

    def __init__(self, task: Task) -> None:
        """The prompt with nothing added. `start` makes each sample from it."""
        params = task.params
        self._params = params
        self._end_ids = task.end_ids
        self._start_constraint = task.start_constraint
        self._stream = TextStream(task.tokenizer, task.prompt, params.stop)
        self._bans: Bans | None = None
        if Bans.are_asked_for(params):
            self._bans = Bans(params, self._end_ids, task.tokenizer.size)
        self._adjustments = Adjustments(params) if Adjustments.are_asked_for(params) else None
        self._is_penalized = params.repetition_penalty != 1
        self._keeps_history = self._is_penalized or any(
            edits.needs_history for edits in (self._bans, self._adjustments) if edits
        )
        self._history = NO_IDS  # replaced, never changed, so that forks and queries can share it
        if self._keeps_history:
            self._history = np.array(task.prompt.ids[-HISTORY_TOKENS:])
        self.sample = 0
        self.seed = 0
        self.constraint: Constraint | None = None
        self.length = 0  # in new tokens
        self.finish_reason: FinishReason | None = None

    def start(self, sample: int, seed: int) -> Self:
        text = self.fork()
        text.sample = sample
        text.seed = seed
        if self._start_constraint:
            text.constraint = self._start_constraint(seed)
        return text

    def fork(self) -> Self:
        twin = object.__new__(type(self))  # a few times faster than copy.copy
        twin.__dict__.update(self.__dict__)
        twin._stream = copy.copy(self._stream)
        return twin

    def query(self, logprobs: bool, **wanted: Any) -> Query:
        """The edits for the next token's logits. `wanted` holds the other fields of the query."""
        allowed = None
        if self.constraint and not self.finish_reason:
            allowed = self.constraint.allowed()
        banned = None
        if self._bans:
            banned = self._bans.next_banned(self._history, self.length, allowed)
        adjustments = None
        if self._adjustments:
            written = self._history[-self.length :] if self.length else NO_IDS
            adjustments = self._adjustments.after(written)
        return Query(
            adjustments=adjustments,
            repeated=self._history if self._is_penalized else None,
            penalty=self._params.repetition_penalty,
            banned=banned,
            allowed=allowed,
            logprobs=logprobs,
            alternatives=self._params.top_logprobs,
            **wanted,
        )

    def sampling_query(self, candidate: int | None = None) -> Query:
        """Asks for one token, drawn as the options say.

        Each `candidate` for a line has noise of its own, and gets the log-probabilities to rank it.
        """
        params = self._params
        logprobs = params.logprobs or candidate is not None
        goes_on = self.length + 1 != params.max_new_tokens
        if params.temperature < _LOWEST_TEMPERATURE:
            return self.query(logprobs, top_k=1, goes_on=goes_on)
        if candidate is None:
            noise_key = derive(self.seed, self.length)
        else:
            noise_key = derive(self.seed, candidate, self.length)
        return self.query(
            logprobs,
            top_k=params.top_k,
            temperature=params.temperature,
            top_p=params.top_p or 1.0,
            min_p=params.min_p,
            noise_key=noise_key,
            goes_on=goes_on,
        )

    def scoring_query(self, token: int) -> Query:
        """Asks for the log-probability of a token that is forced."""
        return Query(logprobs=True, alternatives=self._params.top_logprobs, target=token)

    @property
    def is_prompting(self) -> bool:
        """The next token is only for the model to read."""
        return self.constraint is not None and self.constraint.is_prompting

    @property
    def token_to_skip(self) -> int | None:
        """The next token, if it is forced and nobody wants its log-probability."""
        if self.constraint is None or self.finish_reason:
            return None
        if self._params.logprobs and not self.is_prompting:
            return None
        return self.constraint.forced_token

    def with_scores(
        self, chunk: Chunk, logprob: float, alternatives: Sequence[tuple[int, float]]
    ) -> Chunk:
        """For a token that was added before the model had scored it."""
        if not (self._params.logprobs and chunk.token_ids):
            return chunk
        return chunk._replace(logprobs=(logprob,), alternatives=alternatives)

    def add_best(self, answer: Candidates) -> Chunk:
        """Add the answer's first token. An answer with no tokens is a dead end."""
        if not answer.ids:
            return self.end("dead_end")
        return self.add(answer.ids[0], answer.logits[0], answer.alternatives)

    def add(
        self, token: int, logprob: float = 0.0, alternatives: Sequence[tuple[int, float]] = ()
    ) -> Chunk:
        if self.constraint and self.constraint.is_prompting:
            self.constraint, _ = self.constraint.after(token, b"")
            return Chunk(self.sample, "")
        self.length += 1
        if self._keeps_history:
            self._history = np.append(self._history[1 - HISTORY_TOKENS :], token)
        stream = self._stream
        piece = stream.spell(token)
        is_complete = token in self._end_ids
        if self.constraint:
            self.constraint, piece = self.constraint.after(token, piece)
            is_complete = is_complete or self.constraint.is_finished
        offset = stream.offset
        text = stream.write(piece)
        reasoning = ""
        if stream.is_reasoning:
            reasoning = text
            text = ""
        if is_complete or stream.stopped or self.length == self._params.max_new_tokens:
            rest = self.end("stop" if is_complete else "length")
            text += rest.text
            reasoning += rest.reasoning
        logprobs = (logprob,) if self._params.logprobs else ()
        return Chunk(
            self.sample, text, (token,), logprobs, self.finish_reason, alternatives, reasoning,
            offset,
        )  # fmt: skip

    def end(self, reason: FinishReason) -> Chunk:
        """Finish with the text that was held back. A stop string overrides `reason`."""
        held = self.constraint.held_text if self.constraint and not self._stream.stopped else b""
        text = self._stream.write(held) if held else ""
        text += self._stream.flush()
        self.finish_reason = "stop" if self._stream.stopped else reason
        if self._stream.is_reasoning:
            return Chunk(self.sample, "", finish_reason=self.finish_reason, reasoning=text)
        return Chunk(self.sample, text, finish_reason=self.finish_reason)
