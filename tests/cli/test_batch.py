import codecs
import json

import pytest

from mpengine import InputError, SamplingParams
from mpengine.cli import generate
from mpengine.cli.rows import RowReader
from mpengine.text.files import open_text
from tests.runtime.jobs import job
from tests.support import command, run

LINES = ["春風又綠江南岸，明月何時照我還", "a song of the river", "山水有清音"]


@pytest.fixture
def batch(tiny, tmp_path):
    def go(text, *flags, name="in.jsonl"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        files = ["--input-file", tmp_path / name, "--output", tmp_path / "out.jsonl"]
        status = generate.run(
            list(
                map(
                    str,
                    [
                        "--model",
                        tiny.folder,
                        "--precision",
                        "fp32",
                        "--max-new-tokens",
                        12,
                        *files,
                        *flags,
                    ],
                )
            )
        )
        return status, [
            json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()
        ]

    return go


def jsonl(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def prompts_in(path):
    with open_text(path) as file:
        return [(row.id, row.prompt or row.error) for row in RowReader(file, path.name, "prompt")]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gbk", "big5"]
)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \r\n\r\n"])
def test_files_as_people_save_them_read_the_same(tmp_path, encoding, ending):
    for name, lines in [
        ("in.txt", LINES),
        ("in.jsonl", jsonl(*({"prompt": p} for p in LINES)).splitlines()),
    ]:
        (tmp_path / name).write_bytes(ending.join(lines).encode(encoding))
        assert prompts_in(tmp_path / name) == list(enumerate(LINES, 1))


def test_an_encoding_that_shows_late_in_a_long_file_is_found(tmp_path):
    (tmp_path / "in.txt").write_bytes(
        ("plain ascii\n" * 50_000 + "最美的不是下雨天，是曾与你躲过雨的屋檐\n").encode("gbk")
    )
    assert prompts_in(tmp_path / "in.txt")[-1][1].startswith("最美的")


def test_a_damaged_line_does_not_spoil_the_others(tmp_path):
    good = "最美的不是下雨天\n".encode()
    for opening in (b"", codecs.BOM_UTF8):
        (tmp_path / "in.txt").write_bytes(opening + good * 20 + good[:4] + b"\n" + good)
        prompts = [prompt for _, prompt in prompts_in(tmp_path / "in.txt")]
        assert prompts.count("最美的不是下雨天") == 21
        assert "--encoding" in prompts[20]


def test_rows_keep_their_order_ids_and_own_options(batch, exact):
    rows = [
        {"q": "春", "id": "x", "max_new_tokens": 150, "ignore_eos": True},
        {"q": [5, 6], "num_beams": 2, "title": "t"},
        {"q": "风", "num_samples": 2},
    ]
    status, records = batch(jsonl(*rows), "--prompt-field", "q", "--top-p", 0.9)
    assert (status, [record["id"] for record in records]) == (0, ["x", 2, 3, 3])
    assert list(records[0]) == ["id", "prompt", "text", "token_ids", "finish_reason", "seed"]
    assert len(records[0]["token_ids"]) == 150
    for record in records[2:]:
        [alone] = exact.generate(
            ["风"], SamplingParams(max_new_tokens=12, top_p=0.9, seed=record["seed"])
        )
        assert alone.text == record["text"]


def test_each_row_has_its_own_seed(batch):
    _, records = batch("春\n" * 30, "--seed", 1, name="in.txt")
    assert len({record["seed"] for record in records}) == 30
    assert batch("春\n" * 30, "--seed", 1, "--overwrite", name="in.txt")[1] == records


def test_a_bad_row_names_its_line_and_the_rest_go_on(batch):
    bad = [
        "{oops",
        "[1]",
        '{"text": "春"}',
        '{"prompt": "春", "top_p": 7}',
        '{"prompt": "春", "temprature": 1}',
        '{"prompt": [999]}',
        '{"prompt": "\\ud800"}',
        '{"prompt": "春", "max_new_tokens": -1, "ignore_eos": true}',
    ]
    text = "\n".join(['{"prompt": "春"}', "", *bad, '{"prompt": "风"}'])
    status, (first, *errors, last) = batch(text)
    assert (status, last["prompt"], "text" in first) == (2, "风", True)
    assert [error["error"].partition(":")[0] for error in errors] == [
        f"line {n}" for n in range(3, 11)
    ]
    assert batch(text, "--resume") == (2, [first, *errors, last])


def test_an_existing_output_is_never_lost(batch, tmp_path):
    batch(jsonl({"prompt": "春"}, {"prompt": "风"}))
    before = (tmp_path / "out.jsonl").read_bytes()
    attempts = [
        ("春", [], "exists"),
        ("花", ["--resume"], "did not come from"),
        ("春", ["--resume"], "line 2"),
        ("春", ["--overwrite", "--model", "./nowhere"], "nowhere"),
    ]
    for prompt, flags, cause in attempts:
        with pytest.raises(InputError, match=cause):
            batch(jsonl({"prompt": prompt}), *flags)
        assert (tmp_path / "out.jsonl").read_bytes() == before


def test_resuming_from_any_byte_gives_the_uninterrupted_output(batch, tmp_path):
    text = jsonl(
        {"prompt": "春"}, {"prompt": "风", "num_samples": 3}, {}, {"prompt": "花", "id": 1}
    )
    _, expected = batch(text, "--seed", 5)
    whole = (tmp_path / "out.jsonl").read_bytes()
    for size in [*range(0, len(whole), 53), 3, len(whole) - 1, len(whole)]:
        (tmp_path / "out.jsonl").write_bytes(whole[:size])
        assert batch(text, "--seed", 5, "--resume")[1] == expected


def test_after_kill_9_resume_writes_each_row_once(tiny, tmp_path):
    (tmp_path / "in.txt").write_text("春风\n" * 3000)
    output = tmp_path / "out.jsonl"
    words = command(
        "generate",
        "--model",
        tiny.folder,
        "--model-parallel",
        2,
        "--max-new-tokens",
        20,
        "--input-file",
        tmp_path / "in.txt",
        "--output",
        output,
        "--resume",
    )
    with job(words, tmp_path) as started:
        started.wait_until(lambda: output.exists() and output.stat().st_size > 9000)
        started.process.suspend()
        assert "another run is writing" in run(words).stderr
    kept = output.read_bytes()
    assert kept.count(b"\n") < 3000
    assert run(words).returncode == 0
    assert output.read_bytes().startswith(kept[: kept.rindex(b"\n")])
    assert [json.loads(line)["id"] for line in output.read_text().splitlines()] == list(
        range(1, 3001)
    )


def test_an_output_of_version_0_1_resumes(batch, tmp_path):
    stored = (
        '{"id": 1, "prompt": "春", "text": "风", "token_ids": [14], "finish_reason": "length", '
        '"seed": 9, "logprobs": [-1.5], "sample": 0, "num_samples": 2}\n'
        '{"id": 1, "prompt": "春", "text": "", "token_ids": [0], "finish_reason": "stop", '
        '"seed": 8, "logprobs": [-2.5], "sample": 1, "num_samples": 2}\n'
        '{"id": "b", "error": "line 2: no text"}\n'
    )
    (tmp_path / "out.jsonl").write_text(stored)
    _, records = batch(jsonl({"prompt": "春"}, {"id": "b"}, {"prompt": "花"}), "--resume")
    assert (tmp_path / "out.jsonl").read_text().startswith(stored)
    assert [record["id"] for record in records] == [1, 1, "b", 3]


def test_one_json_array_is_refused_whole(batch):
    with pytest.raises(InputError, match="one JSON value"):
        batch(json.dumps([{"prompt": "春"}], indent=1))
