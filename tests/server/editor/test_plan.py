"""Plans for writing, carried out by a stand-in for the model that fills each blank with 某."""

import random
import re

import pytest

from mpengine import Form
from mpengine.lyrics.variants import lay_out
from mpengine.server.editor.plan import Selection, plan
from mpengine.server.editor.reading import reading_of
from mpengine.server.editor.settings import read_settings
from mpengine.server.errors import HttpError

CHORUS = "长亭外 古道边\n芳草碧连天\n\n[副歌]\n长亭外 古道边"
FORMS = [
    {},
    {"rhyme": "ang"},
    {"rhyme_scheme": "AAxA"},
    {"line_lengths": "3,5,5", "acrostic": "春江"},
    {"tune": "如梦令"},
    {"tune": "五绝", "acrostic": "春江花月"},
    {"couplet": "风声雨声，声声入耳"},
    {"like": CHORUS},
    {"structure": "short"},
]
PIECES = [
    *"春江花月夜𠮷",
    "明月光",
    "\n",
    "\n",
    "，",
    " ",
    "_",
    "oh",
    "12",
    "🙂",
    "\n[副歌]\n",
    "男：",
]


def planned(action, text, kept=(), selected=(0, 0), **form):
    return plan(action, text, read_settings(form), kept, Selection.at(text, *selected))


def carried_out(answer):
    output = re.findall(r"[\u3400-\u9fff𠮷_]", answer["request"]["template"])
    fill = {index: char.replace("_", "某") for index, char in enumerate(output)}
    assert {type(part) for row in answer["frame"] for part in row["parts"]} <= {str, int}
    rows = ("".join(fill.get(part, part) for part in row["parts"]) for row in answer["frame"])
    return "\n".join(rows)


def written(*arguments, **options):
    return carried_out(planned(*arguments, **options))


def test_filling_finishes_each_line_and_adds_the_form_s_marks():
    assert written("fill", "白日\n\n欲_千里目！", tune="五绝") == (
        "白日某某某，\n某某某某某。\n欲某千里目！\n某某某某某。"
    )
    assert written("fill", "\n长亭", like=CHORUS).split("\n")[1] == "长亭某某某"
    assert (
        written("fill", "长亭", like=CHORUS) == "长亭某 某某某\n某某某某某\n\n[副歌]\n某某某 某某某"
    )


def test_the_model_is_shown_the_lines_after_the_one_that_it_writes():
    answer = planned("suggest", "床前明月光\n疑是地上霜", line_lengths="5,5", rhyme_scheme="AA")
    assert answer["request"]["template"].split() == ["_____", "疑是地上霜"]


def test_a_kept_line_stands_however_badly_it_fits():
    text = "oh 这一句实在太长了 baby\n床前明月光\n多出来的"
    assert written("rewrite", text, kept=[0], line_lengths="5,3") == (
        "oh 这一句实在太长了 baby\n某某某\n多出来的"
    )


def test_a_selection_is_counted_in_code_points():
    assert written("suggest", "𠮷🙂\n𠮷明月光", selected=(4, 6)) == "𠮷🙂\n𠮷某某光"


def test_a_repeat_changes_with_its_source_unless_it_is_kept():
    both = "某某某 某某某\n芳草碧连天\n\n[副歌]\n某某某 某某某"
    assert written("suggest", CHORUS, like=CHORUS) == both
    assert written("suggest", CHORUS, kept=[4], like=CHORUS).endswith("长亭外 古道边")


def test_a_free_song_goes_on_in_its_own_lengths_and_rhyme():
    request = planned("fill", "床前的明月光\n疑是霜")["request"]
    assert request["line_lengths"] == [6, 3, 6, 3]
    assert request["rhyme_scheme"] == "AAxA"
    assert written("next", "床前明月光\n\n") == "床前明月光\n\n某某某某某"


def test_words_that_the_song_has_are_not_asked_for_again():
    request = planned("fill", "床前明月光", line_lengths="5,5", include_words="明月,故乡")[
        "request"
    ]
    assert request["include_words"] == ["故乡"]


@pytest.mark.parametrize(
    ("action", "code"), [("fill", "form_full"), ("next", "form_full"), ("rewrite", "all_kept")]
)
def test_nothing_is_planned_where_there_is_nothing_to_write(action, code):
    with pytest.raises(HttpError) as refusal:
        planned(action, "床前明月光\n", kept=[0], line_lengths="5")
    assert refusal.value.code == code


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_any_text_gets_a_request_that_the_engine_takes_and_keeps_the_user_s_words(form):
    draw = random.Random(1)
    plans = 0
    for _ in range(60):
        text = "".join(draw.choices(PIECES, k=draw.randrange(1, 25)))
        rows = text.split("\n")
        kept = [index for index, row in enumerate(rows) if row and draw.random() < 0.3]
        action = draw.choice(["fill", "rewrite", "next", "suggest"])
        selected = sorted(draw.choices(range(len(text) + 1), k=2))
        assert len(reading_of(text, read_settings(form))["rows"]) == len(rows)
        try:
            answer = planned(action, text, kept, selected, **form)
        except HttpError:
            continue
        if answer["frame"] is None:
            continue
        plans += 1
        options = {name: value for name, value in answer["request"].items() if name != "prompt"}
        template = re.escape(options["template"].strip()).replace("_", ".")
        assert re.fullmatch(template, lay_out(Form(**options)).text()), text

        result = carried_out(answer)
        untouched = {"fill": range(len(rows)), "next": range(len(rows)), "rewrite": kept}
        for index in untouched.get(action, ()):
            own = ".*".join(map(re.escape, rows[index].replace("_", "")))
            assert re.search(own, result.split("\n")[index]), (action, text, result)
        if action == "fill" and ("tune" in form or "like" in form):
            assert reading_of(result, read_settings(form))["is_full"], (text, result)
    assert plans > 30
