"""A form as lines of slots, before any vocabulary is known.

A slot holds one Han character. It is a character that the user has fixed, a BLANK for the model to
fill, or an ECHO of a blank that comes earlier.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.pattern import Pattern, PhrasePattern

ECHO = "="
_UNKNOWN_SLOT = re.compile(f"[{BLANK}{ECHO}]")


class Position(NamedTuple):
    line: int
    offset: int


# A stretch that repeats another: each of its positions, with the earlier one that it repeats.
type Repeat = Mapping[Position, Position]


class Line(NamedTuple):
    """One phrase."""

    slots: str
    shortest: int  # fewer than the slots, if the model may end the line early
    separator: str  # the text that follows it in the output
    letter: str | None = None  # of its rhyme
    marks: tuple[tuple[int, str], ...] = ()  # such as quotes, each with the count of slots before
    phrase: PhrasePattern = PhrasePattern(0, "")  # for its tones, rhyme classes and costs

    def fixed_characters(self) -> dict[int, str]:
        return {offset: slot for offset, slot in enumerate(self.slots) if is_fixed(slot)}

    def text(self, start: int = 0) -> str:
        """From the marks before the slot at `start` on, with BLANK for each unknown character."""
        characters = list(self.slots.replace(ECHO, BLANK))
        for offset, mark in self.marks:
            characters[offset] = mark + characters[offset]
        return "".join(characters[start:]) + self.separator

    def with_word(self, word: str, offset: int) -> Self | None:
        """The line with a word fixed in it, or None if the word does not fit there."""
        end = offset + len(word)
        is_parted = any(offset < place < end for place, _ in self.marks)
        if is_parted or not fits(word, self.slots[offset:end]):
            return None
        # A line of free length goes on for a character after the word, if it has room.
        shortest = max(self.shortest, min(end + 1, len(self.slots)))
        return self._replace(slots=self.slots[:offset] + word + self.slots[end:], shortest=shortest)


class Layout(NamedTuple):
    """One variant of a form. A form that repeats writes it again and again, as stanzas."""

    opening: str  # the output's text before the first slot
    lines: tuple[Line, ...]
    pattern: Pattern = Pattern(())  # for its names, rhyme book, unused characters and rank
    is_classical: bool = False
    sources: Mapping[Position, Position] = {}  # for each ECHO, the blank that it repeats
    broken_rules: int = 0  # the pattern's repeats and breaks that the user's text departs from

    def text(self) -> str:
        """The output, with BLANK for each character that is yet to be chosen."""
        return self.opening + "".join(line.text() for line in self.lines)

    def lengths(self) -> list[int]:
        return [len(line.slots) for line in self.lines]

    def slot(self, position: Position) -> str:
        return self.lines[position.line].slots[position.offset]

    def with_line(self, index: int, line: Line) -> Self:
        """Echoes take up any characters that the new line fixes."""
        layout = self._replace(lines=(*self.lines[:index], line, *self.lines[index + 1 :]))
        copied = {
            echo: layout.slot(source)
            for echo, source in self.sources.items()
            if source.line == index and layout.slot(source) != BLANK
        }
        if not copied:
            return layout
        sources = {echo: source for echo, source in self.sources.items() if echo not in copied}
        return layout._with_slots(copied)._replace(sources=sources)

    def with_repeats(self, repeats: Iterable[Repeat]) -> Self:
        """Positions that must agree take the user's character, or else echo the first of them.

        A repeat is left out if the user has fixed other characters in it than in its source.
        """
        first_of: dict[Position, Position] = {}
        broken = 0
        for repeat in repeats:
            pairs = ((self.slot(echo), self.slot(source)) for echo, source in repeat.items())
            if any(len({*pair} - {BLANK}) > 1 for pair in pairs):
                broken += 1
                continue
            for echo, source in repeat.items():
                first_of[echo] = first_of.setdefault(source, source)

        fixed: dict[Position, str] = {}
        for position, first in first_of.items():
            if self.slot(position) != BLANK:
                fixed.setdefault(first, self.slot(position))
        blanks = {at: first for at, first in first_of.items() if self.slot(at) == BLANK}
        copied = {at: fixed[first] for at, first in blanks.items() if first in fixed}
        sources = {at: first for at, first in blanks.items() if at not in copied and at != first}
        layout = self._with_slots(copied | dict.fromkeys(sources, ECHO))
        return layout._replace(sources=sources, broken_rules=self.broken_rules + broken)

    def _with_slots(self, changes: Mapping[Position, str]) -> Self:
        lines = list(self.lines)
        for (index, offset), slot in changes.items():
            slots = lines[index].slots
            lines[index] = lines[index]._replace(slots=slots[:offset] + slot + slots[offset + 1 :])
        return self._replace(lines=tuple(lines))


def is_fixed(slot: str) -> bool:
    return slot not in (BLANK, ECHO)


def fixed_stretches(slots: str) -> list[str]:
    """What stands before, between and after the slots that are not fixed."""
    return _UNKNOWN_SLOT.split(slots)


def fits(text: str, slots: str) -> bool:
    """The text can fill the first of these slots."""
    pairs = zip(text, slots, strict=False)
    return len(text) <= len(slots) and all(slot in (BLANK, char) for char, slot in pairs)
