"""A melody and its words as a MusicXML score of one staff, with its repeats written out."""

from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from itertools import islice
from xml.etree.ElementTree import Element, SubElement

from music21 import bar, clef, instrument, key, metadata, meter, note, pitch, stream, tempo
from music21.musicxml.m21ToXml import GeneralObjectExporter, ScoreExporter
from music21.tie import Tie

from mpengine.lyrics.music.grid import Span, quantize
from mpengine.lyrics.music.phrasing import Melody, Syllable
from mpengine.lyrics.music.score import Bar, Note, Score

_BAR_DIVISION = 48  # of a beat: fine enough for any bar's length
_MIDDLE_C = 60
_FIFTHS_ABOVE_C = dict(zip("FCGDAEB", range(-1, 6), strict=True))
_FIFTHS_IN_SHARP = 7
_MIDDLE_OF_KEY = 2  # in fifths above its tonic


def write_musicxml(melody: Melody, words: Sequence[str], title: str) -> bytes:
    """`words` has an entry for each syllable of the melody, which is empty if nothing is sung."""
    syllables = melody.syllables()
    notes = [each for syllable in syllables for each in syllable.notes]
    spans = quantize(notes)
    staff = _Staff(melody.score, spans[-1].end)
    remaining = iter(spans)
    for syllable, word in zip(syllables, words, strict=True):
        heads = [staff.add(each, next(remaining)) for each in syllable.notes]
        if word:
            heads[0].addLyric(word)

    is_low = sum(each.pitch < _MIDDLE_C for each in notes) > len(notes) / 2
    score = stream.Score([staff.finish(clef.Treble8vbClef() if is_low else clef.TrebleClef())])
    score.metadata = metadata.Metadata(title=title)
    exporter = ScoreExporter(GeneralObjectExporter().fromGeneralObject(score))
    root = exporter.parse()
    _add_slurs(root, syllables)
    _drop_default_credits(root, has_title=bool(title))
    return exporter.asBytes()


def _add_slurs(root: Element, syllables: Sequence[Syllable]) -> None:
    """Added to the XML, since music21's time grows with the count of slurs times that of notes."""
    pitched = root.iterfind("part/measure/note[pitch]")
    heads = (head for head in pitched if head.find("tie[@type='stop']") is None)
    for syllable in syllables:
        first, *others = islice(heads, len(syllable.notes))
        for head, kind in ((first, "start"), (others[-1], "stop")) if others else ():
            notations = Element("notations")
            SubElement(notations, "slur", type=kind, number="1")
            head.insert(len(head) - len(head.findall("lyric")), notations)  # lyrics come last


def _drop_default_credits(root: Element, has_title: bool) -> None:
    """music21 names itself as the composer, and shows any title twice."""
    unwanted = ["movement-title"] if has_title else ["movement-title", "work"]
    for element in [element for element in root if element.tag in unwanted]:
        root.remove(element)
    for identification in root.iterfind("identification"):
        identification[:] = [element for element in identification if element.tag != "creator"]


class _Staff:
    """Filled from left to right."""

    def __init__(self, score: Score, end: Fraction) -> None:
        self.part = stream.Part()
        self._score = score
        self._starts: list[Fraction] = []
        self._measures: list[stream.Measure] = []
        self._written_until = Fraction(0)

        previous = None
        start = Fraction(0)
        while start < end:
            # Rounding may have moved the last note past the last bar.
            current = score.bars[min(len(self._measures), len(score.bars) - 1)]
            self._starts.append(start)
            self._measures.append(_measure(current, previous))
            start += Fraction(round(current.length * _BAR_DIVISION), _BAR_DIVISION)
            previous = current
        self._starts.append(start)

    def add(self, sung: Note, span: Span) -> note.GeneralNote:
        """Writes the note after any rest, and returns the first of the heads that are tied."""
        self._write_until(span.start, None)
        heads = self._write_until(span.end, sung)
        if len(heads) > 1:
            for head in heads:
                head.tie = Tie("continue")
            heads[0].tie = Tie("start")
            heads[-1].tie = Tie("stop")
        return heads[0]

    def finish(self, sign: clef.Clef) -> stream.Part:
        self._write_until(self._starts[-1], None)
        self._mark_tempos()
        self._measures[0].insert(0, sign)
        self._measures[-1].rightBarline = bar.Barline("final")
        voice = instrument.Vocalist()
        voice.partId = "P1"  # music21 would draw both at random
        voice.instrumentId = "I1"
        self.part.insert(0, voice)
        first_number = 0 if self._score.bars[0].is_pickup else 1
        for index, measure in enumerate(self._measures):
            measure.number = first_number + index
            self.part.coreInsert(self._starts[index], measure)
        self.part.coreElementsChanged()
        return self.part

    def _write_until(self, end: Fraction, sung: Note | None) -> list[note.GeneralNote]:
        """A note or a rest, in one piece for each bar."""
        pieces: list[note.GeneralNote] = []
        while self._written_until < end:
            index = bisect_right(self._starts, self._written_until) - 1
            length = min(end, self._starts[index + 1]) - self._written_until
            piece = note.Note(self._spelled(sung)) if sung else note.Rest()
            piece.quarterLength = length
            self._measures[index].insert(self._written_until - self._starts[index], piece)
            self._written_until += length
            pieces.append(piece)
        return pieces

    def _spelled(self, sung: Note) -> pitch.Pitch:
        """As the file spelled it, or else as is nearest to the key."""
        if sung.spelling:
            return pitch.Pitch(sung.spelling)
        middle = self._score.bar_at(sung.start).sharps + _MIDDLE_OF_KEY
        plain = pitch.Pitch(midi=sung.pitch)
        choices = [plain, *plain.getAllCommonEnharmonics(alterLimit=1)]
        nearest = min(choices, key=lambda choice: abs(_fifths_above_c(choice) - middle))
        return pitch.Pitch(nearest.nameWithOctave)

    def _mark_tempos(self) -> None:
        """At most one a beat, however smoothly a recording slows down."""
        rates = {round(start): round(rate, 2) for start, rate in self._score.tempos.changes}
        previous = None
        for beat, rate in rates.items():
            index = bisect_right(self._starts, beat) - 1
            if rate != previous and index < len(self._measures):
                mark = tempo.MetronomeMark(number=int(rate) if rate.is_integer() else rate)
                mark.text = None  # or it would be called, say, animato
                self._measures[index].insert(beat - self._starts[index], mark)
            previous = rate


def _measure(current: Bar, previous: Bar | None) -> stream.Measure:
    measure = stream.Measure()
    if previous is None or _shown_meter(current) != _shown_meter(previous):
        measure.timeSignature = meter.TimeSignature("{}/{}".format(*_shown_meter(current)))
    if previous is None or current.sharps != previous.sharps:
        measure.keySignature = key.KeySignature(current.sharps)
    missing = max(current.full_length - current.length, 0)
    if current.is_pickup:
        measure.paddingLeft = missing
    else:
        measure.paddingRight = missing
    return measure


def _shown_meter(current: Bar) -> tuple[int, int]:
    return current.actual_meter() if current.length > current.full_length else current.meter


def _fifths_above_c(spelled: pitch.Pitch) -> float:
    return _FIFTHS_ABOVE_C[spelled.step] + _FIFTHS_IN_SHARP * spelled.alter
