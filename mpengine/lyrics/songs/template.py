"""A template as it is written out: without a player's tags, and with its choruses in full."""

from itertools import accumulate, takewhile
from typing import NamedTuple

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.songs.structure import heading_of_row, passage_key
from mpengine.lyrics.songs.timing import RepeatAllowance, Row, read_rows
from mpengine.lyrics.songs.unsung import mark_unsung


class Copy(NamedTuple):
    """A stretch of a template's text that repeats an earlier one, blanks and all."""

    start: int
    length: int
    source: int


class ExpandedTemplate(NamedTuple):
    text: str
    copies: tuple[Copy, ...]


class TemplateRow(NamedTuple):
    row: Row
    source: int | None = None  # the index of the row that it repeats


def is_heading_row(row: str) -> bool:
    """The row holds a heading and nothing else, so it is not sung."""
    return BLANK not in row and heading_of_row(row.strip()) is not None


def expand_template(template: str) -> ExpandedTemplate:
    """A heading with no lines below gets those that it had before."""
    rows = template_rows(template)
    texts = [row.text for row, _ in rows]
    starts = [0, *accumulate(len(text) + 1 for text in texts)]
    copies = tuple(
        Copy(starts[index], len(row.text), starts[source])
        for index, (row, source) in enumerate(rows)
        if source is not None and row.text
    )
    return ExpandedTemplate("\n".join(texts), copies)


def template_rows(template: str) -> list[TemplateRow]:
    """The rows of the output. Those that repeat others have no times."""
    allowance = RepeatAllowance(len(template))
    written: list[TemplateRow] = []
    passages: dict[str, _Passage] = {}
    for heading, *below in _sections(_typed_rows(template)):
        written.append(TemplateRow(heading))
        named = heading_of_row(heading.text) if is_heading_row(heading.text) else None
        if named:
            name, times = named
            key = passage_key(name)
            earlier = passages.get(key)
            if earlier and earlier.is_asked_for_by(below):
                allowance.spend([written[index].row.text for index in earlier.rows], times)
                for index in list(earlier.rows) * times:
                    written.append(TemplateRow(Row(written[index].row.text), index))
            elif passage := _passage_in(below, len(written)):
                passages[key] = passage
        written += map(TemplateRow, below)
    return written


class _Passage(NamedTuple):
    """The lines that a heading names."""

    rows: range
    is_spaced: bool  # a blank row stands between the heading and the lines

    def is_asked_for_by(self, below: list[Row]) -> bool:
        """Whether the heading, met again above these rows, has no lines of its own."""
        own_rows = below if self.is_spaced else below[:1]
        return not any(row.text for row in own_rows)


def _passage_in(below: list[Row], start: int) -> _Passage | None:
    """It ends with its stanza, or at the next heading where blank rows only space the text out."""
    filled = [index for index, row in enumerate(below, start) if row.text]
    if not filled:
        return None
    if filled[0] > start:
        return _Passage(range(filled[0], filled[-1] + 1), is_spaced=True)
    stanza = list(takewhile(lambda row: row.text, below))
    return _Passage(range(start, start + len(stanza)), is_spaced=False)


def _sections(rows: list[Row]) -> list[list[Row]]:
    """The rows, cut before each heading."""
    sections: list[list[Row]] = []
    for row in rows:
        if not sections or is_heading_row(row.text):
            sections.append([])
        sections[-1].append(row)
    return sections


def _typed_rows(template: str) -> list[Row]:
    """Without what a player's file adds: tags, and timed rows that are not sung.

    Rows without a time were typed for the output, so they all stay.
    """
    tags, rows = read_rows(template)
    mark_unsung(rows, tags)
    kept = [row for row in rows if not row.unsung or row.start is None or BLANK in row.text]
    filled = [index for index, row in enumerate(kept) if row.text]
    return kept[filled[0] : filled[-1] + 1] if filled else []
