"""Notes as they were played, moved to times that a score can show."""

import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from mpengine.lyrics.music.phrasing import LINE_REST, SHORT_REST
from mpengine.lyrics.music.score import Note

_WRITTEN_DIVISIONS = (4, 3, 8, 6, 16, 12, 5)  # of a beat, as an editor may have made them
_PLAYED_DIVISIONS = (2, 4, 3, 8, 16)  # as a player may have meant them, the likeliest first
_WRITTEN_SLACK = 0.003  # beats
_PLAYED_SLACK = 0.11  # under the sixth of a beat between a triplet and an eighth note


class Span(NamedTuple):
    start: Fraction
    end: Fraction


def quantize(notes: Sequence[Note]) -> list[Span]:
    """The notes keep their order and their rests, and none is lost."""
    starts_by_beat = defaultdict(list)
    for note in notes:
        starts_by_beat[math.floor(note.start)].append(note.start)
    is_written = all(map(_exact_division, starts_by_beat.values()))
    divisions = {
        beat: _exact_division(times) if is_written else _played_division(times)
        for beat, times in starts_by_beat.items()
    }

    def division_at(time: float | Fraction) -> int:
        return divisions.get(math.floor(time), 4 if is_written else 2)

    def next_on_grid(time: Fraction) -> Fraction:
        return Fraction(math.floor(time * division_at(time)) + 1, division_at(time))

    starts: list[Fraction] = []
    for note in notes:
        start = _snap(note.start, division_at(note.start))
        starts.append(start if not starts or start > starts[-1] else next_on_grid(starts[-1]))

    spans = []
    for index, (note, start) in enumerate(zip(notes, starts, strict=True)):
        is_last = index == len(notes) - 1
        rest = math.inf if is_last else notes[index + 1].start - note.end
        exact = _exact_division([note.end]) if is_written else 0
        # An editor's MIDI lets each key go a little early, at a time that is on no simple grid.
        end = _snap(note.end, exact if exact in (3, 4) else division_at(note.end))
        if not is_last:
            following = starts[index + 1]
            if rest < SHORT_REST and exact not in (3, 4):
                end = following
            end = min(end, following - 1 if rest >= LINE_REST else following)
            if rest < LINE_REST and following - end >= 1:
                end = next_on_grid(end)
        spans.append(Span(start, end if end > start else next_on_grid(start)))
    return spans


def _snap(time: float, division: int) -> Fraction:
    return Fraction(round(time * division), division)


def _fits(times: list[float], division: int, slack: float) -> bool:
    snapped = [round(time * division) / division for time in times]
    is_near = all(abs(new - old) <= slack for new, old in zip(snapped, times, strict=True))
    return is_near and len(set(snapped)) == len(snapped)


def _exact_division(times: list[float]) -> int:
    """The simplest on which all these times of one beat lie, or 0 if there is none."""
    return next((each for each in _WRITTEN_DIVISIONS if _fits(times, each, _WRITTEN_SLACK)), 0)


def _played_division(times: list[float]) -> int:
    fitting = (each for each in _PLAYED_DIVISIONS if _fits(times, each, _PLAYED_SLACK))
    return next(fitting, _PLAYED_DIVISIONS[-1])
