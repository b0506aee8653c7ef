"""One part of a MusicXML score, cut down to its tune before music21 sees it.

music21 takes time in proportion to numbers that a file states, such as its staves or the beats in
a bar. So it gets a copy with only the elements that a melody needs, and with sane numbers.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from mpengine.errors import InputError
from mpengine.lyrics.music.score import is_meter

# The children to keep of each element. Those without an entry keep their text.
_KEPT = {
    "attributes": {"divisions", "key", "time"},
    "key": {"fifths"},
    "time": {"beats", "beat-type"},
    "note": {"chord", "pitch", "rest", "duration", "tie"},
    "pitch": {"step", "alter", "octave"},
    "forward": {"duration"},
    "direction": {"direction-type"},
    "direction-type": {"metronome"},
    "metronome": {"beat-unit", "beat-unit-dot", "per-minute"},
}
_PLAIN_NUMBER = re.compile(r"[0-9]{1,9}(?:\.[0-9]{1,20})?")
_VALID_TEXT = {
    "divisions": _PLAIN_NUMBER,
    "duration": _PLAIN_NUMBER,
    "fifths": re.compile(r"[-+]?[0-9]"),
    "beats": re.compile(r"[0-9]{1,2}(?:\+[0-9]{1,2}){0,7}"),
    "beat-type": re.compile("[0-9]{1,2}"),
    "step": re.compile("[A-G]"),
    "alter": re.compile(r"[-+]?[0-3](?:\.[0-9]{1,9})?"),
    "octave": re.compile("[0-9]"),
}
# About 250 notes. For each note, music21 goes through those before it in the bar.
_MOST_BAR_ELEMENTS = 1500
_MOST_SLURRED_NOTES = 8  # a longer slur marks a phrase, and not one syllable


class Marks(NamedTuple):
    """What the file says about how a note or chord is sung."""

    is_slurred: bool  # from the note before
    has_lyric: bool
    has_breath: bool


class PlainPart(NamedTuple):
    score: Element  # of this part alone
    marks: list[Marks]  # for each note or chord in it


def plain_part(measures: list[Element]) -> PlainPart:
    score = Element("score-partwise")
    SubElement(SubElement(SubElement(score, "part-list"), "score-part", id="P"), "part-name")
    part = SubElement(score, "part", id="P")
    notes = []
    for number, measure in enumerate(measures, 1):
        elements = _first_voice(measure)
        notes += [element for element in elements if element.tag == "note"]
        try:
            copies = [copy for element in elements for copy in _copy_for_music21(element)]
        except ValueError as error:
            raise InputError(f"the melody's bar {number} has {error}") from None
        bar = SubElement(part, "measure", number=str(number))
        bar.extend(copies)
        if len(list(bar.iter())) > _MOST_BAR_ELEMENTS:
            raise InputError(f"the melody's bar {number} has too many notes: add bar lines")
    return PlainPart(score, _marks_of(notes))


def _first_voice(measure: Element) -> list[Element]:
    """A <backup> begins another voice or staff. The first has the tune, unless one has words."""
    voices: list[list[Element]] = [[]]
    for element in measure:
        if element.tag == "backup":
            voices.append([])
        else:
            voices[-1].append(element)
    with_words = (voice for voice in voices if any(map(_has_lyric, voice)))
    chosen = next(with_words, voices[0])
    if chosen is voices[0]:
        return chosen
    return [element for element in voices[0] if element.tag not in ("note", "forward")] + chosen


def _copy_for_music21(element: Element) -> Iterator[Element]:
    if element.tag == "note" and not _is_sung(element):
        if element.find("grace") is None and element.find("chord") is None:
            rest = Element("note")
            SubElement(rest, "rest")
            rest.extend([_copy(duration) for duration in element.findall("duration")])
            yield rest
    elif element.tag in ("attributes", "note", "forward"):
        yield _copy(element)
    elif sounds := [sound for sound in element.iter("sound") if "tempo" in sound.attrib]:
        yield Element("sound", tempo=sounds[0].attrib["tempo"])
    elif element.tag == "direction" and element.find(".//metronome/per-minute") is not None:
        yield _copy(element)


def _copy(element: Element) -> Element:
    copy = Element(element.tag)
    if element.tag == "tie":
        copy.set("type", "stop" if element.get("type") == "stop" else "start")
    kept = _KEPT.get(element.tag)
    if kept:
        children = (child for child in element if child.tag in kept)
        copy.extend([_copy(child) for child in children if not _is_unusable(child)])
        return copy
    copy.text = (element.text or "").strip()
    valid = _VALID_TEXT.get(element.tag)
    if valid and not valid.fullmatch(copy.text):
        raise ValueError(f"the {element.tag} {copy.text!r:.20}")
    return copy


def _is_unusable(element: Element) -> bool:
    """Free meter, a strange meter or key, or a direction's other words: the notes need none."""
    if element.tag == "time":
        counts = re.findall("[0-9]{1,3}", element.findtext("beats", "")[:40])
        unit = element.findtext("beat-type", "").strip()
        is_simple = len(element.findall("beats")) == 1 and unit.isdecimal()
        return not (is_simple and is_meter(sum(map(int, counts)), int(unit[:3])))
    required = {"key": "fifths", "direction-type": "metronome"}.get(element.tag)
    return required is not None and element.find(required) is None


def _is_sung(note: Element) -> bool:
    is_small = note.find("grace") is not None or note.find("cue") is not None
    return note.find("pitch") is not None and note.find("rest") is None and not is_small


def _has_lyric(note: Element) -> bool:
    return any((text.text or "").strip(" -_") for text in note.iterfind("lyric/text"))


def _marks_of(notes: list[Element]) -> list[Marks]:
    marks: list[Marks] = []
    slur_starts: dict[str, int] = {}  # by the slur's number
    for note in notes:
        if _is_sung(note):
            if note.find("chord") is None or not marks:
                marks.append(Marks(False, False, False))
            signs = note.iterfind("notations/articulations/*")
            if any(sign.tag in ("breath-mark", "caesura") for sign in signs):
                marks[-1] = marks[-1]._replace(has_breath=True)
            if _has_lyric(note):
                marks[-1] = marks[-1]._replace(has_lyric=True)

        # A slur from a grace note starts at the note that it leads to.
        index = len(marks) - 1 if _is_sung(note) else len(marks)
        slurs = note.findall("notations/slur")
        for slur in slurs:
            if slur.get("type") == "stop":
                first = slur_starts.pop(slur.get("number", "1"), index)
                if index - first < _MOST_SLURRED_NOTES:
                    held = slice(first + 1, len(marks))
                    marks[held] = [mark._replace(is_slurred=True) for mark in marks[held]]
        for slur in slurs:
            if slur.get("type") == "start":
                slur_starts[slur.get("number", "1")] = index
    return marks
