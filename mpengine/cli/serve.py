"""`mpengine serve`."""

import gc
import logging
import os
import socket
import threading
from collections.abc import Sequence

from mpengine.cli.flags import Settings
from mpengine.engine import Engine
from mpengine.errors import EngineError, InputError
from mpengine.options import EngineOptions, Form, Options, SamplingParams, option

_REPORTING_SECONDS = 3  # for which /health tells of a lost rank, before the server leaves

_log = logging.getLogger(__name__)


class ServerOptions(Options):
    """The server. Sampling and form options set its defaults."""

    host: str = option("127.0.0.1", "any address but loopback needs an API key")
    port: int = option(8000, "0: any free one", ge=0, le=65535)
    api_key: str | None = option(None, "better given as MPENGINE_API_KEY, which ps does not show")
    request_tokens: int = option(65536, "the most new tokens that one request may ask for", ge=1)
    queue_size: int = option(256, "the most prompts running or waiting", ge=1)


def run(arguments: Sequence[str]) -> int:
    settings = Settings("serve", [ServerOptions, EngineOptions, SamplingParams, Form], arguments)
    options, engine_options, defaults = (
        settings.of(ServerOptions),
        settings.of(EngineOptions),
        settings.sampling({}),
    )
    try:
        import uvicorn

        from mpengine.server.app import create_app
        from mpengine.server.completions import Service
        from mpengine.server.gate import is_loopback
    except ModuleNotFoundError as error:
        raise InputError(f"serving needs {error.name}: install mpengine's serve extra") from None
    api_key = options.api_key or os.environ.get("MPENGINE_API_KEY")
    if not api_key and not is_loopback(options.host):
        raise InputError(f"listening on {options.host!r} needs an API key: set MPENGINE_API_KEY")

    with _listen(options) as listener, Engine(**engine_options.given()) as engine:
        engine.settle(defaults)
        service = Service(
            engine, engine_options.model or "songci", options.request_tokens, options.queue_size
        )
        app = create_app(service, defaults, api_key)
        server = uvicorn.Server(
            uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
        )
        leave = threading.Timer(_REPORTING_SECONDS, setattr, (server, "should_exit", True))
        leave.daemon = True
        engine.world.on_failure.append(leave.start)
        host = f"[{options.host}]" if ":" in options.host else options.host
        _log.info("serving %s at http://%s:%d/", service.model, host, listener.getsockname()[1])
        gc.freeze()
        server.run([listener])
        if engine.world.failure:
            raise EngineError(engine.world.failure)
    return 0


def _listen(options: ServerOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family, backlog=1024)
    except OSError as error:
        raise InputError(
            f"cannot listen on {options.host} port {options.port}: {error.strerror}"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
    return listener
