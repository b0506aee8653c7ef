"""The page in either language, on a phone, by keyboard alone, and when things go wrong."""

import re

import pytest
from playwright.sync_api import expect

from tests.server.conftest import serving_here
from tests.server.page.lyricist import PHONE, POEM, is_in_sight

KEY = "钥匙-1"
UNNAMED_CONTROL = re.compile(r"- (button|textbox|combobox|radio|dialog)\b(?! \")")
WORDS_OF = """async ([file, name]) => Object.entries((await import(`/js/words/${file}.js`))[name])
    .map(([key, value]) => [key, typeof value])"""


@pytest.fixture
def keyed_server(bundled_server):
    with serving_here(bundled_server.engine, "songci", api_key=KEY) as server:
        yield server


def test_an_error_is_in_the_page_s_language_beside_its_field(anywhere):
    user = anywhere
    user.press("中文")
    error = user.page.locator("#field-error > span")
    for label, value, words in [
        ("每句字数", "七,七", "1 到 200 的数字"),
        ("韵式（x 不押韵）", "1212", "请用字母写"),
        ("藏头", "abc", "只能是汉字"),
        ("韵脚", "xyz", "没有这个韵"),
    ]:
        field = user.field(label)
        field.fill(value)
        expect(field).to_have_attribute("aria-invalid", "true")
        expect(field.locator("..").locator(error)).to_contain_text(words)
        user.press("写一首")
        expect(field).to_be_focused()
        assert is_in_sight(error)
        field.fill("")
        expect(error).to_have_count(0)

    user.field("每句字数").fill("5,5,5")
    user.field("韵式（x 不押韵）").fill("AB")
    expect(error).to_contain_text("合不到一起")
    user.press("English")
    expect(error).to_contain_text("does not go with")
    user.choose_melody("notes.mid", b"not a melody")
    expect(user.page.locator("#melody")).to_have_attribute("aria-invalid", "true")
    expect(error).to_contain_text("No melody could be read")


def test_both_languages_have_every_word(user):
    assert user.page.evaluate(WORDS_OF, ["zh", "CHINESE"]) == user.page.evaluate(
        WORDS_OF, ["en", "ENGLISH"]
    )
    assert "undefined" not in user.page.content()


def test_with_the_server_down_marks_look_stale_and_nothing_is_lost(user):
    user.put(POEM)
    label = user.page.locator("#mirror .label").first
    expect(label).to_have_css("filter", "none")
    user.lose_server()
    user.editor.fill(POEM + "啊")
    expect(user.page.locator("#offline")).to_be_visible()
    expect(label).to_have_css("filter", re.compile(r"grayscale\(1\)"))
    user.press("Rewrite")
    expect(user.notice).to_contain_text("needs the server")
    assert user.export("Text")[1].decode() == POEM + "啊\n"

    user.page.unroute_all()
    expect(user.labels("length").last).to_have_text("6")
    expect(user.page.locator("#offline")).to_be_hidden()
    expect(label).to_have_css("filter", "none")


def test_a_server_with_a_key_asks_for_it(visit, keyed_server):
    user = visit(server=keyed_server, wait=False)
    user.page.get_by_label("needs its API key").fill("wrong")
    user.keys("Enter")
    user.page.get_by_label("API key is wrong").fill(KEY)
    user.keys("Enter")
    expect(user.editor).to_be_focused()
    user.put(POEM)
    expect(user.labels("length")).to_have_count(4)


def test_on_a_phone_long_lines_wrap_and_what_opens_is_in_sight(visit):
    user = visit(PHONE)
    long_line = "噫吁嚱危乎高哉，蜀道之难难于上青天！“蚕丛及鱼凫”，hello wonderful world 开国何茫然"
    user.put("\n".join([long_line, *POEM.split() * 5]))
    assert user.page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert user.rows.first.bounding_box()["height"] > 2 * user.rows.last.bounding_box()["height"]
    # The marks lie under their characters only if both copies of the text break alike.
    text_height = user.editor.evaluate(
        "e => { e.style.height = 0; const h = e.scrollHeight; e.style.height = ''; return h }"
    )
    assert abs(text_height - user.page.locator("#mirror").bounding_box()["height"]) < 2

    user.select(20)
    user.press("This line")
    user.offered()
    assert is_in_sight(user.candidates.first)
    assert is_in_sight(user.rows.nth(20).locator(".words"))
    user.press("Close")
    user.page.evaluate("scrollTo(0, 0)")
    user.answer_with(is_cut=True)
    user.press("Rewrite")
    expect(user.notice).to_contain_text("needs the server")
    assert is_in_sight(user.notice)


def test_the_keyboard_alone_does_everything_and_escape_gives_the_focus_back(user):
    def tab_to(name):
        target = user.button(name)
        for _ in range(40):
            if target.evaluate("e => e === document.activeElement"):
                return target
            user.keys("Tab")
        raise AssertionError(f"Tab never reaches {name}")

    def has_named_controls():
        return not UNNAMED_CONTROL.search(user.page.locator("body").aria_snapshot())

    for name in ("Songs", "Export"):
        opener = tab_to(name)
        user.keys("Enter")
        expect(user.page.get_by_role("dialog", name=name)).to_be_visible()
        assert has_named_controls()
        user.keys("Escape")
        expect(opener).to_be_focused()

    user.keys("Tab", "Tab", "Tab", "ArrowRight", "Tab")
    user.type("wujue")
    expect(user.page.get_by_role("option", selected=True).first).to_contain_text("五绝")
    user.keys("Escape")
    expect(user.page.get_by_role("listbox")).to_be_hidden()
    user.type("五绝")
    user.keys("Enter")

    write = tab_to("Write").element_handle()
    user.keys("Enter")
    user.settled()
    assert write.evaluate("e => e === document.activeElement")
    written = user.lines

    user.keys("Shift+Tab", "Control+Home")
    for shortcut, name in [("Alt+l", "Characters that rhyme"), ("Control+Enter", "Candidates")]:
        user.keys(shortcut)
        expect(user.page.get_by_role("dialog", name=name)).to_be_visible()
        assert has_named_controls()
        user.keys("Escape")
        expect(user.page.get_by_role("dialog")).to_have_count(0)
        expect(user.editor).to_be_focused()

    user.keys("Control+Enter")
    offered = user.offered()
    user.keys("ArrowDown", "Enter")
    assert user.lines == [offered[:2][-1], *written[1:]]
    expect(user.editor).to_be_focused()
    expect(user.page.locator("#line-status")).to_contain_text("Line 1 · length 5")


def test_colours_follow_the_system_until_they_are_switched(user):
    def is_dark():
        colour = user.page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    assert not is_dark()
    user.press("Switch between light and dark")
    user.reload()
    assert is_dark()
