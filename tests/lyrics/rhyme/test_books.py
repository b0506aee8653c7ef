import pytest

from mpengine import InputError
from mpengine.lyrics.rhyme import rhyme_book

PINGSHUI = rhyme_book("平水韵")
CILIN = rhyme_book("词林正韵")


@pytest.mark.parametrize(
    ("name", "count"), [("十三辙", 13), ("平水韻", 106), ("《词林正韵》", 19), ("新韵", 14)]
)
def test_each_class_of_a_book_has_characters_that_are_safe_to_write(name, count):
    book = rhyme_book(name)
    assert len(book.classes) == count
    assert set(book.usual_classes.values()) == set(book.classes)


def test_an_unknown_book_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match="平水韵"):
        rhyme_book("广韵")


@pytest.mark.parametrize("char", "白国竹一國")
def test_an_entering_tone_is_oblique_though_mandarin_made_it_level(char):
    assert PINGSHUI.usual_tones[char] == CILIN.usual_tones[char] == "仄"
    assert CILIN.usual_classes[char] in CILIN.entering_classes
    assert rhyme_book("中华新韵").usual_tones[char] == "平"


@pytest.mark.parametrize(
    ("chars", "name"),
    [("馀餘余", "六鱼"), ("啼", "八齐"), ("遍徧", "十七霰"), ("炉爐", "七虞"), ("沉", "十二侵"),
     ("粗", "七虞"),
     ("雲云", "十二文"), ("疎疏", "六鱼"), ("髮發发", "六月")],
)  # fmt: skip
def test_every_way_to_write_a_character_has_its_class(chars, name):
    assert [PINGSHUI.class_of_ending(char) for char in chars] == [name] * len(chars)


def test_a_simplified_character_has_the_readings_of_all_that_it_stands_for():
    assert {"十四寒", "十五翰"} <= set(PINGSHUI.classes_of("干"))
    assert [reading.tone for reading in PINGSHUI.readings("後")] == ["仄", "仄"]


@pytest.mark.parametrize("char", "为重看胜论")
def test_a_character_with_two_common_tones_is_accepted_but_not_written(char):
    assert char not in PINGSHUI.usual_tones
    assert {reading.tone for reading in PINGSHUI.readings(char)} == {"平", "仄"}


@pytest.mark.parametrize(
    ("one", "other", "groups"),
    [("杯", "来", "三五"), ("街", "蛙", "五十"), ("门", "言", "六七"), ("罪", "海", "三五"),
     ("本", "晚", "六七"), ("最", "带", "三五"), ("怪", "挂", "五十"), ("对", "爱", "三五"),
     ("恨", "万", "六七")],
)  # fmt: skip
def test_cilin_halves_some_classes_of_pingshui(one, other, groups):
    assert set(PINGSHUI.classes_of(one)) & set(PINGSHUI.classes_of(other))
    assert [CILIN.class_of_ending(char) for char in (one, other)] == [f"第{n}部" for n in groups]


@pytest.mark.parametrize(
    ("book", "names", "wanted"),
    [("十三辙", "江阳 江陽辙 ang -iang 光", "江阳"), ("平水韵", "七阳 阳 陽韻 下平七阳 光", "七阳"),
     ("词林正韵", "第二部 二部 2 光", "第二部"), ("中华新韵", "十三支 -i 诗", "十三支"),
     ("中华新韵", "十二齐 i ü 衣", "十二齐")],
)  # fmt: skip
def test_a_class_is_named_by_its_name_a_final_or_a_character(book, names, wanted):
    assert {rhyme_book(book).named_class(name) for name in names.split()} == {wanted}


@pytest.mark.parametrize(
    ("endings", "name"),
    [("终不还 終不還 人未还 轻轻弹", "言前"), ("何时了 忘不了 睡不着 睡覺 好好睡一觉", "遥条"),
     ("我走了 看着 看著 快樂 沉没 薄", "梭坡"), ("泪千行 诗两行", "江阳"),
     ("少年行 与你同行", "中东"), ("音樂 感覺 仙乐", "乜斜"), ("还没", "灰堆"), ("旧都", "姑苏")],
)  # fmt: skip
def test_a_mandarin_character_is_read_as_it_is_at_the_end_of_a_line(endings, name):
    assert {rhyme_book().class_of_ending(ending) for ending in endings.split()} == {name}


def test_a_particle_may_be_sung_in_full():
    assert rhyme_book().classes_of_ending("花落了") == ("梭坡", "遥条")


@pytest.mark.parametrize("char", "还還乐樂觉覺了着行")
def test_a_character_of_two_mandarin_classes_is_not_written_as_a_rhyme(char):
    assert char not in rhyme_book().usual_classes


def test_rhyming_characters_come_commonest_first_with_their_tones():
    chars = PINGSHUI.rhyming_characters("一东")
    assert chars[0] == ("风", "平")
    assert chars.index(("红", "平")) < chars.index(("菘", "平"))
    assert ("梦", "仄") in CILIN.rhyming_characters("第一部")
