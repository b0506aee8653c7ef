"""Finding the track that is sung."""

import re
from collections.abc import Sequence
from statistics import median

from mpengine.errors import InputError
from mpengine.lyrics.music.score import Track

_VOICE_NAME = re.compile(
    r"vocal|voice|\bvox|\bvo[cx]?\b|melod|\bsing|soprano|\bcanto|^lead$|^tune$|[人歌][声聲]|旋律|唱|主音",
    re.IGNORECASE,
)
_OTHER_NAME = re.compile(
    r"back|harmon|choir|counter|guitar|piano|bass|chord|和[声聲音弦]|伴|副|吉他|[钢鋼]琴|[贝貝]斯",
    re.IGNORECASE,
)
_LEAST_WORDED_SHARE = 0.3  # of its notes have lyrics, if a track has its words. Fewer are remarks
_MOST_CHORD_SHARE = 0.15
_MIDDLE_PITCHES = (52, 84)  # E3 to C6: from a man's voice to a tune played an octave up
_WIDEST_RANGE = 31  # semitones
_MOST_TRACKS_NAMED = 16


class WhichTrack(InputError):
    """The user must choose. `tracks` has the labels, in order."""

    tracks: Sequence[str] = ()


def track_labels(tracks: Sequence[Track]) -> list[str]:
    return [
        f"{number}: {track.name or 'unnamed'} ({len(track.notes)} notes)"
        for number, track in enumerate(tracks, 1)
    ]


def find_voice(tracks: Sequence[Track], wanted: str | None) -> int:
    """The index of the track with the wanted number or name, or else of the one that is sung."""
    if not tracks:
        raise InputError("the melody has no notes to sing")
    if wanted:
        found = _called(tracks, wanted.strip().casefold())
        problem = f"melody_track {wanted!r:.40} is not one track"
    else:
        found = _likely_voices(tracks)
        problem = "the melody has several tracks that could be sung"
    if len(found) == 1:
        return found[0]
    labels = track_labels(tracks)
    listed = ", ".join(labels[:_MOST_TRACKS_NAMED]) + (", …" if labels[_MOST_TRACKS_NAMED:] else "")
    error = WhichTrack(f"{problem}; set --melody-track to one of {listed}")
    error.tracks = labels
    raise error


def has_words(track: Track) -> bool:
    count = sum(note.has_lyric for note in track.notes)
    return count > 1 and count >= _LEAST_WORDED_SHARE * len(track.notes)


def _called(tracks: Sequence[Track], wanted: str) -> list[int]:
    names = [track.name.casefold() for track in tracks]
    if wanted.isdecimal():
        return [index for index in range(len(tracks)) if index + 1 == int(wanted)]
    exact = [index for index, name in enumerate(names) if name == wanted]
    return exact or [index for index, name in enumerate(names) if wanted in name]


def _likely_voices(tracks: Sequence[Track]) -> list[int]:
    """Each sign, from the surest down, narrows the choice if some track has it."""
    found = list(range(len(tracks)))
    for has_sign in (has_words, _is_named_as_voice, _is_singable):
        found = [index for index in found if has_sign(tracks[index])] or found
    return found


def _is_named_as_voice(track: Track) -> bool:
    return bool(_VOICE_NAME.search(track.name)) and not _OTHER_NAME.search(track.name)


def _is_singable(track: Track) -> bool:
    pitches = [note.pitch for note in track.notes]
    lowest, highest = _MIDDLE_PITCHES
    is_in_range = lowest <= median(pitches) <= highest
    is_narrow = max(pitches) - min(pitches) <= _WIDEST_RANGE
    return is_in_range and is_narrow and track.chord_share <= _MOST_CHORD_SHARE
