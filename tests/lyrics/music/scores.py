"""Small melody files, made without the code under test."""

import io
import random
import re
import zipfile

import mido

from mpengine import Form
from mpengine.lyrics.songs import song_patterns
from mpengine.lyrics.songs.setting import melody_of

TICKS = 480
_NOTE = re.compile(r"([A-Gr])([#b]?)(\d?)(?::([\d.]+))?(.*)")
_BEFORE = {"+": "<chord/>", "g": "<grace/>", "c": "<cue/>"}
_AFTER = {
    "~": '<tie type="start"/>',
    "=": '<tie type="stop"/>',
    "(": '<notations><slur type="start"/></notations>',
    ")": '<notations><slur type="stop"/></notations>',
    ",": "<notations><articulations><breath-mark/></articulations></notations>",
    "w": "<lyric><text>la</text></lyric>",
}
_SIGNS = {
    "{": '<barline location="left"><repeat direction="forward"/></barline>',
    "}": '<barline><repeat direction="backward"/></barline>',
    "[1": '<barline location="left"><ending number="1" type="start"/></barline>',
    "[2": '<barline location="left"><ending number="2" type="start"/></barline>',
    "]": '<barline><ending number="1" type="stop"/></barline>',
    "back": "<backup><duration>48</duration></backup>",
    "segno": "<direction><direction-type><segno/></direction-type></direction>",
    "coda": "<direction><direction-type><coda/></direction-type></direction>",
}


def _element(word):
    if word in _SIGNS:
        return _SIGNS[word]
    if word.startswith("@"):
        return f'<direction><sound tempo="{word[1:]}"/></direction>'
    if word.startswith("'"):
        text = word[1:].replace("_", " ")
        return f"<direction><direction-type><words>{text}</words></direction-type></direction>"
    step, accidental, octave, beats, marks = _NOTE.fullmatch(word).groups()
    alter = {"#": 1, "b": -1, "": 0}[accidental]
    pitch = (
        f"<pitch><step>{step}</step><alter>{alter}</alter><octave>{octave or 4}</octave></pitch>"
    )
    duration = "" if "g" in marks else f"<duration>{round(12 * float(beats or 1))}</duration>"
    before, after = ("".join(kind.get(mark, "") for mark in marks) for kind in (_BEFORE, _AFTER))
    return f"<note>{before}{'<rest/>' if step == 'r' else pitch}{duration}{after}</note>"


def musicxml(tune=None, meter=(4, 4), sharps=0, **parts):
    """From bars such as "C4 D:2( E) | r:4", in which a length is in quarter notes."""
    parts = parts or {"Tune": tune}
    attributes = (
        f"<attributes><divisions>12</divisions><key><fifths>{sharps}</fifths></key>"
        f"<time><beats>{meter[0]}</beats><beat-type>{meter[1]}</beat-type></time></attributes>"
    )
    names = "".join(f'<score-part id="{n}"><part-name>{n}</part-name></score-part>' for n in parts)
    body = ""
    for name, bars in parts.items():
        contents = ["".join(map(_element, bar.split())) for bar in bars.split("|")]
        contents[0] = attributes + contents[0]
        measures = "".join(f"<measure>{content}</measure>\n" for content in contents)
        body += f'<part id="{name}">{measures}</part>'
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<!DOCTYPE score-partwise PUBLIC "-//Recordare//DTD MusicXML 4.0 Partwise//EN" "p.dtd">\n'
        f'<score-partwise version="4.0"><part-list>{names}</part-list>{body}</score-partwise>'
    )


def compressed(score):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        rootfiles = '<rootfiles><rootfile full-path="a/歌.xml"/></rootfiles>'
        archive.writestr("META-INF/container.xml", f"<container>{rootfiles}</container>")
        archive.writestr("a/歌.xml", score)
    return data.getvalue()


def keys(notes, channel=0):
    """The timed messages for notes given as (start, end, pitch), in beats."""
    return [
        (time, mido.Message("note_on", note=pitch, velocity=velocity, channel=channel))
        for start, end, pitch in notes
        for time, velocity in ((start, 80), (end, 0))
    ]


def meta(time, kind, **values):
    return [(time, mido.MetaMessage(kind, **values))]


def midi(*tracks, charset="utf-8"):
    file = mido.MidiFile(ticks_per_beat=TICKS, charset=charset)
    for timed in tracks:
        track = file.add_track()
        now = 0
        for time, message in sorted(timed, key=lambda entry: entry[0]):
            track.append(message.copy(time=round(time * TICKS) - now))
            now = round(time * TICKS)
    data = io.BytesIO()
    file.save(file=data)
    return data.getvalue()


def random_tune(seed, line_count=4):
    """The notes, and the length of each line."""
    draw = random.Random(seed)
    lengths = [draw.randint(3, 9) for _ in range(line_count)]
    notes = []
    time = 1
    for length in lengths:
        for _ in range(length):
            beats = draw.choice([0.5, 0.5, 1, 1, 1.5, 2])
            notes.append((time, time + beats, draw.choice([57, 60, 62, 64, 65, 67, 69, 72])))
            time += beats
        time += draw.choice([1, 1.5, 2])
    return notes, lengths


def lengths_of(melody, **options):
    [pattern] = song_patterns(Form(melody=melody, **options))
    return [phrase.length for phrase in pattern.phrases]


def sung_pitches(melody, **options):
    """For each syllable, the pitches of its notes."""
    syllables = melody_of(Form(melody=melody, **options)).syllables()
    return [[note.pitch for note in syllable.notes] for syllable in syllables]
