"""Cutting a file of many songs into its songs.

Blank lines part stanzas as well as songs, so they count only where there is more evidence: titles,
two widths of gap, or more lines than one song has.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from mpengine.lyrics.songs import labels, read_song

MOST_SONG_LINES = 120  # a long pop song, with its repeats written out, has about 80

_LEAST_SONG_LINES = 8  # of a song with several stanzas
_LEAST_TITLED_SHARE = 0.8  # of the parts of a file, for their first lines to be titles
_WIDEST_GAP = 4  # blank lines
_LRC_HEADER = re.compile(r"\s*\[(?:ti|ar|al):", re.IGNORECASE)
_LRC_LINE = re.compile(r"\s*\[\d")
_MARKED_TITLE = re.compile(
    r"(?:\d{1,4}[.、 ] ?)?(?P<title>《[^《》]{1,60}》.{0,30}|#{1,3} .{1,60})"
    r"|(?:歌名|[标標][题題]) ?[:：].+"
)
_BARE_TITLE = re.compile(
    r"(?:\d{1,4}[.、]|第.{1,5}首[:：]?)? ?【?(?P<title>[^，。？！；,?!【】]{1,20})】?"
)
_NUMBERED = re.compile(r"\d{1,4}[.、]|第.{1,5}首")
_RULE = re.compile(r"([-=*_~—─＝] ?){3,}|<\|endoftext\|>")


class Part(NamedTuple):
    number: int  # of its first line in the file
    lines: list[str]

    @property
    def written(self) -> list[str]:
        return [line for line in self.lines if line]


def split_timed(lines: list[str]) -> list[Part]:
    """LRC files that were joined: each header below a timed line opens another."""
    starts = []
    is_within_song = False
    for index, line in enumerate(lines):
        if _LRC_LINE.match(line):
            is_within_song = True
        elif is_within_song and _LRC_HEADER.match(line):
            starts.append(index)
            is_within_song = False
    return _cut(lines, starts if is_within_song else starts[:-1])  # a header may end a file


def split_plain(lines: list[str]) -> list[Part]:
    """One part, unless the text is several songs."""
    lines = [line.strip() for line in lines]
    titles = [index for index in range(len(lines)) if _is_sure_title(lines, index)]
    if len(titles) < 2:
        return _split_at_gaps(lines)
    songs = []
    for part in map(_without_number, _cut(lines, titles)):
        if len(part.written) > MOST_SONG_LINES:  # only some of the file's songs are so marked
            within = _split_at_gaps(part.lines)
            songs += [Part(part.number + song.number - 1, song.lines) for song in within]
        elif len(part.written) > 1:  # a title alone is that of the whole file
            songs.append(part)
    return songs or _cut(lines, [])


def _split_at_gaps(lines: list[str]) -> list[Part]:
    is_long = sum(map(bool, lines)) > MOST_SONG_LINES
    for parts in _ways_to_cut(lines):
        sizes = [len(part.written) for part in parts]
        if len(parts) < 2 or median(sizes) < 2:
            continue
        if is_long and _mean_size_by_line(sizes) <= MOST_SONG_LINES:
            return _with_titles(parts)
        if not is_long and (_most_have_titles(parts) or all(map(_has_stanzas, parts))):
            return parts
    return _cut(lines, [])


def with_marked_title(lines: list[str]) -> list[str]:
    """The lines with the first in 《》, by which `read_song` knows a title."""
    bare = _BARE_TITLE.fullmatch(lines[0].strip())
    return [f"《{bare['title'].strip()}》", *lines[1:]] if bare else lines


def _cut(lines: list[str], starts: list[int]) -> list[Part]:
    """Each part runs from its first written line to its last, and rules count as blank."""
    parts = []
    for start, end in pairwise([0, *starts, len(lines)]):
        written = [i for i in range(start, end) if lines[i] and not _RULE.fullmatch(lines[i])]
        if written:
            parts.append(Part(written[0] + 1, lines[written[0] : written[-1] + 1]))
    return parts or [Part(1, lines)]


def _is_sure_title(lines: list[str], index: int) -> bool:
    """It is marked as one, or it stands between a blank line and a credit or a poet."""
    line = lines[index]
    if marked := _MARKED_TITLE.fullmatch(line):
        is_sung = line.startswith("《") and not re.search(r"》(?:$|[-–— ]|歌[词詞])", line)
        return not (is_sung or labels.is_heading(labels.unbracket(marked[0].strip("# :："))))
    is_below_gap = index == 0 or not lines[index - 1] or _RULE.fullmatch(lines[index - 1])
    if not is_below_gap or not _may_be_title(line) or labels.split_credit(line):
        return False
    below = "".join(lines[index + 1 : index + 2])
    return bool(labels.split_credit(below)) or labels.is_poet(below)


def _may_be_title(line: str) -> bool:
    is_label = labels.is_heading(labels.unbracket(line.rstrip(":："))) or line.startswith("[")
    return not is_label and bool(_BARE_TITLE.fullmatch(line)) and not _RULE.fullmatch(line)


def _without_number(part: Part) -> Part:
    marked = _MARKED_TITLE.fullmatch(part.lines[0])
    first = marked and marked["title"]
    return part._replace(lines=[first, *part.lines[1:]]) if first else part


def _ways_to_cut(lines: list[str]) -> Iterator[list[Part]]:
    """From the strongest sign that a song ends to the weakest."""
    yield _cut(lines, [index for index, line in enumerate(lines) if _RULE.fullmatch(line)])
    gaps = _gaps_above(lines)
    for width in range(_WIDEST_GAP, 1, -1):
        yield _cut(lines, [index for index, gap in gaps.items() if gap >= width])
    openings = [index for index in gaps if _may_be_title(lines[index])]
    for titles in (
        [index for index in openings if _NUMBERED.match(lines[index])],
        [index for index in openings if not "".join(lines[index + 1 : index + 2])],
    ):
        parts = _cut(lines, titles)
        if _is_most([_opens_with_title(part) for part in parts]):
            yield parts
    yield _cut(lines, list(gaps))


def _gaps_above(lines: list[str]) -> dict[int, int]:
    """For each line that follows blank lines, how many they are."""
    written = [index for index, line in enumerate(lines) if line]
    return {below: below - above - 1 for above, below in pairwise(written) if below > above + 1}


def _mean_size_by_line(sizes: list[int]) -> float:
    """The size of the part that the average line is in, which a few stray cuts leave large."""
    return sum(size * size for size in sizes) / sum(sizes)


def _has_stanzas(part: Part) -> bool:
    written = len(part.written)
    is_double_spaced = len(part.lines) >= 2 * written - 1
    return _LEAST_SONG_LINES <= written < len(part.lines) and not is_double_spaced


def _most_have_titles(parts: list[Part]) -> bool:
    return _is_most([bool(read_song("\n".join(part.lines)).title) for part in parts])


def _with_titles(parts: list[Part]) -> list[Part]:
    """If nearly every part opens with a title, so does each whose first line could be one."""
    if not _is_most([_opens_with_title(part) for part in parts]):
        return parts
    return [
        part._replace(lines=with_marked_title(part.lines)) if _may_be_title(part.lines[0]) else part
        for part in parts
    ]


def _opens_with_title(part: Part) -> bool:
    """Its first line is numbered, stands alone, or is shorter than all the others."""
    first, *others = part.lines
    if not others or not _may_be_title(first):
        return False
    is_shortest = len(first) < min(len(line) for line in others if line)
    return bool(_NUMBERED.match(first)) or not others[0] or is_shortest


def _is_most(answers: list[bool]) -> bool:
    return sum(answers) >= _LEAST_TITLED_SHARE * len(answers)
