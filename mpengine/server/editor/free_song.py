"""Where a form leaves lengths or rhymes open, a song keeps to those that it has."""

import string
from collections import Counter
from collections.abc import Sequence

from mpengine.lyrics.arrangement import UNRHYMED
from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.rhyme import RhymeBook
from mpengine.server.editor.rows import Phrase

_USUAL_LENGTH = 7
_LETTERS = string.ascii_uppercase.replace(UNRHYMED.upper(), "")
_OPEN_RHYME = "?"  # in place of a class, for lines that are to rhyme but are all unwritten


def lengths_from_text(phrases: Sequence[Phrase]) -> list[int]:
    """A line to write is as long as the one two above it, since lines mostly come in pairs."""
    lengths: list[int] = []
    for phrase in phrases:
        earlier = lengths[-2:] or [_USUAL_LENGTH]
        lengths.append(len(phrase.syllables) or earlier[0])
    return lengths


def letters_from_text(
    rows: Sequence[Sequence[Phrase]], book: RhymeBook, rhyme: str | None
) -> list[str | None]:
    """The letter of each phrase. A class that ends only one line, however often sung, gets none."""
    classes = _classes_of_rows(rows, book)
    # A line that is still to be written differs from all others.
    wordings = [row[-1].ending or index if row else None for index, row in enumerate(rows)]
    counts = Counter(name for name, _ in dict.fromkeys(zip(classes, wordings, strict=True)))
    shared = [name for name, count in counts.items() if name and count > 1]
    letter_of: dict[str | None, str] = dict(zip(shared, _LETTERS, strict=False))

    letters: list[str | None] = []
    for row, name in zip(rows, classes, strict=True):
        if row:
            letters += [None] * (len(row) - 1)
            letters.append(_LETTERS[0] if rhyme else letter_of.get(name))
    return letters


def _classes_of_rows(rows: Sequence[Sequence[Phrase]], book: RhymeBook) -> list[str | None]:
    """The even lines of a stanza carry the rhyme, so one with an open ending takes the last's."""
    classes: list[str | None] = []
    number = 0  # in the stanza
    rhyme = None
    for row in rows:
        number = number + 1 if row else 0
        name = book.class_of_ending(row[-1].ending) if row and row[-1].ending else None
        if number and number % 2 == 0:
            is_open = not row[-1].syllables or row[-1].syllables[-1].char == BLANK
            if is_open:
                name = rhyme or classes[-1] or _OPEN_RHYME
            rhyme = name
        classes.append(name)
    return classes
