"""Classical forms: tunes (词牌), regulated verse, couplets, and patterns pasted from a manual."""

from mpengine.errors import InputError
from mpengine.lyrics.pattern import Pattern
from mpengine.lyrics.rhyme import book_of_form
from mpengine.lyrics.verse.couplet import COUPLET_BOOK, couplet_metre, parallelism
from mpengine.lyrics.verse.metre import Metre, to_pattern
from mpengine.lyrics.verse.regulated import REGULATED_FORMS, regulated_metres
from mpengine.options import Form

__all__ = ["parallelism", "verse_metres", "verse_patterns"]


def verse_metres(form: Form) -> tuple[Metre, ...]:
    """The variants of the form's tune, tones or couplet, the commonest first. Empty without one."""
    if form.couplet is not None:
        return (couplet_metre(form.couplet, book_of_form(form, COUPLET_BOOK)),)
    if form.tune is not None:
        if form.tune not in REGULATED_FORMS:
            raise InputError(f"unknown tune {form.tune!r:.40}")
        return regulated_metres(form.tune)
    return ()


def verse_patterns(form: Form) -> list[Pattern]:
    return [to_pattern(metre, book_of_form(form, metre.rhyme_book)) for metre in verse_metres(form)]
