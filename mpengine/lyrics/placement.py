"""Choosing where in a layout the words to include will stand."""

from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.layout import Layout, Line
from mpengine.lyrics.tones import misfit_of

# The search gives up after this many tries beyond two for each word. A try costs as much as the
# form is long, so a long form gets fewer.
_MOST_SPARE_TRIES = 2000
_MOST_SLOTS_TRIED = 600_000
_LINES_RANKED_TOGETHER = 32  # a longer form is ranked a part at a time
_MOST_PLACES_SOUNDED = 240  # for one word: every place in the longest tune
_MOST_STRETCH = 2  # characters by which a word may lengthen a free line without a flaw


class WordPlacer:
    """A backtracking search, in an order that depends on the seed."""

    def __init__(self, layout: Layout, words: Sequence[str], seed: int) -> None:
        self._layout = layout
        self._words = words
        self._random = Random(seed)
        spare_tries = min(_MOST_SPARE_TRIES, _MOST_SLOTS_TRIED // len(layout.text()))
        self._tries_left = 2 * len(words) + spare_tries

    def placements(self) -> Iterator[Layout]:
        """Layouts that hold all of the words, the more natural ones first."""
        return self._place(self._layout, self._words)

    def _place(self, layout: Layout, words: Sequence[str]) -> Iterator[Layout]:
        if not words:
            yield layout
            return
        word, *others = words
        if any(word in line.slots and word in line.text() for line in layout.lines):
            yield from self._place(layout, others)
            return
        for index, line in _in_tune_first(layout, self._ranked_lines(layout, word)):
            if not self._tries_left:
                return
            self._tries_left -= 1
            yield from self._place(layout.with_line(index, line), others)

    def _ranked_lines(self, layout: Layout, word: str) -> Iterator[tuple[int, Line]]:
        """Each way for a line to hold the word, with that line's index."""
        open_lines = [pair for pair in enumerate(layout.lines) if BLANK in pair[1].slots]
        if len(open_lines) > _LINES_RANKED_TOGETHER:
            self._random.shuffle(open_lines)
        for first in range(0, len(open_lines), _LINES_RANKED_TOGETHER):
            places = [
                (_flaws(line, offset, len(word)), self._random.random(), index, filled)
                for index, line in open_lines[first : first + _LINES_RANKED_TOGETHER]
                for offset in range(len(line.slots) - len(word) + 1)
                if (filled := line.with_word(word, offset))
            ]
            for _, _, index, filled in sorted(places, key=lambda place: place[:2]):
                yield index, filled


def _in_tune_first(
    layout: Layout, places: Iterator[tuple[int, Line]]
) -> Iterator[tuple[int, Line]]:
    """The same places, but with those last at which the word breaks a tone, or may."""
    out_of_tune = []
    for index, filled in islice(places, _MOST_PLACES_SOUNDED):
        before = misfit_of(layout.lines[index])
        after = misfit_of(filled)
        if after != before:
            added = (after.faults - before.faults, after.doubts - before.doubts)
            out_of_tune.append((added, index, filled))
        else:
            yield index, filled
    for _, index, filled in sorted(out_of_tune, key=lambda place: place[0]):
        yield index, filled
    yield from places


def _flaws(line: Line, offset: int, size: int) -> tuple[bool, ...]:
    """What is wrong with a word at this place, the worst first."""
    end = offset + size
    fixes_rhyme = bool(line.letter) and end == len(line.slots)
    stretches_line = end > line.shortest + _MOST_STRETCH
    is_off_beat = offset % 2 == 1 and end < len(line.slots)  # verse moves in pairs of syllables
    crowds_line = len(line.slots) - line.slots.count(BLANK) > 1
    return fixes_rhyme, stretches_line, is_off_beat, crowds_line
