"""The application: its routes, and who may use them."""

from collections.abc import Callable, Collection
from pathlib import Path

from fastapi import Depends, FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, Response
from starlette.exceptions import HTTPException

from mpengine.errors import EngineError
from mpengine.server import lyrics_routes, page_routes
from mpengine.server.access import check_access
from mpengine.server.admission import Admission
from mpengine.server.bodies import AsciiJSON, Fields, error_response, read_fields
from mpengine.server.budget import Budget
from mpengine.server.chat import ChatCall
from mpengine.server.completions import CompletionCall
from mpengine.server.errors import HttpError
from mpengine.server.exchange import ExchangeMiddleware
from mpengine.server.generation import GenerationResponse
from mpengine.server.model_routes import model_router
from mpengine.server.monitoring import Monitor
from mpengine.server.protocol import Call, ServedModel

_PAGE_FOLDER = Path(__file__).parent / "page"
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_app(
    model: ServedModel,
    *,
    request_tokens: int,
    queue_size: int,
    api_key: str | None,
    allowed_origins: Collection[str] = (),
    log_requests: bool = True,
) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its documentation pages would load scripts from elsewhere
    app.state.model = model
    admission = Admission(queue_size)
    monitor = Monitor(model.engine, admission, log_requests)

    async def authorize(request: Request) -> None:
        check_access(request.headers, api_key, allowed_origins)

    async def generate(kind: Callable[[ServedModel, Fields], Call], request: Request) -> Response:
        await authorize(request)
        call = kind(model, await read_fields(request))
        return GenerationResponse(call, admission, Budget(request_tokens))

    # The two busy routes come first, with no router or dependency of their own. Those cost time in
    # the event loop, whose core is one of the model's.
    @app.post("/v1/completions")
    async def completions(request: Request) -> Response:
        return await generate(CompletionCall, request)

    @app.post("/v1/chat/completions")
    async def chat_completions(request: Request) -> Response:
        return await generate(ChatCall, request)

    for router in (model_router(model), lyrics_routes.router, page_routes.router):
        app.include_router(router, dependencies=[Depends(authorize)])

    @app.get("/metrics", dependencies=[Depends(authorize)])
    async def metrics() -> Response:
        return monitor.metrics()

    # The rest needs no key: a probe has none, and it is the page that asks for it.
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

    app.add_exception_handler(HTTPException, _router_error)
    app.add_middleware(ExchangeMiddleware, report=monitor.report)
    if allowed_origins:  # added last and so outermost, which gives errors its headers too
        app.add_middleware(
            CORSMiddleware,
            allow_origins=list(allowed_origins),
            allow_methods=["GET", "POST"],
            allow_headers=["*"],  # OpenAI's JavaScript client sends a dozen of its own
            expose_headers=["Retry-After"],
        )
    return app


async def _page_file(request: Request) -> Response:
    name = request.scope["path"].removeprefix("/") or "index.html"
    return FileResponse(_PAGE_FOLDER / name, headers=_PAGE_HEADERS)


async def _router_error(_request: Request, error: Exception) -> Response:
    return error_response(HttpError.of(error))
