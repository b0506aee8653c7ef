"""Several songs, kept in the browser."""

import json

import pytest
from playwright.sync_api import expect

from tests.server.page.lyricist import POEM
from tests.support import eventually

NO_FIELDS = dict.fromkeys(["opening", "line_lengths", "rhyme_scheme", "rhyme", "acrostic"], "")
FILL_STORAGE = """() => {
    for (let size = 1 << 22; size >= 1; size >>= 1) {
        try { localStorage.setItem(`filler ${size}`, "x".repeat(size)); } catch {}
    }
    try { while (true) localStorage["filler 4194304"] += "x"; } catch {}
}"""


def with_draft(user, **draft):
    """As the first page saved it."""
    user.page.evaluate("draft => localStorage.setItem('draft', draft)", json.dumps(draft))
    user.reload()


def test_songs_are_switched_deleted_and_restored(anywhere):
    user = anywhere
    user.put("床前明月光")
    user.press("New")
    user.put("白日依山尽")
    assert user.songs() == ["白日依山尽", "床前明月光"]

    user.press("Songs")
    user.press("Delete “白日依山尽”")
    expect(user.editor).to_have_value("床前明月光")
    user.page.get_by_text("Deleted").click()
    user.press("Restore")
    user.page.locator("#song-list .song", has_text="白日依山尽").click()
    user.reload()
    assert user.text == "白日依山尽"


def test_two_tabs_never_erase_each_other_s_work(visit):
    first, second = visit(), visit()
    first.put("床前明月光")
    second.put("白日依山尽")
    first.reload()
    second.reload()
    assert (first.text, second.text) == ("床前明月光", "白日依山尽")

    third = visit()  # on the newest song, which is the second tab's
    third.put("白日依山尽\n黄河入海流")
    expect(second.editor).to_have_value("白日依山尽\n黄河入海流")


def test_a_tab_that_missed_another_s_change_keeps_both_versions(visit):
    deaf = """for (const name of ["storage", "focus"])
        addEventListener(name, (event) => event.stopImmediatePropagation())"""
    first = visit(first=deaf)
    first.put("床前明月光")
    second = visit()
    second.put("白日依山尽")
    eventually(lambda: "白日" in first.page.evaluate("JSON.stringify(localStorage)"))
    first.put("春眠不觉晓")
    expect(first.notice).to_contain_text("Both versions")
    assert first.songs() == ["春眠不觉晓", "白日依山尽"]


def test_full_storage_is_told_and_caught_up_with(user):
    user.put("床前明月光")
    user.page.evaluate(FILL_STORAGE)
    user.put(POEM * 5)
    expect(user.page.locator("#unsaved")).to_be_visible()
    user.press("New")

    user.page.evaluate("localStorage.removeItem('filler 4194304')")
    user.put("白日依山尽")
    expect(user.page.locator("#unsaved")).to_be_hidden()
    user.reload()
    user.press("Songs")
    user.page.locator("#song-list .song", has_text="床前").click()
    assert user.text == POEM * 5


def test_the_page_works_with_storage_blocked(visit):
    blocked = """Object.defineProperty(window, "localStorage", {
        get() { throw new DOMException("blocked", "SecurityError") } })"""
    user = visit(first=blocked)
    user.put(POEM)
    expect(user.page.locator("#unsaved")).to_be_visible()
    expect(user.labels("length")).to_have_count(4)
    assert user.export("Text")[1].decode() == POEM + "\n"


def test_what_is_not_a_song_is_passed_over_and_left_alone(user):
    user.put(POEM)
    odd = {"mpengine.song.a": "{", "mpengine.song.b": "[1]", "draft": "3"}
    user.page.evaluate("odd => Object.assign(localStorage, odd)", odd)
    user.reload()
    assert user.songs() == ["床前明月光"]
    assert user.page.evaluate("({...localStorage})").items() >= odd.items()


def test_a_draft_of_the_first_page_opens_whole(user):
    fields = {
        "opening": "江南春色",
        "line_lengths": "5，5，5，5",
        "rhyme_scheme": "AAxA",
        "rhyme": "ang",
        "acrostic": "床疑举低",
        "like": "",
    }
    with_draft(user, language="zh", fields=fields, lines=POEM.split(), earlier=[[], ["白日依山尽"]])
    user.reload()
    assert user.text == POEM
    controls = {"theme": fields.pop("opening"), **fields}
    assert {name: user.page.locator(f"#{name}").input_value() for name in controls} == controls
    expect(user.page.locator("#mirror .fault")).to_have_count(0)
    user.press("撤销")
    assert user.text == "白日依山尽"
    user.press("English")
    assert len(user.songs()) == 1


@pytest.mark.parametrize(
    ("fields", "lines", "text"),
    [
        ({"opening": "江南"}, ["江南好，", "风景旧曾谙。"], "江南好，\n风景旧曾谙。"),
        ({"opening": "江南好"}, ["风景旧曾谙"], "江南好\n风景旧曾谙"),
        ({"like": POEM, "line_lengths": "7"}, ["白日依山尽"], "白日依山尽"),
    ],
    ids=["the song goes on from its opening", "it follows its opening", "it imitates another"],
)
def test_a_draft_s_opening_and_pasted_song_are_kept(user, fields, lines, text):
    with_draft(user, language="en", fields=NO_FIELDS | fields, lines=lines, earlier=[])
    assert user.text == text
    for name in fields.keys() - {"opening"}:
        expect(user.page.locator(f"#{name}")).to_have_value(fields[name])
