"""The editor: typing, undo, and the user's own words among the model's."""

import re

import pytest
from playwright.sync_api import expect

from mpengine import Form
from tests.lyrics.checker import check, rhyme_of
from tests.server.clients import call
from tests.server.conftest import serving_here
from tests.server.page.lyricist import POEM
from tests.support import eventually


def test_undo_and_redo_cover_typing_settings_kept_lines_and_the_model(user):
    def state():
        kept = user.settled().page.locator(".row.kept").count()
        return user.text, user.field("Line lengths").input_value(), kept

    states = [state()]
    for step in [
        lambda: user.field("Line lengths").fill("5,5"),
        user.write,
        lambda: (user.select(0, 0, 5), user.type("床前明月光")),
        lambda: (user.select(0), user.press("Keep")),
        lambda: user.write("Rewrite"),
    ]:
        step()
        states.append(state())
    assert len(set(states)) == len(states)

    user.reload()
    for earlier in reversed(states[:-1]):
        user.keys("Control+z")
        assert state() == earlier
    expect(user.button("Undo")).to_be_disabled()
    for later in states[1:]:
        user.press("Redo")
        assert state() == later


def test_lines_are_added_and_deleted_and_a_kept_one_keeps_its_lock(user):
    user.put(POEM)
    user.select(2)
    user.keys("Alt+k")
    user.select(0, 5)
    user.keys("Enter")
    user.type("我自己的一句")
    expect(user.labels("length")).to_have_text(["5", "6", "5", "5", "5"])
    expect(user.page.locator(".row.kept .words")).to_have_text("举头望明月")

    user.select(0, 0, 13)
    user.keys("Backspace")
    assert user.lines == POEM.split("\n")[1:]
    expect(user.page.locator(".row.kept .words")).to_have_text("举头望明月")
    user.select(1, 0, 6)
    user.keys("Backspace")
    expect(user.page.locator(".row.kept")).to_have_count(0)


def test_the_next_line_takes_its_own_letter_s_rhyme_and_none_follows_a_full_form(user):
    user.set_form("5,5,5,5", "ABAB")
    user.put("床前明月光\n春眠不觉晓\n疑是地上霜")
    user.press("Next line")
    assert {rhyme_of(line[-1]) for line in user.offered()} == {"遥条"}
    user.pick()
    check(user.text, [5] * 4, "ABAB")

    full = user.text
    user.press("Next line")
    expect(user.notice).to_contain_text("The form is full")
    expect(user.page.locator("#candidates")).to_be_hidden()
    assert user.text == full


def test_a_rewrite_follows_the_rhyme_that_is_shown(user):
    user.put("不破楼兰终不还\n万里长征人未还\n春风不度玉门关")  # 还 is huán here, not hái
    expect(user.labels("rhyme")).to_have_text(["言前"] * 3)
    user.select(2)
    user.press("This line")
    assert {rhyme_of(line[-1]) for line in user.offered()} == {"言前"}


def test_a_pasted_song_is_not_overridden_by_earlier_settings(user):
    user.set_form("7,7,7,7", "AAAA")
    user.start_from("A song")
    user.field("The song to imitate").fill("床前明月光\n疑是地上的霜\n举头望月")
    expect(user.fact("lengths")).to_have_text("5 6 4")
    expect(user.fact("scheme")).to_have_text("AAx")
    expect(user.page.get_by_label("Line lengths")).to_be_hidden()
    user.write()
    check(user.text, [5, 6, 4], "AAx")

    user.field("Acrostic").fill("新年")
    user.press("New")
    expect(user.field("Acrostic")).to_have_value("")


def test_the_opening_words_are_the_start_of_the_song(user):
    user.set_form("7,7", "AA")
    user.put("江南春色")
    assert user.write("Go on")[0].startswith("江南春色")
    check(user.text, [7, 7], "AA")


def test_stop_keeps_whole_lines_only_and_frees_the_server(user, bundled_server):
    user.paste(user.field("Line lengths"), "7," * 500)
    user.settled().press("Write")
    expect(user.editor).to_have_value(re.compile(r"\n.+\n."))
    user.press("Stop")
    assert 2 <= len(user.settled().lines) < 500
    check(user.text, [7] * len(user.lines))
    eventually(lambda: call(bundled_server, "/health")[1]["open_prompts"] == 0)


def test_a_rewrite_that_breaks_off_leaves_the_unreached_lines_as_they_were(user):
    user.put(POEM)
    user.answer_with("春江花月夜\n", "山水", is_cut=True)
    user.press("Rewrite")
    expect(user.notice).to_contain_text("needs the server")
    assert user.lines == ["春江花月夜", *POEM.split("\n")[1:]]


def test_a_click_on_a_line_that_is_still_to_come_goes_there(user):
    user.set_form("5,5,5,5")
    user.put("床前明月光")
    box = user.rows.nth(3).bounding_box()
    user.page.mouse.click(box["x"] + 100, box["y"] + box["height"] / 2)
    user.type("低头")
    expect(user.labels("length")).to_have_text(["5", "5", "5", "2/5"])


def test_markup_stays_text_wherever_it_is_shown(user):
    markup = "<img src=x onerror=alert(1)>"
    user.page.get_by_label("Title").fill(markup)
    user.put(f"{markup}\n床前明月光")
    user.select(0)
    user.press("Keep")
    assert user.write("Rewrite")[0] == markup
    user.start_from("A song")
    user.field("The song to imitate").fill(f"作词：{markup}\n{POEM}")
    expect(user.fact("passedOver")).to_contain_text("<img")
    user.field("Acrostic").fill(markup)
    expect(user.page.locator("#field-error")).to_contain_text("<img")
    assert user.songs() == [markup]
    expect(user.rows.first).to_contain_text(markup)
    assert user.page.locator("img").count() == 0


def test_a_composition_is_never_disturbed(visit, browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("only Chromium lets a test act as an input method")
    user = visit()
    user.put("床前")
    other_tab = visit()
    method = user.page.context.new_cdp_session(user.page)

    def compose(letters):
        caret = {"selectionStart": len(letters), "selectionEnd": len(letters)}
        method.send("Input.imeSetComposition", {"text": letters, **caret})

    user.page.bring_to_front()
    user.select(0, 2)
    compose("ming")
    user.editor.dispatch_event("keydown", {"key": "z", "ctrlKey": True, "isComposing": True})
    user.page.evaluate("addEventListener('storage', () => document.body.id = 'heard')")
    other_tab.page.get_by_label("Title").evaluate(
        "e => { e.value = '静夜思'; e.dispatchEvent(new Event('input')) }"
    )
    expect(user.page.locator("#heard")).to_be_attached()
    compose("ming'yue")
    assert user.text == "床前ming'yue"
    assert "ming" not in user.page.evaluate("JSON.stringify(localStorage)")

    method.send("Input.insertText", {"text": "明月"})
    assert user.text == "床前明月"
    expect(user.labels("length")).to_have_text(["4"])
    user.keys("Control+z")
    assert user.text in ("床前", "")  # the two edits may be close enough to be one step


def test_the_server_s_language_is_shown_and_marks_the_song_until_another_is_chosen(
    visit, bundled_server
):
    with serving_here(bundled_server.engine, "songci", form=Form(language="cantonese")) as server:
        user = visit(server=server)
        user.select(0)
        user.type("床前明月光")
        chosen = user.field("Sung in").locator("option:checked")
        expect(chosen).to_have_text("Cantonese")
        expect(user.rows.first).to_contain_text("ong")
        user.field("Sung in").select_option(label="Mandarin")
        expect(user.rows.first).to_contain_text("江阳")
        expect(chosen).to_have_text("Mandarin")
