from itertools import product

import pytest

from mpengine import Form, check
from tests.lyrics.check.poems import CI, REGULATED

STORK_TOWER = REGULATED["登鹳雀楼"][1]
# Characters with one reading each. None rhymes with another, or with a poem here.
CHARACTER_OF_TONE = {"平": "天", "仄": "雪"}


def faults(text, **form):
    return [(each.kind, each.phrase, each.place) for each in check(text, Form(**form)).faults]


def changed(text, offset, char):
    return text[:offset] + char + text[offset + 1 :]


@pytest.mark.parametrize(("tune", "text"), [*REGULATED.values(), *CI.items()], ids=len)
def test_a_famous_poem_is_named_and_passes(tune, text):
    report = check(text)
    assert (report.tune, report.faults) == (tune, [])


@pytest.mark.parametrize(("tune", "text"), REGULATED.values(), ids=len)
def test_a_changed_tone_or_rhyme_is_caught_where_it_is(tune, text):
    for phrase in check(text).phrases:
        second = phrase.places[1]
        wrong = CHARACTER_OF_TONE["平" if second.wanted == "仄" else "仄"]
        found = check(changed(text, second.offset, wrong)).faults
        assert ("tone", second.offset) in [(each.kind, each.offset) for each in found]
        if phrase.letter:
            unrhymed = "花" if phrase.rhyme_class == "十一尤" else "楼"
            found = check(changed(text, phrase.end - 1, unrhymed)).faults
            assert [each.kind for each in found] == ["rhyme"]
            # A quatrain may have only two sure rhymes, of which either could be the wrong one.
            assert found[0].offset == phrase.end - 1 or tune.endswith("绝")


@pytest.mark.parametrize(
    ("template", "legal"),
    [
        ("{}，黄河入海流。欲穷千里目，更上一层楼。", "中仄中平仄"),
        ("{}，黄河东海流。欲穷千里目，更上一层楼。", "中仄中中仄"),
        ("白日依山尽，{}。欲穷千里目，更上一层楼。", "平平中仄平 仄平平仄平"),
        ("白日依山尽，黄河入海流。{}，更上一层楼。", "中平中仄仄 中平仄平仄"),
        ("白日依山尽，黄河入海流。欲穷千里目，{}。", "中仄仄平平"),
    ],
)
def test_exactly_the_legal_lines_pass(template, legal):
    wanted = {
        "".join(tones)
        for line in legal.split()
        for tones in product(*("平仄" if tone == "中" else tone for tone in line))
    }
    passed = set()
    for tones in product("平仄", repeat=5):
        line = "".join(CHARACTER_OF_TONE[tone] for tone in tones)
        if legal.endswith("平") and tones[-1] == "平":
            line = line[:-1] + "秋"
        if not faults(template.format(line), tune="五绝"):
            passed.add("".join(tones))
    assert passed == wanted


def test_a_lone_level_tone_is_a_fault():
    assert faults(STORK_TOWER.replace("黄河", "大河")) == [("lone_level", 1, 1)]


def test_a_couplet_that_does_not_agree_with_the_one_before_is_a_fault():
    assert faults("渭城朝雨浥轻尘，客舍青青柳色新。劝君更尽一杯酒，西出阳关无故人。")


def test_only_the_first_line_may_borrow_a_neighbouring_rhyme():
    text = REGULATED["题西林壁"][1]
    assert [(each.char, each.found) for each in check(text).doubts if "rhyme" in each.kind] == [
        ("峰", "二冬")
    ]
    assert [kind for kind, _, _ in faults(text.replace("山中", "山松"))] == ["rhyme"]


def test_a_character_with_two_tones_is_a_doubt():
    report = check(REGULATED["春望"][1])
    assert ("two_tones", "胜", "平") in [(d.kind, d.char, d.expected) for d in report.doubts]


def test_the_new_rhyme_book_goes_by_mandarin():
    text = STORK_TOWER.replace("黄河", "黄竹")
    assert faults(text) == [("tone", 1, 1)]
    assert not faults(text.replace("一层", "九层"), rhyme_book="中华新韵")


@pytest.mark.parametrize(
    ("tune", "old", "new", "fault"),
    [
        ("浣溪沙", "天气", "天晴", ("tone", 1, 3)),
        ("浣溪沙", "亭台", "亭楼", ("rhyme", 1, 6)),
        ("浣溪沙", "去年天气", "去年天", ("length", 1, None)),
        ("浣溪沙", "无可奈何花落去，", "", ("missing_phrase", 3, None)),
        ("浣溪沙", "无可", "春风，无可", ("extra_phrase", 3, None)),
        ("菩萨蛮", "短亭", "短桥", ("rhyme", 7, 4)),
        ("西江月", "一片", "一阵", ("rhyme", 3, 5)),
        ("如梦令", "知否，知否", "知否，依旧", ("repeat", 5, 0)),
    ],
)
def test_a_slip_in_a_tune_is_found_with_or_without_its_name(tune, old, new, fault):
    text = CI[tune].replace(old, new)
    found = faults(text, tune=tune)
    assert found[0] == fault
    assert {kind for kind, _, _ in found} == {fault[0]}
    if "phrase" not in fault[0]:
        assert faults(text) == found


def test_lines_of_six_and_eight_are_not_two_of_seven():
    text = REGULATED["清明"][1].replace("纷纷，路上", "纷，纷路上")
    assert {kind for kind, _, _ in faults(text, tune="七绝")} >= {"length"}


@pytest.mark.parametrize(
    "text",
    [
        "登鹳雀楼\n王之涣\n白日依山尽\n黄河入海流\n欲穷千里目\n更上一层楼\n",
        "《登鹳雀楼》白日依山尽,黄河入海流.欲穷千里目,更上一层楼!",
        "\ufeff# 登鸛雀樓\r\n[唐] 王之渙\r\n\r\n白日依山盡，黃河入海流。\r\n"
        "欲窮千里目，更上一層樓。",
        "白日依山尽 黄河入海流　欲穷千里目/更上一层楼\n——王之涣",
        "白日依山尽①，黄河入海流[2]。\n欲穷千里目，更上一层（一作重）楼。\n王之涣",
        "白日依山尽黄河入海流欲穷千里目更上一层楼",
        "1. 白日依山尽\n2. 黄河入海流\n3. “欲穷千里目”\n4. 更上一层楼",
        "白 日 依 山 尽\n黄 河 入 海 流\n欲 穷 千 里 目\n更 上 一 层 楼",
    ],
)
@pytest.mark.parametrize("tune", [None, "五绝"])
def test_a_poem_is_read_as_people_type_it(text, tune):
    report = check(text, Form(tune=tune))
    assert (report.tune, report.faults) == ("五绝", [])
    places = [place for phrase in report.phrases for place in phrase.places]
    assert len(places) == 20
    assert all(text[place.offset] == place.char for place in places)


def test_a_title_an_author_and_a_preface_are_not_checked():
    heading = "水调歌头·中秋\n苏轼\n丙辰中秋，欢饮达旦，大醉，作此篇，兼怀子由。\n"
    report = check(heading + CI["水调歌头"])
    assert report.passed
    assert report.title == " ".join(heading.split())


@pytest.mark.parametrize("title", ["", "登高\n"])
@pytest.mark.parametrize("marks", [("\n", "\n"), ("，", "。\n")])
def test_faulty_first_lines_are_not_taken_for_a_heading(title, marks):
    text = "雪雪雪雪雪雪雪，天天天天天天天。" * 2 + REGULATED["登高"][1][32:]
    text = title + text.replace("，", marks[0]).replace("。", marks[1])
    report = check(text)
    assert (report.tune, report.passed) == ("七律", False)
    assert faults(text, tune="七绝")


def test_a_title_tells_tunes_of_one_shape_apart():
    text = REGULATED["蜀相"][1]
    assert check("瑞鹧鸪\n" + text).tune == "瑞鹧鸪"


def test_a_poem_of_more_than_eight_regulated_lines_is_checked_too():
    text = REGULATED["春望"][1] + "白发无人问，青山有客寻。"
    assert check(text).tune == "排律"
    assert faults(text.replace("客寻", "客来")) == [("rhyme", 9, 4)]


def test_a_text_in_no_tune_is_a_fault_but_has_its_tones():
    report = check("我想带你去看远方的大海\n然后一起回家\n其实我也不知道为什么")
    assert (report.tune, [each.kind for each in report.faults]) == (None, ["no_tune"])
    assert report.phrases[0].places[0].tones == ("仄",)


def test_blanks_break_no_rule_and_show_what_is_wanted():
    report = check("白日___，____流。_____，_____。", Form(tune="五绝"))
    assert not report.findings
    last = report.phrases[3]
    assert [place.wanted for place in last.places] == [None, "仄", "仄", "平", "平"]
    assert (last.letter, last.length) == ("A", 5)


def test_an_unfinished_poem_lacks_only_its_last_phrases():
    assert faults("一曲新词酒一杯，去年天气旧亭台。", tune="浣溪沙") == [
        ("missing_phrase", number, None) for number in range(2, 6)
    ]


@pytest.mark.parametrize(
    ("second", "found"),
    [
        ("清泉石上流", []),
        ("明月松间照，清泉石上流。", []),
        ("清水石上流", [("tone", 0, 1)]),
        ("清泉月下流", [("shared_character", 0, 2)]),
        ("清泉石上落", [("tone", 0, 4)]),
        ("清泉石上", [("length", 0, None)]),
    ],
)
def test_a_second_line_is_checked_against_the_first(second, found):
    assert faults(second, couplet="明月松间照") == found


@pytest.mark.parametrize(
    "text",
    ["风声雨声读书声，声声入耳；\n家事国事天下事，事事关心。",
     "上联：海纳百川有容乃大\n下联：壁立千仞无欲则刚",
     "海纳百川有容乃大\n壁立千仞无欲则刚"],
)  # fmt: skip
def test_a_couplet_is_known_by_its_two_halves(text):
    report = check(text)
    assert (report.tune, report.faults) == ("对联", [])


def test_a_pasted_pattern_is_checked_with_its_rhymes_or_a_scheme():
    assert faults("白日依山尽，黄河入海流", tones="中仄平平仄，平平平仄平") == [("tone", 1, 2)]
    assert faults("海流，山天", tones="仄平韵，平平韵") == [("rhyme", 1, 1)]
    assert faults("海流，山天", tones="仄平，平平", rhyme_scheme="AA") == [("rhyme", 1, 1)]
