import contextlib
import io
import json
import random
from fractions import Fraction
from itertools import accumulate
from xml.etree import ElementTree

import mido
import pytest

from mpengine import Form, InputError, render
from tests.lyrics.music.scores import keys, lengths_of, meta, midi, musicxml, random_tune
from tests.lyrics.music.test_reading import damaged

SEMITONES = dict(zip("CDEFGAB", [0, 2, 4, 5, 7, 9, 11], strict=True))


def words_for(lengths):
    characters = map(chr, range(0x4E00, 0x9FA5))
    return "\n".join("".join(next(characters) for _ in range(length)) for length in lengths)


def sung_in_midi(data):
    """The second, pitch and lyric of each note, as mido reads them."""
    sung = []
    now = 0
    lyrics = {}
    for message in mido.MidiFile(file=io.BytesIO(data), charset="utf-8"):
        now += message.time
        if message.type == "lyrics":
            lyrics[now] = message.text
        elif message.type == "note_on" and message.velocity:
            sung.append((round(now, 3), message.note, lyrics.pop(now, None)))
    assert not lyrics
    return sung


def sung_in_score(data):
    """The beat, pitch and lyric of each note that no tie leads to, read straight from the XML."""
    root = ElementTree.fromstring(data)
    divisions = int(root.findtext(".//divisions"))
    sung = []
    now = 0
    for note in root.iter("note"):
        lyric = note.findtext("lyric/text")
        if note.find("pitch") is not None and note.find("tie[@type='stop']") is None:
            pitch = SEMITONES[note.findtext("pitch/step")] + int(note.findtext("pitch/alter", 0))
            sung.append((now, pitch + 12 * (int(note.findtext("pitch/octave")) + 1), lyric))
        else:
            assert lyric is None
        now += Fraction(int(note.findtext("duration")), divisions)
    return sung


@pytest.mark.parametrize("seed", range(6))
def test_each_syllable_is_on_its_note_in_both_formats(seed):
    notes, lengths = random_tune(seed)
    draw = random.Random(seed)
    slip = 0.06 * (seed % 2)  # every other tune is played by hand
    played = [(start + draw.uniform(-slip, slip), end - 2 * slip, key) for start, end, key in notes]
    form = Form(melody=midi(keys(played) + meta(8, "set_tempo", tempo=700_000)))
    text = words_for(lengths)
    words = text.replace("\n", "")

    source = sung_in_midi(midi(keys(played) + meta(8, "set_tempo", tempo=700_000)))
    as_midi = render(text, form, "midi")
    assert sung_in_midi(as_midi) == [(*n[:2], word) for n, word in zip(source, words, strict=True)]
    as_score = render(text, form, "musicxml")
    expected = [(start, pitch, word) for (start, _, pitch), word in zip(notes, words, strict=True)]
    assert sung_in_score(as_score) == expected
    assert lengths_of(as_midi) == lengths_of(as_score) == lengths


def test_a_score_keeps_its_pickup_ties_slurs_triplets_spelling_and_tempo():
    tune = "@60 Gb | { C( D) E~ | E= F:.33 G:.33 A:.33 r }"
    form = Form(melody=musicxml(tune, meter=(3, 4), sharps=-2), theme="<雨&夜>")
    text = "一二三四五六\n七八九十百"
    score = render(text, form, "musicxml")
    third = Fraction(1, 3)
    bars = [(1, 60), (2, 62), (3, 64), (5, 65), (5 + third, 67), (5 + 2 * third, 69)]
    notes = [(0, 66), *bars, *((beat + 6, pitch) for beat, pitch in bars)]
    lyrics = ["一", "二", None, *"三四五六七", None, *"八九十百"]
    expected = [(*note, lyric) for note, lyric in zip(notes, lyrics, strict=True)]
    assert sung_in_score(score) == expected
    assert sung_in_midi(render(text, form, "midi")) == [
        (round(float(beat), 3), *rest) for beat, *rest in expected
    ]
    root = ElementTree.fromstring(score)
    found = [root.findtext(f".//{tag}") for tag in ("work-title", "fifths", "beats", "step")]
    assert found == ["<雨&夜>", "-2", "3", "G"]
    assert len(root.findall(".//slur")) == 4
    assert render(text, Form(melody=score), "lrc") == render(text, form.replace(theme=None), "lrc")


@pytest.mark.parametrize(
    ("tune", "meters"),
    [
        ("{ C | D E F G | A B C } | D | E F G A | B C D", [(0, 1), (1, 4)]),
        ("C D E F | G A B C D E F G | A B C D", [(0, 4)]),
        ("C D E F | G A B | C D E F | G A B C", [(0, 4), (4, 3), (7, 4)]),
    ],
    ids=["a repeat within a bar", "a double bar", "a short bar"],
)
def test_midi_changes_its_meter_only_where_the_strong_beats_move(tune, meters):
    form = Form(melody=musicxml(tune))
    written = render(words_for(lengths_of(form.melody)), form, "midi")
    file = mido.MidiFile(file=io.BytesIO(written))
    conductor = file.tracks[0]
    ticks = accumulate(message.time for message in conductor)
    assert meters == [
        (tick / file.ticks_per_beat, message.numerator)
        for tick, message in zip(ticks, conductor, strict=True)
        if message.type == "time_signature"
    ]
    assert lengths_of(written) == lengths_of(form.melody)


def test_lrc_and_json_have_the_times_of_the_melody():
    form = Form(melody=musicxml("@60 r C D r | @120 r:2 E( F)"))
    assert render("长亭\n外", form, "lrc").decode().split() == [
        "[00:01.00]长亭", "[00:03.00]", "[00:05.00]外", "[00:06.00]",
    ]  # fmt: skip
    [stanza] = json.loads(render("长亭\n外", form, "json"))["stanzas"]
    assert stanza["lines"][0]["syllables"] == [
        {"text": "长", "start_ms": 1000, "end_ms": 2000},
        {"text": "亭", "start_ms": 2000, "end_ms": 3000},
    ]


def test_a_text_may_fall_short_of_the_melody_but_never_loses_a_syllable():
    form = Form(melody=musicxml("C D E r | F G r:2"))
    assert [lyric for *_, lyric in sung_in_midi(render("长亭\n古", form, "midi"))] == [
        "长", "亭", None, "古", None,
    ]  # fmt: skip
    half_written = sung_in_midi(render("___\n_道", form, "midi"))
    assert [lyric for *_, lyric in half_written] == [None, None, None, None, "道"]
    with pytest.raises(InputError, match="line 2 has 3 syllables, for 2 notes"):
        render("长亭外\n古道边", form, "musicxml")
    with pytest.raises(InputError, match="the text has 3 lines, and the melody 2"):
        render("长亭\n古道\n芳草", form, "lrc")


def test_whatever_is_read_of_a_damaged_melody_can_be_written():
    written = 0
    for seed in range(120):
        with contextlib.suppress(InputError):
            form = Form(melody=damaged(seed))
            text = words_for(lengths_of(form.melody))
            for format, read in (("midi", sung_in_midi), ("musicxml", sung_in_score)):
                lyrics = [lyric or "" for *_, lyric in read(render(text, form, format))]
                assert "".join(lyrics) == text.replace("\n", "")
            written += 1
    assert written > 15
