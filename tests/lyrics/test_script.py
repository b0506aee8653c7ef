import pytest

from mpengine.lyrics.script import script_of, to_simplified, to_traditional, variants


def test_a_word_decides_between_traditional_characters():
    assert to_traditional("白发，出发") == "白髮，出發"


def test_a_conversion_keeps_every_offset_and_all_that_is_not_han():
    assert to_simplified("風\0a\ud800雲\r\n") == "风\0a\ud800云\r\n"


@pytest.mark.parametrize(
    ("text", "script"),
    [("千里白雲", "traditional"), ("千里白云", "simplified"), ("乾坤", "simplified"),
     ("", "simplified"), ("万里长风送秋雁風", "simplified")],
)  # fmt: skip
def test_the_script_is_that_of_most_characters_that_belong_to_only_one(text, script):
    assert script_of(text) == script


def test_a_character_has_the_same_variants_however_it_is_written():
    assert variants("髮") == variants("发")
    assert variants("發")[0] == "发"
    assert {"發", "髮"} < set(variants("发"))
