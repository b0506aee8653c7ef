"""Which of the form's places each phrase of the editor's text stands in."""

from collections.abc import Collection, Iterator
from http import HTTPStatus
from typing import Literal, NamedTuple

from mpengine.lyrics.arrangement import UNRHYMED
from mpengine.lyrics.characters import BLANK
from mpengine.options import MOST_FORM_LINES, MOST_LINE_CHARACTERS, MOST_SONG_CHARACTERS, Form
from mpengine.server.editor.free_song import lengths_from_text, letters_from_text
from mpengine.server.editor.rows import Phrase, Syllable, phrases_of
from mpengine.server.editor.settings import Settings
from mpengine.server.editor.shape import Place, Shape
from mpengine.server.errors import HttpError

_MOST_ROWS = 3 * MOST_FORM_LINES  # each line may have a heading and an empty row above it


class Row(NamedTuple):
    text: str
    kind: Literal["line", "heading", "break"]
    phrases: tuple[Phrase, ...] = ()
    first_place: int = 0  # its phrases take this place and those after it, while there are any
    heading: str = ""  # the form's, on a row that is still empty

    def placed(self) -> Iterator[tuple[int, Phrase]]:
        return enumerate(self.phrases, self.first_place)


class Draft(NamedTuple):
    """A text in a form. What the form leaves open has been settled by the text."""

    form: Form
    shape: Shape
    rows: list[Row]  # the text's, and then those that the form still asks for
    phrases: list[Phrase]  # for each place, and then any that the form has no place for

    def syllables_at(self, index: int) -> list[Syllable | None]:
        """One for each position of a place. A phrase that is too long keeps its rhyme."""
        length = self.shape.places[index].length
        syllables = self.phrases[index].syllables
        if len(syllables) > length:
            return [*syllables[: length - 1], syllables[-1]]
        return [*syllables, *[None] * (length - len(syllables))]

    def slots_at(self, index: int) -> list[str]:
        return [syllable.slot if syllable else BLANK for syllable in self.syllables_at(index)]

    def gaps_at(self, index: int) -> set[int]:
        """The positions of a place that are yet to be written."""
        syllables = enumerate(self.syllables_at(index))
        return {position for position, found in syllables if not found or found.char == BLANK}

    def places_of(self, row: Row) -> list[int]:
        return [index for index, _ in row.placed() if index < len(self.shape.places)]

    def has_gaps(self, row: Row) -> bool:
        return any(map(self.gaps_at, self.places_of(row)))

    def template(self, slots: list[list[str]]) -> tuple[str, list[int]]:
        """The form's own text with these slots in its places, and where in it each place starts."""
        text = self.shape.opening
        starts = []
        for place, own in zip(self.shape.places, slots, strict=True):
            starts.append(len(text))
            text += "".join(own) + place.separator
        return text, starts


def rows_of(text: str) -> list[str]:
    _check_size(len(text) <= MOST_SONG_CHARACTERS and text.count("\n") < _MOST_ROWS)
    return text.split("\n")


def align(texts: list[str], settings: Settings, new_lines: Collection[int] = ()) -> Draft:
    """In a song of any length, the empty rows in `new_lines` are lines and the rest are breaks."""
    written = list(map(phrases_of, texts))
    lengths = [len(phrase.syllables) for phrases in written for phrase in phrases]
    _check_size(len(lengths) + len(new_lines) <= MOST_FORM_LINES)
    _check_size(max(lengths, default=0) <= MOST_LINE_CHARACTERS)

    if settings.is_open:
        return _free_draft(texts, written, settings, new_lines)
    drafts = (
        _draft(settings.form, shape, _Aligner(shape, len(lengths)).rows(texts, written))
        for shape in settings.shapes
    )
    return _with_own_lengths(min(drafts, key=_misfits))


def _check_size(fits: bool) -> None:
    if not fits:
        message = f"a song may have {MOST_FORM_LINES} lines of {MOST_LINE_CHARACTERS} characters"
        raise HttpError(HTTPStatus.BAD_REQUEST, message, "long_song")


def _draft(form: Form, shape: Shape, rows: list[Row]) -> Draft:
    return Draft(form, shape, rows, [phrase for row in rows for phrase in row.phrases])


def _misfits(draft: Draft) -> int:
    """The written phrases that have the wrong length or no place. The last may be unfinished."""
    places = draft.shape.places
    written = [(index, len(each.syllables)) for index, each in enumerate(draft.phrases)]
    written = [(index, length) for index, length in written if length]
    count = 0
    for index, length in written:
        wanted = places[index].length if index < len(places) else 0
        is_unfinished = index == written[-1][0] and length < wanted
        count += length != wanted and not is_unfinished
    return count


def _with_own_lengths(draft: Draft) -> Draft:
    places = draft.shape.places
    if not any(place.is_free for place in places):
        return draft
    lengths = lengths_from_text(draft.phrases[: len(places)])
    places = tuple(place._replace(length=own) for place, own in zip(places, lengths, strict=True))
    scheme = "".join(place.letter or UNRHYMED for place in places)
    form = draft.form.replace(line_lengths=lengths, rhyme_scheme=scheme)
    return draft._replace(form=form, shape=draft.shape._replace(places=places))


def _free_draft(
    texts: list[str], written: list[list[Phrase]], settings: Settings, new_lines: Collection[int]
) -> Draft:
    rows = []
    count = 0
    for index, (text, phrases) in enumerate(zip(texts, written, strict=True)):
        if index in new_lines:
            phrases = [Phrase(len(text), len(text))]
        if phrases:
            rows.append(Row(text, "line", tuple(phrases), count))
        else:
            rows.append(Row(text, "heading" if text.strip() else "break"))
        count += len(phrases)

    shape = settings.shapes[0]
    letters = letters_from_text([row.phrases for row in rows], shape.book, settings.form.rhyme)
    places = tuple(Place(0, is_free=True, letter=letter) for letter in letters)
    return _with_own_lengths(_draft(settings.form, shape._replace(places=places), rows))


class _Aligner:
    """Gives out the places in order. An empty row holds one open, if there are some to spare."""

    def __init__(self, shape: Shape, written_phrases: int) -> None:
        self._shape = shape
        self._next = 0
        self._spare = len(shape.places) - written_phrases
        self._above = shape.rows_above(0)  # the form's rows that are due before the next place

    def rows(self, texts: list[str], written: list[list[Phrase]]) -> list[Row]:
        rows = list(map(self._row, texts, written))
        while self._next < len(self._shape.places):
            rows.append(self._row("", []))
        return rows

    def _row(self, text: str, phrases: list[Phrase]) -> Row:
        if phrases:
            return self._line(text, phrases)
        if text.strip():
            headings = [index for index, due in enumerate(self._above) if due]
            self._above = self._above[headings[0] + 1 :] if headings else []
            return Row(text, "heading")
        if self._above:
            heading = self._above.pop(0)
            return Row(text, "heading" if heading else "break", heading=heading)
        return self._line(text, []) if self._spare > 0 else Row(text, "break")

    def _line(self, text: str, written: list[Phrase]) -> Row:
        first = self._next
        phrases = list(written)
        while self._spare > 0 and (not phrases or self._row_goes_on(first + len(phrases) - 1)):
            phrases[-1:] = self._with_one_more(text, phrases[-1:], first + len(phrases) - 1)
            self._spare -= 1
        self._next += len(phrases)
        self._above = self._shape.rows_above(self._next)
        return Row(text, "line", tuple(phrases), first)

    def _row_goes_on(self, index: int) -> bool:
        places = self._shape.places
        return index + 1 < len(places) and not places[index].ends_row

    def _with_one_more(self, text: str, last: list[Phrase], index: int) -> list[Phrase]:
        """A phrase that was typed on through a pause is cut there."""
        length = self._shape.places[index].length
        if last and len(last[0].syllables) > length and last[0].syllables[length].char:
            return list(last[0].split(length))
        return [*last, Phrase(len(text), len(text))]
