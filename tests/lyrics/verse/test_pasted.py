import pytest

from mpengine import Form, InputError
from mpengine.lyrics.verse import describe_tune, list_tunes, verse_metres, verse_patterns


def phrases(tones):
    (metre,) = verse_metres(Form(tones=tones))
    return metre.phrases


def letters(tones):
    return "".join(phrase.letter or "x" for phrase in phrases(tones))


@pytest.mark.parametrize(
    "tones",
    [
        "中仄平平仄，平平仄仄平（韵）。",
        "中仄平平仄(句)平平仄仄平(韻)",
        "中仄平平仄句平平仄仄平韵",
        "（仄）仄平平仄,平平仄仄平[平韵].",
        "⊙●○○●，○○●●△。",
        "◎●〇〇●\r\n〇〇●●△",
        "中仄平平仄，平平仄仄平△",
        "中仄平平仄　平平仄仄平韵",
        "中 仄 平 平 仄 ， 平 平 仄 仄 平 （韵）",
        "＋│－－│，－－││－（韵）",
        "登鹳雀楼\n中仄平平仄，\n白日依山尽，\n平平仄仄平（韵）。\n黄河入海流。",
    ],
)
def test_the_manuals_notations_give_the_same_pattern(tones):
    assert [(phrase.tones, phrase.separator, phrase.letter) for phrase in phrases(tones)] == [
        ("中仄平平仄", "，", None),
        ("平平仄仄平", "。", "A"),
    ]


@pytest.mark.parametrize(
    ("tones", "scheme"),
    [
        ("平仄（韵）平仄（叶）仄平（换平）仄平（叶平）平仄（三换仄）平仄（叶）", "AABBCC"),
        ("仄平（韵）平仄（换仄）平仄（叶仄）仄平（叶平）", "ABBA"),
        ("平仄（句）仄平（韵）仄平（叶）平仄（换仄叶）", "xAAA"),
        ("仄平韵，平仄换仄，平仄叶仄。", "ABB"),
        ("○▲，○▲。●△，●△。", "AABB"),
        ("平仄，仄平。", "xx"),
    ],
)
def test_notes_say_where_rhymes_change_return_and_cross(tones, scheme):
    assert letters(tones) == scheme


@pytest.mark.parametrize(
    ("tones", "echo"),
    [("平仄（韵）平仄（叠）", (0, 2, 0, 0)), ("中平中仄平平仄韵平平仄叠三字", (0, 3, 0, 4)),
     ("中中平（韵）中中平（叠韵）", (2, 1, 0, 2))],
)  # fmt: skip
def test_a_phrase_can_repeat_the_end_of_the_one_before(tones, echo):
    assert phrases(tones)[1].echoes == (echo,)
    assert letters(tones) == "AA"


def test_pauses_and_stanzas_are_kept():
    tones = "上阕：仄中平（读）中仄平平（韵）。\n下阕：平平仄，仄平平（韵）。"
    assert [phrase.separator for phrase in phrases(tones)] == ["、", "。\n\n", "，", "。"]


def test_a_tune_beside_a_pattern_only_names_it():
    (pattern,) = verse_patterns(Form(tune="天净沙", tones="中平中仄平平（韵）"))
    assert pattern.names == ("天净沙",)


@pytest.mark.parametrize(
    ("tones", "cause"),
    [("平平仄灰平", "灰"), ("春眠不觉晓", "no pattern"), ("（韵）平仄", "before any tone"),
     ("平仄（叠）", "to repeat"), ("平" * 201, "200 characters")],
)  # fmt: skip
def test_a_bad_pattern_is_refused_with_its_cause(tones, cause):
    with pytest.raises(InputError, match=cause):
        phrases(tones)


def test_the_pattern_shown_for_a_tune_can_be_pasted():
    def rules(pattern):
        return [(p.tones, p.separator, p.letter, p.echoes) for p in pattern.phrases]

    for name in {tune["name"] for tune in list_tunes()[4:]} - {"钗头凤", "醉春风"}:
        (pasted,) = verse_patterns(Form(tones=describe_tune(name)["variants"][0]["pattern"]))
        assert rules(pasted) == rules(verse_patterns(Form(tune=name))[0]), name
