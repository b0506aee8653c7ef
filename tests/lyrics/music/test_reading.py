import base64
import contextlib
import random
import sys

import mido
import pytest

from mpengine import Form, InputError
from mpengine.lyrics.music import files
from mpengine.lyrics.music.voice import WhichTrack
from mpengine.lyrics.songs import describe_melody, song_patterns
from mpengine.lyrics.songs.setting import melody_of
from tests.lyrics.music.scores import (
    compressed,
    keys,
    lengths_of,
    meta,
    midi,
    musicxml,
    random_tune,
    sung_pitches,
)
from tests.support import run

C, D, E, F, G, A, B = 60, 62, 64, 65, 67, 69, 71
SCALE = [(0, 1, C), (1, 2, D), (2, 3, E), (4, 5, F), (5, 6, G)]
TWO_LINES = musicxml("C D E r | F G r:2")


@pytest.mark.parametrize(
    ("tune", "expected"),
    [
        ("C D:3~ | D:4~= | D= E:3", [[C], [D], [E]]),
        ("C( D E) F", [[C, D, E], [F]]),
        ("C( D)( E) F", [[C, D, E], [F]]),
        ("C E+ G+ D:3", [[G], [D]]),
        ("Bg( C) Bg D Ag( E F)", [[C], [D], [E, F]]),
        ("C Dc E F", [[C], [E], [F]]),
        ("G:2 A:2 back C D E F", [[G], [A]]),
        ("G:2 A:2 back Cw Dw Ew Fw", [[C], [D], [E], [F]]),
        ("Cw D Ew( Fw)", [[C, D], [E], [F]]),
        ("C( D E F | C D E F | C D) E) F", [[pitch] for pitch in [C, D, E, F] * 3]),
    ],
    ids=[
        "ties", "a slur", "two slurs", "a chord", "grace notes", "a cue note", "two voices",
        "the voice with words", "words over slurs", "a phrase mark",
    ],
)  # fmt: skip
def test_each_syllable_gets_the_notes_that_a_singer_would_give_it(tune, expected):
    assert sung_pitches(musicxml(tune)) == expected


@pytest.mark.parametrize(
    ("tune", "expected"),
    [
        ("C | { D | E } | F", "CDEDEF"),
        ("C } | D }", "CCDD"),
        ("{ C | [1 D ] } | [2 E ] | F", "CDCEF"),
        ("C | [1 D | E ] } | [2 F ] | { G }", "CDECFGG"),
        ("C 'Fine | D } | E 'D.C._al_Fine", "CDCDEC"),
        ("C | segno D 'To_Coda | E 'D.S._al_Coda | coda F", "CDEDF"),
        ("C coda | D 'D.C._al_Coda | coda E", "CDCE"),
        ("C | [1 D ] } | [2 E ] 'Fine | F 'Da_Capo", "CDCEFCE"),
    ],
)
def test_repeats_are_sung_in_their_order(tune, expected):
    pitches = [[{"C": C, "D": D, "E": E, "F": F, "G": G}[name]] for name in expected]
    assert sung_pitches(musicxml(tune, meter=(1, 4))) == pitches


def test_a_rest_of_a_beat_or_a_breath_ends_a_line_and_a_long_rest_a_stanza():
    tune = musicxml("C r:.5 D:.5 E r | F G, A B | r:4 | r:4 | C D:3")
    [pattern] = song_patterns(Form(melody=tune))
    assert [phrase.length for phrase in pattern.phrases] == [3, 2, 2, 2]
    assert [phrase.separator for phrase in pattern.phrases] == ["\n", "\n", "\n\n", ""]


def test_notes_that_run_on_are_cut_at_the_long_ones():
    seven = "C D E F | G A G:2"
    assert lengths_of(musicxml(" | ".join([seven, "C D E F | G:4", seven, seven]))) == [7, 5, 7, 7]
    assert lengths_of(musicxml(" | ".join(["C D E F"] * 6))) == [8, 8, 8]


def test_a_pickup_is_a_weak_beat_and_a_long_note_ends_a_word():
    syllables = melody_of(Form(melody=musicxml("G | C D E F | G:3 A | B:4"))).syllables()
    assert [each.is_light for each in syllables] == [1, 0, 1, 0, 1, 0, 1, 0]
    assert [each.ends_word for each in syllables] == [0, 0, 0, 0, 0, 1, 0, 1]


def test_a_melody_is_the_same_in_every_container():
    as_midi = midi(keys(SCALE))
    melodies = [
        TWO_LINES,
        "\ufeff\n" + TWO_LINES,
        TWO_LINES.encode("utf-8-sig"),
        TWO_LINES.replace("UTF-8", "UTF-16").encode("utf-16"),
        compressed(TWO_LINES),
        as_midi,
        as_midi + b"\0\0junk",
        b"RIFF\0\0\0\0RMIDdata\0\0\0\0" + as_midi,
        base64.encodebytes(as_midi).decode(),
        "data:audio/midi;base64," + base64.b64encode(as_midi).decode(),
    ]
    assert [lengths_of(melody) for melody in melodies] == [[3, 2]] * len(melodies)


@pytest.mark.parametrize("seed", range(30))
def test_a_tune_played_by_hand_has_the_lines_of_its_score(seed):
    notes, lengths = random_tune(seed)
    draw = random.Random(seed)
    played = []
    for (start, end, pitch), following in zip(notes, [*notes[1:], None], strict=True):
        start += draw.uniform(-0.06, 0.06)
        can_overlap = following and following[2] != pitch
        played.append((start, end + draw.uniform(-0.25, 0.08 if can_overlap else -0.07), pitch))
        if draw.random() < 0.15:  # a brushed key
            played.append((start + 0.2, start + 0.23, pitch + 1))
        if draw.random() < 0.1:  # a chord, not struck quite together
            played.append((start - 0.03, end - 0.2, pitch - 7))
    melody = midi(keys(played))
    assert lengths_of(melody) == lengths
    assert sung_pitches(melody) == [[pitch] for _, _, pitch in notes]


def test_a_left_hand_and_a_grace_note_are_not_sung():
    left_hand = [(beat / 2, beat / 2 + 0.5, 43 + beat % 3) for beat in range(12)]
    melody = midi(keys([*SCALE[:-1], (4.9, 5, A), SCALE[-1], *left_hand]))
    assert sung_pitches(melody) == [[C], [D], [E], [F], [G]]
    assert lengths_of(melody) == [3, 2]


def test_a_note_as_short_as_a_grace_note_is_sung_if_it_has_a_lyric():
    words = [entry for start in (0, 0.875, 1) for entry in meta(start, "lyrics", text="啦")]
    assert lengths_of(midi(keys([(0, 0.875, C), (0.875, 1, D), (1, 2, E)]) + words)) == [3]


CHORDS = keys([(0, 4, C), (0, 4, E), (0, 4, G), (4, 8, D), (4, 8, A)], channel=1)
BASS = keys([(beat, beat + 1, 36) for beat in range(8)], channel=2)
DRUMS = keys([(beat, beat + 1, C) for beat in range(8)], channel=9)
FLUTE = keys([(beat + 0.5, beat + 1.5, A) for beat in range(0, 8, 2)], channel=3)
WORDS = [entry for start, _, _ in SCALE for entry in meta(start, "lyrics", text="啦")]


@pytest.mark.parametrize(
    "melody",
    [
        midi(DRUMS, CHORDS, keys(SCALE), BASS),
        midi(DRUMS + CHORDS + keys(SCALE) + BASS),
        midi(FLUTE, keys(SCALE) + meta(0, "track_name", name="主旋律"), charset="gbk"),
        midi(FLUTE, keys(SCALE) + WORDS),
        midi(WORDS, FLUTE, keys(SCALE)),
        musicxml(BackingVocal="A:4 | A:4", Vocal="C D E r | F G r:2"),
    ],
    ids=["by its notes", "one track", "by its name", "by its words", "karaoke", "a score"],
)
def test_the_voice_is_found_among_the_tracks(melody):
    assert sung_pitches(melody) == [[C], [D], [E], [F], [G]]


def test_the_user_is_asked_when_two_tracks_could_be_sung():
    melody = midi(FLUTE + meta(0, "track_name", name="Flute\x1b"), keys(SCALE))
    labels = ["1: Flute (4 notes)", "2: unnamed (5 notes)"]
    with pytest.raises(WhichTrack, match="--melody-track to one of 1: Flute") as asked:
        lengths_of(melody)
    assert asked.value.tracks == labels
    assert lengths_of(melody, melody_track=2) == [3, 2]
    assert describe_melody(Form(melody=melody, melody_track="flu")) == f"track {labels[0]}"
    with pytest.raises(InputError, match="'3' is not one track"):
        lengths_of(melody, melody_track=3)


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
BAD_FILES = {
    "file itself": "tune.mid",
    "neither MIDI nor": b"ID3\x04 a recording",
    "is empty": "",
    "cut short": midi(keys(SCALE))[:-9],
    "no notes": midi(DRUMS),
    "1,000,000 bytes": midi(keys(SCALE)) + bytes(1_000_000),
    "2,000 bars": midi(keys([(0, 500_000, C)])),
    "5,000 notes": midi(keys([(beat, beat + 1, C) for beat in range(5001)])),
    "1000 lines": midi(keys([(2 * beat, 2 * beat + 1, C) for beat in range(1001)])),
    "broken XML": TWO_LINES[:-30],
    "must be <score-partwise>": "<html/>",
    "declares entities": f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]><a>&e9;</a>',
    "declares entities or": '<!DOCTYPE a [<!ENTITY e SYSTEM "secret.txt">]><a>&e;</a>',
    "too large": "<score-partwise>" + "<a/>" * 500_001 + "</score-partwise>",
    "unpacks to more": compressed(" " * 17_000_000),
    "broken zip": compressed(TWO_LINES)[:-30],
    "with its repeats": musicxml("C:4 }").replace('"backward"', '"backward" times="9999"'),
    "over 128 beats": musicxml("C:9999999"),
    "bar 1 has the octave": TWO_LINES.replace("<octave>4", "<octave>1e9", 1),
    "broken MusicXML": TWO_LINES.replace("<divisions>12", "<divisions>0"),
}


@pytest.mark.filterwarnings("ignore:The following exception")
@pytest.mark.parametrize("message", BAD_FILES)
def test_a_broken_or_huge_file_is_refused_in_one_line(message):
    with pytest.raises(InputError, match=message) as refusal:
        lengths_of(BAD_FILES[message])
    assert "\n" not in str(refusal.value)


def test_reading_a_melody_opens_and_writes_no_file(tmp_path):
    """Python's audit hooks see every file that is opened, and every socket."""
    (tmp_path / "named.xml").write_text(TWO_LINES)
    (tmp_path / "score.xml").write_text(TWO_LINES.replace("p.dtd", str(tmp_path / "named.xml")))
    program = f"""
import sys
from mpengine import Form, InputError, render
score = open({str(tmp_path / "score.xml")!r}).read()
def report(event, details):
    is_library = event == "open" and str(details[0]).startswith((sys.prefix, sys.base_prefix))
    if event.startswith(("open", "socket.connect", "os.mkdir", "pickle")) and not is_library:
        print(event, details[0])
sys.dont_write_bytecode = True
sys.addaudithook(report)
for format in ("midi", "musicxml"):
    render("长亭外", Form(melody=score), format)
try:
    render("长亭外", Form(melody={str(tmp_path / "named.xml")!r}), "midi")
except InputError:
    print("refused")
"""
    events = run([sys.executable, "-c", program]).stdout.splitlines()
    imports = (".py", ".pyc", "__path_hook__", ".egg-info/entry_points.txt")
    assert [event for event in events if not event.endswith(imports)] == ["refused"]


def test_without_music21_the_message_names_the_extra(monkeypatch):
    monkeypatch.setattr(files, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install .mpengine\[music\]"):
        lengths_of(musicxml("B:4"))


RICH_SCORE = musicxml(
    Voice="G | { @90 C( D) Bg E~ E= | [1 F:3, r ] } | [2 G A+ Cw r:2 ] back C:4 'D.C.",
    Piano="r | C:4 | D:4 | E:4",
)
RICH_MIDI = midi(
    meta(0, "set_tempo", tempo=600_000)
    + meta(0, "time_signature", numerator=3)
    + meta(0, "key_signature", key="Eb"),
    keys(SCALE) + WORDS + [(1, mido.Message("sysex", data=[1, 2]))],
)
XML_PIECES = [
    "0",
    "9",
    "-1",
    "99999",
    ".5",
    "",
    "x",
    "<chord/>",
    "<grace/>",
    "<rest/>",
    "<backup/>",
]


def damaged(seed):
    draw = random.Random(seed)
    if seed % 2:
        pieces = RICH_SCORE.replace(">", ">\0").replace("<", "\0<").split("\0")
        texts = [index for index, piece in enumerate(pieces) if index > 6 and "<" not in piece]
        numbers = [index for index in texts if pieces[index].strip()]
        for _ in range(draw.randint(1, 3)):
            pieces[draw.choice(draw.choice([texts, numbers]))] = draw.choice(XML_PIECES)
        return "".join(pieces)
    data = bytearray(draw.choice([RICH_MIDI, RICH_MIDI, compressed(RICH_SCORE)]))
    for _ in range(draw.randint(1, 3)):
        data[draw.randrange(len(data))] = draw.choice([0, 1, 127, 128, 255, draw.randrange(256)])
    return bytes(data)


def test_a_damaged_melody_is_read_or_refused():
    read = 0
    for seed in range(400):
        with contextlib.suppress(InputError):
            assert min(lengths_of(damaged(seed))) >= 1
            read += 1
    assert 50 < read < 350
