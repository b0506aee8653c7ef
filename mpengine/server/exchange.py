"""Seeing each HTTP request to its end: an answer or an error of OpenAI's shape, and a report."""

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mpengine.errors import InputError
from mpengine.server import events
from mpengine.server.bodies import error_response
from mpengine.server.errors import HttpError
from mpengine.server.fields import field_named_in
from mpengine.server.record import Record, record_of

_log = logging.getLogger(__name__)


class ExchangeMiddleware:
    """Starlette's own handlers cannot answer an error once a stream has begun."""

    def __init__(self, app: ASGIApp, report: Callable[[Scope, Record], None]) -> None:
        self._app = app
        self._report = report

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        record = record_of(scope)
        is_open_stream = False

        async def watched_send(message: Message) -> None:
            nonlocal is_open_stream
            await send(message)
            if message["type"] == "http.response.start":
                record.status = message["status"]
                is_open_stream = events.CONTENT_TYPE in message["headers"]
            elif not message.get("more_body"):
                is_open_stream = False

        error = await self._run(scope, receive, watched_send)
        if error:
            record.error_code = error.code
            with suppress(asyncio.CancelledError):  # a shutdown, while the client is not reading
                if is_open_stream:
                    await send(events.body_message([error.body], is_last=True))
                elif record.status is None:
                    await error_response(error)(scope, receive, watched_send)
        self._report(scope, record)

    async def _run(self, scope: Scope, receive: Receive, send: Send) -> HttpError | None:
        try:
            await self._app(scope, receive, send)
        except asyncio.CancelledError:  # by a shutdown that can wait no longer
            message = "the server is shutting down"
            return HttpError(HTTPStatus.SERVICE_UNAVAILABLE, message, "server_shutdown")
        except Exception as cause:
            error = HttpError.of(cause)
            if error.status == HTTPStatus.INTERNAL_SERVER_ERROR:
                _log.exception("a request failed")
            if isinstance(cause, InputError):
                words = re.findall(r"\w+", str(cause))
                error.param = field_named_in(words, record_of(scope).field_names)
            return error
        return None
