import json
import random
import re

import pylrc
import pytest

from mpengine import Form, InputError, render
from mpengine.lyrics.songs import STRUCTURES, expand_template, formats_of, read_song, song_patterns

SONG = """\
[ti:送别]
[00:00.00]作词：某甲
【主歌】
[00:10.00]长亭外，古道边
[00:16.00]芳草碧连天

[00:22.50]晚风拂柳笛声残
[间奏]
副歌：
[00:30.00][00:50.125]夕阳山外山！
[00:40.00]天之涯 古道边
"""


def spelled_out(form):
    """The pattern as a text, in which each phrase has a letter of its own unless it is an echo."""
    [pattern] = song_patterns(form)
    texts = []
    for phrase in pattern.phrases:
        own = chr(ord("a") + len(texts)) * phrase.length
        texts.append(texts[phrase.echoes[0].source] if phrase.echoes else own)
    parts = (text + phrase.separator for text, phrase in zip(texts, pattern.phrases, strict=True))
    return pattern.opening + "".join(parts)


def test_a_song_lends_its_stanzas_headings_pauses_and_repeats():
    expected = "[主歌]\naaa bbb\nccccc\n\nddddddd\n\n[间奏]\n\n[副歌]\neeeee\nfff bbb\neeeee"
    assert spelled_out(Form(like=SONG)) == expected


def test_a_phrase_does_not_rhyme_by_being_repeated():
    [pattern] = song_patterns(Form(like="白日依山尽\n黄河入海流\n白日依山尽\n更上一层楼"))
    assert [phrase.letter for phrase in pattern.phrases] == [None, "A", None, "A"]
    assert pattern.names == ("歌词",)


def test_a_cantonese_song_is_read_for_its_cantonese_rhymes():
    def letters(language):
        [pattern] = song_patterns(Form(like="我的心\n日日新\n到如今", language=language))
        return [phrase.letter for phrase in pattern.phrases]

    assert (letters("mandarin"), letters("cantonese")) == (["A"] * 3, ["A", None, "A"])


def test_a_heading_alone_repeats_its_section_in_a_song():
    song = "[副歌]\n长亭外\n[主歌]\n芳草\n[副歌]"
    assert spelled_out(Form(like=song)) == "[副歌]\naaa\n\n[主歌]\nbb\n\n[副歌]\naaa"


@pytest.mark.parametrize("name", STRUCTURES)
def test_a_preset_has_a_chorus_that_comes_back_and_verses_that_do_not(name):
    text = spelled_out(Form(structure=name))
    assert text == spelled_out(Form(structure=STRUCTURES[name].chinese_name))
    stanzas = [stanza.partition("\n") for stanza in text.split("\n\n")]
    choruses = [lines for heading, _, lines in stanzas if heading == "[副歌]"]
    verses = [lines for heading, _, lines in stanzas if heading.startswith("[主歌")]
    assert len(choruses) > len(set(choruses)) == 1
    assert len(verses) == len(set(verses)) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": "sonnet"}, r"none of pop \(流行\)"),
        ({"structure": "pop", "like": SONG}, "structure or like, not both"),
        ({"melody_track": "1"}, "needs a melody"),
    ],
)
def test_options_that_cannot_be_met_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        song_patterns(Form(**options))


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("[副歌]\n春__\n___\n\n____\n[副歌]", "[副歌]\n春__\n___\n\n____\n[副歌]\n春__\n___"),
        ("Chorus:\n__\n[CHORUS] x2\n\n_", "Chorus:\n__\n[CHORUS] x2\n__\n__\n\n_"),
        ("[副歌]\n\n__\n\n[副歌]\n\n___\n\n[副歌]", "[副歌]\n\n__\n\n[副歌]\n\n___\n\n[副歌]\n___"),
        ("[副歌]\n__\n[间奏]\n[副歌]\n___", "[副歌]\n__\n[间奏]\n[副歌]\n___"),
    ],
)
def test_a_heading_alone_repeats_its_section_in_a_template(template, expected):
    text, copies = expand_template(template)
    assert text == expected
    assert sum(length + 1 for _, length, _ in copies) == len(expected) - len(template)
    for start, length, source in copies:
        assert source < start
        assert text[start : start + length] == text[source : source + length]


def test_a_templates_repeats_cannot_blow_it_up():
    with pytest.raises(InputError, match="far too long"):
        expand_template("[副歌]\n" + "____\n" * 500 + "[副歌] x99\n" * 500)


def test_lrc_has_the_times_of_the_source_and_an_independent_reader_agrees():
    verse = "[主歌]\n一二三 四五六\n七八九十百\n\n千万亿东西南北"
    text = verse + "\n\n[间奏]\n\n[副歌]\n金木水火土\n上中下 四五六\n金木水火土"
    lrc = render(text, Form(like=SONG, theme="毕[业]"), "lrc").decode()
    parsed = pylrc.parse(lrc)
    lines = [line for line in text.split("\n") if line and not line.startswith("[")]
    assert [line.text for line in parsed] == lines
    assert [line.time for line in parsed] == [10, 16, 22.5, 30, 40, 50.125]
    assert parsed.title == "毕 业"


def test_a_line_that_a_repeat_mark_asks_for_gets_a_time_in_order():
    song = "[00:10.00]长亭外 ×2\n[00:13.00]古道边\n[00:18.00]芳草\n[00:23.00]碧连天 ×2"
    lrc = render("一二三\n一二三\n四五六\n七八\n九十百\n九十百", Form(like=song), "lrc").decode()
    assert [line.time for line in pylrc.parse(lrc)] == [10, 11.5, 13, 18, 23, 28]


def test_a_timed_template_lends_its_times():
    form = Form(template="[00:00.00]作词：某甲\n[00:05.00]长亭__\n[00:09.00]___")
    assert (
        render("长亭一二\n三四五", form, "lrc").decode() == "[00:05.00]长亭一二\n[00:09.00]三四五\n"
    )


def test_random_songs_are_written_as_lrc_and_read_back_whole():
    def phrase(draw):
        return "".join(draw.choices("长亭外古道边芳草碧连天晚风拂柳", k=draw.randint(2, 6)))

    for seed in range(200):
        draw = random.Random(seed)
        time = 2000
        source_rows = []
        stanzas = []
        for _ in range(draw.randint(1, 4)):
            heading = draw.choice([None, "副歌", "Verse 2", "Bridge"])
            source_rows += [f"[{heading}]"] if heading else []
            lines = []
            for _ in range(draw.randint(2, 4)):
                time += draw.randint(1000, 400_000)
                start = time
                source_rows.append(f"[{time // 60000}:{time % 60000 / 1000:06.3f}]啦啦")
                lines.append((start, " ".join(phrase(draw) for _ in range(draw.randint(1, 3)))))
            time += 500
            source_rows.append(draw.choice(["", f"[{time // 60000}:{time % 60000 / 1000:06.3f}]"]))
            stanzas.append((heading, lines))
        text = "\n\n".join(
            "\n".join([f"[{heading}]"] * bool(heading) + [line for _, line in lines])
            for heading, lines in stanzas
        )
        source = "\n".join(source_rows)
        song = read_song(render(text, Form(like=source), "lrc").decode())
        read = [(s.heading, [(line.start, line.text) for line in s.lines]) for s in song.stanzas]
        assert read == stanzas
        assert [line.end for line in song.lines()] == [s.end for s in read_song(source).lines()]


def test_the_files_that_players_save_give_lrc_with_their_times(data):
    timed = [
        path for path in (data / "songs").glob("*.lrc") if re.search(r"\[\d", path.read_text())
    ]
    assert len(timed) > 10
    for path in timed:
        source = read_song(path.read_text()).lines()
        text = "\n".join(chr(0x4E00 + index) * 3 for index in range(len(source)))
        lrc = render(text, Form(like=path.read_text()), "lrc").decode()
        times = [round(1000 * line.time) for line in pylrc.parse(lrc) if line.text]
        assert times == sorted(set(times))
        assert all(line.start in (time, None) for line, time in zip(source, times, strict=True))


def test_json_has_the_stanzas_of_any_text():
    song = json.loads(render("[副歌]\n一二 三\n\nHello there", format="json"))
    read = [(s["heading"], [line["text"] for line in s["lines"]]) for s in song["stanzas"]]
    assert read == [("副歌", ["一二 三"]), (None, ["Hello there"])]


def test_a_format_that_the_form_cannot_give_is_refused():
    assert formats_of(Form(like="长亭外")) == ["text", "json"]
    assert formats_of(Form(like=SONG)) == ["text", "lrc", "json"]
    with pytest.raises(InputError, match="midi needs a melody"):
        render("长亭外", Form(like=SONG), "midi")
