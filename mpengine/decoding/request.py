"""The caller's end of a piece of work. All of it is thread-safe."""

import math
import os
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mpengine.decoding.condition import Condition
from mpengine.decoding.seeds import sample_seeds
from mpengine.errors import EngineError
from mpengine.options import SamplingParams

# "dead_end": a form or a ban left no token that could come next.
type FinishReason = Literal["length", "stop", "dead_end", "cancelled"]

# A stream pauses at this many unread chunks, so that a slow reader cannot make memory grow.
MOST_UNREAD_CHUNKS = 1024


class Chunk(NamedTuple):
    """More of one of the request's samples."""

    sample: int
    text: str
    token_ids: Sequence[int] = ()
    logprobs: Sequence[float] = ()
    finish_reason: FinishReason | None = None
    alternatives: Sequence[tuple[int, float]] = ()  # to its one token: (id, log-probability)
    reasoning: str = ""  # what a thinking model wrote before its answer
    # Where its token begins in the sample's text. `text` may lag, while a stop string could follow.
    text_offset: int = 0


@dataclass
class Result:
    """The new text and tokens only. An end token is in `token_ids`, but not in `text`."""

    text: str
    token_ids: list[int]
    finish_reason: FinishReason
    seed: int  # makes this text again, as a single sample
    logprobs: list[float] | None = None  # the model's own, before penalties and temperature
    top_logprobs: list[list[tuple[int, float]]] | None = None
    reasoning: str | None = None  # what a thinking model wrote before its answer


class Request:
    """Iterate over it for chunks as they come, or call `results`. Each chunk is read once.

    In a coroutine, use `async for` and the methods whose names begin with an a.
    """

    def __init__(self, params: SamplingParams, prompt_ids: Sequence[int], stream: bool) -> None:
        self.params = params
        self.seeds = sample_seeds(params.seed, params.num_samples)
        self.prompt_ids = prompt_ids
        self.prompt_tokens = len(prompt_ids)
        self.unknown_characters = ""  # of the prompt, each once: the model could not be shown them
        self.cut_tokens = 0  # of the prompt, which did not fit in the window
        self.prompt_scores: Request | None = None  # if asked for: each token's after the first
        self.new_tokens = 0  # written so far, in all samples
        self.first_chunk_time: float | None = None  # by `time.monotonic`
        self.cached_tokens = 0  # of the prompt, which came from the prefix cache
        self.continues_prompt = True  # the text goes on in the prompt's last line
        self.is_endless = False  # nothing but cancelling can end it
        self.done = False  # no more chunks will come
        self._stream = stream
        self._most_unread = MOST_UNREAD_CHUNKS if stream else math.inf
        self._chunks: list[Chunk] = []
        self._error: Exception | None = None
        self._results: list[Result] | None = None
        self._reset_signals()
        _requests.add(self)

    def _reset_signals(self) -> None:
        """Make everything through which this request waits for another thread, or wakes one."""
        self.wake_engine: Callable[[], None] = lambda: None
        self._lock = threading.RLock()  # reentrant, since garbage collection may cancel a stream
        self._readable = Condition(self._lock)
        self._finished = Condition(self._lock)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the request is done or the timeout has passed. Returns `done`."""
        with self._lock:
            self._finished.wait_for(lambda: self.done, timeout)
        if isinstance(self._error, _ForkedError):
            raise self._error
        return self.done

    def cancel(self) -> None:
        """What was generated stays readable, and the engine frees the place at its next step."""
        self.finish()
        self.wake_engine()
        if self.prompt_scores:
            self.prompt_scores.cancel()

    def take(self, block: bool = True) -> list[Chunk] | None:
        """The unread chunks, or None once there will be no more."""
        with self._lock:
            if block:
                self._readable.wait_for(lambda: self._chunks or self.done)
            if self.done and not self._chunks:
                if self._error:
                    raise self._error
                return None
            was_paused = self.is_paused
            chunks = self._chunks
            self._chunks = []
        if was_paused:
            self.wake_engine()
        return chunks

    def __iter__(self) -> Iterator[Chunk]:
        while (chunks := self.take()) is not None:
            yield from chunks

    def results(self) -> list[Result]:
        """Wait for the end, and join the unread chunks of each sample. All callers get the same.

        Nothing is read before the end, so a caller that is interrupted loses nothing.
        """
        self._never_pause()
        self.wait()
        with self._lock:
            if self._error:
                raise self._error
            if self._results is None:
                by_sample: list[list[Chunk]] = [[] for _ in self.seeds]
                for chunk in self._chunks:
                    by_sample[chunk.sample].append(chunk)
                self._results = list(map(self._join, by_sample, self.seeds))
                self._chunks = []
            return self._results

    def _never_pause(self) -> None:
        if self._stream:
            self._most_unread = math.inf
            self.wake_engine()

    def _join(self, chunks: list[Chunk], seed: int) -> Result:
        finish_reason = chunks[-1].finish_reason if chunks else None
        result = Result(
            text="".join(chunk.text for chunk in chunks),
            token_ids=[token for chunk in chunks for token in chunk.token_ids],
            finish_reason=finish_reason or "cancelled",
            seed=seed,
            reasoning="".join(chunk.reasoning for chunk in chunks) or None,
        )
        if self.params.logprobs:
            result.logprobs = [logprob for chunk in chunks for logprob in chunk.logprobs]
        if self.params.top_logprobs:
            result.top_logprobs = [list(chunk.alternatives) for chunk in chunks if chunk.token_ids]
        return result

    # The same for coroutines. Cancelling one of these leaves the request running.

    async def await_done(self, timeout: float | None = None) -> bool:
        await self._finished.await_unless(lambda: self.done, timeout)
        return self.done and self.wait()  # which raises in a forked child

    async def atake(self) -> list[Chunk] | None:
        while (chunks := self.take(block=False)) == []:
            await self._readable.await_unless(lambda: self._chunks or self.done, timeout=None)
        return chunks

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        while (chunks := await self.atake()) is not None:
            for chunk in chunks:
                yield chunk

    async def aresults(self) -> list[Result]:
        self._never_pause()
        await self.await_done()
        return self.results()

    # The engine's side.

    @property
    def is_paused(self) -> bool:
        """The reader is so far behind that the job should write no more for now."""
        return len(self._chunks) >= self._most_unread

    def emit(self, chunk: Chunk, sample: int | None = None) -> None:
        """Hand a chunk to the reader. `sample`, if given, replaces the chunk's own."""
        if sample is not None:
            chunk = chunk._replace(sample=sample)
        with self._lock:
            if self.done:
                return
            self._chunks.append(chunk)
            self.new_tokens += len(chunk.token_ids)
            if self.first_chunk_time is None:
                self.first_chunk_time = time.monotonic()
            if self._stream:
                self._readable.notify_all()

    def finish(self, error: Exception | None = None) -> None:
        """Only the first call counts. Readers get the error after the chunks written before it."""
        with self._lock:
            if self.done:
                return
            self._error = error
            self.done = True
            self._readable.notify_all()
            self._finished.notify_all()


class _ForkedError(EngineError):
    """The request belongs to another process."""


def _fail_inherited_requests() -> None:
    """A forked child has no engine thread to finish them, or to free a lock that it held."""
    for request in list(_requests):
        request._reset_signals()
        request.finish(_ForkedError("this request was made before os.fork(): wait in the parent"))


_requests: weakref.WeakSet[Request] = weakref.WeakSet()
os.register_at_fork(after_in_child=_fail_inherited_requests)
