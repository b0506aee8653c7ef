"""A melody and its words as a MIDI file, with a lyric event at the start of each syllable."""

import math
from collections.abc import Iterator, Sequence

from music21.midi import ChannelVoiceMessages, DeltaTime, MetaEvents, MidiEvent, MidiFile, MidiTrack

from mpengine.lyrics.music.midi import MICROSECONDS_A_MINUTE
from mpengine.lyrics.music.phrasing import Melody
from mpengine.lyrics.music.score import Bar, Score

_TICKS_A_BEAT = 960
_VELOCITY = 90
_METRONOME = (24, 8)  # the usual: clocks in a click, and 32nd notes in a beat
_MAJOR = 0

_Timed = tuple[float, MidiEvent]


def write_midi(melody: Melody, words: Sequence[str], title: str) -> bytes:
    """`words` has an entry for each syllable of the melody, which is empty if nothing is sung."""
    file = MidiFile()
    file.ticksPerQuarterNote = _TICKS_A_BEAT
    file.tracks = [
        _track(title, list(_conductor_events(melody.score))),
        _track("Voice", list(_sung_events(melody, words))),
    ]
    return file.writestr()


def _conductor_events(score: Score) -> Iterator[_Timed]:
    for start, rate in score.tempos.changes:
        yield start, _meta(MetaEvents.SET_TEMPO, round(MICROSECONDS_A_MINUTE / rate).to_bytes(3))
    previous_meter = None
    for start, meter in _meters(score.bars):
        if meter != previous_meter:
            count, unit = meter
            signature = bytes([min(count, 255), int(math.log2(unit)), *_METRONOME])
            yield start, _meta(MetaEvents.TIME_SIGNATURE, signature)
        previous_meter = meter
    for previous, bar in zip([None, *score.bars], score.bars, strict=False):
        if previous is None or bar.sharps != previous.sharps:
            key = bar.sharps.to_bytes(signed=True) + bytes([_MAJOR])
            yield bar.start, _meta(MetaEvents.KEY_SIGNATURE, key)


def _meters(bars: Sequence[Bar]) -> Iterator[tuple[float, tuple[int, int]]]:
    """Each bar's start and meter. MIDI has no bar lines, so an odd length needs its own meter.

    A bar that holds several whole ones needs none, and nor does a last one that stops short.
    """
    *earlier, last = _rejoined(bars)
    for bar in earlier:
        holds_whole_bars = bar.length % bar.full_length == 0
        yield bar.start, bar.meter if holds_whole_bars else bar.actual_meter()
    yield last.start, last.actual_meter() if last.is_pickup else last.meter


def _rejoined(bars: Sequence[Bar]) -> list[Bar]:
    """A repeat sign may stand within a bar, which the score then has as two."""
    joined = [bars[0]]
    for bar in bars[1:]:
        previous = joined[-1]
        fills_previous = math.isclose(previous.length + bar.length, previous.full_length)
        if fills_previous and bar.meter == previous.meter and not previous.is_pickup:
            joined[-1] = previous._replace(length=previous.full_length)
        else:
            joined.append(bar)
    return joined


def _sung_events(melody: Melody, words: Sequence[str]) -> Iterator[_Timed]:
    for syllable, word in zip(melody.syllables(), words, strict=True):
        if word:
            yield syllable.notes[0].start, _meta(MetaEvents.LYRIC, word.encode())
        for note in syllable.notes:
            yield note.start, _key(ChannelVoiceMessages.NOTE_ON, note.pitch, _VELOCITY)
            yield note.end, _key(ChannelVoiceMessages.NOTE_OFF, note.pitch, 0)


def _track(name: str, events: list[_Timed]) -> MidiTrack:
    """Events of one tick keep their order, so that a note ends before the next one starts."""
    ticked = [(round(time * _TICKS_A_BEAT), event) for time, event in events]
    ticked.sort(key=lambda entry: entry[0])
    ticked.insert(0, (0, _meta(MetaEvents.SEQUENCE_TRACK_NAME, name.encode())))
    ticked.append((ticked[-1][0], _meta(MetaEvents.END_OF_TRACK, b"")))
    track = MidiTrack()
    previous_tick = 0
    for tick, event in ticked:
        track.events += [DeltaTime(time=tick - previous_tick), event]
        previous_tick = tick
    return track


def _meta(kind: MetaEvents, data: bytes) -> MidiEvent:
    event = MidiEvent(type=kind)
    event.data = data
    return event


def _key(kind: ChannelVoiceMessages, pitch: int, velocity: int) -> MidiEvent:
    event = MidiEvent(type=kind)
    event.pitch = pitch
    event.velocity = velocity
    return event
