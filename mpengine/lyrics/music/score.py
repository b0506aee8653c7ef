"""A melody file as it was read, whichever its format, with its repeats written out."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from mpengine.errors import InputError

MOST_BARS = 2000  # over an hour of music
BEATS_IN_WHOLE_NOTE = 4

_USUAL_TEMPO = 120.0  # what both formats assume until a file says otherwise
_SLOWEST_TEMPO = 4  # MIDI cannot hold a slower one
_FASTEST_TEMPO = 2000
_MOST_NAME_CHARACTERS = 30
_FINEST_METER = 32  # its lower number


class Note(NamedTuple):
    start: float
    end: float
    pitch: int  # MIDI's number, in semitones
    spelling: str | None = None  # such as F#4, where the file has one
    is_held: bool = False  # sung to the syllable of the note before
    has_lyric: bool = False  # in the file
    has_breath: bool = False  # a breath mark follows it

    @property
    def length(self) -> float:
        return self.end - self.start


class Track(NamedTuple):
    name: str
    notes: tuple[Note, ...]  # one at a time, in order
    chord_share: float  # of the file's notes, those left out because a higher one sounded


class Bar(NamedTuple):
    start: float
    length: float  # which is not its meter's in a pickup
    meter: tuple[int, int] = (4, 4)
    sharps: int = 0  # in the key signature; negative for flats
    is_pickup: bool = False  # what it lacks is its beginning

    @property
    def end(self) -> float:
        return self.start + self.length

    @property
    def full_length(self) -> float:
        return meter_length(self.meter)

    def actual_meter(self) -> tuple[int, int]:
        """The meter that has this bar's length."""
        unit = self.meter[1]
        while unit < _FINEST_METER and self.length * unit % BEATS_IN_WHOLE_NOTE:
            unit *= 2
        return max(round(self.length * unit / BEATS_IN_WHOLE_NOTE), 1), unit


class Tempo(NamedTuple):
    start: float
    beats_a_minute: float


class TempoMap:
    def __init__(self, changes: Iterable[Tempo]) -> None:
        """Of several changes at one time the last counts, and an absurd one is passed over."""
        rates = {0.0: _USUAL_TEMPO}
        for start, rate in changes:
            if _SLOWEST_TEMPO <= rate <= _FASTEST_TEMPO:
                rates[start] = rate
        self.changes = [Tempo(*change) for change in sorted(rates.items())]
        self._seconds = [0.0]
        for tempo, following in pairwise(self.changes):
            self._seconds.append(self._seconds[-1] + _seconds_until(following.start, tempo))

    def seconds_at(self, time: float) -> float:
        index = bisect_right(self.changes, time, key=attrgetter("start")) - 1
        return self._seconds[index] + _seconds_until(time, self.changes[index])


class Score(NamedTuple):
    tracks: tuple[Track, ...]  # those with pitched notes
    bars: tuple[Bar, ...]
    tempos: TempoMap

    def bar_at(self, time: float) -> Bar:
        return self.bars[max(bisect_right(self.bars, time, key=attrgetter("start")) - 1, 0)]


def meter_length(meter: tuple[int, int]) -> float:
    count, unit = meter
    return count * BEATS_IN_WHOLE_NOTE / unit


def is_meter(count: int, unit: int) -> bool:
    return 1 <= count <= _FINEST_METER and 1 <= unit <= _FINEST_METER and unit.bit_count() == 1


def track_name(text: str) -> str:
    """A file's own words, made fit to show in one line."""
    return "".join(filter(str.isprintable, " ".join(text.split())))[:_MOST_NAME_CHARACTERS]


def refuse_many_bars(count: int) -> None:
    if count > MOST_BARS:
        raise InputError(f"the melody has more than {MOST_BARS:,} bars, with its repeats")


def _seconds_until(time: float, tempo: Tempo) -> float:
    return (time - tempo.start) * 60 / tempo.beats_a_minute
