"""Reading a MusicXML score. music21 gets a tree, never a name, so it opens and saves nothing."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from music21 import stream, tempo
from music21.musicxml.xmlObjects import MusicXMLWarning
from music21.musicxml.xmlToM21 import MusicXMLImporter

from mpengine.errors import InputError
from mpengine.lyrics.music.repeats import playing_order
from mpengine.lyrics.music.score import (
    Bar,
    Note,
    Score,
    Tempo,
    TempoMap,
    Track,
    meter_length,
    refuse_many_bars,
    track_name,
)
from mpengine.lyrics.music.xml_parts import Marks, PlainPart, plain_part
from mpengine.lyrics.music.xml_tree import refuse_large_score

# A few seconds of music21's work, counted in notes. A band's score of a song has about 10,000.
_MOST_WORK = 20_000
_WORK = {"note": 1, "forward": 1, "measure": 2, "key": 2, "sound": 2, "direction": 2, "time": 20}
_MOST_PARTS = 100
_MOST_NOTES_PLAYED = 200_000  # in all parts, with the repeats
_LONGEST_BAR = 128  # beats, as a song without bar lines may have in a row
_SLACK = 0.02  # beats, which a file's rounding of triplets may lose

warnings.filterwarnings("ignore", category=MusicXMLWarning)  # what matters becomes an error


class _Written(NamedTuple):
    note: Note  # timed from the start of its bar
    starts_tie: bool
    notes_under: int


class _Measure(NamedTuple):
    """One bar of one part."""

    bar: Bar
    notes: list[_Written]
    tempos: list[Tempo]


def read_musicxml(root: Element) -> Score:
    if root.tag != "score-partwise":
        raise InputError(f"the melody's XML must be <score-partwise>, not <{root.tag:.40}>")
    elements = root.findall("part")
    if len(elements) > _MOST_PARTS:
        refuse_large_score()
    measure_elements = [part.findall("measure") for part in elements]
    refuse_many_bars(max(map(len, measure_elements), default=0))
    order = playing_order(measure_elements)
    parts = _read_parts(measure_elements)

    bars: list[Bar] = []
    tempos = []
    notes_played = 0
    for index in order:
        measures = [part[index] for part in parts if index < len(part)]
        notes_played += sum(len(measure.notes) + len(measure.tempos) for measure in measures)
        if notes_played > _MOST_NOTES_PLAYED:
            refuse_large_score()
        start = bars[-1].end if bars else 0.0
        fullest = max((measure.bar for measure in measures), key=lambda bar: bar.length)
        bars.append(fullest._replace(start=start, sharps=measures[0].bar.sharps))
        tempos += [Tempo(start + time, rate) for each in measures for time, rate in each.tempos]

    names = {entry.get("id"): entry.findtext("part-name", "") for entry in root.iter("score-part")}
    tracks = []
    for element, part in zip(elements, parts, strict=True):
        played = [(bar, part[i]) for bar, i in zip(bars, order, strict=True) if i < len(part)]
        tracks.append(_track(track_name(names.get(element.get("id"), "")), played))
    return Score(tuple(track for track in tracks if track.notes), tuple(bars), TempoMap(tempos))


def _read_parts(measure_elements: list[list[Element]]) -> list[list[_Measure]]:
    parts = []
    work = 0
    for measures in measure_elements:
        parts.append(plain_part(measures))
        work += sum(_WORK.get(element.tag, 0) for element in parts[-1].score.iter())
        if work > _MOST_WORK:
            refuse_large_score()
    try:
        return [list(_read_measures(part)) for part in parts]
    except InputError:
        raise
    except Exception as error:  # music21 meets a broken score with errors of every kind
        reason = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"the melody is broken MusicXML: {reason:.100}") from None


def _read_measures(part: PlainPart) -> Iterator[_Measure]:
    score = stream.Score()
    MusicXMLImporter().xmlRootToScore(part.score, score)
    marks = iter(part.marks)
    bar = Bar(0, 0)
    for measure in score[stream.Measure]:
        if signature := measure.timeSignature:
            bar = bar._replace(meter=(signature.numerator, signature.denominator))
        if key := measure.keySignature:
            bar = bar._replace(sharps=key.sharps or 0)
        length = float(measure.highestTime)
        if length > _LONGEST_BAR:
            raise InputError(f"the melody's bar {measure.number} has over {_LONGEST_BAR} beats")
        if not length or abs(length - meter_length(bar.meter)) < _SLACK:
            length = meter_length(bar.meter)
        rates = [(mark.offset, mark.getQuarterBPM()) for mark in measure[tempo.MetronomeMark]]
        yield _Measure(
            bar._replace(length=length, is_pickup=bool(measure.paddingLeft)),
            list(_read_notes(measure, marks)),
            [Tempo(float(time), rate) for time, rate in rates if rate],
        )


def _read_notes(measure: stream.Measure, all_marks: Iterator[Marks]) -> Iterator[_Written]:
    for sounded, marks in zip(measure.notes, all_marks, strict=False):
        top = max(getattr(sounded, "notes", [sounded]), key=lambda note: note.pitch.ps)
        start = float(sounded.offset)
        note = Note(
            start,
            start + float(sounded.quarterLength),
            top.pitch.midi,
            top.pitch.nameWithOctave,
            is_held=marks.is_slurred and not marks.has_lyric,
            has_lyric=marks.has_lyric,
            has_breath=marks.has_breath,
        )
        if note.length > _SLACK:
            starts_tie = top.tie is not None and top.tie.type != "stop"
            yield _Written(note, starts_tie, len(sounded.pitches) - 1)


def _track(name: str, played: list[tuple[Bar, _Measure]]) -> Track:
    """The part's notes in the order played, with tied ones joined."""
    notes: list[Note] = []
    notes_under = 0
    is_tied = False
    for bar, measure in played:
        for written in measure.notes:
            note = written.note
            note = note._replace(start=bar.start + note.start, end=bar.start + note.end)
            if is_tied and note.pitch == notes[-1].pitch and note.start < notes[-1].end + _SLACK:
                notes[-1] = notes[-1]._replace(end=note.end, has_breath=note.has_breath)
            else:
                notes.append(note)
                notes_under += written.notes_under
            is_tied = written.starts_tie
    return Track(name, tuple(notes), notes_under / max(len(notes) + notes_under, 1))
