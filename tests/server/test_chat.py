"""Chat completions, against transformers and the openai client's own types."""

import json
import random

import openai
import pytest
import torch
from openai.types.chat import ChatCompletion, ChatCompletionChunk, completion_create_params
from transformers import AutoTokenizer

from mpengine import SamplingParams
from tests.lyrics.checker import check
from tests.server.clients import call, client_of, stream_events
from tests.server.conftest import serving_here
from tests.support import examples, reference_logprobs, run

PATH = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "春江花月夜"}]
CONVERSATION = [
    {"role": "system", "content": "a song"},
    {"role": "user", "content": "春江花月夜"},
    {"role": "assistant", "content": "山水有清音"},
    {"role": "user", "content": "the rain\non the river"},
]


@pytest.fixture
def create(chat_server):
    def create(messages=HELLO, **fields):
        completions = client_of(chat_server).chat.completions
        return completions.create(model="chat", messages=messages, **fields)

    return create


@pytest.fixture(scope="module")
def tokenizer(chat_server):
    return AutoTokenizer.from_pretrained(chat_server.folder)


def prompt_ids(tokenizer, messages, **switches):
    encoded = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **switches)
    return encoded["input_ids"]


def test_a_greedy_reply_and_its_logprobs_equal_transformers(chat_server, create, tokenizer):
    prompt = prompt_ids(tokenizer, CONVERSATION)
    model = chat_server.model
    ids = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=12)[0].tolist()
    reply = ids[len(prompt) :]
    rows = reference_logprobs(model, ids)[len(prompt) - 1 : -1]

    answer = create(CONVERSATION, temperature=0, max_tokens=12, logprobs=True, top_logprobs=3)
    [choice] = answer.choices
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens) == (len(prompt), len(ids))
    # A character that the last token leaves unfinished is no part of our text.
    assert choice.message.content.rstrip("\ufffd") == tokenizer.decode(reply).rstrip("\ufffd")
    spelled = b"".join(bytes(token.bytes) for token in choice.logprobs.content)
    assert spelled.decode(errors="replace") == tokenizer.decode(reply)
    for token, id, row in zip(choice.logprobs.content, reply, rows, strict=True):
        assert token.logprob == pytest.approx(row[id].item(), abs=1e-3)
        alternatives = [other.logprob for other in token.top_logprobs]
        assert alternatives == pytest.approx(row.topk(3).values.tolist(), abs=1e-3)


def test_a_stream_adds_up_to_the_whole_answer_which_is_the_engines(chat_server, create):
    fields = {"n": 3, "seed": 5, "max_completion_tokens": 200, "stop": ["a"], "logprobs": True}
    params = SamplingParams(num_samples=3, seed=5, max_new_tokens=200, stop="a")
    expected = chat_server.engine.chat(HELLO, params)
    whole = create(**fields)
    assert [(c.index, c.message.content, c.finish_reason) for c in whole.choices] == [
        (index, result.text, result.finish_reason) for index, result in enumerate(expected)
    ]
    assert whole.usage.completion_tokens == sum(len(result.token_ids) for result in expected)

    with client_of(chat_server).chat.completions.stream(
        model="chat", messages=HELLO, stream_options={"include_usage": True}, **fields
    ) as stream:
        joined = stream.until_done().current_completion_snapshot
    assert joined.usage.total_tokens == whole.usage.total_tokens
    for streamed, choice in zip(joined.choices, whole.choices, strict=True):
        assert streamed.message.role == "assistant"
        assert streamed.message.content == choice.message.content
        assert streamed.finish_reason == choice.finish_reason
        assert streamed.logprobs == choice.logprobs


def test_answers_and_events_have_the_clients_types(chat_server):
    fields = {"messages": HELLO, "n": 2, "max_tokens": 300, "ignore_eos": True, "seed": 1}
    fields |= {"logprobs": True, "top_logprobs": 2}
    ChatCompletion.model_validate(call(chat_server, PATH, fields)[1], strict=True)

    events = stream_events(chat_server, PATH, fields | {"stream_options": {"include_usage": True}})
    for event in events:
        ChatCompletionChunk.model_validate(event, strict=True)
    *parts, last = events
    assert len({event["id"] for event in events}) == 1
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 600)
    assert all(part["usage"] is None for part in parts)
    for index in range(2):
        own = [choice for part in parts for choice in part["choices"] if choice["index"] == index]
        others = [None] * (len(own) - 1)
        assert [choice["delta"].get("role") for choice in own] == ["assistant", *others]
        assert [choice["finish_reason"] for choice in own] == [*others, "length"]


def test_developers_text_parts_and_returned_messages_read_as_plain_ones(create):
    returned = create(max_tokens=0).choices[0].message
    returned.content = "山水有清音"
    parts = [{"type": "text", "text": "the rain"}, {"type": "text", "text": "on the river"}]
    messages = [
        {"role": "developer", "content": "a song"},
        {"role": "user", "content": "春江花月夜", "name": "李"},
        returned.model_dump(),
        {"role": "user", "content": parts},
    ]
    fields = {"seed": 1, "max_tokens": 8, "logprobs": True}
    assert create(messages, **fields).choices == create(CONVERSATION, **fields).choices


def test_reasoning_is_kept_apart_from_the_answer(chat_server, create, tokenizer):
    fields = {"n": 16, "seed": 1, "max_tokens": 200, "temperature": 5}
    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    params = SamplingParams(num_samples=16, seed=1, max_new_tokens=200, temperature=5)
    results = chat_server.engine.chat(HELLO, params.replace(thinking=True))
    expected = [(result.reasoning or "", result.text) for result in results]
    assert any(reasoning and text for reasoning, text in expected)

    whole = create(**fields, extra_body=thinking)
    assert whole.usage.prompt_tokens == len(prompt_ids(tokenizer, HELLO, enable_thinking=True))
    assert [(c.message.reasoning or "", c.message.content) for c in whole.choices] == expected

    streamed = [["", ""] for _ in expected]
    for event in stream_events(chat_server, PATH, {"messages": HELLO} | fields | thinking):
        [choice] = event["choices"]
        streamed[choice["index"]][0] += choice["delta"].get("reasoning", "")
        streamed[choice["index"]][1] += choice["delta"].get("content", "")
    assert list(map(tuple, streamed)) == expected

    plain = create(max_tokens=1, extra_body={"chat_template_kwargs": {"enable_thinking": False}})
    assert plain.usage.prompt_tokens == len(prompt_ids(tokenizer, HELLO))
    assert plain.choices[0].message.reasoning is None


def test_a_form_shapes_the_reply(create):
    form = {"line_lengths": [5, 5, 3], "rhyme_scheme": "AAx"}
    [choice] = create(seed=1, extra_body=form).choices
    check(choice.message.content, [5, 5, 3], "AAx")
    assert choice.finish_reason == "stop"


def test_a_dead_end_is_reported_as_one(chat_server, create):
    every_token = [[id] for id in range(chat_server.engine.config.vocab_size)]
    [choice] = create(extra_body={"bad_words_ids": every_token, "min_new_tokens": 1}).choices
    assert choice.message.content == ""
    assert (choice.finish_reason, choice.stop_reason) == ("length", "dead_end")


@pytest.mark.parametrize("path", [PATH, "/v1/completions"])
def test_usage_counts_the_tokens_that_came_from_the_prefix_cache(chat_server, path):
    text = f"{path} 东风吹梦到天涯" * 12
    fields = {"messages": [{"role": "user", "content": text}]} if path == PATH else {"prompt": text}
    first, second = (
        call(chat_server, path, fields | {"max_tokens": 1})[1]["usage"] for _ in range(2)
    )
    length = first["prompt_tokens"]
    assert first["prompt_tokens_details"]["cached_tokens"] == 0
    assert length // 2 < second["prompt_tokens_details"]["cached_tokens"] <= length


def test_the_servers_system_prompt_is_for_chats_and_leaves_completions_raw(chat_server, tokenizer):
    with serving_here(chat_server.engine, "chat", system="a song", max_new_tokens=1) as server:

        def prompt_tokens(path, **fields):
            return call(server, path, fields)[1]["usage"]["prompt_tokens"]

        as_chat = len(prompt_ids(tokenizer, CONVERSATION[:2]))
        text = HELLO[0]["content"]
        assert prompt_tokens(PATH, messages=HELLO) == as_chat
        assert prompt_tokens("/v1/completions", prompt=text, prompt_format="chat") == as_chat
        assert prompt_tokens("/v1/completions", prompt=text) == len(tokenizer.encode(text))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools is not supported"),
        ({"tool_choice": "required"}, "tool_choice is not supported"),
        ({"response_format": {"type": "json_object"}}, "response_format is not supported"),
        ({"messages": [{"role": "tool", "content": "3"}]}, "tools are not supported"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "tool_calls is not supported"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url.*text"),
        ({"messages": [{"role": "singer", "content": "a"}]}, "singer"),
        ({"messages": [{"role": "user"}]}, "content"),
        ({"messages": []}, "messages"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "disagree"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"n": 100, "max_tokens": 1000}, "65536 new tokens"),
        ({"n": 60, "max_tokens": 1000, "logprobs": True, "top_logprobs": 20}, "fewer logprobs"),
        ({"extra_body": {"chat_template_kwargs": {"tools": []}}}, "only enable_thinking"),
        ({"extra_body": {"prompt_format": "lines"}}, "/v1/completions"),
    ],
)
def test_what_cannot_be_honoured_is_refused(create, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        create(**fields)


def test_fields_that_ask_for_nothing_are_accepted(create):
    fields = {"tools": [], "tool_choice": "auto", "response_format": {"type": "text"}}
    fields |= {"store": False, "metadata": {"a": "b"}, "presence_penalty": 0, "user": "李"}
    assert create(seed=1, max_tokens=5, **fields).choices == create(seed=1, max_tokens=5).choices


def test_every_field_of_the_protocol_is_known_whatever_its_value(chat_server):
    names = sorted(completion_create_params.CompletionCreateParamsStreaming.__annotations__)
    names.remove("stream")
    values = [0, 2, True, "a", [], ["a"], [{}], {}, [{"role": [], "content": [{"type": {}}]}]]
    sample = random.Random(0).sample
    for name in names:
        for value in values if name == "messages" else sample(values, 3):
            status, body = call(
                chat_server, PATH, {"messages": HELLO, "max_tokens": 1, name: value}
            )
            assert status in (200, 400, 404)
            assert f"unknown option {name}" not in json.dumps(body)
            assert name == "stream_options" or "warnings" not in body


def test_a_conversation_that_is_cut_says_so_in_its_first_event(chat_server, tokenizer):
    messages = [*CONVERSATION[1:3] * 60, *HELLO]
    fields = {"messages": messages, "max_tokens": 1, "stream_options": {"include_usage": True}}
    first, *others = stream_events(chat_server, PATH, fields)
    [warning] = first["warnings"]
    seen = others[-1]["usage"]["prompt_tokens"]
    assert warning["code"] == "prompt_cut"
    assert warning["tokens"] == len(prompt_ids(tokenizer, messages)) - seen > 0
    assert not any("warnings" in event for event in others)


def test_tokenizing_messages_applies_the_template(chat_server, tokenizer):
    fields = {"messages": CONVERSATION, "chat_template_kwargs": {"enable_thinking": True}}
    _, answer = call(chat_server, "/tokenize", fields)
    assert answer["tokens"] == prompt_ids(tokenizer, CONVERSATION, enable_thinking=True)


def test_a_model_without_a_template_says_so(server):
    for stream in (False, True):
        status, body = call(server, PATH, {"messages": HELLO, "stream": stream})
        assert status == 400
        assert "no chat template" in body["error"]["message"]


def test_the_manuals_example_writes_its_form(chat_server):
    [*python, code] = examples("docs/server.md")[1]
    done = run([*python, code.replace("http://127.0.0.1:8000", chat_server.url)])
    assert list(map(len, done.stdout.split())) == [5] * 4, done.stderr
