"""Streaming one prompt's answer to stdout and to a copy, and any reasoning to stderr."""

import logging
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TextIO

from mpengine.cli.form_files import FILE_OPTIONS
from mpengine.cli.outputs import OutputFile
from mpengine.cli.results import ResultWriter
from mpengine.decoding.request import Chunk, Request
from mpengine.engine import Engine
from mpengine.errors import InputError
from mpengine.lyrics.wording import describe_form
from mpengine.options import SamplingParams

type Message = dict[str, str]  # a role and a content
# A context that is held while a request's answer is shown, such as one that listens for Esc.
type WhileShowing = Callable[[Request], AbstractContextManager[object]]

# Chunks are collected for this long, since waking for every token would take a core from the model.
_FRAME_SECONDS = 0.02
_CONTROL_CODES = {*range(0x20), *range(0x7F, 0xA0)} - {ord("\n"), ord("\t")}
_WITHOUT_CONTROLS = dict.fromkeys(_CONTROL_CODES)

_log = logging.getLogger(__name__)


@dataclass
class _Shown:
    """What has been shown of a request."""

    tokens: int = 0
    finish_reasons: list[str] = field(default_factory=list)  # of the samples that have ended
    reply: list[str] = field(default_factory=list)  # a chat's first sample, in pieces


class Answerer:
    def __init__(
        self,
        engine: Engine,
        params: SamplingParams,
        copy: OutputFile | None,
        results: ResultWriter | None = None,
    ) -> None:
        """With `results`, each whole text goes there, and `copy` gets no text from here."""
        self.engine = engine
        self.params = chat_by_default(engine, params)
        self.copy = copy
        self.results = results
        self._reasoning_line_is_open = False

    @property
    def shows_text(self) -> bool:
        """Whether stdout gets the words as they come, and not a file in some format."""
        return not (self.results and self.results.takes_stdout)

    @property
    def needs_no_prompt(self) -> bool:
        return self.params.form is not None and self.params.form.asks_for_song

    def answer(
        self,
        prompt: str,
        conversation: Sequence[Message] = (),
        while_showing: WhileShowing = nullcontext,
    ) -> list[Message]:
        """Show the answer to `prompt`, which in a chat follows `conversation`.

        Returns the two messages that a chat gains, or none unless it got a whole reply.
        """
        if self.results:
            self.results.prepare(self.params)
        started_at = time.perf_counter()
        question = {"role": "user", "content": prompt}
        if self.params.asks_for_chat:
            request = self.engine.submit_chat([*conversation, question], self.params, stream=True)
        else:
            request = self.engine.submit(prompt, self.params, stream=True)
        try:
            if request.is_endless and len(request.seeds) > 1:
                raise InputError("an endless text leaves no room for a second sample")
            with while_showing(request):
                shown = self._show(request)
        finally:
            request.cancel()
        seconds = time.perf_counter() - started_at
        print(_summary(request, self.params, shown, seconds), file=sys.stderr)

        reply = "".join(shown.reply)
        was_cancelled = len(shown.finish_reasons) < len(request.seeds)
        if was_cancelled or shown.finish_reasons[0] == "dead_end" or not reply.strip():
            return []
        return [question, {"role": "assistant", "content": reply}]

    def _show(self, request: Request) -> _Shown:
        """Write the samples one after another, with a blank line between."""
        shown = _Shown()
        sample: list[str] = []  # in pieces, if it is wanted whole
        for chunks in _sample_by_sample(request):
            shown.tokens += sum(len(chunk.token_ids) for chunk in chunks)
            text = "".join(chunk.text for chunk in chunks)
            if self.params.asks_for_chat and chunks[0].sample == 0:
                shown.reply.append(text)
            if self.results:
                sample.append(text)
            if chunks[-1].finish_reason:
                shown.finish_reasons.append(chunks[-1].finish_reason)
                text += "\n" if len(shown.finish_reasons) == len(request.seeds) else "\n\n"
            self._write_reasoning("".join(chunk.reasoning for chunk in chunks))
            self._write(text)
            if self.results and chunks[-1].finish_reason:
                self.results.write("".join(sample), request.params.form)
                sample = []
        was_cancelled = len(shown.finish_reasons) < len(request.seeds)
        if was_cancelled and shown.tokens:
            self._write("\n")
        elif was_cancelled and self.shows_text:
            print()  # not to the copy, which is replaced only by some text
        return shown

    def _write_reasoning(self, text: str) -> None:
        if text:
            print_dimmed(text)
            self._reasoning_line_is_open = not text.endswith("\n")

    def _write(self, text: str) -> None:
        if text and self._reasoning_line_is_open:
            self._write_reasoning("\n")
        if self.copy and not self.results:
            self.copy.write(text)
        if self.shows_text:
            print(_printable(text, sys.stdout), end="", flush=True)


def chat_by_default(engine: Engine, params: SamplingParams) -> SamplingParams:
    """At the command line, a prompt for an instruction-tuned model is a user's message."""
    if params.prompt_format is None and engine.is_instruction_tuned:
        return params.replace(prompt_format="chat")
    return params


def report_form(params: SamplingParams) -> None:
    """Show how a template, a song or a melody was read, so that a wrong guess is seen."""
    if params.form and params.form.model_fields_set.intersection(FILE_OPTIONS):
        _log.info("the form is %s", describe_form(params.form))


def print_dimmed(text: str) -> None:
    """Write to stderr, and at a terminal in a way that sets the text apart from an answer."""
    if sys.stderr.isatty():
        text = f"\x1b[2m{_printable(text, sys.stderr)}\x1b[0m"
    print(text, end="", file=sys.stderr, flush=True)


def _printable(text: str, stream: TextIO) -> str:
    """A model can spell escape sequences, and a terminal would obey them."""
    return text.translate(_WITHOUT_CONTROLS) if stream.isatty() else text


def _sample_by_sample(request: Request) -> Iterator[list[Chunk]]:
    """Runs of one sample's chunks. Samples are made together, but each waits for the one before."""
    waiting: defaultdict[int, list[Chunk]] = defaultdict(list)
    current = 0
    while (chunks := request.take()) is not None:
        for chunk in chunks:
            waiting[chunk.sample].append(chunk)
        while current in waiting:
            ready = waiting.pop(current)
            yield ready
            if ready[-1].finish_reason:
                current += 1
        request.wait(_FRAME_SECONDS)


def _summary(request: Request, given: SamplingParams, shown: _Shown, seconds: float) -> str:
    notes = [f"{shown.tokens} tokens", f"{shown.tokens / seconds:.1f} tokens/s"]
    if request.params.search == "sampling" and request.params.temperature:
        notes.append(f"seed {request.seeds[0]}")
    if "length" in shown.finish_reasons and not given.has_length_limit:
        notes.append("cut short at the default length, which --max-new-tokens raises")
    if "dead_end" in shown.finish_reasons:
        notes.append("cut short at a dead end, where no token was allowed")
    if len(shown.finish_reasons) < len(request.seeds):
        notes.append("cancelled")
    return f"[{', '.join(notes)}]"
