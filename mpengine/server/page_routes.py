"""The page's routes: what it needs to know about lyrics, so that it has no rules of its own."""

from collections.abc import Sequence

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response

from mpengine.lyrics.layout import Line
from mpengine.lyrics.rhyme import class_of_ending
from mpengine.lyrics.songs import BLANK, han_only
from mpengine.lyrics.variants import lay_out
from mpengine.options import MOST_FORM_LINES, Form, Options, option
from mpengine.server.bodies import AsciiJSON, Fields, read_fields

router = APIRouter(prefix="/lyrics")

_ONE_FREE_LINE = "x"  # as a rhyme scheme


class Draft(Options):
    """The song on the page."""

    lines: list[str] = option([], "the song so far", max_length=2 * MOST_FORM_LINES)
    form: Fields = option({}, "the song's form")
    index: int = option(0, "of the line to write", ge=0)


@router.post("/marks")
async def marks(request: Request) -> Response:
    draft = Draft(**await read_fields(request))
    return AsciiJSON(await run_in_threadpool(_marks, draft))


@router.post("/line")
async def line(request: Request) -> Response:
    draft = Draft(**await read_fields(request))
    return AsciiJSON(await run_in_threadpool(_form_of_line, draft))


def _marks(draft: Draft) -> list[Fields]:
    """The length and the rhyme class to show beside each line."""
    lines = map(han_only, draft.lines)
    return [{"length": len(line), "rhyme": class_of_ending(line)} for line in lines]


def _form_of_line(draft: Draft) -> Fields:
    """The fields of a completions call that writes one line to fit among the others."""
    form = Form(**draft.form)
    lines = [han_only(line) for line in draft.lines]
    old_line = lines[draft.index] if draft.index < len(lines) else ""

    # A song longer than its form repeats the form, stanza after stanza.
    runs = lay_out(form if form.has_lines else Form(rhyme_scheme=_ONE_FREE_LINE)).lines
    position = draft.index % len(runs)
    run = runs[position]
    partners = _rhyme_partners(runs, lines[draft.index - position :], position)

    first_letter = next((other.letter for other in runs if other.letter), None)
    rhyme = None
    if partners:
        rhyme = class_of_ending(partners[0])
    elif run.letter and run.letter == first_letter:  # the one that the form's `rhyme` sets
        rhyme = form.rhyme
    elif old_line and not form.has_lines:
        rhyme = class_of_ending(old_line)

    has_fixed_length = run.shortest == len(run.slots)
    length = len(run.slots) if has_fixed_length else len(old_line)
    acrostic = run.slots[0].strip(BLANK)
    used_endings = [partner[-1] for partner in partners if partner[-1] != acrostic]
    return {
        "line_lengths": length or None,
        "rhyme_scheme": "A" if run.letter or rhyme else _ONE_FREE_LINE,
        "rhyme": rhyme,
        "acrostic": acrostic,
        "ban_words": [*form.ban_words, *used_endings],
        "stop": "\n",
    }


def _rhyme_partners(runs: Sequence[Line], stanza: list[str], position: int) -> list[str]:
    """The stanza's written lines that must rhyme with the line at `position`."""
    letter = runs[position].letter
    if not letter:
        return []
    return [
        line
        for index, (run, line) in enumerate(zip(runs, stanza, strict=False))
        if line and run.letter == letter and index != position
    ]
