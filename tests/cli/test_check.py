import json
import sys

import pytest

from mpengine import InputError
from mpengine.cli import check, tunes
from tests.support import command, run

POEM = "白日依山尽，黄河入海流。\n欲穷千里目，更上一层楼。\n"


@pytest.fixture
def poem(tmp_path):
    path = tmp_path / "poem.txt"
    path.write_text(POEM, encoding="gb18030")
    return str(path)


def test_a_good_poem_is_shown_with_its_tune_tones_and_rhymes(poem, capsys):
    assert check.run([poem]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "五绝 仄起首句不入韵 · 平水韵"
    assert lines[2:4] == ["白日依山尽，黄河入海流。  A 十一尤", "仄仄平平仄　平平仄仄平"]
    assert lines[-1].startswith("no faults")


def test_a_fault_is_marked_under_its_character_and_fails_the_command():
    done = run(command("check", "-"), input=POEM.replace("黄河", "黄海"))
    assert done.returncode == 1
    assert done.stdout.splitlines()[4] == "　" * 7 + "＾"
    assert "fault in phrase 2 (黄海入海流), place 2: 海 is 仄, not 平" in done.stdout


def test_the_report_can_be_json(poem, capsys):
    assert check.run([poem, "--tune", "七绝", "--format", "json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["passed"], report["tune"]) == (False, "七绝")


def test_a_file_with_nothing_to_check_is_bad_input(tmp_path):
    (tmp_path / "empty.txt").write_text("hello\n")
    with pytest.raises(InputError, match="no Han characters"):
        check.run([str(tmp_path / "empty.txt")])


def test_checking_loads_no_model_and_no_dictionary_of_mandarin(poem):
    program = f"import sys, mpengine.cli.check as c; c.run([{poem!r}]); print(*sys.modules)"
    modules = set(run([sys.executable, "-c", program]).stdout.split())
    assert "mpengine.lyrics.check" in modules
    assert not modules & {"torch", "numba", "pypinyin", "jieba"}


def test_tunes_are_listed_with_their_other_names(capsys):
    assert tunes.run([]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) > 200
    assert any(line.startswith("念奴娇") and "100字" in line and "百字令" in line for line in lines)


def test_a_tune_is_shown_as_text_or_as_json(capsys):
    tunes.run(["如梦令", "--format", "json"])
    (variant,) = json.loads(capsys.readouterr().out)["variants"]
    assert [phrase["length"] for phrase in variant["phrases"]] == [6, 6, 5, 6, 2, 2, 6]
    tunes.run(["忆仙姿"])
    assert variant["pattern"] in capsys.readouterr().out
