"""The public API."""

import os
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

from mpengine.decoding.continuation import Task
from mpengine.decoding.jobs import generation_job
from mpengine.decoding.request import Chunk, Request, Result
from mpengine.decoding.scoring import Scoring
from mpengine.decoding.window import Window
from mpengine.errors import EngineError, InputError
from mpengine.options import EngineOptions, SamplingParams
from mpengine.options.keywords import EngineKeywords, takes_keywords_of
from mpengine.preparation import TaskBuilder
from mpengine.runtime.startup import open_world
from mpengine.text.conversation import Messages
from mpengine.text.prompt import Text, checked_ids, encode_text

# The process that first opened an engine. A forked child inherits this, but not the threads of the
# scheduler, Numba or torch, and would wait for ever on their pools.
_engine_pid: int | None = None


class Load(NamedTuple):
    """What an engine has on its hands, over all its replicas."""

    running: int  # requests in the batch
    waiting: int  # for a place in it
    cache_usage: float  # the share of the KV cache that they hold


class Engine:
    """A model on one or more ranks, ready for any number of threads to use.

    The keywords are those of `EngineOptions`. Missing ranks are started here. Under a launcher this
    returns on rank 0 only: the others serve it, and exit when it does.
    """

    @takes_keywords_of(EngineKeywords)
    def __init__(self, model: Any = None, **options: Any) -> None:
        global _engine_pid
        _refuse_forked_child()
        requested = EngineOptions(model=model, **options)
        _engine_pid = os.getpid()
        with ExitStack() as resources:
            self.world = resources.enter_context(open_world(requested.model_parallel))
            # Only now, so that the other ranks import torch while this one does.
            from mpengine.runtime.cluster import Cluster

            self._cluster = cluster = Cluster(self.world, requested)
            resources.callback(cluster.close)
            cluster.start()
            self._close = weakref.finalize(self, _release, resources.pop_all())
        self.options = cluster.options
        self.checkpoint = cluster.checkpoint
        self.config = cluster.config
        self.tokenizer = cluster.tokenizer
        self.window = cluster.limits.window
        self._tasks = TaskBuilder(
            self.tokenizer,
            self.config.vocab_size,
            self.window,
            cluster.defaults,
            self.checkpoint.layout,
        )

    @property
    def is_instruction_tuned(self) -> bool:
        """Whether the model was trained to answer in its chat template, and not to continue."""
        return self._tasks.is_instruction_tuned

    @property
    def cache_blocks_used(self) -> int:
        return self._cluster.cache_blocks_used

    @property
    def load(self) -> Load:
        schedulers = [replica.scheduler for replica in self._cluster.replicas]
        cache_blocks = sum(scheduler.pool.size for scheduler in schedulers)
        return Load(
            running=sum(scheduler.running_jobs for scheduler in schedulers),
            waiting=sum(scheduler.waiting_jobs for scheduler in schedulers),
            cache_usage=self.cache_blocks_used / cache_blocks,
        )

    def generate(
        self, prompts: str | Iterable[Text], params: SamplingParams | None = None
    ) -> list[Result]:
        """Continue the prompts in one batch. Each prompt's samples stand together in the result."""
        with ExitStack() as on_exit:
            requests = []
            for prompt in [prompts] if isinstance(prompts, str) else prompts:
                request = self.submit(prompt, params)
                on_exit.callback(request.cancel)
                requests.append(request)
            return [result for request in requests for result in request.results()]

    def chat(self, messages: Messages, params: SamplingParams | None = None) -> list[Result]:
        """The next reply to `{"role", "content"}` messages: one result for each sample."""
        request = self.submit_chat(messages, params)
        try:
            return request.results()
        finally:
            request.cancel()

    def stream(self, prompt: Text, params: SamplingParams | None = None) -> Iterator[str]:
        """Pieces that join to the result's text. Dropping the iterator cancels the rest."""
        _refuse_several_samples(params)
        request = self.submit(prompt, params, stream=True)
        pieces = self._read_pieces(request)
        # A generator that is dropped before it starts never runs its `finally`.
        weakref.finalize(pieces, request.cancel).atexit = False
        return pieces

    def submit(
        self,
        prompt: Text,
        params: SamplingParams | None = None,
        stream: bool = False,
        score_prompt: bool = False,
    ) -> Request:
        """Queue one prompt and return at once. With `stream`, chunks can be read as they come.

        With `score_prompt`, the request's `prompt_scores` gives the prompt's log-probabilities.
        """
        _refuse_forked_child()
        task = self._tasks.for_prompt(prompt, params or SamplingParams())
        return self._submit(task, stream, score_prompt)

    def submit_chat(
        self, messages: Messages, params: SamplingParams | None = None, stream: bool = False
    ) -> Request:
        """As `submit`, for the next reply of a conversation."""
        _refuse_forked_child()
        return self._submit(self._tasks.for_chat(messages, params or SamplingParams()), stream)

    async def astream(
        self, prompt: Text, params: SamplingParams | None = None
    ) -> AsyncIterator[str]:
        """As `stream`. Closing or dropping it, or cancelling its reader, cancels the rest."""
        _refuse_several_samples(params)
        request = await self.asubmit(prompt, params, stream=True)
        try:
            async for chunk in request:
                if chunk.text:
                    yield chunk.text
        finally:
            request.cancel()

    async def asubmit(
        self,
        prompt: Text,
        params: SamplingParams | None = None,
        stream: bool = False,
        score_prompt: bool = False,
    ) -> Request:
        """As `submit`, for a coroutine."""
        task = await _prepare_on_thread(self._tasks.for_prompt, prompt, params)
        return self._submit(task, stream, score_prompt)

    async def asubmit_chat(
        self, messages: Messages, params: SamplingParams | None = None, stream: bool = False
    ) -> Request:
        """As `submit_chat`, for a coroutine."""
        task = await _prepare_on_thread(self._tasks.for_chat, messages, params)
        return self._submit(task, stream)

    def score(self, text: Text) -> list[float]:
        """The log-probability of each token after the first, for a text of any length.

        A string opens with the model's start token, if it has one, as a prompt does.
        """
        return [logprob for chunk in self.score_in_parts(text) for logprob in chunk.logprobs]

    def score_in_parts(self, text: Text) -> Iterator[Chunk]:
        """As `score`, in chunks of tokens and their log-probabilities, as they are computed."""
        _refuse_forked_child()
        if isinstance(text, str):
            ids = encode_text(self.tokenizer, text)
        else:
            ids = checked_ids(text, self.config.vocab_size)
        start = self.tokenizer.start_ids
        pinned = len(start) if ids[: len(start)] == start else 0
        window = Window(self.window, pinned, self.tokenizer.ends_line)
        request = self._submit_scoring(ids, window, alternatives=0, stream=True)
        try:
            yield from request
        finally:
            request.cancel()

    def settle(self, params: SamplingParams | None) -> SamplingParams:
        """The options as they will be used: with the model's defaults, and checked against it."""
        return self._tasks.settle(params or SamplingParams())

    def close(self) -> None:
        """Fail what is still running, free the model, and end the ranks that it started."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _submit(self, task: Task, stream: bool, score_prompt: bool = False) -> Request:
        params = task.params
        prompt = task.prompt
        has_lines = bool(params.form and params.form.has_lines)
        request = Request(params, prompt.ids, stream)
        request.unknown_characters = "".join(dict.fromkeys(prompt.unknown))
        request.cut_tokens = task.cut_tokens
        request.continues_prompt = prompt.line_id is None and not (has_lines or prompt.starts_reply)
        can_end = params.max_new_tokens >= 0 or params.stop or (task.end_ids and not has_lines)
        request.is_endless = not can_end

        if score_prompt:  # first, so that the generation finds the prompt in the prefix cache
            request.prompt_scores = self._submit_scoring(
                prompt.ids, task.window, params.top_logprobs, stream=False
            )
        if params.max_new_tokens == 0:
            for sample in range(params.num_samples):
                request.emit(Chunk(0, "", finish_reason="length"), sample)
            request.finish()
        else:
            self._cluster.submit(generation_job(request, task, self._cluster.limits))
        return request

    def _submit_scoring(
        self, ids: list[int], window: Window, alternatives: int, stream: bool
    ) -> Request:
        job = Scoring(ids, window, alternatives, stream)
        self._cluster.submit(job)
        return job.request

    def _read_pieces(self, request: Request) -> Iterator[str]:
        """A method, so that the iterator holds the engine, which closes when it is dropped."""
        try:
            yield from (chunk.text for chunk in request if chunk.text)
        finally:
            request.cancel()


async def _prepare_on_thread(
    prepare: Callable[[Any, SamplingParams], Task], prompt: Any, params: SamplingParams | None
) -> Task:
    """Tokenizing and compiling a form would hold up the event loop.

    The thread queues nothing, so a caller that is cancelled meanwhile leaves nothing running.
    """
    import asyncio

    _refuse_forked_child()
    return await asyncio.to_thread(prepare, prompt, params or SamplingParams())


def _refuse_several_samples(params: SamplingParams | None) -> None:
    if params and params.num_samples > 1:
        raise InputError("stream gives one text: use generate or submit for num_samples")


def _is_forked_child() -> bool:
    return _engine_pid not in (None, os.getpid())


def _refuse_forked_child() -> None:
    if _is_forked_child():
        raise EngineError(
            "this process was forked after its parent opened an Engine, so no engine can run in "
            "it: use threads, or multiprocessing's spawn method"
        )


def _release(resources: ExitStack) -> None:
    if not _is_forked_child():  # the ranks and their shared memory are the parent's
        resources.close()
