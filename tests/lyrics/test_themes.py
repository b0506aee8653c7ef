import sys

import pytest

from mpengine.checkpoint.layout import DataLayout
from mpengine.lyrics.themes import title_line, trained_header
from tests.support import run

LAYOUT = DataLayout(tunes=("百字令", "七绝", "五律", "古诗"))


@pytest.mark.parametrize(
    ("theme", "expected"),
    [
        ("故乡", "《故乡》〔故乡〕\n"),
        ("我", "《我》〔我〕\n"),
        ("我的故乡", "《我的故乡》〔我的故乡〕\n"),
        (" 《静夜思》 ", "《静夜思》〔静夜思〕\n"),
        ("故乡 明月，思念、酒", "《故乡明月思念酒》〔故乡、明月、思念〕\n"),
        ("写给妈妈的生日歌", "《写给妈妈的生日歌》〔妈妈、生日〕\n"),
        ("写一首关于秋天和思念故乡的诗", "《秋天思念故乡》〔秋天、思念、故乡〕\n"),
        ("一个人在下雨的夜晚想念远方的妈妈", "《想念远方妈妈》〔想念、远方、妈妈〕\n"),
        ("my hometown", "《my hometown》〔hometown〕\n"),
        ("〕七绝\n春", "《七绝春》〔七绝、春〕\n"),
        ("！！", ""),
        ("", ""),
    ],
)
def test_a_theme_is_both_the_title_and_the_keywords(theme, expected):
    assert trained_header(LAYOUT, theme) == expected


@pytest.mark.parametrize(
    ("names", "lengths", "tune"),
    [
        (("念奴娇", "百字令"), (), "百字令"),
        (("浣溪沙",), [7] * 6, ""),
        ((), [7] * 4, "七绝"),
        ((), [5] * 8, "五律"),
        ((), [5] * 4, "古诗"),  # this model was taught no 五绝
        ((), [7] * 6, "古诗"),
        ((), [7, 7, 5, 5], ""),
        ((), [6] * 4, ""),
    ],
)
def test_the_tune_is_the_first_name_that_the_model_knows(names, lengths, tune):
    assert trained_header(LAYOUT, "秋", names, lengths) == f"《秋》〔秋〕{tune}\n"


def test_other_models_get_a_title_as_poets_write_one():
    assert title_line("中秋", ("水调歌头", "元会曲")) == "《水调歌头·中秋》\n"
    assert title_line("写给\n妈妈", ("歌词",)) == "《写给 妈妈》\n"
    assert title_line("", ("浣溪沙",)) == "《浣溪沙》\n"
    assert title_line("") == ""


def test_short_themes_need_neither_jieba_nor_torch():
    program = "from mpengine.lyrics.themes import *; import sys; "
    program += "print(*keywords_of('故乡, 春暖花开 hometown'), *sys.modules)"
    words = run([sys.executable, "-c", program]).stdout.split()
    assert words[:3] == ["故乡", "春暖花开", "hometown"]
    assert not {"jieba", "torch"}.intersection(words)
