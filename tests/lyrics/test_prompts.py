"""How a theme, a tune and a couplet's first line reach each kind of model."""

import pytest

from mpengine import Form, SamplingParams
from mpengine.checkpoint.layout import DataLayout
from mpengine.preparation import TaskBuilder
from mpengine.text.families import load_tokenizer
from tests.lyrics.vocabularies import EVERYDAY
from tests.support import character_tokenizer

LAYOUT = DataLayout(tunes=("浣溪沙", "七绝", "对联", "歌词"))


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prompts")
    character_tokenizer("\n，。·《》〔〕、浣" + EVERYDAY).save(str(folder / "tokenizer.json"))
    return load_tokenizer(folder)


def task_for(tokenizer, layout, prompt, **form):
    params = SamplingParams(form=Form(**form, line_candidates=1))
    return TaskBuilder(tokenizer, tokenizer.size, 96, {}, layout).for_prompt(prompt, params)


@pytest.mark.parametrize(
    ("layout", "prompt", "form", "header", "rest"),
    [
        (LAYOUT, "", {"tune": "浣溪沙", "theme": "故鄉"}, "《故乡》〔故乡〕浣溪沙\n", ""),
        (LAYOUT, "秋夜", {"tune": "七绝"}, "《秋夜》〔秋夜〕七绝\n", ""),
        (LAYOUT, "秋夜，", {"theme": "故乡"}, "《故乡》〔故乡〕\n", "秋夜，"),
        (LAYOUT, "", {"line_lengths": [7] * 4}, "七绝\n", ""),
        (LAYOUT, "", {"couplet": "上联：春风得意"}, "对联\n", "春风得意，"),
        (LAYOUT, "", {"template": "[副歌]\n___"}, "歌词\n", ""),
        (None, "", {"tune": "浣溪沙", "theme": "故乡"}, "《浣溪沙·故乡》\n", ""),
        (None, "秋夜", {"theme": "故乡"}, "《故乡》\n", "秋夜"),
    ],
)
def test_the_header_opens_the_text_and_stays_in_the_window(
    tokenizer, layout, prompt, form, header, rest
):
    task = task_for(tokenizer, layout, prompt, **form)
    assert task.prompt.ids == [0, *tokenizer.encode(header + rest)]
    kept = task.window.cut(task.prompt.ids + tokenizer.encode("春" * 90))
    assert tokenizer.decode(kept).startswith(header + "春")


@pytest.mark.parametrize(("layout", "opens_with_break"), [(LAYOUT, False), (None, True)])
def test_a_trained_model_gets_no_line_break_before_a_song(tokenizer, layout, opens_with_break):
    constraint = task_for(tokenizer, layout, "", line_lengths=3).start_constraint(0)
    assert (constraint.forced_token == tokenizer.find("\n")) == opens_with_break


def test_a_prompt_is_read_in_the_nearest_characters_that_the_model_has(tokenizer, caplog):
    prompt = task_for(tokenizer, None, "東風與玥X").prompt
    assert prompt.ids[-5:-1] == tokenizer.encode("东风与月")
    assert prompt.unknown == "X"
    assert "玥 as 月" in caplog.text
    assert "東" not in caplog.text


def test_a_themes_unknown_characters_are_left_out_and_reported(tokenizer):
    prompt = task_for(tokenizer, None, "", theme="故乡X").prompt
    assert tokenizer.decode(prompt.ids) == "《故乡》\n"
    assert prompt.unknown == "X"


def test_in_the_lines_format_a_title_ends_as_a_line_does(word_pieces):
    prompt = task_for(word_pieces.tokenizer, None, "秋夜<eod>", theme="故乡").prompt
    assert prompt.ids[prompt.pinned - 1] == prompt.ids[-1] == prompt.line_id
    assert word_pieces.tokenizer.decode(prompt.ids).replace(" ", "") == "故乡，秋夜，"


def test_a_plain_prompt_gets_no_constraint(tokenizer):
    assert task_for(tokenizer, LAYOUT, "东风").start_constraint is None
    assert task_for(tokenizer, LAYOUT, "", theme="东风").start_constraint is None
