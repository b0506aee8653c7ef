"""Running the application under uvicorn, and stopping it in good order."""

import asyncio
import logging
import signal
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType

import uvicorn
from fastapi import FastAPI

from mpengine.errors import EngineError
from mpengine.runtime.launch import STOP_SIGNALS
from mpengine.runtime.world import World

_REPORTING_SECONDS = 3  # for which /health tells of a lost rank, before the server leaves
_LAST_WORDS_SECONDS = 1  # for a client to take the error that ends its request
_POLL_SECONDS = 0.1  # as uvicorn's own loops do, since a signal's handler can only set a flag
# For preparing prompts. With asyncio's own few, some slow forms would hold up every other request.
_THREADS = 64

_log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    """At a signal it stops listening, and ends the requests that outlast the timeout with an error.

    A second signal ends them at once. uvicorn's own timeout would cut them off unanswered.
    """

    def __init__(self, app: FastAPI, shutdown_timeout: float) -> None:
        super().__init__(uvicorn.Config(app, log_level="warning", lifespan="off"))
        self._shutdown_timeout = shutdown_timeout
        self.signals: list[int] = []

    def on_signal(self, number: int, _frame: FrameType | None) -> None:
        self.signals.append(number)
        self.should_exit = True

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # uvicorn would raise them again inside the event loop

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        ending = asyncio.create_task(self._end_late_requests())
        await super().shutdown(sockets)
        ending.cancel()

    async def _end_late_requests(self) -> None:
        requests = self.server_state.tasks
        if requests:
            _log.info(
                "stopping: %d open requests get %g s to finish",
                len(requests), self._shutdown_timeout,
            )  # fmt: skip
        deadline = time.monotonic() + self._shutdown_timeout
        while time.monotonic() < deadline and len(self.signals) < 2:
            await asyncio.sleep(_POLL_SECONDS)
        for request in requests:
            request.cancel()  # `ExchangeMiddleware` tells its client why
        await asyncio.sleep(_LAST_WORDS_SECONDS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def serve_until_stopped(
    app: FastAPI, listener: socket.socket, world: World, shutdown_timeout: float
) -> None:
    """Serve until a signal comes, and then pass it on. A lost rank raises EngineError instead."""
    server = _Server(app, shutdown_timeout)

    def stop() -> None:
        server.should_exit = True

    stop_soon = threading.Timer(_REPORTING_SECONDS, stop)
    stop_soon.daemon = True
    world.on_failure.append(stop_soon.start)
    if not world.failure:
        with _signals_going_to(server):
            server.run([listener])
    if world.failure:
        raise EngineError(world.failure)
    if server.signals:
        signal.raise_signal(server.signals[0])


@contextmanager
def _signals_going_to(server: _Server) -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays so."""
    previous = {
        number: signal.signal(number, server.on_signal)
        for number in STOP_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
