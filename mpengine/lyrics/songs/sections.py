"""From a song's sections, lines and phrases to the `Pattern` that asks for them."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.pattern import Echo, Pattern, PhrasePattern

SONG_NAME = "歌词"  # what a trained model knows a song by, in place of a tune's name
PAUSE = " "  # between the phrases of one line


class Slot(NamedTuple):
    """A phrase to write."""

    phrase: PhrasePattern  # its separator and echoes are filled in here
    words: Hashable | None = None  # slots with one value here get the same words


class Section(NamedTuple):
    heading: str | None
    lines: list[list[Slot]]  # none under a heading such as 间奏


def pattern_of(sections: Iterable[Section], rhyme_book: str | None = None) -> Pattern:
    """A blank row parts the sections, and a heading stands in square brackets on its own row."""
    slots: list[Slot] = []
    gaps = [""]  # the text before each slot, and after the last
    for section in sections:
        if slots or gaps[0]:
            gaps[-1] = gaps[-1].rstrip() + "\n\n"
        if section.heading:
            gaps[-1] += f"[{section.heading.replace(BLANK, ' ')}]\n"
        for line in section.lines:
            slots += line
            gaps += [PAUSE] * (len(line) - 1) + ["\n"]
    opening, *separators = gaps
    separators[-1] = separators[-1].rstrip()

    phrases = []
    first_sung: dict[Hashable, int] = {}
    for index, (slot, separator) in enumerate(zip(slots, separators, strict=True)):
        source = index if slot.words is None else first_sung.setdefault(slot.words, index)
        echoes = () if source == index else (Echo(0, slot.phrase.length, source, 0),)
        phrases.append(slot.phrase._replace(separator=separator, echoes=echoes))
    return Pattern(tuple(phrases), opening, (SONG_NAME,), rhyme_book)
