"""Reading a MIDI file, as an editor exports it or as someone played it.

music21 reads the events. Its own way from events to notes is not used, since that rounds their
times to a grid, and so turns a legato into chords.
"""

import io
import struct
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from music21.midi import MetaEvents, MidiEvent, MidiException, getVariableLengthNumber

from mpengine.errors import InputError
from mpengine.lyrics.music.playing import top_line
from mpengine.lyrics.music.score import (
    Bar,
    Note,
    Score,
    Tempo,
    TempoMap,
    Track,
    is_meter,
    meter_length,
    refuse_many_bars,
    track_name,
)
from mpengine.text.files import decode

MICROSECONDS_A_MINUTE = 60_000_000

_MOST_BYTES = 1_000_000  # a whole arrangement of a song has about a tenth of this
_MOST_TRACKS = 256
_MOST_NAME_BYTES = 120
_RIFF_HEADER_BYTES = 20  # before the MIDI file within an .rmi file
_CHUNK_HEADER = struct.Struct(">4sI")
_FILE_HEADER = struct.Struct(">HHh")  # format, tracks, and ticks a beat
_FIRST_SYSTEM_STATUS = 0xF0  # an event below this is for a channel, and has at most 3 bytes
_FIRST_STATUS = 0x80
_DRUM_CHANNEL = 10
_MOST_SHARPS = 7
_HOLD_SIGNS = (b"-", b"_", b"~")  # singing synthesizers give these to a note without a syllable
_LYRIC_SLACK = 0.125  # beats between a lyric and its note
_LEAST_LYRICS_MATCHED = 0.9  # their share that must fall on a track's notes for them to be its own


class _Lyric(NamedTuple):
    time: float
    is_hold: bool


@dataclass
class _Chunk:
    """One of the file's tracks. It may hold several instruments, each on its own channel."""

    name: str | None = None
    notes: defaultdict[int, list[Note]] = field(default_factory=lambda: defaultdict(list))
    lyrics: list[_Lyric] = field(default_factory=list)


def read_midi(data: bytes) -> Score:
    if len(data) > _MOST_BYTES:
        raise InputError(f"the melody is a MIDI file of more than {_MOST_BYTES:,} bytes")
    try:
        ticks_a_beat, bodies = _split(data[_RIFF_HEADER_BYTES:] if data[:4] == b"RIFF" else data)
        reader = _Reader(ticks_a_beat)
        chunks = [reader.read(body) for body in bodies]
    except InputError:
        raise
    except (MidiException, IndexError, ValueError, OverflowError, struct.error):
        raise InputError("the melody is a MIDI file that is broken or cut short") from None

    tempos = TempoMap(reader.tempos)
    # Karaoke files keep the words in a track of their own.
    loose_lyrics = [lyric for chunk in chunks if not chunk.notes for lyric in chunk.lyrics]
    loose_times = {lyric.time for lyric in loose_lyrics}
    tracks = []
    for chunk in chunks:
        lyrics = chunk.lyrics or loose_lyrics
        lyric_times = {lyric.time for lyric in lyrics} if chunk.lyrics else loose_times
        for channel, played in sorted(chunk.notes.items()):
            notes, chord_share = top_line(played, tempos, lyric_times)
            name = f"channel {channel}" if len(chunk.notes) > 1 else chunk.name or ""
            if notes:
                notes = _with_lyrics(notes, lyrics)
                tracks.append(Track(name, tuple(notes), chord_share))
    end = max((track.notes[-1].end for track in tracks), default=0)
    return Score(tuple(tracks), tuple(reader.bars_until(end)), tempos)


def _split(data: bytes) -> tuple[int, list[bytes]]:
    """The ticks in a beat, and each track's events. A chunk of an unknown kind is passed over."""
    chunks = _chunks(data)
    kind, header = next(chunks)
    if kind != b"MThd":
        raise InputError("the melody is neither MIDI nor MusicXML")
    _, track_count, ticks_a_beat = _FILE_HEADER.unpack_from(header)
    if ticks_a_beat <= 0:
        raise InputError("the melody counts time in frames: export it with bars and beats")
    if track_count > _MOST_TRACKS:
        raise InputError(f"the melody has more than {_MOST_TRACKS} tracks")
    tracks = (body for kind, body in chunks if kind == b"MTrk")
    return ticks_a_beat, [next(tracks) for _ in range(track_count)]


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Asking for more chunks than there are is an error."""
    end = 0
    while True:
        kind, size = _CHUNK_HEADER.unpack_from(data, end)
        start = end + _CHUNK_HEADER.size
        end = start + size
        if end > len(data):
            raise ValueError("a chunk is cut short")
        yield kind, data[start:end]


def _events(body: bytes) -> Iterator[tuple[int, MidiEvent]]:
    """Each with its tick. music21's own loop copies the rest of the track for every event."""
    rest: Any = memoryview(body)
    tick = 0
    running_status = None
    while rest:
        delay, rest = getVariableLengthNumber(rest)
        tick += delay
        if _FIRST_STATUS <= rest[0] < _FIRST_SYSTEM_STATUS:
            running_status = rest[0]
        source = rest if rest[0] >= _FIRST_SYSTEM_STATUS else bytes(rest[:3])
        event = MidiEvent()
        event.lastStatusByte = running_status
        rest = rest[len(source) - len(event.read(source)) :]
        yield tick, event
        if event.type is MetaEvents.END_OF_TRACK:
            return


class _Reader:
    """Tempos, meters and keys hold for the whole file, whichever track has them."""

    def __init__(self, ticks_a_beat: int) -> None:
        self._ticks_a_beat = ticks_a_beat
        self.tempos: list[Tempo] = []
        self._meters: dict[float, tuple[int, int]] = {}
        self._keys: dict[float, int] = {}

    def read(self, body: bytes) -> _Chunk:
        chunk = _Chunk()
        sounding: defaultdict[tuple[int, int], deque[float]] = defaultdict(deque)
        time = 0.0
        for tick, event in _events(body):
            time = tick / self._ticks_a_beat
            pitch = event.pitch
            if isinstance(event.type, MetaEvents):
                self._read_meta(event.type, bytes(event.data or b""), time, chunk)
            elif pitch is not None and event.channel != _DRUM_CHANNEL:
                if pitch >= _FIRST_STATUS:
                    raise ValueError("a status byte stands in place of a pitch")
                starts = sounding[event.channel, pitch]
                if event.isNoteOn():
                    starts.append(time)
                elif starts:
                    chunk.notes[event.channel].append(Note(starts.popleft(), time, pitch))
        for (channel, pitch), starts in sounding.items():  # keys that were never let go
            for start in starts:
                chunk.notes[channel].append(Note(start, min(start + 1, time), pitch))
        return chunk

    def _read_meta(self, kind: MetaEvents, data: bytes, time: float, chunk: _Chunk) -> None:
        if kind is MetaEvents.SEQUENCE_TRACK_NAME and chunk.name is None:
            chunk.name = track_name(decode(io.BytesIO(data[:_MOST_NAME_BYTES])).read())
        elif kind is MetaEvents.LYRIC and data.strip():
            chunk.lyrics.append(_Lyric(time, data.strip() in _HOLD_SIGNS))
        elif kind is MetaEvents.SET_TEMPO and any(data[:3]):
            self.tempos.append(Tempo(time, MICROSECONDS_A_MINUTE / int.from_bytes(data[:3])))
        elif kind is MetaEvents.TIME_SIGNATURE and is_meter(data[0], 2 ** data[1]):
            self._meters[time] = (data[0], 2 ** data[1])
        elif kind is MetaEvents.KEY_SIGNATURE:
            sharps = int.from_bytes(data[:1], signed=True)
            self._keys[time] = sharps if abs(sharps) <= _MOST_SHARPS else 0

    def bars_until(self, end: float) -> list[Bar]:
        """A change of meter within a bar counts from the next."""
        meters = deque(sorted(self._meters.items()))
        keys = deque(sorted(self._keys.items()))
        bars: list[Bar] = []
        bar = Bar(0, 0)
        while bar.end < end:
            meter = bar.meter
            sharps = bar.sharps
            while meters and meters[0][0] <= bar.end:
                _, meter = meters.popleft()
            while keys and keys[0][0] <= bar.end:
                _, sharps = keys.popleft()
            bar = Bar(bar.end, meter_length(meter), meter, sharps)
            bars.append(bar)
            refuse_many_bars(len(bars))
        # Editors export a pickup as a bar with a short meter of its own.
        if len(bars) > 1 and bars[0].length < bars[1].length:
            bars[0] = bars[0]._replace(meter=bars[1].meter, is_pickup=True)
        return bars


def _with_lyrics(notes: list[Note], lyrics: list[_Lyric]) -> list[Note]:
    """The notes with the words marked on them, unless the words are another track's."""
    if len(notes) < _LEAST_LYRICS_MATCHED * len(lyrics):
        return notes
    starts = [note.start for note in notes]
    marked = notes.copy()
    matched = 0
    for time, is_hold in lyrics:
        following = bisect_left(starts, time)
        nearby = range(max(following - 1, 0), min(following + 1, len(notes)))
        distance, index = min((abs(starts[index] - time), index) for index in nearby)
        if distance <= _LYRIC_SLACK:
            marked[index] = notes[index]._replace(is_held=is_hold, has_lyric=not is_hold)
            matched += 1
    return marked if matched >= _LEAST_LYRICS_MATCHED * len(lyrics) else notes
