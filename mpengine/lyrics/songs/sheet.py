"""A written song with the times that its form gives it. Times are in milliseconds."""

from collections.abc import Iterator
from itertools import accumulate, groupby, pairwise
from statistics import median
from typing import NamedTuple

from mpengine.errors import InputError
from mpengine.lyrics.music.phrasing import Melody
from mpengine.lyrics.songs.reading import read_song
from mpengine.lyrics.songs.setting import lay_on, melody_of
from mpengine.lyrics.songs.song import Line, Stanza, TimedWord
from mpengine.lyrics.songs.structure import heading_of_row
from mpengine.lyrics.songs.syllables import syllables_of
from mpengine.lyrics.songs.template import is_heading_row, template_rows
from mpengine.options import Form

_USUAL_LINE_TIME = 4000  # where a song has only one time to go by


class Times(NamedTuple):
    start: int | None
    end: int | None


def read_written(text: str) -> list[Stanza]:
    """A result is taken as it stands: unlike a song file, it has no credits to pass over."""
    stanzas: list[tuple[str | None, list[Line]]] = [(None, [])]
    for row in map(str.strip, text.splitlines()):
        if is_heading_row(row):
            name, _ = heading_of_row(row) or (None, 1)
            stanzas.append((name, []))
        elif _is_sung(row):
            stanzas[-1][1].append(Line(row))
        elif stanzas[-1][1]:
            stanzas.append((None, []))
    return [Stanza(heading, tuple(lines)) for heading, lines in stanzas if heading or lines]


def has_times(form: Form) -> bool:
    return form.melody is not None or bool(_source_times(form))


def with_times(stanzas: list[Stanza], form: Form) -> list[Stanza]:
    """The times of the melody, or of the template or the song to imitate, line for line."""
    lines = [line for stanza in stanzas for line in stanza.lines]
    if form.melody is not None:
        timed = _timed_by_melody(lines, melody_of(form))
    else:
        timed = _timed_by_source(lines, _source_times(form))
    return [stanza._replace(lines=tuple(next(timed) for _ in stanza.lines)) for stanza in stanzas]


def words_under_notes(stanzas: list[Stanza], melody: Melody) -> list[str]:
    """For each syllable of the melody its word, which is empty where the text falls short."""
    lengths = [len(line.syllables) for line in melody.lines]
    laid = _laid_on_melody([line for stanza in stanzas for line in stanza.lines], lengths)
    padded = (words + [""] * (size - len(words)) for words, size in zip(laid, lengths, strict=True))
    return [word for words in padded for word in words]


def _laid_on_melody(lines: list[Line], lengths: list[int]) -> list[list[str]]:
    laid = lay_on([line.text for line in lines], lengths)
    if len(laid) > len(lengths):
        raise InputError(f"the text has {len(laid)} lines, and the melody {len(lengths)}")
    for number, (words, length) in enumerate(zip(laid, lengths, strict=True), 1):
        if len(words) > length:
            raise InputError(f"line {number} has {len(words)} syllables, for {length} notes")
    return laid


def _timed_by_melody(lines: list[Line], melody: Melody) -> Iterator[Line]:
    def milliseconds(time: float) -> int:
        return round(1000 * melody.score.tempos.seconds_at(time))

    laid = _laid_on_melody(lines, [len(line.syllables) for line in melody.lines])
    words = [
        TimedWord(word, milliseconds(notes[0].start), milliseconds(notes[-1].end))
        for phrase, sung in zip(laid, melody.lines, strict=True)
        for word, (notes, *_) in zip(phrase, sung.syllables, strict=False)
    ]
    counts = [sum(map(len, syllables_of(line.text))) for line in lines]
    for line, count, end in zip(lines, counts, accumulate(counts), strict=True):
        own = tuple(words[end - count : end])
        yield line._replace(start=own[0].start, end=own[-1].end, words=own)


def _timed_by_source(lines: list[Line], times: list[Times]) -> Iterator[Line]:
    if len(lines) > len(times):
        raise InputError(f"the text has {len(lines)} lines, and its source times {len(times)}")
    for line, (start, end) in zip(lines, times, strict=False):
        yield line._replace(start=start, end=end)


def _source_times(form: Form) -> list[Times]:
    """For each line. Empty if neither the template nor the song has a time."""
    times = []
    if form.template is not None:
        rows = (row for row, _ in template_rows(form.template))
        times = [Times(row.start, row.end) for row in rows if _is_line_of_template(row.text)]
    if form.like is not None and all(start is None for start, _ in times):
        times = [
            Times(line.start, line.end) for line in read_song(form.like).lines() if line.phrases()
        ]
    return _filled_in(times) if any(start is not None for start, _ in times) else []


def _is_sung(row: str) -> bool:
    return bool(syllables_of(row))


def _is_line_of_template(row: str) -> bool:
    return _is_sung(row) and not is_heading_row(row)


def _filled_in(times: list[Times]) -> list[Times]:
    """A line without a time, as a repeat mark gives, follows at the usual pace, room allowing."""
    steps = [
        second.start - first.start
        for first, second in pairwise(times)
        if first.start is not None and second.start is not None and second.start > first.start
    ]
    pace = round(median(steps)) if steps else _USUAL_LINE_TIME
    filled: list[Times] = []
    for is_untimed, group in groupby(times, lambda each: each.start is None):
        run = list(group)
        if not is_untimed:
            filled += run
            continue
        before = (filled[-1].start or 0) if filled else 0
        following = times[len(filled) + len(run) : len(filled) + len(run) + 1]
        step = pace
        if following:
            step = min(pace, max((following[0].start or 0) - before, 0) // (len(run) + 1))
        filled += [Times(before + step * number, None) for number in range(1, len(run) + 1)]
    return filled
