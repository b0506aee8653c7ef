"""The page's own routes. They run no model: the page writes through `/v1/completions`."""

from collections.abc import Callable
from typing import TypeVar

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response

from mpengine.lyrics.songs import read_song
from mpengine.options import Form, Options, option
from mpengine.server.bodies import AsciiJSON, Fields, read_fields
from mpengine.server.editor import reference
from mpengine.server.editor.plan import Action, Selection, plan
from mpengine.server.editor.reading import reading_of
from mpengine.server.editor.settings import Settings, read_settings

router = APIRouter(prefix="/lyrics")


class _Song(Options):
    text: str = option("", "what the editor holds")
    form: dict[str, str] = option({}, "the form's options, as they were typed")


class _Wish(_Song):
    action: Action = option("fill", "what to write")
    kept: frozenset[int] = option(frozenset(), "the rows that a rewrite leaves alone")
    start: int = option(0, "of the selection, in code points", ge=0)
    end: int = option(0, "of the selection", ge=0)


class _RhymeQuery(_Song):
    rhyme: str = option("", "a class, a final, a character or a word")


Body = TypeVar("Body", bound=_Song)


def _default_form(request: Request) -> Form:
    return request.app.state.model.defaults.form or Form()


async def _answer[Body: _Song](
    request: Request, kind: type[Body], work: Callable[[Body, Settings], Fields]
) -> Response:
    body = kind(**await read_fields(request))

    def respond() -> Response:
        return AsciiJSON(work(body, read_settings(body.form, _default_form(request))))

    return await run_in_threadpool(respond)


@router.post("/sheet")
async def sheet(request: Request) -> Response:
    return await _answer(request, _Song, _sheet)


@router.post("/plan")
async def plan_writing(request: Request) -> Response:
    return await _answer(request, _Wish, _plan)


@router.post("/rhymes")
async def rhymes(request: Request) -> Response:
    return await _answer(request, _RhymeQuery, _rhymes)


@router.post("/words")
async def words(request: Request) -> Response:
    return await _answer(request, _Song, _words)


@router.get("/choices")
async def choices(request: Request) -> Response:
    form = _default_form(request)
    defaults = {"language": form.language, "rhyme_depth": str(form.rhyme_depth)}
    return AsciiJSON(await run_in_threadpool(reference.choices) | {"defaults": defaults})


def _sheet(song: _Song, settings: Settings) -> Fields:
    return reading_of(song.text, settings)


def _plan(wish: _Wish, settings: Settings) -> Fields:
    selection = Selection.at(wish.text, wish.start, wish.end)
    return plan(wish.action, wish.text, settings, wish.kept, selection)


def _rhymes(query: _RhymeQuery, settings: Settings) -> Fields:
    return reference.rhymes_with(query.rhyme, query.text, settings)


def _words(_song: _Song, settings: Settings) -> Fields:
    """The words of the song to imitate."""
    return {"text": reference.words_of(read_song(settings.form.like or ""))}
