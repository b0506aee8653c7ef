"""Classical forms: tunes (词牌), regulated verse, couplets, and patterns pasted from a manual.

Each is stated as a `Metre`. `check` reads that, and writing follows the `Pattern` made from it.
"""

from mpengine.errors import InputError
from mpengine.lyrics.pattern import Pattern
from mpengine.lyrics.rhyme import book_of_form
from mpengine.lyrics.songs import has_sung_tones
from mpengine.lyrics.verse.couplet import COUPLET_BOOK, couplet_metre
from mpengine.lyrics.verse.metre import Metre, to_pattern
from mpengine.lyrics.verse.parallel import parallelism
from mpengine.lyrics.verse.pasted import pasted_metre
from mpengine.lyrics.verse.tunes import (
    describe_tune,
    list_tunes,
    metres_of,
    tune_metres,
    tunes_called,
)
from mpengine.options import Form

__all__ = ["describe_tune", "list_tunes", "parallelism", "verse_metres", "verse_patterns"]


def verse_metres(form: Form) -> tuple[Metre, ...]:
    """The variants of the form's tune, tones or couplet, the commonest first. Empty without one."""
    tones = None if has_sung_tones(form) else form.tones
    if form.couplet is not None:
        if form.tune is not None or tones is not None:
            raise InputError("a couplet's first line sets its tones: give no tune or tones with it")
        return (couplet_metre(form.couplet, book_of_form(form, COUPLET_BOOK)),)
    if tones is not None:
        # A tune beside a pattern only names it, so it may be one that the table lacks.
        known = tunes_called(form.tune or "")
        names = metres_of(known[0])[0].names if known else (form.tune,) if form.tune else ()
        return (pasted_metre(tones, names),)
    return () if form.tune is None else tune_metres(form.tune)


def verse_patterns(form: Form) -> list[Pattern]:
    return [to_pattern(metre, book_of_form(form, metre.rhyme_book)) for metre in verse_metres(form)]
