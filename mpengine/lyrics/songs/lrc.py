"""Writing LRC: a row for each time tag, in time order."""

import re
from collections.abc import Sequence

from mpengine.lyrics.songs.song import Line, Stanza

_BRACKET = re.compile(r"[\[\]［］<>]")  # within a line or a title, a player could see a tag in it


def write_lrc(stanzas: Sequence[Stanza], title: str) -> str:
    """A heading has no time, so a player does not show it. A bare tag clears the display."""
    lines = [line for stanza in stanzas for line in stanza.lines]
    ends = iter(_ends_before_a_pause(lines))
    # A bare tag also reads as the end of a stanza, unless every line has one.
    marks_every_end = len(stanzas) == 1 and all(_ends_before_a_pause(lines)[:-1])
    rows = [f"[ti:{_plain(title)}]"] if title else []
    for stanza in stanzas:
        if stanza.heading:
            rows.append(f"[{_plain(stanza.heading)}]")
        end = None
        for line in stanza.lines:
            rows.append(_tag(line.start or 0) + _plain(line.text))
            end = next(ends)
            if end and marks_every_end:
                rows.append(_tag(end))
        if not marks_every_end:
            rows.append(_tag(end) if end else "")
    return "\n".join(rows).rstrip() + "\n"


def _ends_before_a_pause(lines: list[Line]) -> list[int | None]:
    """The end of each line, unless the next one has begun by then."""
    next_starts = [line.start for line in lines[1:]]
    ends = []
    for line, next_start in zip(lines, [*next_starts, None], strict=False):
        end = line.end or 0
        is_in_order = (line.start or 0) < end and (next_start is None or end < next_start)
        ends.append(end if is_in_order else None)
    return ends


def _tag(time: int) -> str:
    """In hundredths, which every player reads, unless the time needs thousandths."""
    minutes, milliseconds = divmod(time, 60_000)
    return f"[{minutes:02}:{milliseconds / 1000:06.3f}".removesuffix("0") + "]"


def _plain(text: str) -> str:
    return " ".join(_BRACKET.sub(" ", text).split())
