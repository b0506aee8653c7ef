import json
import random

import pytest

from mpengine import Form, InputError, check
from mpengine.lyrics.check.report import _MESSAGES
from tests.lyrics.check.poems import CI

SONG = "月光照着小窗\n我想起了故乡\n走过多少路\n泪千行"


def faults(text, **form):
    return [(each.kind, each.phrase) for each in check(text, Form(**form)).faults]


@pytest.mark.parametrize(
    ("form", "found"),
    [
        ({"line_lengths": "6,6,5,3", "rhyme_scheme": "AAxA"}, []),
        ({"line_lengths": "6,6,4,3"}, [("length", 2)]),
        ({"line_lengths": "6,6,5,3,7"}, [("missing_phrase", 4)]),
        ({"rhyme_scheme": "AAAA"}, [("rhyme", 2)]),
        ({"rhyme_scheme": "AAxx", "rhyme": "u"}, [("rhyme", 0), ("rhyme", 1)]),
        ({"rhyme_scheme": "AAxx", "rhyme_depth": 2}, [("rhyme", 1)]),
        ({"acrostic": "月我走淚"}, []),
        ({"acrostic": "月你"}, [("fixed_character", 1)]),
        ({"include_words": "故鄉,大海", "ban_words": "多少"},
         [("missing_word", None), ("banned_word", 2)]),
        ({"template": "月光____\n____故乡\n_____\n雨__"}, [("fixed_character", 3)]),
        ({"like": "天上星星真亮\n地上花儿真香\n风吹过山谷\n水流长"}, []),
        ({"like": "天上星星真亮\n地上花儿真香\n风吹过山岗\n水流长"}, [("rhyme", 2)]),
    ],
)  # fmt: skip
def test_a_free_form_is_checked_in_mandarin(form, found):
    assert faults(SONG, **form) == found


def test_each_stanza_of_a_form_may_have_its_own_rhyme():
    assert not faults("小窗\n故乡\n\n远山\n蓝天", line_lengths="2,2", rhyme_scheme="AA")
    assert faults("小窗\n故乡\n\n远山\n蓝天", line_lengths="2,2", rhyme_scheme="AA", rhyme="ang")


def test_headings_time_tags_and_a_marked_title_are_not_lines():
    text = "《故乡》\n[主歌]\n[00:01.00]小窗\n[00:03.00]故乡\n副歌：\n月光"
    assert not faults(text, line_lengths="2,2,2", rhyme_scheme="A")


def test_a_line_too_many_does_not_spoil_those_after_it():
    text = SONG.replace("走过", "啊\n走过")
    assert faults(text, line_lengths="6,6,5,3", rhyme_scheme="AAxA") == [("extra_phrase", 2)]


def test_words_are_checked_against_cantonese_tones():
    assert not faults("人在世间", tones="0243")
    (fault,) = check("词：某某\n人在人间", Form(tones="0243")).faults
    assert (fault.kind, fault.offset) == ("melody", 7)


def test_sung_words_rhyme_where_they_would_be_written_to_and_only_on_request():
    text = "春天\n风光\n山花\n高山"
    assert not faults(text, tones="33,33,33,33")
    assert faults(text, tones="33,33,33,33", rhyme="光") == [("rhyme", 3)]


def test_a_report_is_plain_json_with_messages_in_both_languages():
    report = check(CI["浣溪沙"].replace("天气", "天晴")).to_json()
    assert json.loads(json.dumps(report)) == report
    (fault,) = [each for each in report["findings"] if each["severity"] == "fault"]
    assert (fault["message"], fault["message_zh"]) == ("晴 is 平, not 仄", "“晴”应仄，实为平")
    assert report["phrases"][1]["places"][3] == {
        "char": "晴", "offset": 11, "tones": ["平"], "wanted": "仄", "required": True,
        "verdict": "fault",
    }  # fmt: skip


def test_a_text_past_the_limit_is_refused():
    with pytest.raises(InputError, match="100,000"):
        check("春" * 100_001)


def test_any_text_gives_a_report_whose_offsets_are_right():
    forms = [
        Form(), Form(tune="如梦令"), Form(tune="七绝"), Form(couplet="风声雨声，入耳"),
        Form(line_lengths="3,5", rhyme_scheme="AA", rhyme_depth=2), Form(acrostic="春风"),
        Form(template="春_，__风"), Form(tones="0243"), Form(tones="平仄韵平仄叠"),
    ]  # fmt: skip
    rng = random.Random(0)
    for _ in range(600):
        text = "".join(
            rng.choices("春风花月夜还樂啊𠮷_□，。\n 《》（）[]a1\0", k=rng.randrange(50))
        )
        form = rng.choice(forms)
        report = check(text, form)
        assert all(each.kind in _MESSAGES and each.message_zh for each in report.findings)
        for place in (place for phrase in report.phrases for place in phrase.places):
            assert place.char in ("_", text[place.offset]), (text, form)
