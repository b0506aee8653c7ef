"""Forms as inputs, formats, and the files of melodies and of songs to avoid."""

import base64
import io
import json
import sys
from contextlib import nullcontext

import pytest

from mpengine import Form, InputError, render
from mpengine.cli import generate
from mpengine.cli.flags import Settings
from mpengine.options import SamplingParams
from tests.lyrics.music.scores import keys, midi

TUNE = midi(keys([(0, 1, 60), (1, 2, 62), (2, 3, 60), (4, 5, 60), (5, 6, 62)]))
TUNE_FIELD = base64.b64encode(TUNE).decode()
SONG = "[00:01.00]长亭 外\n[00:06.00]古道边"


class Keyboard(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def files_and_a_shared_engine(tmp_path, monkeypatch, exact):
    (tmp_path / "tune.mid").write_bytes(TUNE)
    (tmp_path / "song.lrc").write_text(SONG)
    monkeypatch.setattr(generate._Command, "_open_engine", lambda self: nullcontext(exact))


@pytest.fixture
def no_engine(monkeypatch):
    monkeypatch.setattr(generate._Command, "_open_engine", lambda self: pytest.fail("loaded"))


def line_lengths(text):
    return [len(line) for line in text.split()]


def test_a_form_alone_is_an_input_and_piped_prompts_are_still_read(cli, monkeypatch, capsys):
    assert cli("--melody", "tune.mid", piped="春\n秋\n".encode()) == 0
    assert line_lengths(capsys.readouterr().out) == [3, 2, 3, 2]
    assert cli("--melody", "tune.mid", piped=b"") == 0
    assert line_lengths(capsys.readouterr().out) == [3, 2]
    monkeypatch.setattr(sys, "stdin", Keyboard())
    assert cli("--melody", "tune.mid", piped=None) == 0
    assert line_lengths(capsys.readouterr().out) == [3, 2]


def test_any_form_with_lines_is_written_once_when_stdin_is_empty(cli, capsys):
    assert cli("--acrostic", "春风", "--line-lengths", 3) == 0
    assert [line[0] for line in capsys.readouterr().out.split()] == ["春", "风"]
    assert cli("--ban-words", "春") == 0
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("format", ["lrc", "json", "midi", "musicxml"])
def test_stdout_gets_the_file_that_python_renders(cli, capsysbinary, format):
    cli("--melody", "tune.mid", "--seed", 1)
    text = capsysbinary.readouterr().out.decode().removesuffix("\n")
    cli("--melody", "tune.mid", "--seed", 1, "--format", format)
    assert capsysbinary.readouterr().out == render(text, Form(melody=TUNE), format)


def test_each_song_gets_a_file_in_the_format_of_its_suffix(cli, tmp_path, capsys):
    flags = ["--melody", "tune.mid", "--num-samples", 2, "--output", "new.mid"]
    cli(*flags, piped="春\n秋\n".encode())
    lines = capsys.readouterr().out.split()
    for index, name in enumerate(["new.mid", "new-2.mid", "new-3.mid", "new-4.mid"]):
        text = "\n".join(lines[2 * index : 2 * index + 2])
        assert (tmp_path / name).read_bytes() == render(text, Form(melody=TUNE), "midi")


def test_several_results_in_json_are_one_a_line(cli, tmp_path):
    cli("--like", "song.lrc", "--prompt=", "--num-samples", 2, "--format", "json", "--output", "o")
    songs = list(map(json.loads, (tmp_path / "o").read_text().splitlines()))
    starts = [[line["start_ms"] for line in song["stanzas"][0]["lines"]] for song in songs]
    assert starts == [[1000, 6000]] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--line-lengths 5 --prompt a --format lrc", "lrc needs a melody, or a song"),
        ("--like song.lrc --prompt a --format midi", "midi needs a melody"),
        ("--input-file song.lrc --format musicxml", "musicxml needs a melody"),
        ("--like song.lrc --line-lengths 5,5,5,5,5,5 --format lrc", "6 lines, and its source"),
        ("--melody tune.mid --format lrc --ignore-eos", "cannot repeat"),
        ("--melody tune.mid --format midi --num-samples 2", "need a file as --output"),
        ("--melody tune.mid --output old.mid --num-samples 2", "old-2.mid exists"),
        ("--melody old-2.mid --output old.mid --num-samples 2 --overwrite", "is the same file"),
        ("--melody tune.mid --output tune.mid --overwrite", "is the same file"),
        ("--prompt a --avoid-copying . --output song.lrc --overwrite", "is the same file"),
        ("--melody song.lrc", "neither MIDI nor MusicXML"),
        ("--melody /dev/zero", "larger than 6,000,000 bytes"),
        ("--melody missing.mid", "cannot read missing.mid"),
    ],
)
def test_what_cannot_work_is_refused_before_the_model_loads(
    cli, no_engine, tmp_path, flags, message
):
    (tmp_path / "old-2.mid").write_bytes(TUNE)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        cli(*flags.split())
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_midi_is_not_written_to_a_terminal(cli, no_engine, monkeypatch):
    monkeypatch.setattr(sys, "stdout", Keyboard())
    with pytest.raises(InputError, match="give --output"):
        cli("--melody", "tune.mid", "--format", "midi")


def test_songs_to_avoid_are_read_from_files_and_folders(tmp_path):
    (tmp_path / "songs").mkdir()
    (tmp_path / "songs" / "a.txt").write_text("[副歌]\n晚风拂柳笛声残\n夕阳山外山\n", "gb18030")
    flags = ["--avoid-copying", tmp_path / "songs", "--avoid-copying", tmp_path / "song.lrc"]
    form = Settings("generate", [SamplingParams, Form], list(map(str, flags))).form()
    assert form.avoid_copying.split() == ["晚风拂柳笛声残", "夕阳山外山", "长亭", "外", "古道边"]


def test_a_text_that_the_model_would_write_is_not_written_once_it_is_avoided(cli, capsys):
    flags = ["--prompt", "春", "--line-lengths", "5,5,5", "--temperature", 0]
    cli(*flags, "--output", "recited.txt")
    recited = "".join(capsys.readouterr().out.split())
    cli(*flags, "--avoid-copying", "recited.txt")
    written = "".join(capsys.readouterr().out.split())
    assert (len(written), written[:6]) == (15, recited[:6])
    assert not any(written[start : start + 7] in recited for start in range(9))


def as_jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_a_batch_has_each_rows_result_in_the_format_and_resumes_only_in_it(batch):
    rows = as_jsonl({"melody": TUNE_FIELD}, {"prompt": "春", "like": SONG})
    status, (sung, refused) = batch(rows, "--format", "midi")
    assert status == 2
    assert base64.b64decode(sung["midi"]) == render(sung["text"], Form(melody=TUNE), "midi")
    assert "midi needs a melody" in refused["error"]
    assert batch(rows, "--format", "midi", "--resume") == (2, [sung, refused])
    with pytest.raises(InputError, match=r"format 'midi' \(now 'lrc'\)"):
        batch(rows, "--format", "lrc", "--resume")


def test_a_data_sets_columns_never_fail_a_row(batch, caplog):
    columns = [
        {"format": "poem", "language": "zh", "script": "Hans", "theme": 7},
        {"tune": "no such tune", "structure": "AABA", "melody": "tune.mid"},
        {"tones": [1, 2], "couplet": True, "rhyme_book": "广韵", "rhyme_depth": "deep"},
        {"tune": "七绝", "theme": "长" * 300},
    ]
    row = {"prompt": "春", "line_lengths": [3, 2, 4], "seed": 1}
    status, (plain, *others) = batch(as_jsonl(row, *(row | each for each in columns)))
    assert status == 0
    assert [other["text"] for other in others] == [plain["text"]] * len(columns)
    assert "line 3: passing over structure, melody, tune" in caplog.text


def test_a_column_that_suits_takes_effect_and_a_row_that_meant_it_is_told(batch):
    rows = [
        {"prompt": "春", "tune": "五绝", "structure": "AABA"},
        {"tune": "no such tune"},
        {"melody": "tune.mid"},
        {"prompt": "春", "melody": TUNE_FIELD[:-12]},
        {"prompt": "春", "avoid_copying": "song.lrc"},
    ]
    _, (poem, *failed) = batch(as_jsonl(*rows), "--max-new-tokens", 40)
    assert sum(char.isalpha() for char in poem["text"]) == 20
    reasons = ["no such tune", "the file itself", "cut short", "not a file's name"]
    assert all(reason in row["error"] for row, reason in zip(failed, reasons, strict=True))
