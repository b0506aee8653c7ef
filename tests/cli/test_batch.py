"""What a row's fields ask for."""

import json

import pytest

from mpengine import Form, SamplingParams
from tests.cli.samples import jsonl, texts
from tests.support import greedy


def test_rows_keep_their_order_ids_and_own_options(batch, exact):
    rows = [
        {"q": "春", "id": "x", "max_new_tokens": 150, "ignore_eos": True},
        {"q": [5, 6], "num_beams": 2, "title": "t"},
        {"q": "风", "num_samples": 2},
    ]
    status, records = batch(jsonl(*rows), "--prompt-field", "q", "--top-p", 0.9)
    assert (status, [record["id"] for record in records]) == (0, ["x", 2, 3, 3])
    assert " ".join(records[0]) == "id prompt text token_ids finish_reason seed settings"
    assert len(records[0]["token_ids"]) == 150
    for record in records[2:]:
        params = SamplingParams(max_new_tokens=12, top_p=0.9, seed=record["seed"])
        assert exact.generate(["风"], params)[0].text == record["text"]


def test_each_row_has_its_own_seed(batch):
    _, records = batch("春\n" * 30, "--seed", 1, name="in.txt")
    assert len({record["seed"] for record in records}) == 30
    assert batch("春\n" * 30, "--seed", 1, "--overwrite", name="in.txt")[1] == records


def test_a_bad_row_names_its_line_and_the_rest_go_on(batch):
    bad = {
        "{oops": "not valid JSON",
        "[1]": "not a JSON object",
        '{"text": "春"}': "no text under 'prompt'",
        '{"prompt": "春", "top_p": 7}': "top_p",
        '{"prompt": "春", "temprature": 1}': "did you mean temperature",
        '{"prompt": [999]}': "999",
        '{"prompt": "\\ud800"}': "not valid",
        '{"prompt": "春", "max_new_tokens": -1, "ignore_eos": true}': "never end",
    }
    text = "\n".join(['{"prompt": "春"}', "", *bad, '{"prompt": "风"}'])
    status, (first, *errors, last) = batch(text)
    assert (status, last["prompt"], "text" in first) == (2, "风", True)
    for number, (record, cause) in enumerate(zip(errors, bad.values(), strict=True), 3):
        assert record["error"].startswith(f"line {number}: ")
        assert cause in record["error"]
    assert batch(text, "--resume") == (2, [first, *errors, last])


def test_other_programs_names_do_what_ours_do(batch):
    theirs_and_ours = [
        ({"n": 3}, {"num_samples": 3}),
        ({"num_return_sequences": 2, "n": 2}, {"num_samples": 2}),
        ({"max_tokens": 3}, {"max_new_tokens": 3}),
        ({"max_completion_tokens": "4"}, {"max_new_tokens": 4}),
        ({"max_length": 30}, {"max_new_tokens": 28}),
        ({"do_sample": False, "top_p": 0.9}, {"temperature": 0}),
        ({"do_sample": False, "num_beams": 3}, {"num_beams": 3}),
        ({"stop_strings": list("春风花月夜山水")}, {"stop": list("春风花月夜山水")}),
        ({"suppress_tokens": [*range(2, 30)]}, {"bad_words_ids": [[id] for id in range(2, 30)]}),
        ({"logprobs": 2}, {"logprobs": True, "top_logprobs": 2}),
        ({"presence_penalty": 0.0, "logit_bias": {}, "best_of": 1, "typical_p": None}, {}),
    ]

    def results(side):
        rows = [{"prompt": "春风"} | pair[side] for pair in theirs_and_ours]
        status, records = batch(jsonl(*rows), "--seed", 1, "--ignore-eos", "--overwrite")
        assert status == 0
        return [record | {"settings": None} for record in records]

    assert results(0) == results(1)


@pytest.mark.parametrize(
    ("flags", "search"),
    [("--temperature 0", {"temperature": 0}), ("--num-beams 3", {"num_beams": 3})],
)
def test_do_sample_overrides_the_command_line_as_in_transformers(batch, exact, flags, search):
    rows = [{"prompt": "春", "seed": 4, "do_sample": value} for value in (True, False)]
    _, records = batch(jsonl(*rows), *flags.split())
    expected = [SamplingParams(max_new_tokens=12, **each) for each in ({"seed": 4}, search)]
    assert texts(records) == [exact.generate(["春"], params)[0].text for params in expected]


def test_an_option_that_cannot_be_honoured_fails_its_row(batch, tmp_path):
    (tmp_path / "春江花月夜").write_text("山水云雨")
    refused = [
        ({"typical_p": 0.5}, "typical_p is not supported"),
        ({"min_length": 9}, "min_length is not supported"),
        ({"n": 2, "num_samples": 3}, "num_samples is given twice"),
        ({"n": 0}, "num_samples"),
        ({"do_sample": True, "num_beams": 2}, "do_sample cannot be combined"),
        ({"do_sample": "maybe"}, "do_sample must be true or false"),
        ({"like": "songs/春风.LRC"}, "not a file's name"),
        ({"like": "春江花月夜"}, "not a file's name"),
        ({"form": {"template": "my_song.txt"}}, "not a file's name"),
    ]
    _, records = batch(jsonl(*({"prompt": "春"} | fields for fields, _ in refused)))
    for record, (_, cause) in zip(records, refused, strict=True):
        assert cause in record.get("error", "")


def test_a_users_own_columns_change_nothing_and_are_named_once(batch, exact, caplog):
    columns = [
        {"system": "ERP", "thinking": True},
        {"system": 7, "thinking": "a long chain of thought"},
        {"n": "noun", "max_length": "short", "max_len": 3, "systems": [], "suffix": "兮"},
        {"messages": [{"role": "user", "content": "风"}], "body": {"prompt": "风"}},
        {"format": "poem", "language": "zh", "custom_id": "x", "response_format": "prose"},
    ]
    status, records = batch(jsonl(*({"prompt": "春"} | own for own in columns)), "--temperature", 0)
    assert (status, [record["id"] for record in records]) == (0, [1, 2, 3, 4, 5])
    assert texts(records) == [exact.generate(["春"], greedy(12))[0].text] * 5
    assert caplog.text.count("'system'") == 1


def test_a_table_gives_what_the_same_rows_in_jsonl_give(batch):
    table = (
        "ID,Prompt,Max Tokens,do_sample,stop,line_lengths,n\n"
        '007,"春风,",30,FALSE,\\n,,\n'
        'b,,,,,"[3, 4]",２E+00\n'
        "c,山水,,,\"['花', '月']\",,\n"
        "d,,5,,,,\n"
    )
    rows = jsonl(
        {"id": "007", "prompt": "春风,", "max_new_tokens": 30, "temperature": 0, "stop": "\n"},
        {"id": "b", "prompt": "", "line_lengths": [3, 4], "num_samples": 2},
        {"id": "c", "prompt": "山水", "stop": ["花", "月"]},
    )
    *from_table, no_prompt = batch(table, "--seed", 1, name="in.csv")[1]
    _, from_jsonl = batch(rows, "--seed", 1, "--overwrite")
    assert [record["id"] for record in from_table] == ["007", "b", "b", "c"]
    assert texts(from_table) == [record["text"] for record in from_jsonl]
    assert no_prompt["error"].startswith("line 5: no text")


def test_openais_batch_jsonl_is_read(batch, exact):
    def request(id, url="/v1/completions", **body):
        return {"custom_id": id, "method": "POST", "url": url, "body": {"model": "any"} | body}

    _, records = batch(
        jsonl(
            request("a", prompt="春", max_tokens=5, n=2, seed=-1, logprobs=1, echo=False),
            request("b", prompt=["风"], top_p=0),
            request("c", prompt="花", echo=True),
            request("d", prompt=["花", "月"]),
            request("e", "/v1/embeddings", input="花"),
        )
    )
    assert [record["id"] for record in records] == list("aabcde")
    expected = [
        *exact.generate(["春"], SamplingParams(max_new_tokens=5, num_samples=2, seed=2**64 - 1)),
        *exact.generate(["风"], greedy(12)),
    ]
    assert texts(records[:3]) == [result.text for result in expected]
    assert len(records[0]["top_logprobs"][0]) == 1
    for record, cause in zip(records[3:], ["body.echo", "several prompts", "url"], strict=True):
        assert cause in record["error"]


def test_a_row_nested_to_any_depth_fails_alone(batch):
    """Python gives up at a depth that depends on the stack, and differs for reading and writing."""
    shapes = ['{"prompt": "春", "id": %s}', '{"prompt": %s}', '{"prompt": "春", "ban_words": %s}']
    depths = [*range(850, 1000, 3), 100_000]
    rows = [shape % ("[" * depth + "]" * depth) for shape in shapes for depth in depths]
    _, (*deep, last) = batch("\n".join([*rows, '{"prompt": "风"}']))
    assert len(deep) == len(rows)
    assert all("nested too deeply" in record["error"] for record in deep)
    assert "text" in last


def test_the_output_is_json_whatever_the_ids(batch, tmp_path):
    ids = ["1e999", "[-1e999]", "NaN", "0.5", '{"a": [1]}']
    text = "".join(f'{{"id": {id}, "prompt": "春"}}\n' for id in ids)
    _, records = batch(text, "--logprobs", "--top-logprobs", 20)
    assert [record["id"] for record in records] == ["1e999", ["-1e999"], "NaN", 0.5, {"a": [1]}]
    for line in (tmp_path / "out.jsonl").read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


def test_a_row_shows_how_its_song_was_read(batch, exact):
    song = "春江花月夜\n山水云雨"
    _, [record] = batch(jsonl({"prompt": "", "like": song, "seed": 1}))
    assert "2 lines of 5,4 characters" in record["form"]
    params = SamplingParams(form=Form(like=song), seed=1, max_new_tokens=12)
    assert record["text"] == exact.generate([""], params)[0].text
