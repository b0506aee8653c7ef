"""Every route of OpenAI's or vLLM's that we have, through the openai package."""

import asyncio
import inspect

import openai
import pytest
from openai.types import Completion, Model

from mpengine import SamplingParams
from tests.server.clients import call, client_of, complete

HELLO = [{"role": "user", "content": "春江花月夜"}]


async def answer_of(result):
    """Of either client."""
    return await result if inspect.isawaitable(result) else result


async def items_of(result):
    items = await answer_of(result)
    return [item async for item in items] if hasattr(items, "__aiter__") else list(items)


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI], ids=["sync", "async"])
def test_every_route_answers_as_the_engine_does(chat_server, kind):
    engine = chat_server.engine
    options = {"seed": 1, "presence_penalty": 0.5, "frequency_penalty": 0.5}
    params = SamplingParams(max_new_tokens=40, logit_bias={70: 5}, **options)
    fields = {"model": "chat", "max_tokens": 40, "logit_bias": {"70": 5}} | options
    [continued] = engine.generate(["春江"], params)
    [reply] = engine.chat(HELLO, params)

    async def use(client):
        [model] = await items_of(client.models.list())
        assert await answer_of(client.models.retrieve("chat")) == model
        with pytest.raises(openai.NotFoundError):
            await answer_of(client.models.retrieve("other"))

        whole = await answer_of(client.completions.create(prompt="春江", **fields))
        events = await items_of(client.completions.create(prompt="春江", stream=True, **fields))
        assert whole.choices[0].text == continued.text
        assert "".join(event.choices[0].text for event in events) == continued.text

        chat = client.chat.completions
        whole = await answer_of(chat.create(messages=HELLO, **fields))
        events = await items_of(chat.create(messages=HELLO, stream=True, **fields))
        assert whole.choices[0].message.content == reply.text
        assert "".join(event.choices[0].delta.content or "" for event in events) == reply.text

        def post(path, **body):
            return answer_of(client.post(chat_server.url + path, body=body, cast_to=object))

        tokens = (await post("/tokenize", prompt="春江 rain"))["tokens"]
        assert tokens == engine.tokenizer.encode("春江 rain")
        assert await post("/detokenize", tokens=tokens) == {"prompt": "春江 rain"}
        await answer_of(client.close())

    asyncio.run(use(kind(base_url=f"{chat_server.url}/v1", api_key="none", max_retries=0)))


def test_a_model_whose_name_has_a_slash_can_be_retrieved(tiny_server):
    assert client_of(tiny_server).models.retrieve("tests/tiny").max_model_len == 96
    Model.model_validate(call(tiny_server, "/v1/models/tests/tiny")[1], strict=True)


def test_a_dead_end_has_a_finish_reason_that_strict_clients_know(tiny_server):
    every_token = [[id] for id in range(tiny_server.engine.config.vocab_size)]
    answer = complete(tiny_server, prompt="春", bad_words_ids=every_token, min_tokens=1)
    [choice] = Completion.model_validate(answer, strict=True).choices
    assert (choice.finish_reason, choice.stop_reason) == ("length", "dead_end")


def test_tokenizing_counts_the_start_token_as_a_completion_does(server):
    _, opened = call(server, "/tokenize", {"prompt": "春风", "return_token_strs": True})
    _, bare = call(server, "/tokenize", {"prompt": "春风", "add_special_tokens": False})
    usage = complete(server, prompt="春风", max_tokens=0)["usage"]
    assert opened["count"] == usage["prompt_tokens"] == bare["count"] + 1
    assert (opened["tokens"][1:], opened["token_strs"][1:]) == (bare["tokens"], ["春", "风"])


@pytest.mark.parametrize(
    ("path", "fields", "status"),
    [
        ("/tokenize", {}, 400),
        ("/tokenize", {"prompt": ["春"]}, 400),
        ("/tokenize", {"prompt": "\ud800"}, 400),
        ("/tokenize", {"messages": HELLO}, 400),
        ("/tokenize", {"prompt": "春", "model": "other"}, 404),
        ("/detokenize", {"tokens": "春"}, 400),
        ("/detokenize", {"tokens": [1.5]}, 400),
        ("/detokenize", {"tokens": [10**6]}, 400),
    ],
)
def test_what_cannot_be_tokenized_is_refused(tiny_server, path, fields, status):
    assert call(tiny_server, path, fields)[0] == status
