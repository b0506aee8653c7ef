"""Checking someone's own poem against a form. No model is needed.

`typed` finds the phrases in the text, and `alignment` lays them on a metre's. `judges` notes each
fault and doubt on a `Sheet`, and `choosing` picks the best sheet among variants and tunes.
"""

from mpengine.errors import InputError
from mpengine.lyrics.check.alignment import Line
from mpengine.lyrics.check.choosing import best_sheet, best_variant, identify
from mpengine.lyrics.check.free import free_metre, judge_sung, judge_wording, with_scheme
from mpengine.lyrics.check.judges import judge
from mpengine.lyrics.check.report import Finding, Report
from mpengine.lyrics.check.sheet import Sheet
from mpengine.lyrics.check.typed import Body, bodies, whole_body
from mpengine.lyrics.rhyme import book_of_form
from mpengine.lyrics.songs import has_sung_tones
from mpengine.lyrics.verse import verse_metres
from mpengine.lyrics.verse.metre import Metre
from mpengine.options import MOST_SONG_CHARACTERS, Form

__all__ = ["Finding", "Report", "check"]


def check(text: str, form: Form | None = None) -> Report:
    """Mark each character's tone, and find each broken rule and each doubt.

    If the form has no tune and shapes no lines, the tune is found. A `_` is a character that is
    not written yet.
    """
    form = form or Form()
    if not isinstance(text, str) or not isinstance(form, Form):
        raise InputError("check takes a text and a Form")
    if len(text) > MOST_SONG_CHARACTERS:
        raise InputError(f"a text to check may have {MOST_SONG_CHARACTERS:,} characters")
    sheet = _judged(text, form)
    judge_wording(sheet, form)
    return sheet.report()


def _judged(text: str, form: Form) -> Sheet:
    if form.melody is not None or has_sung_tones(form):
        return judge_sung(text, form)
    if metres := verse_metres(form):
        guesses = list(bodies(text, is_verse=True))
        if form.couplet is not None:
            guesses = [_after_first_line(body, form.couplet) for body in guesses]
        elif not any(phrase.letter for phrase in metres[0].phrases):
            metres = (metres[0]._replace(phrases=with_scheme(metres[0].phrases, form)),)
        return best_variant(guesses, metres, form)
    has_own_count = form.structure or form.like or form.template  # of lines
    if has_own_count or form.line_lengths or form.rhyme_scheme or form.rhyme:
        guesses = list(bodies(text, is_verse=False))
        return best_sheet(
            judge(body, free_metre(body, form), form, is_verse=False)
            for body in guesses
            if has_own_count or body.is_sure
        )
    guesses = list(bodies(text, is_verse=True))
    return identify(guesses, form) or _in_no_tune(guesses[0], form)


def _after_first_line(body: Body, first_line: str) -> Body:
    """People check a couplet's second line by itself, or below the first."""
    first = whole_body(first_line)
    rest = body._replace(spans=body.spans[len(first.spans) :])
    head = body._replace(spans=body.spans[: len(first.spans)])
    return rest if rest.spans and first.simplified().endswith(head.simplified()) else body


def _in_no_tune(body: Body, form: Form) -> Sheet:
    """Its tones are still marked. That is a fault, unless the form asks only for some wording."""
    asks_for_wording = form.acrostic or form.include_words or form.ban_words
    book = book_of_form(form, None if asks_for_wording else "平水韵")
    sheet = Sheet(body, Metre((), book.name), book, [Line(span, None) for span in body.spans])
    if not asks_for_wording:
        sheet.note("no_tune", "fault")
    return sheet
