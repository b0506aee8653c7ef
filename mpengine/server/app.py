"""The routes."""

import time
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from mpengine.errors import EngineError, InputError
from mpengine.options import SamplingParams
from mpengine.server import desk, gate
from mpengine.server.completions import AsciiJSON, Completion, Service
from mpengine.server.protocol import HttpError, parse_call, parse_object

_PAGE = Path(__file__).parent / "page"
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_app(service: Service, defaults: SamplingParams, api_key: str | None) -> FastAPI:
    async def admit(request: Request) -> None:
        gate.admit(request, api_key)

    async def fields_of(request: Request) -> dict[str, Any]:
        return parse_object(await gate.read_body(request))

    app = FastAPI(openapi_url=None)  # its documentation pages would load scripts from elsewhere
    api, started = APIRouter(dependencies=[Depends(admit)]), int(time.time())

    @api.post("/v1/completions")
    async def complete(request: Request) -> Response:
        return Completion(service, parse_call(await fields_of(request), service.model, defaults))

    @api.get("/v1/models")
    async def models() -> Response:
        model = {"id": service.model, "object": "model", "created": started, "owned_by": "mpengine"}
        return AsciiJSON({"object": "list", "data": [model]})

    @api.post("/lyrics/marks")
    async def marks(request: Request) -> Response:
        return AsciiJSON(
            await run_in_threadpool(desk.marks, desk.Draft(**await fields_of(request)))
        )

    @api.post("/lyrics/line")
    async def line(request: Request) -> Response:
        return AsciiJSON(
            await run_in_threadpool(desk.form_of_line, desk.Draft(**await fields_of(request)))
        )

    @app.get("/health")
    async def health() -> Response:
        if failure := service.engine.world.failure:
            raise EngineError(failure)
        load = {
            "open_prompts": service.open_prompts,
            "cache_blocks": service.engine.cache_blocks_used,
        }
        return AsciiJSON({"status": "ok"} | load)

    async def page(request: Request) -> Response:
        return FileResponse(_PAGE / (request.url.path[1:] or "index.html"), headers=_PAGE_HEADERS)

    async def explain(_: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = HttpError(error.status_code, error.detail)
        answer = HttpError.of(error)
        return AsciiJSON(
            answer.body, answer.status, {"Retry-After": "1"} if answer.status == 429 else None
        )

    app.include_router(api)
    for path in ("/", "/page.js", "/words.js", "/page.css"):
        app.add_route(path, page)
    for kind in (HttpError, InputError, EngineError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, explain)
    return app
