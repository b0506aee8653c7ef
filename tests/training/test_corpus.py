"""Training data as people have it."""

import bz2
import gzip
import json
import lzma
import os
import random
import sys
import textwrap
import zipfile

import pytest

from mpengine import InputError
from mpengine.lyrics.script import to_traditional
from mpengine.lyrics.songs import read_song
from mpengine.training.corpus import Document, read_corpus, read_documents
from tests.support import run

HAN = [
    bytes([high, low]).decode("gb2312") for high in range(0xB0, 0xB8) for low in range(0xA1, 0xFF)
]
SONG = "[主歌]\n白日依山尽\n黄河入海流\n\n[副歌]\n欲穷千里目 oh baby\n更上一层楼"
LRC = """\
[ti:登鹳雀楼]
[00:01.00]作词：王之涣
[00:09.00][主歌]
[00:10.00]白日依山尽
[00:10.00]The sun sets behind the hills
[00:15.00]黄河入海流
[00:19.00][副歌]
[00:20.00]欲穷千里目 oh baby
[00:25.00]更上一层楼
"""
NOVEL = (
    "第一章 回家\n\n"
    + "　　他推开那扇很久没有人动过的木门，看见院子里的桂花已经落了一地。\n\n老王：“你回来了？”\n\n"
    * 200
).strip()


def verse(seed, lines=4, end=""):
    rng = random.Random(seed)
    return "\n".join("".join(rng.choices(HAN, k=7)) + end for _ in range(lines))


def stanzas(seed):
    return "\n\n".join(verse(f"{seed} {stanza}") for stanza in range(3))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture
def read(tmp_path):
    return lambda name, content, **options: read_corpus(
        [write(tmp_path, {name: content}) / name], **options
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_a_song_keeps_its_lines_and_headings_and_loses_the_rest(read, encoding):
    expected = [Document(SONG, "登鹳雀楼")]
    assert read("1.lrc", LRC.replace("\n", "\r\n").encode(encoding)).documents == expected
    assert (
        read("2.txt", f"《登鹳雀楼》\n作词：王之涣\n\n{SONG}\n".encode(encoding)).documents
        == expected
    )


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("登楼.txt", "登楼"),
        ("03. 某甲 - 登楼 (Live).txt", "登楼"),
        ("千里-某甲.TXT", "千里"),
        ("登楼歌词 - 副本.txt", "登楼"),
        ("Oh Baby.txt", "Oh Baby"),
        ("song_012.txt", ""),
        ("歌曲12.txt", ""),
        ("新建文本文档 (2).txt", ""),
        (os.fsdecode("登楼.txt".encode("gbk")), ""),
    ],
    ids=range(9),
)
def test_a_song_with_no_title_takes_one_from_its_files_name(read, name, title):
    assert read(name, SONG).documents == [Document(SONG, title)]


def test_a_first_line_that_is_the_files_name_is_dropped_unless_it_is_sung(read):
    assert read("登楼.txt", f"登楼\n{verse(0)}").documents == [Document(verse(0), "登楼")]
    assert read(f"{verse(0)[:7]}.txt", verse(0)).documents[0].text == verse(0)


def test_a_folder_is_read_in_order_with_an_account_of_the_rest(tmp_path):
    write(tmp_path, {
        "b/deep/2.txt": verse(2), "a.lrc": LRC, "c.txt.gz": gzip.compress(verse(3).encode()),
        ".git/HEAD.txt": verse(4), "._a.lrc": b"\0\5", "__MACOSX/a.txt": verse(5), "Thumbs.db": "",
        "cover.jpg": b"\xff\xd8", "a.mp3": b"ID3", "words.docx": b"PK", "README.md": verse(6),
        "empty.txt": "\n", "silent.lrc": "[00:01.00]纯音乐，请欣赏", "noise.txt": bytes(range(256)),
        "my-model/config.json": "{}", "my-model/vocab.txt": verse(7), "cut.txt.xz": b"\xfd7zXZ",
    })  # fmt: skip
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.txt").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.txt")
    corpus = read_corpus([tmp_path, tmp_path / "a.lrc"])
    assert [document.text for document in corpus.documents] == [SONG, verse(2), verse(3)]
    reasons = {os.path.basename(place): reason for place, reason in corpus.skipped}
    expected = {
        "README.md": "a note", "a.mp3": "not a .txt", "cover.jpg": "not a .txt",
        "cut.txt.xz": "unpacked", "empty.txt": "no words", "gone.txt": "No such file",
        "my-model": "a model's folder", "noise.txt": "--encoding", "silent.lrc": "no words",
        "words.docx": "save it as plain text",
    }  # fmt: skip
    assert reasons.keys() == expected.keys()
    assert all(expected[name] in reason for name, reason in reasons.items())
    summary, commonest, *_ = corpus.report()
    assert summary == f"read 3 documents ({len(SONG) + 62} characters) from 7 files"
    assert commonest.startswith(f"skipped 2 ({tmp_path}/a.mp3, {tmp_path}/cover.jpg): not a .txt")


def test_a_zip_from_chinese_windows_is_read_like_a_folder(tmp_path):
    titles = ["故乡的云", "月亮代表我的心", "外面的世界"]
    placeholders = [str(number).ljust(2 * len(title), "x") for number, title in enumerate(titles)]
    with zipfile.ZipFile(tmp_path / "songs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for placeholder, title in zip(placeholders, titles, strict=True):
            archive.writestr(f"songs/{placeholder}.txt", verse(title))
        archive.writestr("__MACOSX/songs/._a.txt", b"\0")
    data = (tmp_path / "songs.zip").read_bytes()
    for placeholder, title in zip(placeholders, titles, strict=True):
        data = data.replace(placeholder.encode(), title.encode("gbk"))
    corpus = read_corpus([write(tmp_path, {"songs.zip": data})])
    assert set(corpus.documents) == {Document(verse(title), title) for title in titles}
    assert (corpus.files, corpus.skipped) == ([tmp_path / "songs.zip"], [])


def test_prose_stays_whole(read, prose):
    assert read("回家.txt", NOVEL).documents == [Document(NOVEL, "回家")]
    wrapped = "\n".join(textwrap.wrap(prose[:20_000], 62)).replace(".\n", ".\n\n")
    assert [document.text for document in read("novel", wrapped).documents] == [wrapped]
    terse = "\n\n".join(f"“{verse(n, 1)}？”\n他没有回答，只是看着窗外的雨。" for n in range(99))
    footnoted = f"{NOVEL}\n[1,2] 见前注"
    for text in (terse, footnoted):
        assert read("1.txt", text).documents == [Document(text)]


def test_a_song_in_long_lines_is_no_prose(read):
    lines = [verse(n, 4).replace("\n", "", 1).replace("\n", " ") for n in range(6)]
    for body in ("\n".join(lines), "\n".join(verse(n, 5, "。").replace("\n", "") for n in (0, 1))):
        assert read("1.txt", f"《长句》\n作词：某甲\n{body}").documents == [Document(body, "长句")]


def test_a_few_marked_titles_do_not_hide_the_other_songs_of_a_file(read):
    songs = [f"《甲》\n{verse('a')}", f"《乙》\n{verse('b')}", *map(verse, range(40))]
    corpus = read("1.txt", "\n\n".join(songs))
    assert len(corpus.documents) == 42
    assert corpus.places[2].endswith("1.txt:13")


TITLES = [verse(f"title {number}")[:3] for number in range(40)]


@pytest.mark.parametrize(
    ("count", "layout", "separator", "body"),
    [
        (2, "《{title}》\n{body}", "\n", stanzas),
        (2, "{number}. 《{title}》\n\n{body}", "\n\n", stanzas),
        (2, "# {title}\n\n{body}", "\n\n", stanzas),
        (2, "歌名：{title}\n{body}", "\n\n", stanzas),
        (2, "{title}\n作词：某甲\n\n{body}", "\n\n", stanzas),
        (2, "{title}\n\n{body}", "\n\n", stanzas),
        (2, "{title}\n李白\n{body}", "\n\n", lambda seed: verse(seed, end="。")),
        (3, "{body}", "\n\n\n", stanzas),
        (3, "{body}", "\n-----\n", stanzas),
        (40, "{body}", "\n\n", verse),
        (40, "{title}\n{body}", "\n\n", verse),
        (40, "{number}、{title}\n{body}", "\n\n", stanzas),
        (40, "【{title}】\n\n{body}", "\n\n", stanzas),
        (40, "{body}", "\n", lambda seed: verse(seed, end="，").replace("\n", "")),
    ],
)
def test_many_songs_in_one_file_are_many(read, count, layout, separator, body):
    titles = TITLES[:count]
    songs = [layout.format(number=n, title=t, body=body(t)) for n, t in enumerate(titles, 1)]
    expected = [Document(body(title), title if "title" in layout else "") for title in titles]
    assert read("歌集.txt", separator.join(songs)).documents == expected


def test_joined_lrc_files_are_not_shuffled_together_by_their_times(read):
    second = "[ti:其二]\n" + "".join(
        f"[00:1{n}.00]{line}\n" for n, line in enumerate(verse(0).split())
    )
    assert read("all.txt", LRC + second + "[al:合集]").documents == [
        Document(SONG, "登鹳雀楼"),
        Document(verse(0), "其二"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\n\n".join(map(verse, range(12))),
        "\n\n\n".join(map(verse, range(6))),
        f"{stanzas(0)}\n\n\n{verse(1)}\n-----\n{verse(2)}",
        f"# 主歌\n{verse(0)}\n\n# 副歌\n{verse(1)}",
        f"{verse(0)}\n\n啦啦啦\n\n{verse(1)}\n\n哦\n\n{verse(2)}",
        verse(0, lines=200).replace("\n", "\n\n"),
    ],
    ids=range(6),
)
def test_the_stanzas_of_one_song_stay_together(read, text):
    (document,) = read("1.txt", text).documents
    assert document.text.split()[-1] == text.split()[-1]


ROWS = [
    {
        "title": "春",
        "text": "  作词：甲\r\n春风，明月",
        "tune": "七绝",
        "themes": ["故乡"],
        "repeats": 2.5,
    },
    {"title": 1874, "text": ["山", "水"], "themes": "思念、old friend", "tune": None},
    {"text": LRC},
]
DOCUMENTS = [
    Document("作词：甲\n春风，明月", "春", "七绝", ("故乡",), 2.5),
    Document("山\n水", "1874", "", ("思念", "old friend")),
    Document(SONG, "登鹳雀楼"),
]
JSONL = "\n".join(map(json.dumps, ROWS))
TABLE = f"""\
歌名,歌手,歌词,词牌,主题,Repeats
春,甲,"作词：甲\n春风，明月",七绝,故乡,2.5
1874,乙,"山\n水",,思念、old friend,
,,"{LRC}",,,
"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSONL),
        ("a.json", JSONL.replace('"text"', '"Lyrics"').replace('"title"', '"Song Name"')),
        ("a.txt", JSONL),
        ("a.jsonl", textwrap.indent(JSONL, " ")),
        ("a.jsonl.xz", lzma.compress(JSONL.encode())),
        ("a.json", json.dumps(ROWS)),
        ("a.jsonl", json.dumps(ROWS, indent=0)),
        ("a.json.bz2", bz2.compress(json.dumps({"version": 1, "songs": ROWS}, indent=0).encode())),
        ("a.csv", TABLE.encode("gbk")),
        ("a.txt", TABLE.replace(",", "\t").encode("utf-16")),
    ],
    ids=range(10),
)
def test_a_row_is_taken_as_it_is_unless_it_has_time_tags(read, name, content):
    corpus = read(name, content)
    assert (corpus.documents, corpus.skipped) == (DOCUMENTS, [])


def test_a_list_of_strings_and_a_column_of_any_name_are_read(read):
    assert read("train.json", '["春风", "明月"]').documents == [Document("春风"), Document("明月")]
    assert read("a.csv", "text,My Words\n山,水\n", text_field="my words").documents == [
        Document("水")
    ]
    assert read("a.jsonl", '{"song": "水"}', text_field="song").documents == [Document("水")]


def test_accents_that_macos_stores_apart_are_composed(read):
    expected = [Document("Café 春", "Café")]
    assert read("Cafe\u0301.txt", "Cafe\u0301 春").documents == expected
    row = json.dumps({"text": "Cafe\u0301 春", "title": "Cafe\u0301"})
    assert read("a.jsonl", row).documents == expected


def test_a_bad_row_is_reported_and_spoils_no_other(read):
    rows = ['{"text": "春', '{"text": "山"}', '{"words": "水"}', '{"text": 7}', '{"text": "。"}']
    rows += ['{"text": "\\ud800"}', '{"text": "云", "repeats": NaN}', "[1]"]
    corpus = read("a.jsonl", "\n".join(rows))
    assert corpus.documents == [Document("山")]
    causes = ["not valid JSON", "--text-field", "not text", "no words", "no character", "above 0"]
    for (_, reason), cause in zip(corpus.skipped, [*causes, "not a JSON object"], strict=True):
        assert cause in reason
    assert corpus.skipped[1].place.endswith("a.jsonl:3")


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("a.csv", "编号,词句\n1,春风", {}, "needs a header with a column 'text'.*--text-field"),
        ("a.json", '[{"text": "春"},', {}, "not valid JSON"),
        ("a.txt", "春风".encode("gbk"), {"encoding": "utf-8"}, "not utf-8 text"),
        ("a.txt", "春风", {"encoding": "klingon"}, "^unknown encoding"),
        ("a.tar.gz", b"", {}, "unpack it first"),
        ("a.csv", "title,text\n", {}, "no rows"),
        ("a.zip", b"PK", {}, "cannot be unpacked"),
        ("a\nb.png", b"", {}, r"\(.*a\?b.png\): not a .txt"),
    ],
    ids=range(8),
)
def test_data_with_nothing_usable_is_refused_with_the_cause(read, name, content, options, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(name, content, **options)
    assert "\n" not in str(refusal.value)


def test_a_missing_path_and_too_much_data_are_refused(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="typo does not exist"):
        read_corpus([write(tmp_path, {"a.txt": SONG}), tmp_path / "typo"])
    monkeypatch.setattr("mpengine.training.corpus.MOST_CORPUS_CHARACTERS", 10)
    with pytest.raises(InputError, match="longer than 10 characters"):
        read("a.txt", SONG)
    monkeypatch.setattr("mpengine.training.corpus.sources.MOST_FILE_BYTES", 100)
    with pytest.raises(InputError, match="larger than"):
        read("a.txt.gz", gzip.compress(b"a" * 101))


def test_the_same_song_in_another_file_punctuation_or_script_is_read_once(tmp_path):
    plain = "白日依山尽，黄河入海流。\n欲穷千里目，Oh Baby！更上一层楼。"
    files = {"a.lrc": LRC, "b.txt": plain, "c.txt": to_traditional(SONG), "d.txt": verse(0)}
    corpus = read_corpus([write(tmp_path, files)])
    assert [document.text for document in corpus.documents] == [SONG, verse(0)]
    assert corpus.skipped[1] == (f"{tmp_path}/c.txt of {tmp_path}/a.lrc", "a duplicate")
    assert len(read_documents([tmp_path]).documents) == 4


def test_near_copies_are_dropped_and_songs_that_share_a_habit_are_not(read, prose):
    rng = random.Random(0)
    originals = [f"{verse(seed, lines=6)}\n我们一起唱着歌" for seed in range(3000)]
    originals += ["".join(rng.choices("春风花月", k=300)) for _ in range(20)]
    originals += [prose[start : start + 3000].strip() for start in range(0, 18_000, 3000)]
    originals += ["春", "春天"]
    copies = [f"{text[:9]}错{text[10:]}" for text in rng.sample(originals[:-2], 200)]
    copies += [f"{text}\n{text[16:]}" for text in originals[:50]]  # a chorus written out again
    copies += ["春。"]
    corpus = read("a.json", json.dumps(originals + copies))
    assert [document.text for document in corpus.documents] == originals


def test_real_song_files_give_their_sung_lines(data):
    expected = json.loads((data / "songs" / "expected.json").read_text())
    for name, syllables in expected.items():
        (document,) = read_documents([data / "songs" / name]).documents
        assert [phrase.syllables for phrase in read_song(document.text).phrases()] == syllables
        assert ":" not in document.text


def test_reading_songs_imports_nothing_slow(tmp_path):
    program = "import sys; from mpengine.training.corpus import read_documents; "
    program += "print(len(read_documents(sys.argv[1:]).documents), *sys.modules)"
    count, *modules = run(
        [sys.executable, "-c", program, write(tmp_path, {"a.lrc": LRC})]
    ).stdout.split()
    assert count == "1"
    assert not {"torch", "jieba", "pypinyin"}.intersection(modules)
