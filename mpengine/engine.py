"""The public API."""

import logging
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from os import PathLike, fspath
from typing import Any, Self

from mpengine.decoding.beam import BeamSearch
from mpengine.decoding.continuation import Task
from mpengine.decoding.contrastive import ContrastiveSearch
from mpengine.decoding.job import Job
from mpengine.decoding.request import Chunk, Request, Result
from mpengine.decoding.sampling import Sampling
from mpengine.decoding.scoring import Scoring
from mpengine.decoding.window import Window
from mpengine.errors import InputError
from mpengine.lyrics.cursor import Cursor
from mpengine.lyrics.guard import Guard
from mpengine.lyrics.lexicon import Lexicon
from mpengine.lyrics.program import Program
from mpengine.options import EngineOptions, SamplingParams
from mpengine.runtime.ranks import open_world
from mpengine.text.prompt import Text, checked_ids, encode_prompt, encode_reporting

_log = logging.getLogger(__name__)


class Engine:
    """A model on one or more ranks, ready for any number of threads to use.

    The keywords are those of `EngineOptions`. Missing ranks are started here. Under a launcher this
    returns on rank 0 only: the others serve it, and exit when it does.
    """

    def __init__(self, model: str | PathLike[str] | None = None, **options: Any) -> None:
        with ExitStack() as stack:
            name = None if model is None else fspath(model)
            self.options = EngineOptions(model=name, **options)
            self.world = stack.enter_context(open_world(self.options.model_parallel))
            # Only now, so that the other ranks import torch while this one does.
            from mpengine.runtime.cluster import Cluster

            self._cluster = cluster = Cluster(self.world, self.options)
            stack.callback(cluster.close)
            cluster.start()
            self._close = weakref.finalize(self, stack.pop_all().close)
        self.config, self.tokenizer = cluster.config, cluster.tokenizer
        self.options, self.window = cluster.options, cluster.limits.window

    def generate(
        self, prompts: str | Iterable[Text], params: SamplingParams | None = None
    ) -> list[Result]:
        """Continue the prompts in one batch. Each prompt's samples stand together in the result."""
        with ExitStack() as stack:
            requests = []
            for prompt in [prompts] if isinstance(prompts, str) else prompts:
                requests.append(self.submit(prompt, params))
                stack.callback(requests[-1].cancel)
            return [result for request in requests for result in request.results()]

    def stream(self, prompt: Text, params: SamplingParams | None = None) -> Iterator[str]:
        """Pieces that join to the result's text. Dropping the iterator cancels the rest."""
        if params and params.num_samples > 1:
            raise InputError("stream gives one text: use generate or submit for num_samples")
        request = self.submit(prompt, params, stream=True)

        def pieces(_: Engine) -> Iterator[str]:  # holds the engine, which closes when dropped
            try:
                yield from (chunk.text for chunk in request if chunk.text)
            finally:
                request.cancel()

        iterator = pieces(self)
        weakref.finalize(iterator, request.cancel)  # `finally` does not run if it never started
        return iterator

    def score(self, text: Text) -> list[float]:
        """The log-probability of each token after the first, for a text of any length."""
        return [logprob for chunk in self.score_in_parts(text) for logprob in chunk.logprobs]

    def score_in_parts(self, text: Text) -> Iterator[Chunk]:
        if isinstance(text, str):
            ids = encode_reporting(self.tokenizer, text)
        else:
            ids = checked_ids(text, self.config.vocab_size)
        request = Request(SamplingParams(logprobs=True), len(ids), stream=True)
        start = self.tokenizer.start_ids
        pinned = len(start) if ids[: len(start)] == start else 0
        self._cluster.submit(
            Scoring(request, Window(self.window, pinned, self.tokenizer.ends_line), ids)
        )
        try:
            yield from request
        finally:
            request.cancel()

    def submit(
        self, prompt: Text, params: SamplingParams | None = None, stream: bool = False
    ) -> Request:
        """Queue one prompt and return at once. With `stream`, chunks can be read as they come."""
        task = self._task(prompt, params)
        params = task.params
        request = Request(params, len(task.prompt.ids), stream)
        has_lines = bool(params.form and params.form.has_lines)
        request.continues_prompt = task.prompt.line_id is None and not has_lines
        can_end = params.max_new_tokens >= 0 or params.stop or (task.end_ids and not has_lines)
        request.is_endless = not can_end
        if params.max_new_tokens == 0:
            for sample in range(params.num_samples):
                request.emit(Chunk(0, "", finish_reason="length"), sample)
            request.finish()
        else:
            self._cluster.submit(self._job(request, task))
        return request

    def settle(self, params: SamplingParams | None) -> SamplingParams:
        """The options as they will be used: with the model's defaults, and checked against it."""
        params = (params or SamplingParams()).settle(self._cluster.defaults)
        if params.keep > (most := self.window * 3 // 4):
            raise InputError(
                f"keep is {params.keep}, but a window of {self.window} can keep {most}"
            )
        return params

    def _task(self, text: Text, given: SamplingParams | None) -> Task:
        params = self.settle(given)
        prompt = encode_prompt(self.tokenizer, text, params.prompt_format, self.config.vocab_size)
        window = Window(self.window, max(params.keep, prompt.pinned), self.tokenizer.ends_line)
        if len(prompt.ids) > window.size:
            _log.warning(
                "the prompt has %d tokens, more than the window of %d: the model sees its last %d",
                len(prompt.ids), window.size, len(window.cut(prompt.ids)) - window.pinned,
            )  # fmt: skip
        task, form = Task(prompt, params, self.tokenizer, window), params.form
        if form and form.has_lines:
            program = Program(form, self._lexicon, prompt)
            repeats = params.max_new_tokens < 0 or params.ignore_eos
            if not (given and "max_new_tokens" in given.model_fields_set) and not repeats:
                params = params.replace(max_new_tokens=program.most_tokens)
            return task._replace(
                params=params, start_form=lambda seed: Cursor(program, seed, repeats)
            )
        if form and (form.ban_words or form.max_line_repeats is not None):
            guard = Guard(form, self._lexicon)
            return task._replace(start_form=lambda _: guard)
        return task

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self.tokenizer, self.config.vocab_size)

    def _job(self, request: Request, task: Task) -> Job:
        if task.params.search == "beam":
            return BeamSearch(request, task)
        if task.params.search == "contrastive":
            return ContrastiveSearch(request, task)
        return Sampling(request, task, self.options.batch_size, self._cluster.limits.cache_blocks)

    @property
    def cache_blocks_used(self) -> int:
        return sum(replica.scheduler.pool.used for replica in self._cluster.replicas)

    def close(self) -> None:
        """Fail what is still running, free the model, and end the ranks that it started."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
