"""`mpengine serve`: load a model, and answer HTTP requests until stopped."""

import logging
import os
import re
import socket
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from mpengine.cli.answers import report_form
from mpengine.cli.flags import Settings
from mpengine.engine import Engine
from mpengine.errors import InputError
from mpengine.options import EngineOptions, Form, Options, SamplingParams, option
from mpengine.runtime.garbage import creating_lasting_objects

_BUNDLED_MODEL_NAME = "songci"
_BACKLOG = 1024  # connections that may wait to be accepted, as while the model loads
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s*]+")  # as a browser sends it: no path
# These warn of a request's own text. Its client is told, and the log stays free of it.
_LOGGERS_OF_PROMPTS = ("mpengine.text", "mpengine.preparation", "mpengine.lyrics")

_log = logging.getLogger(__name__)


def _parse_origins(value: Any) -> list[str]:
    typed = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    origins = [origin.rstrip("/") for origin in typed.lower().replace(",", " ").split()]
    for origin in origins:
        if origin != "*" and not _ORIGIN.fullmatch(origin):
            raise ValueError(f"allowed_origins: {origin!r:.60} is not like https://example.com")
    return origins


class ServerOptions(Options):
    """The server. Sampling and form options set its defaults."""

    host: str = option("127.0.0.1", "any address but loopback needs an API key")
    port: int = option(8000, "0: any free one", ge=0, le=65535)
    api_key: str | None = option(None, "better given as MPENGINE_API_KEY, which ps does not show")
    request_tokens: int = option(65536, "the most new tokens that one request may ask for", ge=1)
    queue_size: int = option(256, "the most prompts running or waiting", ge=1)
    allowed_origins: Annotated[tuple[str, ...], BeforeValidator(_parse_origins)] = option(
        (), "sites whose pages may call, such as http://localhost:3000; * needs an API key"
    )
    log_requests: bool = option(True, "write a line for each request, without its text")
    shutdown_timeout: float = option(5, "seconds that open requests get after a signal", ge=0)


def run(arguments: Sequence[str]) -> int:
    settings = Settings("serve", [ServerOptions, EngineOptions, Form, SamplingParams], arguments)
    options = settings.of(ServerOptions)
    engine_options = settings.of(EngineOptions)
    defaults = settings.sampling({})
    report_form(defaults)
    try:
        from mpengine.server.access import is_loopback
        from mpengine.server.app import create_app
        from mpengine.server.protocol import ServedModel
        from mpengine.server.running import serve_until_stopped
    except ModuleNotFoundError as error:
        raise InputError(f"serving needs {error.name}: pip install 'mpengine[serve]'") from None
    api_key = options.api_key or os.environ.get("MPENGINE_API_KEY")
    if not api_key and not is_loopback(options.host):
        raise InputError(f"listening on {options.host!r} needs an API key: set MPENGINE_API_KEY")
    if not api_key and "*" in options.allowed_origins:
        raise InputError("allowing every origin needs an API key: set MPENGINE_API_KEY")

    # The port comes first, so that one in use is reported before a long load.
    with _listen(options) as listener, _open_engine(engine_options) as engine:
        engine.settle(defaults)  # refuses now the defaults that would fail every request
        model = ServedModel(engine, engine_options.model or _BUNDLED_MODEL_NAME, defaults)
        app = create_app(
            model,
            request_tokens=options.request_tokens,
            queue_size=options.queue_size,
            api_key=api_key,
            allowed_origins=options.allowed_origins,
            log_requests=options.log_requests,
        )
        for name in _LOGGERS_OF_PROMPTS:
            logging.getLogger(name).setLevel(logging.ERROR)
        _log.info("serving %s at %s", model.name, _url(options.host, listener))
        serve_until_stopped(app, listener, engine.world, options.shutdown_timeout)
    return 0


def _open_engine(options: EngineOptions) -> Engine:
    with creating_lasting_objects():
        return Engine(**options.given())


def _url(host: str, listener: socket.socket) -> str:
    if listener.family == socket.AF_INET6:
        host = f"[{host}]"
    return f"http://{host}:{listener.getsockname()[1]}/"


def _listen(options: ServerOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        address = (options.host, options.port)
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        raise InputError(
            f"cannot listen on {options.host} port {options.port}: {error.strerror}"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
    return listener
