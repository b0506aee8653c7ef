import json
import random

import pytest

from mpengine import Form, InputError
from mpengine.lyrics.songs import expand_template, read_song
from mpengine.lyrics.variants import lay_out
from mpengine.options import MOST_SONG_CHARACTERS

A, B, C, D = SUNG = ["长亭外古道边", "芳草碧连天", "晚风拂柳笛声残", "夕阳山外山"]
PLAIN = "\n".join(SUNG)
LRC = "\n".join(f"[00:{10 + 5 * i}.00]{line}" for i, line in enumerate(SUNG))


def each(pattern):
    """The song, with each line put into the pattern. Its time `s` is in seconds."""
    return "\n".join(pattern.format(line, n=i + 1, s=10 + 5 * i) for i, line in enumerate(SUNG))


def by_word(line_tag, word):
    return "\n".join(
        line_tag.format(s=10 + 10 * i)
        + "".join(word.format(char, s=10 + 10 * i + j, j=j) for j, char in enumerate(line))
        for i, line in enumerate(SUNG)
    )


def lengths(song):
    return [len(run.slots) for run in lay_out(Form(like=song)).lines]


def texts(song):
    return [line.text for line in read_song(song).lines()]


def test_the_files_that_players_save_give_their_sung_syllables(data):
    expected = json.loads((data / "songs" / "expected.json").read_text())
    assert len(expected) >= 16
    assert {name: lengths((data / "songs" / name).read_text()) for name in expected} == expected


WORD_TIMED = {
    "square tags": by_word("", "[00:{s}.00]{}"),
    "angle tags": by_word("[00:{s}.00]", "<00:{s}.00>{}"),
    "spaced angle tags": by_word("[00:{s}.00]", " <00:{s}.00> {}"),
    "qrc": by_word("[{s}000,7000]", "{}({s}000,1000)"),
    "yrc": by_word("[{s}000,7000]", "({s}000,1000,0){}"),
    "krc": by_word("[{s}000,7000]", "<{j}000,1000,0>{}"),
}
SHAPES = WORD_TIMED | {
    "end times": each("[00:{s}.00]{}[00:{s}.90]"),
    "other clocks": f"[0:10]{A}\n［00：15.5］{B}\n[00:20:25]{C}\n[00:00:25.125]{D}",
    "no line breaks": LRC.replace("\n", ""),
    "escaped line breaks": LRC.replace("\n", "\\n"),
    "times never set": each("[00:00.00]{}"),
    "subtitles": each("{n}\n00:00:{s},000 --> 00:00:{s},900\n{}\n"),
    "webvtt": "WEBVTT\n\n" + each("00:{s}.000 --> 00:{s}.900 line:0\n{}\n"),
    "qrc in xml": '<?xml version="1.0"?>\n<QrcInfos>\n'
    + '<Lyric_1 LyricType="1" LyricContent="[ti:送别]\n'
    + WORD_TIMED["qrc"]
    + '\n"/>\n</QrcInfos>',
    "headers on a line": f"[ti:送别 [Live]][ar:某甲][by:]\n{LRC}",
    "title and artist": f"[00:00.00]送别 - 某甲\n{LRC}",
    "title as its tag": f"[ti:送别]\n[00:00.10]送别\n{LRC}",
    "title above credits": f"送别\n某甲\n作词：李叔同\n{PLAIN}",
    "title and artist as tags": f"[ti:送别][ar:某甲]\n[00:00.00]送别\n[00:03.00]某甲\n{LRC}",
    "title with a bare dash": f"[00:00.00]送别-某甲\n{LRC}",
    "title in marks": f"《送别》\n{PLAIN}",
    "title apart": f"送别\n\n{PLAIN}",
    "title in markdown": f"# 送别\n**[Verse 1]**\n{A}\n{B}\n## 副歌\n{C}\n{D}",
    "poet": f"送别\n【唐】某甲\n{PLAIN}",
    "credits": f"词/曲：某甲\n马头：某乙\n混音 Mixing : Bob\n"
    f"Lyrics by Ann\n作曲 某丙\n{PLAIN}\nOP：某社\n某职：某丁",
    "json credits": '{"t":0,"c":[{"tx":"作词: "},{"tx":"某甲","li":"http://a"}]}\n' + LRC,
    "notices": f"{PLAIN}\n【未经授权 不得翻唱】\n更多歌词 www.example.com\n--End--",
    "duet": f"（男）{A}\n女：\n{B}\n【合】{C}\nM: {D}",
    "duet by name": f"[ar:某甲/某乙]\n某甲：{A}\n某乙：{B}\n{C}\n{D}",
    "duet by surname": f"(甲某){A}\n(乙某){B}\n(甲某){C}\n(乙某){D}",
    "directions": f"{A}\n（间奏 16秒）\n(男女合唱){B}\n☆Music☆\n{C}\n{D}",
    "translations in brackets": each("{} (so the song goes)"),
    "headings": f"Verse 1:\n{A}\n(间奏)\n{B}\n[Chorus: 某甲]\n{C}\n桥段：{D}\n[Outro]",
    "translations": each("[00:{s}.00]{}\n[00:{s}.00]这是第{n}句的译文"),
    "translations at the end": LRC + "\n" + each("[00:{s}.00]this is line {n}"),
    "translated from korean": each("[00:{s}.00]사랑해요\n[00:{s}.00]{}\n[00:{s}.00]saranghaeyo"),
    "one translation": f"{LRC}\n[00:15.00]green grass",
    "pinyin above": each("cháng tíng wài\n{}"),
    "pinyin within": PLAIN.replace("亭", "亭(tíng)"),
    "chords": f"C  G7  Am\n{A}\n[F]芳草[C/E]碧连天\n{C}\n{D}",
    "numbered": each("{n}. {}"),
    "html": "<p>" + "<br/>".join(SUNG) + "&nbsp;</p>",
    "spaced out": "\n".join(map(" ".join, SUNG)),
    "invisible marks": "\ufeff" + PLAIN.replace("草", "草\u200b").replace("山", "⼭") + "\r\n\x1a",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_song_gives_the_same_lines_in_every_shape(shape):
    assert lengths(SHAPES[shape]) == [6, 5, 7, 5]
    assert texts(SHAPES[shape]) == SUNG


@pytest.mark.parametrize(
    "line",
    [
        "妈妈说：别怕",
        "亲爱的：你好吗",
        "答案：在风中",
        "我弹着吉他：一个人",
        "未经许可 闯进我心里",
        "重复",
        "重复着昨天",
        "副歌还没唱完",
        "作曲的人睡了",
        "（啦啦啦）",
        "1、2、3 走",
        "12:30的列车",
        "唐朝的月亮",
        "A little love",
        "Bridge over the river",
    ],
)
@pytest.mark.parametrize("place", [0, 2, 4])
def test_a_sung_line_that_looks_like_something_else_is_kept(line, place):
    lines = [*SUNG[:place], line, *SUNG[place:]]
    assert texts("\n".join(["作词：某甲", *lines])) == lines
    assert texts("\n".join(lines)) == lines


@pytest.mark.parametrize(
    ("song", "expected"),
    [
        (f"[ti:{A}]\n{LRC}", SUNG),
        (f"[ti:{B}]\n[00:00.00]{B}\n[00:04.00]{D}", [B, D]),
        (f"{B}\n{D}\n词：某甲\n{PLAIN}", [B, D, *SUNG]),
        (f"[00:08.00]你走 - 我留\n{LRC}", ["你走 - 我留", *SUNG]),
        (f"{B}\n\n{D}\n{C}", [B, D, C]),
        (f"送别\n\n{PLAIN}\n送别", ["送别", *SUNG, "送别"]),
        ("\n\n".join(SUNG), SUNG),
        (LRC.replace("15.00", "10.00"), SUNG),
        (f"[00:10.00]男：{A}\n[00:10.00]女：{B}", [A, B]),
        (f"{LRC}\n[00:30.00]Goodbye\n[00:30.00]再见", [*SUNG, "Goodbye"]),
    ],
    ids=[
        "title",
        "first line",
        "couplet",
        "dash",
        "apart",
        "hook",
        "spaced",
        "slip",
        "two voices",
        "english",
    ],
)
def test_a_line_is_not_dropped_on_weak_evidence(song, expected):
    assert texts(song) == expected


@pytest.mark.parametrize(
    ("song", "expected"),
    [
        (f"{A}\n＊{B}\n{C}＊\n{D}\n（重复＊）", [A, B, C, D, B, C]),
        (f"*{A}\n\n#{B}\n{C}\n\n{D}\nRepeat ＊,＃", [A, B, C, D, A, B, C]),
        (f"※\n{A}\n{B}\n\n{C}\n※", [A, B, C, A, B]),
        (f"{A}\n[副歌]\n{B}\n{C}\n\n重复副歌两遍", [A, B, C, B, C, B, C]),
        (f"副歌：{A}\n（副歌重复两次）", [A, A, A]),
        (f"[Chorus x2]\n{A}\n{B}\n[Verse]\n{C}", [A, B, A, B, C]),
        (f"{A} ×3\n{B}（重复）", [A, A, A, B, B]),
        (f"{A}\n\n{B}\n{C}\n(x2)", [A, B, C, B, C]),
        (f"{A}\n{B}\nRepeat *", [A, B]),
        (f"[00:30.00][00:10.00]{A}\n[00:20.00]{B}", [A, B, A]),
    ],
)
def test_repeats_are_written_out(song, expected):
    assert texts(song) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("今夜 lonely 的 radio", [8]),
        ("说声goodbye, my love 别回头", [4, 5]),
        ("I don't wanna say 再见 我的爱", [7, 3]),
        ("ＤＪ在KTV说OK", [9]),
        ("这 little table isn't going", [9]),
        ("2008年的第1场雪", [len("二零零八年的第一场雪")]),
        ("我们 17 岁", [len("我们十七岁")]),
        ("365天，20年，105度", [len("三百六十五天"), len("二十年"), len("一百零五度")]),
        ("10,000里，100%", [len("一万里"), len("百分之一百")]),
        ("说520，3.14，12:30", [len("说五二零"), len("三点一四"), len("十二点三十")]),
        ("说さよなら，人々", [5, 2]),
        ("女：18 岁那年", [len("十八岁那年")]),
        ("长亭外（长亭外）", [3, 3]),
        ("男：长亭外 女：古道边", [3, 3]),
    ],
)
def test_english_and_numbers_count_by_their_sung_syllables(line, expected):
    assert lengths(line) == expected


def test_a_poem_is_read_without_its_title_and_poet():
    poem = f"送别\n某甲\n{A}，{B}。\n{C}，{D}。"
    assert read_song(poem).title == "送别"
    assert lengths(poem) == [6, 5, 7, 5]


def test_a_line_that_ends_in_english_takes_no_rhyme():
    runs = lay_out(Form(like="我的远方\n我的远方baby\n不散场")).lines
    assert [run.letter for run in runs] == ["A", None, "A"]


def test_a_song_keeps_what_is_around_its_lines():
    song = read_song(
        f"[ti:送别][offset:+500]\n[00:00.60]作词：李叔同\n[00:09.00]【主歌】\n[00:10.00]男：{A}[00:13.00]\n"
        f"[00:10.00]By the old road\n[00:15.00]{B}\n[00:18.00]\n[00:20.00][01:20.00]女：{C}"
    )
    assert song.title == "送别"
    assert song.credits == (("作词", "李叔同"),)
    assert [(stanza.heading, len(stanza.lines)) for stanza in song.stanzas] == [
        ("主歌", 2),
        (None, 2),
    ]
    assert [(line.start, line.end, line.singer) for line in song.lines()] == [
        (9500, 12500, "男"),
        (14500, 17500, "男"),
        (19500, None, "女"),
        (79500, None, "女"),
    ]
    assert song.lines()[0].translation == "By the old road"
    assert [reason for reason, _ in song.passed_over] == ["credit", "translation"]


@pytest.mark.parametrize("dialect", WORD_TIMED)
def test_word_times_are_kept_in_every_dialect(dialect):
    words = read_song("[offset:-100]\n" + WORD_TIMED[dialect]).lines()[1].words
    assert [word.text for word in words] == list(B)
    assert [word.start for word in words] == [20100, 21100, 22100, 23100, 24100]
    assert words[0].end == 21100


def test_a_pause_between_timed_words_is_kept_and_a_singers_mark_is_not():
    [line] = read_song("[00:01.00]男：<00:02.00>长亭<00:03.00>外 <00:04.00>古道边").lines()
    assert line.text == "长亭外 古道边"
    assert [word.text for word in line.words] == ["长亭", "外", "古道边"]


@pytest.mark.parametrize("shape", [*WORD_TIMED, "end times", "title and artist", "translations"])
def test_a_template_is_cleaned_as_a_song_is(shape):
    assert expand_template(SHAPES[shape].replace("芳", "＿")).text == PLAIN.replace("芳", "_")


def test_a_typed_template_keeps_every_row():
    template = "《送别》\n作词：某甲\n\n[副歌]\n男：___ baby ×2"
    assert expand_template(template).text == template


def test_random_songs_are_read_back_whole():
    for seed in range(200):
        rng = random.Random(seed)
        lines = [
            " ".join(
                "".join(rng.choices(A + C, k=rng.randint(2, 6))) for _ in range(rng.randint(1, 2))
            )
            for _ in range(rng.randint(1, 6))
        ]
        times = sorted(rng.sample(range(2000, 400_000, 10), rng.randint(1, 12)))
        sung = [(time, rng.choice(lines)) for time in times]
        offset = rng.randint(-999, 999)
        rows = [f"[offset:{offset}]", "[00:00.00]作曲：某甲"]
        for line in dict.fromkeys(lines):
            shown = [time + offset for time, text in sung if text == line]
            rng.shuffle(shown)
            if shown:
                tags = "".join(f"[{t // 60000:02}:{t % 60000 / 1000:06.3f}]" for t in shown)
                rows.append(tags + rng.choice(["", " ", "合："]) + line)
        rng.shuffle(rows)
        song = read_song(rng.choice(["\n", "\r\n", "\r"]).join(rows))
        assert [(line.start, line.text) for line in song.lines()] == sung


def test_a_damaged_file_is_read_or_refused():
    pieces = [
        *"[]<>()（）【】:：*＊#_ \n\n-.,0x《》",
        "[00:01.00]",
        "(1,2)",
        "<1,2,0>",
        "重复",
        '{"t":',
    ]
    outcomes = set()
    for seed in range(1500):
        rng = random.Random(seed)
        text = rng.choice(list(SHAPES.values()))
        for _ in range(rng.randint(1, 12)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 0, 1, 30]) :]
        for option in ("like", "template"):
            try:
                assert all(run.slots for run in lay_out(Form(**{option: text})).lines)
                outcomes.add((option, "read"))
            except InputError:
                outcomes.add((option, "refused"))
    assert len(outcomes) == 4


@pytest.mark.parametrize(
    "unit",
    [
        "[", "[a:", "[00:01.00]", "<00:01.00>", "(1,2)", "1", "1,", "a", "a'", "C ", "：", "の",
        "未经", "男：啊\n", "作词：啊\n", "啊\n\n", "*啊\n(x2)\n", "[00:01.00]啊\n",
        '{"c":', "<p ", "词/",
    ],
)  # fmt: skip
def test_a_hostile_file_at_the_size_limit_is_refused(unit):
    """Its last line is too long, which only shows once all the rest has been read."""
    opening = "[0,1]" if unit == "(1,2)" else ""
    text = opening + unit * ((MOST_SONG_CHARACTERS - 300) // len(unit)) + "\n" + "啊" * 201
    with pytest.raises(InputError):
        lay_out(Form(like=text))


@pytest.mark.parametrize(
    "song",
    ["[00:01.00]" * 5000 + "啊" * 50_000, "*" + "啊\n" * 20_000 + "Repeat * x99\n" * 3000],
    ids=["tags", "marks"],
)
def test_repeats_cannot_blow_a_song_up(song):
    with pytest.raises(InputError, match="repeats"):
        read_song(song)
