"""One call to either endpoint, from admission to its last byte or the client's leaving."""

import asyncio
import time
from http import HTTPStatus

from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from mpengine.decoding.request import Request
from mpengine.lyrics.songs import require_format
from mpengine.server import events
from mpengine.server.admission import Admission, Ticket
from mpengine.server.answer import Answer
from mpengine.server.bodies import AsciiJSON
from mpengine.server.budget import Budget
from mpengine.server.errors import HttpError
from mpengine.server.files import PLAIN_TEXT
from mpengine.server.protocol import Call
from mpengine.server.record import record_of

# An event costs about as much as a small model's token, and takes a core from the model. So tokens
# that come faster than the ticks share an event, and a busy server sends on fewer of the ticks.
_TICK_SECONDS = 0.025
_CALLS_PER_SKIPPED_TICK = 4
_MOST_TICKS = 4  # ten events a second still read as a flow
_MOST_ENTRIES_ON_LOOP = 4096  # a larger answer takes milliseconds, and is put together on a thread


class GenerationResponse(Response):
    """A response that does the work while it is sent, so that it can see the client leave."""

    def __init__(self, call: Call, admission: Admission, budget: Budget) -> None:
        super().__init__()
        self._call = call
        self._admission = admission
        self._budget = budget
        self._requests: list[Request] = []
        self._task = asyncio.current_task()
        self._interruption: Exception | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        disconnect_watcher = asyncio.create_task(self._watch_for_disconnect(receive))
        record = record_of(scope)
        try:
            with self._admission.admit(self._call.prompt_count, self._evict) as ticket:
                await self._submit()
                answer = Answer(self._call, self._requests)
                record.answer_id = answer.id
                if self._call.stream:
                    await _Stream(answer, self._admission, ticket, send).run(self._requests)
                else:
                    whole = await self._whole(answer)
                    await whole(scope, receive, send)
        except asyncio.CancelledError:
            if not (self._task and self._interruption):
                raise
            self._task.uncancel()
            raise self._interruption from None
        finally:
            disconnect_watcher.cancel()
            for request in self._requests:
                request.cancel()
                record.count(request)
            self._requests.clear()  # with what the client has not read

    async def _submit(self) -> None:
        if self._call.format != PLAIN_TEXT:  # which may have to read a song for its times
            await run_in_threadpool(require_format, self._call.params.form, self._call.format)
        for prompt in range(self._call.prompt_count):
            request = await self._call.submit(prompt)
            self._requests.append(request)
            self._budget.charge(request, self._call.echoed_characters(prompt))

    async def _whole(self, answer: Answer) -> Response:
        for request in self._requests:
            await _wait_for_prompt_scores(request)
            await request.await_done()
        if self._budget.entries <= _MOST_ENTRIES_ON_LOOP and self._call.format == PLAIN_TEXT:
            return AsciiJSON(answer.whole())
        return await run_in_threadpool(lambda: AsciiJSON(answer.whole()))

    def _interrupt(self, cause: Exception) -> None:
        """Make `__call__` raise this, wherever it is waiting."""
        if self._task and not self._interruption:
            self._interruption = cause
            self._task.cancel()

    async def _watch_for_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._interrupt(ClientDisconnect())

    def _evict(self) -> None:
        message = "this stream was not read, and other requests needed its place"
        self._interrupt(HttpError(HTTPStatus.REQUEST_TIMEOUT, message, "stream_not_read"))


class _Stream:
    """Sends the events of each prompt as they come."""

    def __init__(self, answer: Answer, admission: Admission, ticket: Ticket, send: Send) -> None:
        self._answer = answer
        self._admission = admission
        self._ticket = ticket
        self._send = send
        self._sending = asyncio.Lock()

    async def run(self, requests: list[Request]) -> None:
        await self._timed_send(events.start_message())
        if opening := self._answer.opening_events():
            await self._timed_send(events.body_message(opening))
        await self._relay_all(requests)
        await self._timed_send(events.body_message(self._answer.closing_events(), is_last=True))

    async def _relay_all(self, requests: list[Request]) -> None:
        if len(requests) == 1:  # the usual case, which needs no task of its own
            await self._relay(0, requests[0])
            return
        relays = [asyncio.create_task(self._relay(*each)) for each in enumerate(requests)]
        try:
            await asyncio.gather(*relays)
        finally:
            for relay in relays:
                relay.cancel()

    async def _relay(self, prompt: int, request: Request) -> None:
        await _wait_for_prompt_scores(request)
        while chunks := await request.atake():
            await self._timed_send(events.body_message(self._answer.events(prompt, chunks)))
            await request.await_done(timeout=self._seconds_to_next_event())

    def _seconds_to_next_event(self) -> float:
        """All streams keep the same beat, so that they interrupt the model once between them."""
        ticks = min(1 + self._admission.open_calls // _CALLS_PER_SKIPPED_TICK, _MOST_TICKS)
        interval = ticks * _TICK_SECONDS
        now = time.monotonic()
        return (round(now / interval) + 1) * interval - now  # a timer may fire just before a beat

    async def _timed_send(self, message: Message) -> None:
        async with self._sending:
            self._ticket.sending_since = time.monotonic()
            await self._send(message)
            self._ticket.sending_since = None


async def _wait_for_prompt_scores(request: Request) -> None:
    if request.prompt_scores:
        await request.prompt_scores.await_done()
