"""The application: its routes, and who may use them."""

import time
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import FileResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from mpengine.errors import EngineError, InputError
from mpengine.server import page_routes
from mpengine.server.access import check_access
from mpengine.server.admission import Admission
from mpengine.server.bodies import AsciiJSON, read_fields
from mpengine.server.budget import Budget
from mpengine.server.chat import ChatCall
from mpengine.server.completions import CompletionCall
from mpengine.server.errors import HttpError
from mpengine.server.generation import GenerationResponse
from mpengine.server.protocol import ServedModel

_PAGE_FOLDER = Path(__file__).parent / "page"
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_app(
    model: ServedModel, *, request_tokens: int, queue_size: int, api_key: str | None
) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its documentation pages would load scripts from elsewhere
    app.state.model = model
    admission = Admission(queue_size)

    async def authorize(request: Request) -> None:
        check_access(request.headers, api_key)

    for router in (_openai_router(model, admission, request_tokens), page_routes.router):
        app.include_router(router, dependencies=[Depends(authorize)])

    # The rest needs no key: a monitor has none, and it is the page that asks for it.
    @app.get("/health")
    async def health() -> Response:
        engine = model.engine
        if engine.world.failure:
            raise EngineError(engine.world.failure)
        load = {"open_prompts": admission.open_prompts, "cache_blocks": engine.cache_blocks_used}
        return AsciiJSON({"status": "ok"} | load)

    app.add_route("/", _page_file)
    for file in _PAGE_FOLDER.rglob("*"):  # a route for each, so that no other path reaches the disk
        if file.is_file():
            app.add_route(f"/{file.relative_to(_PAGE_FOLDER).as_posix()}", _page_file)
    for kind in (HttpError, InputError, EngineError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _error_response)
    return app


def _openai_router(model: ServedModel, admission: Admission, request_tokens: int) -> APIRouter:
    router = APIRouter(prefix="/v1")
    started = int(time.time())

    @router.post("/completions")
    async def completions(request: Request) -> Response:
        call = CompletionCall(model, await read_fields(request))
        return GenerationResponse(call, admission, Budget(request_tokens))

    @router.post("/chat/completions")
    async def chat_completions(request: Request) -> Response:
        call = ChatCall(model, await read_fields(request))
        return GenerationResponse(call, admission, Budget(request_tokens))

    @router.get("/models")
    async def models() -> Response:
        entry = {"id": model.name, "object": "model", "created": started, "owned_by": "mpengine"}
        return AsciiJSON({"object": "list", "data": [entry]})

    return router


async def _page_file(request: Request) -> Response:
    name = request.scope["path"].removeprefix("/") or "index.html"
    return FileResponse(_PAGE_FOLDER / name, headers=_PAGE_HEADERS)


async def _error_response(_request: Request, error: Exception) -> Response:
    answer = HttpError.of(error)
    return AsciiJSON(answer.body, answer.status, answer.headers)
