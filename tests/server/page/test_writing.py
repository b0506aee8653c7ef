"""What a lyricist does, from the first idea to a file."""

import re
from xml.etree import ElementTree

import music21
from playwright.sync_api import expect

from tests.lyrics.checker import check, rhyme_of
from tests.server.page.lyricist import POEM

LRC = "[00:00.50]作词：某甲\n[00:01.00]长亭外 古道边\n[00:06.00]芳草碧连天\n[00:12.00]夕阳山外山\n"


def han_lines(text):
    return re.findall(r"[\u3400-\u9fff]+", text)


def midi_of(*parts):
    """Each part in tinyNotation."""
    score = music21.stream.Score([music21.converter.parse(f"tinyNotation: {p}") for p in parts])
    return music21.midi.translate.streamToMidiFile(score).writestr()


def test_a_song_is_written_kept_in_part_rewritten_and_exported(anywhere):
    user = anywhere
    user.field("What it is about").fill("故乡")
    user.set_form("7，7，5，5", "AAxA")
    user.field("Acrostic").fill("新年快乐")
    first = user.write()
    check(user.text, [7, 7, 5, 5], "AAxA", acrostic="新年快乐")
    expect(user.labels("length")).to_have_text(["7", "7", "5", "5"])
    expect(user.labels("rhyme").last).to_have_text(rhyme_of(first[3][-1]))

    user.select(1)
    user.press("Keep")
    user.rows.nth(2).locator(".margin").click()
    second = user.write("Rewrite")
    check(user.text, [7, 7, 5, 5], "AAxA", acrostic="新年快乐")
    assert second[1:3] == first[1:3]
    assert second != first

    user.page.get_by_label("Title").fill("乡思")
    user.reload()
    expect(user.page.locator(".row.kept")).to_have_count(2)
    assert user.export("Text") == ("乡思.txt", f"乡思\n\n{user.text}\n".encode())


def test_a_tune_is_found_by_another_name_and_marks_each_tone(anywhere):
    user = anywhere
    user.choose_tune("五言绝句")
    expect(user.fact("name")).to_have_text("五绝")
    expect(user.page.locator(".blank")).to_have_count(20)

    user.put("白日依山尽，\n黄河入海流。\n欲穷千里目，\n更上")
    first_line = user.rows.first.locator(".character")
    assert [each.get_attribute("data-tone") for each in first_line.all()] == list("仄仄平平仄")
    expect(user.labels("length").last).to_have_text("2/5")
    expect(user.labels("rhyme").last).to_have_text(user.labels("rhyme").nth(1).text_content())
    expect(user.page.locator("#mirror .fault")).to_have_count(0)

    user.put(user.text.replace("海", "江"))
    expect(user.page.locator(".character.fault")).to_have_text(["江"])
    expect(user.page.locator(".character.fault")).to_have_attribute("data-wanted", "仄")

    user.put(user.text.replace("江", "海"))
    *kept, last = user.write("Go on")
    assert kept == ["白日依山尽，", "黄河入海流。", "欲穷千里目，"]
    assert re.fullmatch("更上...。", last)
    expect(user.page.locator("#mirror .fault")).to_have_count(0)


def test_candidates_for_a_line_and_for_a_word_fit_their_place(anywhere):
    user = anywhere
    user.set_form("5,5,5,5", "AAxA")
    user.put(POEM)
    user.select(0)
    user.press("This line")
    for line in user.offered():  # the rhyme comes from the lines that follow
        check("\n".join([line, *user.lines[1:]]), [5] * 4, "AAxA", "江阳")
    user.pick()
    assert user.lines[0] != "床前明月光"

    before = user.lines
    user.select(2, 3, 5)
    user.press("This word")
    assert all(re.fullmatch("举头望..", line) for line in user.offered())
    user.pick()
    assert user.lines[2] != before[2]
    assert user.lines[:2] + user.lines[3:] == before[:2] + before[3:]


def test_characters_that_rhyme_are_looked_up_and_put_in(anywhere):
    user = anywhere
    user.set_form("5,5", "AA")
    user.put("床前明月光\n疑是地上")
    user.press("Rhymes")
    found = user.page.locator("#rhyme-list button")
    expect(found.filter(has_text="霜")).to_be_visible()
    assert set(found.all_text_contents()) & set("光乡方窗花风山心") == set("光乡方窗")
    found.filter(has_text="霜").click()
    assert user.text == "床前明月光\n疑是地上霜"
    expect(user.editor).to_be_focused()

    user.press("Rhymes")
    user.page.get_by_label("A character, a final").fill("花")
    expect(found.filter(has_text="家")).to_be_visible()


def test_a_pasted_song_lends_its_form_and_its_times(anywhere):
    user = anywhere
    user.start_from("A song")
    user.field("The song to imitate").fill(LRC)
    expect(user.fact("lengths")).to_have_text("3+3 5 5")
    expect(user.fact("passedOver")).to_contain_text("作词：某甲")
    user.press("Put its words in the editor")
    expect(user.editor).to_have_value("长亭外 古道边\n芳草碧连天\n夕阳山外山")

    lines = user.write("Rewrite")
    assert [list(map(len, line.split())) for line in lines] == [[3, 3], [5], [5]]
    name, content = user.export("LRC")
    assert name.endswith(".lrc")
    times = ["00:01.00", "00:06.00", "00:12.00"]
    assert re.findall(r"\[([\d:.]+)\](.+)", content.decode()) == list(
        zip(times, lines, strict=True)
    )


def test_words_are_set_to_a_melody_and_exported_as_a_score(user):
    tune = "4/4 c4 d e g a2 r2 g4 e d2 c2 r2"
    user.choose_melody("duet.mid", midi_of("4/4 e4 f g a g1", tune))
    expect(user.page.locator("#field-error")).to_contain_text("Choose the track")
    user.field("Track of the voice").select_option("2")
    expect(user.fact("track")).to_contain_text("9 notes")
    expect(user.fact("lengths")).to_have_text("5 4")
    user.put("春风")
    user.write("Go on")
    expect(user.page.locator(".character[data-tone]")).to_have_count(9)
    _, content = user.export("Score")
    sung = [each.text for each in ElementTree.fromstring(content).iterfind(".//lyric/text")]
    assert sung == list("".join(han_lines(user.text)))
    assert len(sung) == 9

    user.put("一二三四五六七八九十\n十一")
    user.press("Export")
    user.page.get_by_role("button", name="Score").click()
    expect(user.page.locator("#export-error")).to_contain_text("do not fit")


def test_a_line_of_a_chorus_changes_wherever_it_is_sung(user):
    user.start_from("Pop song")
    user.field("Structure").select_option("short")
    lines = user.settled().write()
    first, again = (row + 2 for row, line in enumerate(lines) if line == "[副歌]")
    assert lines[first] == lines[again]
    user.select(again)
    user.press("This line")
    user.pick()
    assert user.lines[first] == user.lines[again] != lines[first]
    assert sum(old != new for old, new in zip(lines, user.lines, strict=True)) == 2


def test_a_couplet_gets_its_second_line(user):
    user.start_from("Couplet")
    user.field("First line").fill("春风得意马蹄疾")
    user.settled().press("Next line")
    user.pick()
    expect(user.page.locator("#first-line")).to_have_text("春风得意马蹄疾")
    check(user.text, [7], ban="春风得意马蹄疾")


def test_a_theme_is_enough_to_start(user):
    user.field("What it is about").fill("秋夜")
    user.write()
    check(user.text, scheme="xAxAxAxA")


def test_an_instruction_tuned_model_writes_and_rewrites_a_song(visit, chat_server):
    user = visit(server=chat_server)
    user.field("What it is about").fill("春江")
    user.set_form("5,5,3", "AAx")
    first = user.write()
    check(user.text, [5, 5, 3], "AAx")
    user.select(1)
    user.press("This line")
    user.pick()
    check(user.text, [5, 5, 3], "AAx")
    assert user.lines[::2] == first[::2]
