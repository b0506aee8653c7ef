"""Each way to ask for a text. All give the samples' texts, or raise InputError if refused."""

import asyncio
import gc
import io
import json
import sys
from contextlib import ExitStack, redirect_stdout
from functools import cached_property

import pytest

from mpengine import Engine, InputError, SamplingParams
from mpengine.cli import generate
from mpengine.cli.form_files import FILE_OPTIONS
from tests.server.clients import events_in, fetch
from tests.server.conftest import serving_here


class Interfaces(ExitStack):
    """For one model, whose engine and server are started when they are first needed."""

    def __init__(self, engine_options, folder):
        super().__init__()
        self._engine_options = engine_options
        self._folder = folder

    @cached_property
    def engine(self):
        return self.enter_context(Engine(**self._engine_options))

    @cached_property
    def _server(self):
        return self.enter_context(serving_here(self.engine, "model"))

    def ask(self, interface, prompt, options):
        return getattr(self, "_" + interface.replace(" ", "_"))(prompt, options)

    def _stream(self, prompt, options):
        return ["".join(self.engine.stream(prompt, SamplingParams.from_flat(options)))]

    def _astream(self, prompt, options):
        async def read():
            pieces = self.engine.astream(prompt, SamplingParams.from_flat(options))
            return "".join([piece async for piece in pieces])

        return [asyncio.run(read())]

    def _command(self, prompt, options):
        flags = options | {"prompt": prompt, "format": "json"}
        for name in options.keys() & FILE_OPTIONS:
            flags[name] = self._folder / name
            flags[name].write_text(options[name])
        return [row["text"] for row in self._run_generate(flags)]

    def _batch(self, prompt, options):
        path = self._folder / "rows.jsonl"
        path.write_text(json.dumps(options | {"prompt": prompt}))
        rows = self._run_generate({"input_file": path})
        if "error" in rows[0]:
            raise InputError(rows[0]["error"])
        return [row["text"] for row in rows]

    def _run_generate(self, flags):
        words = [_flag(name, value) for name, value in (self._engine_options | flags).items()]
        stdout = io.TextIOWrapper(io.BytesIO(), write_through=True)
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(stdout):
            patch.setattr(gc, "freeze", lambda: None)  # which would keep the engine for good
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
            generate.run(words)
        return [json.loads(line) for line in stdout.buffer.getvalue().splitlines()]

    def _http(self, prompt, options):
        choices = json.loads(self._post(prompt, options))["choices"]
        return [each["text"] if "text" in each else each["message"]["content"] for each in choices]

    def _http_stream(self, prompt, options):
        texts = {}
        for event in events_in(self._post(prompt, options | {"stream": True})):
            for choice in event["choices"]:
                piece = choice["text"] if "text" in choice else choice["delta"].get("content", "")
                texts[choice["index"]] = texts.get(choice["index"], "") + piece
        return [texts[index] for index in sorted(texts)]

    def _post(self, prompt, options):
        if options.get("prompt_format") == "chat":
            messages = [{"role": "user", "content": prompt}]
            response = fetch(self._server, "/v1/chat/completions", options | {"messages": messages})
        else:
            response = fetch(self._server, "/v1/completions", options | {"prompt": prompt})
        if response.status == 400:
            raise InputError(json.loads(response.content)["error"]["message"])
        assert response.status == 200, response.content
        return response.content


def _flag(name, value):
    flag = "--" + name.replace("_", "-")
    if value is True:
        return flag
    return f"{flag}={','.join(map(str, value)) if isinstance(value, list) else value}"
