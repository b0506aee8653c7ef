"""How the tones of a line may move. A tone's height counts from 0, the lowest in its language."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from mpengine.lyrics.music.phrasing import Melody, Syllable


class Heights(NamedTuple):
    """A range: those that a character may have, or those that a place allows."""

    lowest: int
    highest: int

    def within(self, other: "Heights") -> bool:
        return other.lowest <= self.lowest and self.highest <= other.highest

    def shared_with(self, other: "Heights") -> "Heights":
        return Heights(max(self.lowest, other.lowest), min(self.highest, other.highest))


ANY_HEIGHT = Heights(0, 3)


class Step(NamedTuple):
    """How the tune moves to a syllable. After several notes on one syllable it may do both."""

    rises: bool = False
    falls: bool = False

    def allows_after(self, before: Heights | None) -> Heights:
        """The heights that do not go against the tune, whichever the syllable before has."""
        if before is None:
            return ANY_HEIGHT
        return Heights(
            before.highest if self.rises else ANY_HEIGHT.lowest,
            before.lowest if self.falls else ANY_HEIGHT.highest,
        )

    def backwards(self) -> "Step":
        return Step(rises=self.falls, falls=self.rises)


class Place(NamedTuple):
    """What is asked of one syllable."""

    step: Step = Step()  # from the one before, which may be in a line that runs on into this
    heights: Heights = ANY_HEIGHT  # as a 0243 pattern fixes them
    is_light: bool = True
    ends_word: bool = False


def places_of(melody: Melody, least_interval: int) -> list[tuple[Place, ...]]:
    """For each line. A move of fewer than `least_interval` semitones does not count."""
    lines = []
    before: Syllable | None = None
    for line in melody.lines:
        places = []
        for syllable in line.syllables:
            step = _step(before, syllable, least_interval) if before else Step()
            places.append(Place(step, ANY_HEIGHT, syllable.is_light, syllable.ends_word))
            before = syllable
        if not line.runs_on:
            before = None
        lines.append(tuple(places))
    return lines


def _step(before: Syllable, syllable: Syllable, least_interval: int) -> Step:
    """A listener hears the move from the note where a syllable began, and from where it ended."""
    pitch = syllable.notes[0].pitch
    intervals = (pitch - before.notes[0].pitch, pitch - before.notes[-1].pitch)
    return Step(max(intervals) >= least_interval, min(intervals) <= -least_interval)


def cut_apart(lines: Sequence[tuple[Place, ...]], middle: int) -> list[tuple[Place, ...]]:
    """Lines that can each be written alone, and still follow the tune from one into the next.

    Where the tune rises into a line, the line before ends no higher than `middle`, and the new one
    begins no lower.
    """
    pivot = Heights(middle, middle)
    apart = [list(line) for line in lines]
    for line, following in pairwise(apart):
        step = following[0].step
        line[-1] = _narrowed(line[-1], step.backwards().allows_after(pivot))
        following[0] = _narrowed(following[0], step.allows_after(pivot))._replace(step=Step())
    return list(map(tuple, apart))


def _narrowed(place: Place, heights: Heights) -> Place:
    return place._replace(heights=place.heights.shared_with(heights))
