"""The page's own routes. They run no model: the page writes through `/v1/completions`."""

from collections.abc import Callable
from typing import TypeVar

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response

from mpengine.lyrics.songs import read_song
from mpengine.options import Options, option
from mpengine.server.bodies import AsciiJSON, Fields, read_fields
from mpengine.server.editor import reference
from mpengine.server.editor.plan import Action, Selection, plan
from mpengine.server.editor.reading import reading_of
from mpengine.server.editor.settings import read_settings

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


async def _answer(request: Request, kind: type[Body], work: Callable[[Body], Fields]) -> Response:
    body = kind(**await read_fields(request))
    return await run_in_threadpool(lambda: AsciiJSON(work(body)))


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
async def choices() -> Response:
    return AsciiJSON(await run_in_threadpool(reference.choices))


def _sheet(song: _Song) -> Fields:
    return reading_of(song.text, read_settings(song.form))


def _plan(wish: _Wish) -> Fields:
    selection = Selection.at(wish.text, wish.start, wish.end)
    return plan(wish.action, wish.text, read_settings(wish.form), wish.kept, selection)


def _rhymes(query: _RhymeQuery) -> Fields:
    return reference.rhymes_with(query.rhyme, query.text, read_settings(query.form))


def _words(song: _Song) -> Fields:
    """The words of the song to imitate."""
    return {"text": reference.words_of(read_song(read_settings(song.form).form.like or ""))}
