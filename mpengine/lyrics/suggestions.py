"""Some candidates for a line try a word of the theme, since a model may never think of it itself.

The word's tokens are then scored as forced ones are. So such a candidate pays for the word by how
unlikely it is there, and is kept only if the theme's bonus outweighs that.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mpengine.lyrics.characters import is_han
from mpengine.lyrics.layout import Layout

_BEAT = 2  # verse moves in pairs of syllables


class Suggestion(NamedTuple):
    offset: int  # in the line
    word: str


def suggest(
    layout: Layout, lines: Sequence[str], keywords: Sequence[str], candidate: int
) -> Suggestion | None:
    """For every second candidate for the line after `lines`, until any keyword has been used."""
    words = list(filter(is_han, keywords))
    texts = [*lines, *(line.slots for line in layout.lines)]
    if candidate % 2 == 0 or any(word in text for word in words for text in texts):
        return None
    length = layout.lines[len(lines)].shortest
    places = [
        Suggestion(offset, word)
        for word in words
        for offset in dict.fromkeys([*range(0, length - len(word), _BEAT), length - len(word)])
        if offset >= 0
    ]
    # Each line starts elsewhere in the list, which may be longer than the candidates are many.
    return places[(candidate // 2 + len(lines)) % len(places)] if places else None
