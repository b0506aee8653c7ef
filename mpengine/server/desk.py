"""What the page needs to know about lyrics, so that it has no rules of its own."""

from typing import Any

from mpengine.lyrics.layout import lay_out
from mpengine.lyrics.rhyme import class_of_ending
from mpengine.lyrics.songs import BLANK, han_only
from mpengine.options import MOST_FORM_LINES, Form, Options, option


class Draft(Options):
    lines: list[str] = option([], "the song so far", max_length=2 * MOST_FORM_LINES)
    form: dict[str, Any] = option({}, "the song's form")
    index: int = option(0, "of the line to write", ge=0)


def marks(draft: Draft) -> list[dict[str, Any]]:
    return [
        {"length": len(han), "rhyme": class_of_ending(han)} for han in map(han_only, draft.lines)
    ]


def form_of_line(draft: Draft) -> dict[str, Any]:
    """The fields of a completions call that writes one line to fit among the others."""
    form, lines = Form(**draft.form), list(map(han_only, draft.lines))
    runs = lay_out(form if form.has_lines else Form(rhyme_scheme="x")).runs
    place = draft.index % len(runs)
    run, old = runs[place], "".join(lines[draft.index : draft.index + 1])
    stanza = zip(runs, lines[draft.index - place :], strict=False)
    partners = [
        line
        for i, (other, line) in enumerate(stanza)
        if run.letter and other.letter == run.letter and i != place and line
    ]
    rhyme = None
    if partners:
        rhyme = class_of_ending(partners[0])
    elif run.letter and run.letter == next(other.letter for other in runs if other.letter):
        rhyme = form.rhyme
    elif old and not form.has_lines:
        rhyme = class_of_ending(old)
    opening = run.slots[0].strip(BLANK)
    return {
        "line_lengths": len(run.slots) if run.shortest == len(run.slots) else len(old) or None,
        "rhyme_scheme": "A" if run.letter or rhyme else "x",
        "rhyme": rhyme,
        "acrostic": opening,
        "ban_words": [*form.ban_words, *(line[-1] for line in partners if line[-1] != opening)],
        "stop": "\n",
    }
