"""Batch files as people, Windows and spreadsheets save them."""

import codecs
import csv
import io
import random

import pytest

from mpengine import InputError
from mpengine.text.files import open_text
from mpengine.text.records import RecordReader
from tests.cli.samples import jsonl

LINES = ["春風又綠江南岸，明月何時照我還", "a song of the river", "山水有清音"]
TABLE = 'id,prompt,top_p\na,春风又绿江南岸,0.8\nb,"明月,\n""何时""照我还",\n'
TABLE_FIELDS = [
    {"id": "a", "prompt": "春风又绿江南岸", "top_p": "0.8"},
    {"id": "b", "prompt": '明月,\n"何时"照我还'},
]
TABBED = TABLE.replace(",", "\t").replace("明月\t", "明月,")


@pytest.fixture
def read(tmp_path):
    def records(name, content, encoding="utf-8", field="prompt"):
        data = content if isinstance(content, bytes) else content.encode(encoding)
        (tmp_path / name).write_bytes(data)
        with open_text(tmp_path / name) as file:
            reader = RecordReader(file, name, [field])
            found = [record.error or record.fields for record in reader]
            assert reader.count() == len(found)
            return found

    return records


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gbk", "big5"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \r\n\r\n"])
def test_each_kind_of_file_reads_the_same_in_any_encoding(read, encoding, ending):
    expected = [{"prompt": line} for line in LINES]
    kinds = {
        "in.txt": LINES,
        "in.jsonl": jsonl(*expected).splitlines(),
        "in.csv": ["prompt", *LINES],
    }
    for name, lines in kinds.items():
        assert read(name, ending.join(lines), encoding) == expected


@pytest.mark.parametrize("opening", [b"", codecs.BOM_UTF8, b"prompt\n"])
def test_a_damaged_line_does_not_spoil_the_others(read, opening):
    good = "最美的不是下雨天\n".encode()
    records = read("in.txt", opening + good * 20 + good[:4] + b"\n" + good)
    assert records.count({"prompt": "最美的不是下雨天"}) == 21
    assert "--encoding" in records[20]


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("plain.csv", TABLE, "utf-8"),
        ("EXCEL.CSV", TABLE.replace("\n", "\r\n"), "gbk"),
        ("unicode text.txt", TABBED.replace("\n", "\r\n"), "utf-16"),
        ("titled unicode text.txt", "歌词\t\t\n\t\t\n" + TABBED, "utf-16"),
        ("tabs.tsv", TABBED, "utf-8"),
        ("tabs.csv", TABBED, "utf-8"),
        ("semicolons.csv", "sep=;\n" + TABBED.replace("\t", ";"), "utf-8-sig"),
        ("titled.csv", "春天的歌,,\n\n" + TABLE, "utf-8"),
        ("headings.csv", TABLE.replace("id,prompt,top_p", 'ID , "Prompt",Top P'), "utf-8"),
        ("padded.csv", TABLE.replace("top_p", "top_p,").replace("0.8", " 0.8 ,\n,,,"), "utf-8"),
        ("copied.csv", f"```csv\n{TABLE}```\n", "utf-8"),
        ("no suffix", TABLE, "utf-8"),
    ],
    ids=lambda value: value if len(value) < 25 else "",
)
def test_a_table_reads_the_same_from_any_spreadsheet(read, name, content, encoding):
    assert read(name, content, encoding) == TABLE_FIELDS


def test_any_text_survives_a_table(read):
    chance = random.Random(0)
    for delimiter in ",\t;":
        cells = ["春" + "".join(chance.choices("风 ,;\t\"\n'\\", k=9)) + "月" for _ in range(200)]
        table = io.StringIO()
        csv.writer(table, delimiter=delimiter).writerows([["No.", "提示"], *enumerate(cells)])
        assert [
            fields["提示"] for fields in read("in.csv", table.getvalue(), field="提示")
        ] == cells


def test_a_list_of_prompts_is_not_taken_for_a_table(read):
    lines = ["春风,明月", "山水\t清音", "prompt", '"江南']
    assert read("in.txt", "\n".join(lines)) == [{"prompt": line} for line in lines]


@pytest.mark.parametrize("header", ["id,prompt", "id,prompt,"])
def test_an_unquoted_comma_fails_its_row_and_cuts_no_prompt_short(read, header):
    [bad, good] = read("in.csv", f"{header}\n1,春风,明月\n2,山水\n")
    assert "more cells than the header" in bad
    assert good == {"id": "2", "prompt": "山水"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.csv", "春风\n明月\n", "needs a header with a column 'prompt'"),
        ("in.txt", "编号\t提示\r\n1\t春风\r\n".encode("utf-16"), "see --prompt-field"),
        ("in.csv", 'prompt\n山水\n"春风\n明月\n', "line 3: a cell that opens with a quote"),
        ("in.csv", "prompt,seed,Seed\n春风,1,2\n", "two columns named seed"),
        ("in.jsonl", '[\n {"prompt": "春"}\n]', "one JSON value"),
        ("in.xlsx", b"PK\3\4", "save it as CSV"),
    ],
)
def test_a_file_that_would_be_misread_is_refused_whole(read, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(name, content)
