"""A form as the editor lays it out: a place for each phrase, on rows, under headings."""

from typing import NamedTuple

from mpengine.lyrics.arrangement import acrostic_characters
from mpengine.lyrics.pattern import Echo, Pattern
from mpengine.lyrics.rhyme import RhymeBook, book_of_form
from mpengine.lyrics.variants import lay_out, patterns_of
from mpengine.options import Form

_SHORT_PAUSES = (" ", "、")  # any other mark ends a row of the editor


class Place(NamedTuple):
    """What the form asks of one phrase."""

    length: int
    is_free: bool = False  # any length will do
    letter: str | None = None  # of its rhyme
    first_character: str = ""  # from an acrostic
    separator: str = "\n"  # what follows it in a template
    echoes: tuple[Echo, ...] = ()

    @property
    def mark(self) -> str:
        """What follows it on its row."""
        return self.separator.partition("\n")[0]

    @property
    def ends_row(self) -> bool:
        return self.separator not in _SHORT_PAUSES


class Shape(NamedTuple):
    """One variant of a form. With no places, the song may have any number of lines."""

    places: tuple[Place, ...]
    book: RhymeBook
    pattern: Pattern | None = None  # a form of lengths and rhymes alone has none

    @property
    def opening(self) -> str:
        return self.pattern.opening if self.pattern else ""

    def rows_above(self, index: int) -> list[str]:
        """The form's own rows just above a place: headings, and empty rows between stanzas."""
        if index >= len(self.places):
            return []
        before = self.places[index - 1].separator if index else f"\n{self.opening}"
        return before.split("\n")[1:-1]


def shapes_of(form: Form) -> list[Shape]:
    """The best first. Raises InputError for a form that cannot be written."""
    patterns = patterns_of(form)
    book = book_of_form(form, patterns[0].rhyme_book if patterns else None)
    if form.rhyme:
        book.named_class(form.rhyme)
    lines = lay_out(form).lines if form.has_lines else ()
    if patterns:
        return [_with_acrostic(_shape_of_pattern(pattern, book), form) for pattern in patterns]
    if not (form.line_lengths or form.rhyme_scheme or form.acrostic):
        return [Shape((), book)]
    places = tuple(
        Place(len(line.slots), line.shortest < len(line.slots), line.letter) for line in lines
    )
    return [_with_acrostic(Shape(places, book), form)]


def _shape_of_pattern(pattern: Pattern, book: RhymeBook) -> Shape:
    places = tuple(
        Place(phrase.length, letter=phrase.letter, separator=phrase.separator, echoes=phrase.echoes)
        for phrase in pattern.phrases
    )
    return Shape(places, book, pattern)


def _with_acrostic(shape: Shape, form: Form) -> Shape:
    acrostic = acrostic_characters(form)
    places = tuple(
        place._replace(first_character=acrostic[index : index + 1])
        for index, place in enumerate(shape.places)
    )
    return shape._replace(places=places)
