"""Streaming one prompt's answer to stdout."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Self, TextIO, TypeAlias

from mpengine.decoding.request import Chunk, Request
from mpengine.engine import Engine
from mpengine.errors import InputError
from mpengine.options import SamplingParams

# Gives the options for one prompt.
Fit: TypeAlias = Callable[[Engine, Any, SamplingParams], SamplingParams]
Watch: TypeAlias = Callable[[Request], AbstractContextManager[object]]

_FRAME_SECONDS = 0.02  # waking for every token would take a core from the model
# A model can spell escape sequences, and a terminal would obey them.
CONTROL_CHARACTERS = dict.fromkeys({*range(0x20), *range(0x7F, 0xA0)} - {ord("\n"), ord("\t")})


class Answerer:
    def __init__(self, engine: Engine, params: SamplingParams, fit: Fit, copy: str | None) -> None:
        self.engine, self.params, self._fit = engine, params, fit
        self._copy_path = copy
        self._copy: TextIO | None = None
        self._hidden = CONTROL_CHARACTERS if sys.stdout.isatty() else {}

    def answer(self, prompt: str, watch: Watch = lambda _: nullcontext()) -> None:
        params = self._fit(self.engine, prompt, self.params)
        start = time.perf_counter()
        request = self.engine.submit(prompt, params, stream=True)
        try:
            if params.num_samples > 1 and request.is_endless:
                raise InputError("an endless text leaves no room for a second sample")
            if self._copy_path and not self._copy:  # only now is there something to replace it with
                self._copy = Path(self._copy_path).expanduser().open("w", encoding="utf-8")
            with watch(request):
                tokens, finished = self._show(request)
        finally:
            request.cancel()
        seconds = time.perf_counter() - start
        settled = request.params
        notes = [f"{tokens} tokens", f"{tokens / seconds:.1f} tokens/s"]
        notes += (
            [f"seed {request.seeds[0]}"]
            if settled.search == "sampling" and settled.temperature
            else []
        )
        print(f"[{', '.join(notes + ([] if finished else ['cancelled']))}]", file=sys.stderr)

    def _show(self, request: Request) -> tuple[int, bool]:
        """Samples are made together, and shown one after another with a blank line between."""
        unshown: defaultdict[int, list[Chunk]] = defaultdict(list)
        current = tokens = 0
        while (chunks := request.take()) is not None:
            for chunk in chunks:
                unshown[chunk.sample].append(chunk)
                tokens += len(chunk.token_ids)
            while ready := unshown.pop(current, None):
                text = "".join(chunk.text for chunk in ready)
                if ready[-1].finish_reason:
                    current += 1
                    text += "\n" if current == len(request.seeds) else "\n\n"
                self._write(text)
            request.wait(_FRAME_SECONDS)
        if current < len(request.seeds):
            self._write("\n")
        return tokens, current == len(request.seeds)

    def _write(self, text: str) -> None:
        if self._copy:
            print(text, end="", file=self._copy, flush=True)
        print(text.translate(self._hidden), end="", flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._copy:
            self._copy.close()
