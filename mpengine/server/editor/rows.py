"""The rows of the editor's text, cut into phrases, with the column of each syllable."""

import re
from typing import NamedTuple

from mpengine.lyrics.characters import BLANK, HAN, is_han
from mpengine.lyrics.songs import is_heading_row
from mpengine.lyrics.songs.labels import SINGER
from mpengine.lyrics.songs.syllables import split_phrases

# Blanks are counted as this character would be.
_STAND_IN = "口"
_FULL_WIDTH_OFFSET = ord("０") - ord("0")
_AS_ASCII = {code: code - _FULL_WIDTH_OFFSET for code in range(ord("！"), ord("～") + 1)}
_AS_ASCII[ord("□")] = ord(BLANK)
# What may stand before the sung words: tags in square brackets, and a singer's mark.
_UNSUNG_OPENING = re.compile(rf"(?:\s*\[[^\]_]*\])*\s*(?:(?:{SINGER}):|\((?:{SINGER})\))?")
_CHARACTER_OR_OTHER_TEXT = re.compile(f"[{HAN}]|[^{HAN}]+")


class Syllable(NamedTuple):
    column: int
    char: str | None  # a Han character or BLANK; None for a syllable of English or of a number

    @property
    def slot(self) -> str:
        """What stands for it in a template."""
        return self.char or BLANK


class Phrase(NamedTuple):
    """What is written between two pauses. One that is still to be written has no syllables."""

    start: int
    end: int
    syllables: tuple[Syllable, ...] = ()

    @property
    def ending(self) -> str:
        """The Han characters that end it, which give its rhyme."""
        return "".join(syllable.slot for syllable in self.syllables).rpartition(BLANK)[2]

    def split(self, length: int) -> tuple["Phrase", "Phrase"]:
        column = self.syllables[length].column
        head = Phrase(self.start, column, self.syllables[:length])
        return head, Phrase(column, self.end, self.syllables[length:])


def phrases_of(row: str) -> list[Phrase]:
    """None for a heading, or a row with nothing to sing. Columns count code points."""
    plain = row.translate(_AS_ASCII)
    if is_heading_row(plain):
        return []
    opening = _UNSUNG_OPENING.match(plain)
    end = opening.end() if opening else 0
    countable = plain.replace(BLANK, _STAND_IN)
    phrases = []
    for found in split_phrases(countable[end:]):
        start = countable.index(found.text, end)
        end = start + len(found.text)
        syllables = []
        for part in _CHARACTER_OR_OTHER_TEXT.finditer(countable, start, end):
            if is_han(part[0]):
                syllables.append(Syllable(part.start(), plain[part.start()]))
            else:
                count = sum(other.syllables for other in split_phrases(part[0]))
                syllables += [Syllable(part.start(), None)] * count
        phrases.append(Phrase(start, end, tuple(syllables)))
    return phrases
