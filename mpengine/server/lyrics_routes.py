"""Routes about lyrics that need no model: the checker, the tunes, and a song as a file."""

from http import HTTPStatus

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response

from mpengine.errors import InputError
from mpengine.lyrics.check import check
from mpengine.lyrics.songs import FORMATS, render
from mpengine.lyrics.verse import describe_tune, list_tunes
from mpengine.options import Form, SamplingParams
from mpengine.server.bodies import AsciiJSON, Fields, read_fields
from mpengine.server.errors import HttpError
from mpengine.server.files import take_format
from mpengine.server.protocol import ServedModel

router = APIRouter(prefix="/lyrics")


@router.post("/check")
async def check_text(request: Request) -> Response:
    text, form = _text_and_form(request.app.state.model, await read_fields(request))
    return await run_in_threadpool(lambda: AsciiJSON(check(text, form).to_json()))


@router.post("/render")
async def render_text(request: Request) -> Response:
    fields = await read_fields(request)
    format = take_format(fields)
    text, form = _text_and_form(request.app.state.model, fields)
    content = await run_in_threadpool(render, text, form, format)
    headers = {  # the file is the user's text, which a browser must save and never show as a page
        "Content-Disposition": f'attachment; filename="song{FORMATS[format].suffix}"',
        "X-Content-Type-Options": "nosniff",
    }
    return Response(content, headers=headers, media_type=FORMATS[format].media_type)


# FastAPI runs a plain function on a thread, where the first call can load the table.
@router.get("/tunes")
def tunes() -> Response:
    return AsciiJSON({"object": "list", "data": list_tunes()})


@router.get("/tunes/{name}")
def tune(name: str) -> Response:
    try:
        return AsciiJSON(describe_tune(name))
    except InputError as error:
        raise HttpError(HTTPStatus.NOT_FOUND, str(error), "tune_not_found") from None


def _text_and_form(model: ServedModel, fields: Fields) -> tuple[str, Form]:
    """The form is read as a completion's is, so the same fields can be sent to both."""
    text = fields.pop("text", None)
    if not isinstance(text, str):
        raise InputError("text must be a string")
    model.check_name(fields.pop("model", None))
    params = SamplingParams.from_flat(fields).over(model.defaults.given())
    return text, params.form or Form()
