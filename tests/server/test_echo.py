"""`echo` with `logprobs`, as evaluation harnesses use it, and the tokens' offsets."""

import random

import pytest

from mpengine.server.logprobs import prompt_offsets
from tests.server.clients import complete, stream_events
from tests.support import reference_logprobs

ECHO = {"echo": True, "logprobs": 1, "temperature": 0}


def test_the_harness_request_gives_the_likelihoods_of_transformers(tiny_server, tiny):
    """What lm-evaluation-harness's local-completions model sends, read as it reads it."""
    rng = random.Random(0)
    contexts = [[rng.randrange(2, 30) for _ in range(length)] for length in (1, 7, 40, 90)]
    prompts = [[*context, 20, 21] for context in contexts]
    for context in contexts:  # and continuations that are the model's own choice
        prompts.append([*context, reference_logprobs(tiny.model, context)[-1].argmax().item()])
    answer = complete(
        tiny_server, model="tests/tiny", prompt=prompts, max_tokens=1, seed=1234, **ECHO
    )

    were_greedy = []
    for ids, context, choice in zip(prompts, contexts * 2, answer["choices"], strict=True):
        rows = reference_logprobs(tiny.model, ids)[len(context) - 1 : -1]
        continuation = ids[len(context) :]
        logprobs = choice["logprobs"]["token_logprobs"][len(context) : -1]
        best = [max(row.values()) for row in choice["logprobs"]["top_logprobs"][len(context) : -1]]
        expected = rows[range(len(rows)), continuation].sum().item()
        assert sum(logprobs) == pytest.approx(expected, abs=1e-4)
        assert (logprobs == best) == (rows.argmax(1).tolist() == continuation)
        were_greedy.append(logprobs == best)
    assert set(were_greedy) == {True, False}


@pytest.mark.parametrize("max_tokens", [0, 1, 5])
@pytest.mark.parametrize("prompt", ["春", "春风花月夜"])
def test_each_echoed_token_has_a_row_and_the_first_is_null(tiny_server, tiny, prompt, max_tokens):
    fields = ECHO | {"logprobs": 3, "min_tokens": max_tokens, "max_tokens": max_tokens, "n": 2}
    answer = complete(tiny_server, prompt=prompt, **fields)
    assert answer["usage"]["completion_tokens"] == 2 * max_tokens
    for choice in answer["choices"]:
        logprobs = choice["logprobs"]
        text = choice["text"]
        assert (text[: len(prompt)], len(text)) == (prompt, len(prompt) + max_tokens)
        assert (logprobs["tokens"], logprobs["text_offset"]) == (list(text), [*range(len(text))])
        assert (logprobs["token_logprobs"][0], logprobs["top_logprobs"][0]) == (None, None)
        rows = reference_logprobs(tiny.model, tiny_server.engine.tokenizer.encode(text))[:-1]
        for row, best in zip(rows, logprobs["top_logprobs"][1:], strict=True):
            expected = row.topk(3).values.tolist()
            assert sorted(best.values(), reverse=True)[:3] == pytest.approx(expected, abs=1e-4)


def test_a_streamed_echo_adds_up_to_the_whole_one_past_the_window(tiny_server):
    fields = ECHO | {"prompt": ["春风" * 70, "山水"], "max_tokens": 300, "ignore_eos": True}
    events = stream_events(tiny_server, "/v1/completions", fields)
    for whole in complete(tiny_server, **fields)["choices"]:
        parts = [e["choices"][0] for e in events if e["choices"][0]["index"] == whole["index"]]
        assert "".join(part["text"] for part in parts) == whole["text"]
        for name, column in whole["logprobs"].items():
            assert [value for part in parts for value in part["logprobs"][name]] == column


def test_offsets_are_right_after_text_that_nearly_matched_a_stop_string(tiny_server):
    fields = {"prompt": "春", "max_tokens": 30, "min_tokens": 30, "seed": 2, "logprobs": 0}
    [plain] = complete(tiny_server, **fields)["choices"]
    near_misses = [plain["text"][start : start + 4] + "?" for start in (0, 10, 26)]
    [choice] = complete(tiny_server, stop=near_misses, **fields)["choices"]
    assert choice["text"] == plain["text"]
    assert choice["logprobs"]["text_offset"] == [*range(1, 31)]


def test_offsets_pass_over_characters_that_the_vocabulary_lacks(exact):
    text = "春X风YZ花"
    ids = exact.tokenizer.encode(text)
    offsets = prompt_offsets(exact.tokenizer, ids, text)
    known = [at for id, at in zip(ids, offsets, strict=True) if id != exact.tokenizer.unknown_id]
    assert known == [0, 2, 5]
    assert offsets == sorted(offsets)


def test_the_bytes_of_one_character_share_its_offset(chat_server):
    tokenizer = chat_server.engine.tokenizer
    assert prompt_offsets(tokenizer, tokenizer.encode("x😀y"), "x😀y") == [0, 1, 1, 1, 1, 2]
