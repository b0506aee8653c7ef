"""How the editor's text is laid on a form, and marked."""

import pytest

from mpengine.server.editor.reading import reading_of
from mpengine.server.editor.reference import choices, rhymes_with
from mpengine.server.editor.settings import read_settings
from mpengine.server.errors import HttpError

SONG = "[主歌]\n长亭外 古道边\n芳草碧连天\n\n[副歌]\n天之涯 地之角"


def read(text, **form):
    return reading_of(text, read_settings(form))


def column(reading, name, part="rows"):
    return [row[name] for row in reading[part]]


def problems(reading):
    return [[problem["kind"] for problem in row["problems"]] for row in reading["rows"]]


def test_an_emptied_row_holds_its_place_unless_the_form_is_full_without_it():
    emptied = read("床前明月光\n\n举头望月", line_lengths="5,6,4")
    assert column(emptied, "wanted_lengths") == [[5], [6], [4]]
    spaced = read("床前明月光\n\n举头望月", line_lengths="5,4")
    assert column(spaced, "kind") == ["line", "break", "line"]
    assert spaced["is_full"]


def test_an_empty_text_shows_the_form_s_headings_stanzas_and_pauses():
    reading = read("", like=SONG)
    rows = reading["rows"] + reading["rest"]
    assert [row["heading"] or row["wanted_lengths"] for row in rows] == [
        "[主歌]", [3, 3], [5], [], "[副歌]", [3, 3],
    ]  # fmt: skip
    assert rows[1]["blanks"] == ["", "", "", None, "", "", ""]


def test_a_line_typed_through_its_pause_fills_both_places():
    reading = read("长亭外古道\n芳草碧连天", like=SONG)
    assert column(reading, "lengths") == [[3, 2], [5]]
    assert column(reading, "blanks") == [[""], []]


def test_a_short_line_is_a_fault_only_once_it_is_closed():
    reading = read("床前\n疑是，\n举头望明月啊\n低头", line_lengths="5,5,5")
    assert problems(reading) == [[], ["length"], ["length"], ["extra"]]


@pytest.mark.parametrize(
    ("row", "lengths", "columns"),
    [
        ("𠮷野家，好", [3, 1], [0, 1, 2, 4]),
        ("说 hello 吧", [4], [0, 8]),
        ("１８岁", [3], [2]),
        ("[00:01.00]男：春＿□", [3], [12, 13, 14]),
        ("【副歌】", [], []),
        ("🙂…", [], []),
    ],
)
def test_syllables_are_counted_and_marks_stand_at_their_columns(row, lengths, columns):
    [found] = read(row)["rows"]
    assert found["lengths"] == lengths
    assert [mark["column"] for mark in found["marks"]] == columns


def test_an_unfinished_line_shifts_no_other_and_is_told_its_rhyme():
    reading = read("白日\n黄河入海流\n欲穷千里目\n更上", tune="五绝")
    assert problems(reading) == [[]] * 4
    assert reading["rows"][3]["blanks"] == ["仄", "平", "平"]
    assert reading["rows"][3]["wanted_rhyme"] == reading["rows"][1]["rhyme"] is not None


def test_an_unfinished_line_is_judged_against_sung_tones():
    reading = read("\n天空", tones="0243\n0033")
    assert column(reading, "wanted_lengths") == [[4], [4]]
    assert [mark["tone"] for mark in reading["rows"][1]["marks"]] == ["1", "1"]
    assert problems(reading)[0] == []


def test_a_broken_rhyme_is_marked_on_its_line():
    reading = read("床前明月光\n疑是地上霜\n低头思故人", line_lengths="5", rhyme_scheme="AAA")
    assert problems(reading) == [[], [], ["rhyme"]]
    assert reading["rows"][2]["wanted_rhyme"] == "江阳"


def test_a_tune_s_variant_is_the_one_that_the_lengths_fit():
    first = "滚滚长江东逝水，浪花淘尽英雄。是非成败转头空。青山依旧在，几度夕阳红。"
    other = "梦后楼台高锁，酒醒帘幕低垂。去年春恨却来时。落花人独立，微雨燕双飞。"
    assert read(first, tune="临江仙")["form"]["lengths"][:5] == [7, 6, 7, 5, 5]
    assert read(other, tune="临江仙")["form"]["lengths"][:5] == [6, 6, 7, 5, 5]


def test_a_free_song_s_lines_get_letters_where_they_rhyme():
    reading = read("床前明月光\n举头望明月\n举头望明月\n低头思故乡")
    assert column(reading, "letter") == ["A", None, None, "A"]


def test_a_free_song_is_told_the_tune_that_it_fits():
    poem = "白日依山尽，黄河入海流。\n欲穷千里目，更上一层楼。"
    assert read(poem)["form"]["looks_like"] == "五绝"
    assert read("今天天气很好\n我们出去走一走吧")["form"]["looks_like"] is None


@pytest.mark.parametrize(
    ("form", "setting", "code"),
    [
        ({"theme": "春", "tune": "没有这个"}, "tune", None),
        ({"line_lengths": "0", "rhyme_scheme": "AA"}, "line_lengths", None),
        ({"line_lengths": "5,5,5", "rhyme_scheme": "AB"}, "rhyme_scheme", "conflict"),
        ({"tune": "五绝", "acrostic": "一二三四五"}, "acrostic", "conflict"),
        ({"rhyme": "江阳", "rhyme_book": "平水韵"}, "rhyme", None),
        ({"like": "only English"}, "like", None),
        ({"melody": "bm90IGEgbWVsb2R5"}, "melody", None),
        ({"include_words": "rain"}, "include_words", None),
    ],
)
def test_a_refused_form_names_the_setting_at_fault(form, setting, code):
    with pytest.raises(HttpError) as refusal:
        read_settings(form)
    assert (refusal.value.param, refusal.value.code) == (setting, code)


@pytest.mark.parametrize("text", ["春" * 201, "春\n" * 1001, "\n" * 100_000, "." * 1_000_000])
def test_a_text_past_the_limits_is_refused(text):
    with pytest.raises(HttpError, match="1000 lines"):
        read(text)


def test_rhymes_are_listed_for_each_reading_in_the_song_s_script():
    groups = rhymes_with("行", "風雨", read_settings({}))["groups"]
    assert {group["name"] for group in groups} == {"中东", "江阳"}
    level = next(each for each in groups if (each["name"], each["tone"]) == ("中东", "平"))
    assert "風" in level["characters"]
    assert "风" not in level["characters"]


def test_a_tune_can_be_searched_by_its_other_names_in_any_spelling():
    tune = next(each for each in choices()["tunes"] if each["name"] == "念奴娇")
    assert {"百字令", "念奴嬌", "niannujiao", "nnj"} <= set(tune["spellings"])
