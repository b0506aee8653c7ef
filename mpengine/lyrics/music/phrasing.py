"""Cutting a track into syllables and lines."""

import math
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from mpengine.errors import InputError
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.music.files import MOST_MELODIES_KEPT, read_score
from mpengine.lyrics.music.score import Note, Score, Track
from mpengine.lyrics.music.voice import find_voice, has_words

LINE_REST = 0.8  # beats. A rest of one beat, from a player who lets go of the key a little late
SHORT_REST = 0.4  # likewise for half a beat. A shorter silence is only how the note was played

_MOST_NOTES = 5000
_STANZA_REST = 7.5
_LONGEST_LINE = 14  # syllables. Notes that run on for longer are cut where a singer would breathe
_SHORTEST_CUT_LINE = 3
_USUAL_LINE = 8
_LENGTH_TOLERANCE = 4  # syllables from the usual, which weigh as much as a note twice as long
_BAR_LINE_WEIGHT = 0.25  # only enough to choose among equal notes
_LONG_NOTE = 1.8  # times the track's usual note: twice, less a player's haste
_SHORT_NOTE = 1.25  # likewise for no longer than the usual
_BEAT_SLACK = 0.15  # how far off its beat a note may be played


class Syllable(NamedTuple):
    notes: tuple[Note, ...]
    is_light: bool  # short and on a weak beat, as a neutral tone should be
    ends_word: bool  # long, or followed by a rest


class SungLine(NamedTuple):
    syllables: tuple[Syllable, ...]
    runs_on: bool  # the next line follows without a rest
    ends_stanza: bool


class Melody(NamedTuple):
    score: Score
    track: int  # its index
    lines: tuple[SungLine, ...]

    def syllables(self) -> list[Syllable]:
        return [syllable for line in self.lines for syllable in line.syllables]


class _Sung(NamedTuple):
    """A syllable's notes, and what follows them."""

    notes: list[Note]
    span: float  # until the next syllable
    rest: float


def _read_melody(content: str, wanted_track: str | None) -> Melody:
    score = read_score(content)
    index = find_voice(score.tracks, wanted_track)
    track = score.tracks[index]
    if len(track.notes) > _MOST_NOTES:
        raise InputError(f"the melody has more than {_MOST_NOTES:,} notes, with its repeats")
    sung = _syllables_of(track)
    usual_span = median(each.span for each in sung)

    lines = []
    for passage in _between_rests(sung):
        for start, end in pairwise([0, *_line_ends(passage, usual_span, score)]):
            syllables = tuple(_syllable(each, usual_span, score) for each in passage[start:end])
            rest = passage[end - 1].rest
            lines.append(SungLine(syllables, rest < LINE_REST, rest >= _STANZA_REST))
    return Melody(score, index, tuple(lines))


read_melody = build_once(_read_melody, MOST_MELODIES_KEPT)


def _syllables_of(track: Track) -> list[_Sung]:
    """A slur holds a syllable. So does a note without a lyric, in a track that has its words."""
    is_worded = has_words(track)
    groups: list[list[Note]] = []
    for note in track.notes:
        can_hold = bool(groups) and note.start - groups[-1][-1].end < LINE_REST
        lacks_lyric = can_hold and is_worded and groups[-1][0].has_lyric and not note.has_lyric
        if lacks_lyric or (can_hold and note.is_held):
            groups[-1].append(note)
        else:
            groups.append([note])

    next_starts = [notes[0].start for notes in groups[1:]]
    next_starts.append(groups[-1][-1].end + 1)
    return [
        _Sung(notes, next_start - notes[0].start, next_start - notes[-1].end)
        for notes, next_start in zip(groups, next_starts, strict=True)
    ]


def _between_rests(sung: list[_Sung]) -> list[list[_Sung]]:
    passages: list[list[_Sung]] = [[]]
    for each in sung:
        passages[-1].append(each)
        if each.rest >= LINE_REST or each.notes[-1].has_breath:
            passages.append([])
    return passages[:-1]


def _line_ends(passage: list[_Sung], usual_span: float, score: Score) -> list[int]:
    """The cuts with the best places to breathe and the most usual lengths, in sum."""
    if len(passage) <= _LONGEST_LINE:
        return [len(passage)]
    best = {0: (0.0, 0)}  # for each end: the value of the lines up to it, and the last one's start
    for end in range(_SHORTEST_CUT_LINE, len(passage) + 1):
        breath = _room_to_breathe(passage[end - 1], usual_span, score)
        starts = range(end - _LONGEST_LINE, end - _SHORTEST_CUT_LINE + 1)
        best[end] = max(
            (best[start][0] + breath - _oddness(end - start), start)
            for start in starts
            if start in best
        )
    ends = [len(passage)]
    while start := best[ends[-1]][1]:
        ends.append(start)
    return ends[::-1]


def _room_to_breathe(sung: _Sung, usual_span: float, score: Score) -> float:
    """Zero after a note of twice the usual length, and one more for each doubling or a rest."""
    ends_bar = _place_in_bar(sung.notes[0].start + sung.span, score) < _BEAT_SLACK
    has_rest = sung.rest >= SHORT_REST
    return math.log2(sung.span / usual_span) - 1 + has_rest + _BAR_LINE_WEIGHT * ends_bar


def _oddness(length: int) -> float:
    return ((length - _USUAL_LINE) / _LENGTH_TOLERANCE) ** 2


def _syllable(sung: _Sung, usual_span: float, score: Score) -> Syllable:
    is_short = sung.span <= _SHORT_NOTE * min(usual_span, 1)
    is_light = is_short and not _is_strong_beat(sung.notes[0].start, score)
    is_long = sung.span >= max(_LONG_NOTE * usual_span, 1 + _BEAT_SLACK)
    has_rest = sung.rest >= SHORT_REST and sung.span > usual_span * _SHORT_NOTE  # not a staccato
    return Syllable(tuple(sung.notes), is_light, is_long or has_rest)


def _is_strong_beat(time: float, score: Score) -> bool:
    """The first of a bar, or the middle of a bar of four, six or twelve."""
    bar = score.bar_at(time + _BEAT_SLACK)
    count, _ = bar.meter
    has_two_halves = count >= 4 and count % 2 == 0
    period = bar.full_length / 2 if has_two_halves else bar.full_length
    return (_place_in_bar(time, score) + _BEAT_SLACK) % period < 2 * _BEAT_SLACK


def _place_in_bar(time: float, score: Score) -> float:
    """In beats. It is a little below zero for a note that was played early."""
    bar = score.bar_at(time + _BEAT_SLACK)
    return time - bar.start + (bar.full_length - bar.length if bar.is_pickup else 0)
