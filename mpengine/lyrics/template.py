"""A template, parted into its slots and the text around them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from mpengine.errors import InputError
from mpengine.lyrics.characters import BLANK, HAN_OR_BLANK, PHRASE_END
from mpengine.lyrics.layout import Line, Position, Repeat
from mpengine.lyrics.songs import expand_template, is_heading_row


class Template:
    """Its own marks end its lines, but it can also be cut into the lines of a pattern."""

    def __init__(self, template: str) -> None:
        text, self._copies = expand_template(template)
        self.has_headings = False
        self._places: list[int] = []  # of each slot in the text
        row_start = 0
        for row in text.split("\n"):
            if is_heading_row(row):
                self.has_headings = True
            else:
                self._places += (row_start + slot.start() for slot in HAN_OR_BLANK.finditer(row))
            row_start += len(row) + 1

        self._slots = "".join(text[place] for place in self._places)
        if BLANK not in self._slots:
            raise InputError("the template has no _ to fill")
        self.opening = text[: self._places[0]]
        # The text that follows each count of slots.
        self._gaps = [
            "",
            *(text[place + 1 : end] for place, end in pairwise([*self._places, len(text)])),
        ]
        ends = [count for count, gap in enumerate(self._gaps[:-1]) if PHRASE_END.search(gap)]
        self.lengths = [end - start for start, end in pairwise([0, *ends, len(self._slots)])]

    def lines(self, lengths: Sequence[int]) -> list[Line]:
        lines = []
        for start, end in pairwise([0, *accumulate(lengths)]):
            inner_gaps = enumerate(self._gaps[start + 1 : end], 1)
            marks = tuple((offset, gap) for offset, gap in inner_gaps if gap)
            lines.append(Line(self._slots[start:end], end - start, self._gaps[end], marks=marks))
        return lines

    def repeats(self, lengths: Sequence[int]) -> list[Repeat]:
        """The rows that a heading with no lines below asked for again."""
        positions = (
            Position(line, offset) for line, size in enumerate(lengths) for offset in range(size)
        )
        position_at = dict(zip(self._places, positions, strict=True))
        return [
            {
                position_at[start + step]: position_at[source + step]
                for step in range(length)
                if start + step in position_at
            }
            for start, length, source in self._copies
        ]

    def count_other_breaks(self, lengths: Sequence[int]) -> int:
        """The places at which only one of the two ends a line."""
        return len(set(accumulate(lengths)) ^ set(accumulate(self.lengths)))
