"""Flags, config files and `/set`."""

import re
from pathlib import Path

import pytest

from mpengine import Form, InputError, SamplingParams
from mpengine.cli.answers import Answerer
from mpengine.cli.flags import Settings, flag_of
from mpengine.cli.outputs import OutputFile
from mpengine.cli.terminal import change_options
from mpengine.options import EngineOptions
from tests.support import ROOT

GROUPS = [SamplingParams, Form, EngineOptions]


@pytest.fixture
def configured(tmp_path):
    def params(content, *flags):
        path = tmp_path / "c.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Settings("generate", GROUPS, ["--config", str(path), *flags]).sampling({})

    return params


def test_flags_win_over_a_config_as_windows_saves_it(configured):
    config = "# 歌词\r\ntop-k: 7\r\ntop_p: 0.5\r\nstop: [no, 完]\r\nseed:\r\nignore_eos: TRUE\r\n"
    params = configured(config.encode("utf-16"), "--top_p", "0.8", "--no-ignore-eos")
    assert params.given() == {"top_k": 7, "top_p": 0.8, "stop": ("no", "完"), "ignore_eos": False}


@pytest.mark.parametrize(
    "preset", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem
)
def test_each_preset_is_valid(preset):
    settings = Settings("generate", GROUPS, ["--config", str(preset)])
    params = settings.sampling({}).settle({})
    used = params.given() | (params.form or Form()).given() | settings.of(EngineOptions).given()
    assert used.keys() - {"form"} == settings.config.keys()


def test_a_stop_string_may_spell_its_line_breaks(configured, exact):
    expected = ("\n", "。\n\n", "\t", "\\n", "\\d")
    typed = [r"\n", r"。\n\n", r"\t", r"\\n", r"\d"]
    assert configured("", *(f"--stop={each}" for each in typed)).stop == expected
    assert configured(f"stop: [{', '.join(typed)}]").stop == expected
    answerer = Answerer(exact, SamplingParams(), None)
    change_options(answerer, r"""--stop '\n' --stop 。\n\n --stop "\t" --stop \\n --stop '\d'""")
    assert answerer.params.stop == expected
    change_options(answerer, "--stop ''")
    assert answerer.params.stop == ()


def test_a_config_may_use_aliases(configured):
    params = configured("stop: &ends [&last 完, 终]\nban_words: *ends\nacrostic: *last\n")
    assert (params.form.ban_words, params.form.acrostic) == (("完", "终"), "完")


def nested_aliases(levels):
    lists = [f"&l{level + 1} [{', '.join([f'*l{level}'] * 10)}]" for level in range(levels)]
    return f"ban_words: [&l0 [春], {', '.join(lists)}]"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (nested_aliases(6), "deeper than any option"),
        (f"ban_words: [&long {'a' * 9000}{', *long' * 900}]", "more than"),
        (f"bad_words_ids: [&run [{'1, ' * 900}]{', *run' * 900}]", "more than"),
        ("ban_words: &self [*self]", "recursive"),
        ("stop: " + "[" * 5000, "deeper than any option"),
        ("&all {stop: *all}", "mapping within an option"),
        ("top_p:\n  value: 0.9", "mapping within an option"),
        ("like: [a.txt, b.txt]", "must name one file"),
        ("top_p：0.9", "plain colon"),
        ("```yaml\ntop_p: 0.9\n```", "not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_config_of_the_wrong_shape_or_size_is_refused(configured, config, cause):
    with pytest.raises(InputError, match=cause):
        configured(config)


def test_set_shows_a_new_form_once_and_survives_mistakes(exact, cli, caplog):
    Path("song.txt").write_text("春江花月夜\n山水云雨\n")
    Path("copy.txt").write_text("春风\n")
    with OutputFile("copy.txt") as copy:
        answerer = Answerer(exact, SamplingParams(), copy)
        change_options(answerer, "--like song.txt")
        change_options(answerer, "--top-k 3")
        before = answerer.params
        for mistake in ["--like copy.txt", "--top-k 'x", "--low-memory", "--like nowhere"]:
            with pytest.raises(InputError):
                change_options(answerer, mistake)
    assert answerer.params == before
    assert caplog.text.count("2 lines of 5,4 characters") == 1


def test_a_word_without_a_flag_is_told_which_it_needs(cli):
    with pytest.raises(InputError, match="'春风' follows no flag: put --prompt before it"):
        cli("春风")


def test_a_title_after_the_tune_is_the_theme_unless_one_is_given(configured):
    assert configured("", "--tune", "《水调歌头 · 中秋》").form.theme == "中秋"
    assert configured("", "--tune", "水调歌头·中秋", "--theme", "故乡").form.theme == "故乡"
    assert configured("", "--tune", "水调歌头").form.theme is None


def test_help_opens_with_the_forms_and_has_every_heading(cli, capsys):
    with pytest.raises(SystemExit):
        cli("--help")
    shown = capsys.readouterr().out
    assert re.findall(r"^  --([a-z-]+)", shown, re.MULTILINE)[:3] == ["config", "theme", "tune"]
    for group in (Form, SamplingParams, EngineOptions):
        for name, heading in group.HEADINGS.items():
            assert f"{heading}:\n  {flag_of(name)} " in shown


def test_the_manual_names_every_option_of_generate(cli, capsys):
    with pytest.raises(SystemExit):
        cli("--help")
    flags = set(re.findall(r"^  --([a-z][\w-]+)", capsys.readouterr().out, re.MULTILINE))
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md")).replace("_", "-")
    assert len(flags) > 60
    assert {flag for flag in flags if flag not in manual} <= {"local-rank"}  # a launcher's
