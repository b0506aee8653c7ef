"""All that the page shows of a text: its marked rows, and the form as it was read."""

from functools import lru_cache

from mpengine.lyrics.arrangement import UNRHYMED
from mpengine.lyrics.check import check
from mpengine.lyrics.songs import formats_of, read_song
from mpengine.lyrics.songs.setting import melody_of
from mpengine.server.bodies import Fields
from mpengine.server.editor.alignment import Draft, align, rows_of
from mpengine.server.editor.settings import MOST_FORMS_KEPT, Settings, tracks_of
from mpengine.server.editor.sheet import Sheet
from mpengine.server.editor.verdicts import text_to_check

_PHRASES_OF_TUNES = range(4, 50)  # from a 绝句 to 莺啼序
_MOST_FAULTS_A_PHRASE = 0.25


def reading_of(text: str, settings: Settings) -> Fields:
    texts = rows_of(text)
    draft = align(texts, settings)
    sheet = Sheet(draft)
    rows = sheet.rows()
    return {
        "form": _summary(draft, sheet, settings),
        "rows": rows[: len(texts)],
        "rest": rows[len(texts) :],  # that the form still asks for
        "is_full": not settings.is_open and not any(map(draft.has_gaps, draft.rows)),
    }


def _summary(draft: Draft, sheet: Sheet, settings: Settings) -> Fields:
    form = settings.form
    pattern = draft.shape.pattern
    name = pattern.names[0] if pattern and pattern.names and form.tune else ""
    places = draft.shape.places
    outline = scheme = ""
    for index, (place, letter) in enumerate(zip(places, sheet.letters, strict=True)):
        ends_stanza = bool(draft.shape.rows_above(index + 1))
        outline += str(place.length) + (" / " if ends_stanza else " " if place.ends_row else "+")
        scheme += (letter or UNRHYMED) + (" " if ends_stanza else "")
    lengths = [place.length for place in places if not place.is_free]
    return {
        "name": name,
        "variant": sheet.variant if name else "",
        "rhyme_book": draft.shape.book.name,
        "lengths": lengths,
        "outline": outline.rstrip(" +") if lengths else "",  # such as 3+3 7 / 5 5
        "scheme": "" if settings.is_open else scheme,
        "passed_over": _passed_over(form.like) if form.like else [],
        "tracks": tracks_of(form.melody) if form.melody else [],
        "track": melody_of(form).track if form.melody else None,  # the index of the one sung
        "formats": formats_of(form),
        "looks_like": _tune_that_fits(draft) if settings.is_open else None,
    }


def _tune_that_fits(draft: Draft) -> str | None:
    """Lengths alone do not tell: any four lines of five have the shape of a 绝句."""
    if len(draft.phrases) not in _PHRASES_OF_TUNES:
        return None
    report = check(text_to_check(draft))
    has_own_lengths = all(phrase.length == len(phrase.text) for phrase in report.phrases)
    is_near = len(report.faults) <= len(report.phrases) * _MOST_FAULTS_A_PHRASE
    return report.tune if has_own_lengths and is_near else None


@lru_cache(MOST_FORMS_KEPT)
def _passed_over(song: str) -> list[Fields]:
    """The first of each kind of row that is not sung."""
    examples: dict[str, str] = {}
    for kind, text in read_song(song).passed_over:
        examples.setdefault(kind, text)
    return [{"kind": kind, "text": text} for kind, text in examples.items()]
