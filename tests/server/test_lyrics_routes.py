"""The checker, the tunes and songs as files, over HTTP."""

import base64
import json
from urllib.parse import quote

import pytest

import mpengine
from mpengine import Form
from tests.server.clients import call, complete, fetch
from tests.server.conftest import serving_here

POEM = "白日依山尽，黄河入海流。\n欲穷千里目，更上一层楼。"
LRC = "[00:01.00]明天你好\n[00:04.50]含着泪微笑\n"
WORDS = "春风吹过\n花落知多少"


@pytest.fixture(scope="module")
def melody():
    """A MIDI file in base64, with a phrase of four notes and one of five."""
    music21 = pytest.importorskip("music21")
    notes = music21.converter.parse("tinyNotation: 4/4 c4 d e g r1 g4 e d e c1")
    return base64.b64encode(music21.midi.translate.streamToMidiFile(notes).writestr()).decode()


@pytest.mark.parametrize("nested", [False, True])
def test_check_gives_the_report_of_python(tiny_server, nested):
    form = {"form": {"tune": "五绝"}} if nested else {"tune": "五绝"}
    for text, passes in [(POEM, True), (POEM.replace("楼", "山"), False)]:
        _, report = call(tiny_server, "/lyrics/check", {"text": text} | form)
        assert report["passed"] == passes
        assert report == json.loads(json.dumps(mpengine.check(text, Form(tune="五绝")).to_json()))


def test_tunes_are_listed_and_shown_and_an_unknown_one_gets_the_nearest(tiny_server):
    _, tunes = call(tiny_server, "/lyrics/tunes")
    assert {"浣溪沙", "七律"} <= {tune["name"] for tune in tunes["data"]}
    _, tune = call(tiny_server, "/lyrics/tunes/" + quote("浣溪沙"))
    assert [phrase["length"] for phrase in tune["variants"][0]["phrases"]] == [7] * 6
    status, body = call(tiny_server, "/lyrics/tunes/" + quote("水调歌尾"))
    assert status == 404
    assert "水调歌头" in body["error"]["message"]


def test_words_are_rendered_as_a_file_to_save(tiny_server, melody):
    lrc = fetch(tiny_server, "/lyrics/render", {"text": WORDS, "format": "lrc", "like": LRC})
    assert "[00:01.00]春风吹过\n[00:04.50]花落知多少" in lrc.content.decode()
    assert lrc.headers["Content-Disposition"] == 'attachment; filename="song.lrc"'

    midi = fetch(tiny_server, "/lyrics/render", {"text": WORDS, "format": "midi", "melody": melody})
    assert (midi.headers["Content-Type"], midi.content[:4]) == ("audio/midi", b"MThd")
    assert midi.content == mpengine.render(WORDS, Form(melody=melody), "midi")


def test_a_completion_can_be_asked_for_as_a_file(server):
    fields = {"like": LRC, "seed": 1}
    [plain] = complete(server, **fields)["choices"]
    [timed] = complete(server, format="lrc", **fields)["choices"]
    first, second = plain["text"].split()
    assert timed["format"] == "lrc"
    assert f"[00:01.00]{first}\n[00:04.50]{second}" in timed["text"]


@pytest.mark.parametrize(
    "form",
    [
        {"tune": "浣溪沙", "theme": "中秋", "script": "traditional"},
        {"tune": "五绝", "rhyme_book": "中华新韵", "avoid_copying": [POEM, WORDS]},
        {"couplet": "春风得意马蹄疾"},
        {"tones": "中仄平平仄，平平仄仄平"},
        {"tones": "0243 3420", "language": "cantonese"},
    ],
    ids=lambda form: "+".join(form),
)
def test_what_is_written_to_a_form_passes_the_check_with_the_same_fields(server, form):
    fields = form | {"seed": 1, "line_candidates": 2}
    answer = complete(server, **fields)
    [choice] = answer["choices"]
    _, report = call(server, "/lyrics/check", fields | {"text": choice["text"]})
    assert (choice["finish_reason"], report["passed"]) == ("stop", True), report["findings"]
    assert "warnings" not in answer


def test_words_for_a_melody_come_as_midi_unless_they_outlast_it(server, melody):
    fields = {"melody": melody, "seed": 1}
    [plain] = complete(server, **fields)["choices"]
    assert list(map(len, plain["text"].split())) == [4, 5]
    [midi] = complete(server, format="midi", **fields)["choices"]
    expected = mpengine.render(plain["text"], Form(melody=melody), "midi")
    assert base64.b64decode(midi["text"]) == expected

    long = complete(server, format="midi", ignore_eos=True, max_tokens=30, **fields)
    assert long["choices"][0]["format"] == "text"
    assert list(map(len, long["choices"][0]["text"].split()))[:3] == [4, 5, 4]
    assert long["warnings"][0]["code"] == "left_as_text"


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("/lyrics/check", {}, "text must be"),
        ("/lyrics/check", {"text": POEM, "tuen": "五绝"}, "unknown option tuen"),
        ("/lyrics/render", {"text": WORDS, "format": ["lrc"]}, "format must be"),
        ("/lyrics/render", {"text": WORDS, "format": "midi"}, "needs a melody"),
        ("/v1/completions", {"prompt": "春", "format": "lrc"}, "needs a melody"),
        ("/v1/completions", {"like": LRC, "format": "lrc", "stream": True}, "stream"),
        ("/v1/completions", {"like": LRC, "format": "lrc", "echo": True}, "echo"),
    ],
)
def test_what_cannot_be_done_is_refused(tiny_server, path, fields, cause):
    status, body = call(tiny_server, path, fields)
    assert status == 400
    assert cause in body["error"]["message"]


def test_a_melody_is_never_read_from_a_path(tiny_server, melody, tmp_path):
    path = tmp_path / "tune.mid"
    path.write_bytes(base64.b64decode(melody))
    fields = {"text": WORDS, "format": "midi", "melody": str(path)}
    assert call(tiny_server, "/lyrics/render", fields)[0] == 400


def test_the_page_marks_and_looks_up_by_the_server_s_defaults(exact, tiny_server):
    defaults = {"rhyme_book": "平水韵", "rhyme_scheme": "xAxA"}
    song = {"text": "床前明月光\n疑是地上霜\n举头望明月\n低头思长江"}  # 霜 and 江 rhyme only today
    with serving_here(exact, "tiny", form=Form(**defaults)) as server:
        for path, fields in [("/lyrics/sheet", song), ("/lyrics/rhymes", {"rhyme": "江"})]:
            status, answer = call(server, path, fields)
            assert status == 200
            assert answer == call(tiny_server, path, fields | {"form": defaults})[1]
            assert answer != call(tiny_server, path, fields)[1]
        _, own = call(server, "/lyrics/sheet", song | {"form": {"rhyme_book": "十三辙"}})
        assert own["form"]["rhyme_book"] == "十三辙"


def test_the_server_s_acrostic_gives_way_to_what_the_user_wrote(exact):
    with serving_here(exact, "tiny", form=Form(acrostic="明月", line_lengths=[3, 3])) as server:
        _, plan = call(server, "/lyrics/plan", {"text": "床前光"})
        [choice] = complete(server, **plan["request"], seed=1)["choices"]
        assert choice["text"].startswith("床前光\n月")
