"""One completions call, from admission to its last byte or the client's leaving."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from mpengine.decoding.request import Request
from mpengine.engine import Engine
from mpengine.errors import EngineError, InputError
from mpengine.server.protocol import Answer, Call, HttpError

_EVENT_SECONDS = 0.03  # tokens that come faster share an event, which leaves the cores to the model


class AsciiJSON(JSONResponse):
    """An error may quote half a surrogate pair, which only an escape can carry."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


class Service:
    def __init__(self, engine: Engine, model: str, most_tokens: int, most_prompts: int) -> None:
        self.engine, self.model = engine, model
        self.most_tokens, self.most_prompts = most_tokens, most_prompts
        self.open_prompts = 0


class Completion(Response):
    def __init__(self, service: Service, call: Call) -> None:
        super().__init__()
        self._service, self._call = service, call
        self._requests: list[Request] = []
        self._changed = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, count = self._service, len(self._call.prompts)
        if count > service.most_prompts:
            raise InputError(f"a request may have {service.most_prompts} prompts")
        if service.open_prompts + count > service.most_prompts:
            raise HttpError(
                429, f"the queue is full at {service.most_prompts} prompts", "queue_full"
            )
        service.open_prompts += count
        leaving = asyncio.create_task(self._cancel_when_gone(receive))
        try:
            await run_in_threadpool(self._submit, asyncio.get_running_loop())
            answer = Answer(self._call, service.model, service.engine.tokenizer)
            if self._call.stream:
                events = StreamingResponse(self._events(answer), media_type="text/event-stream")
                await events.stream_response(send)
            else:
                await AsciiJSON(await self._whole(answer))(scope, receive, send)
        finally:
            leaving.cancel()
            service.open_prompts -= count
            self._cancel()

    def _submit(self, loop: asyncio.AbstractEventLoop) -> None:
        def wake() -> None:
            if not self._changed.is_set():
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(self._changed.set)

        service, call, tokens = self._service, self._call, 0.0
        for prompt in call.prompts:
            self._requests.append(
                request := service.engine.submit(prompt, call.params, call.stream)
            )
            request.wake_reader = wake
            if (tokens := tokens + request.most_new_tokens) > service.most_tokens:
                raise InputError(f"a request may ask for {service.most_tokens} new tokens in all")

    def _cancel(self) -> None:
        for request in self._requests:
            request.cancel()

    async def _cancel_when_gone(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        while True:  # also those that are still being submitted
            self._cancel()
            await asyncio.sleep(_EVENT_SECONDS)

    async def _whole(self, answer: Answer) -> dict[str, Any]:
        choices = []
        for index, request in enumerate(self._requests):
            while True:
                self._changed.clear()
                if request.done:
                    break
                await self._changed.wait()
            choices += answer.choices(index, request.seeds, list(request))
        return answer.body(choices, self._prompt_tokens())

    async def _events(self, answer: Answer) -> AsyncIterator[str]:
        unfinished = dict(enumerate(self._requests))
        try:
            while unfinished:
                self._changed.clear()
                for index, request in list(unfinished.items()):
                    if (chunks := request.take(block=False)) is None:
                        del unfinished[index]
                    for choice in answer.choices(index, request.seeds, chunks or []):
                        yield _event(answer.body([choice]))
                if unfinished and not any(request.done for request in unfinished.values()):
                    await asyncio.sleep(_EVENT_SECONDS)
                    await self._changed.wait()
            if self._call.include_usage:
                yield _event(answer.body([], self._prompt_tokens()))
        except EngineError as error:
            yield _event(HttpError.of(error).body)
        yield "data: [DONE]\n\n"

    def _prompt_tokens(self) -> int:
        return sum(request.prompt_tokens for request in self._requests)


def _event(body: dict[str, Any]) -> str:
    return f"data: {json.dumps(body)}\n\n"
