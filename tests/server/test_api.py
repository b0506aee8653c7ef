from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import openai
import pytest
from transformers import GPT2LMHeadModel

from mpengine import Engine, Form, SamplingParams
from mpengine.checkpoint.locate import BUNDLED
from tests.lyrics.checker import check
from tests.server.clients import call, client_of, send
from tests.server.conftest import serving
from tests.support import command, eventually, examples, reference_logprobs, run

LONG = {"prompt": "春", "max_tokens": 60_000, "ignore_eos": True}


@pytest.fixture(scope="module")
def local():
    with Engine(model_parallel=2) as engine:
        yield engine


def test_a_seeded_answer_equals_the_engines_whole_or_streamed(server, local):
    client, prompts = client_of(server), ["春风", "浣溪沙"]
    [model] = client.models.list().data
    fields = {
        "model": model.id,
        "prompt": prompts,
        "n": 2,
        "seed": 3,
        "max_tokens": 40,
        "stop": ["人"],
        "temperature": 0.8,
    }
    expected = local.generate(
        prompts,
        SamplingParams(num_samples=2, seed=3, max_new_tokens=40, stop="人", temperature=0.8),
    )
    whole = client.completions.create(**fields)
    assert [(c.index, c.text, c.finish_reason) for c in whole.choices] == [
        (i, r.text, r.finish_reason) for i, r in enumerate(expected)
    ]
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (
        7,
        sum(len(r.token_ids) for r in expected),
    )

    *events, last = client.completions.create(
        **fields, stream=True, stream_options={"include_usage": True}
    )
    texts = [
        "".join(e.choices[0].text for e in events if e.choices[0].index == i) for i in range(4)
    ]
    assert (texts, last.usage) == ([result.text for result in expected], whole.usage)


def test_logprobs_and_their_alternatives_are_the_models(server, local):
    ids = [0, *local.tokenizer.encode("春风")]
    [choice] = (
        client_of(server)
        .completions.create(model="songci", prompt=ids, max_tokens=5, logprobs=3, seed=1)
        .choices
    )
    exact = reference_logprobs(
        GPT2LMHeadModel.from_pretrained(BUNDLED).float(), ids + local.tokenizer.encode(choice.text)
    )[2:-1]
    assert ("".join(choice.logprobs.tokens), choice.logprobs.text_offset) == (
        choice.text,
        [2, 3, 4, 5, 6],
    )
    for row, best in zip(exact, choice.logprobs.top_logprobs, strict=True):
        assert sorted(best.values(), reverse=True)[:3] == pytest.approx(
            row.topk(3).values.tolist(), abs=0.05
        )
        assert best == pytest.approx(
            {token: row[local.tokenizer.find(token)].item() for token in best}, abs=0.05
        )


def test_our_own_options_are_extra_fields(server, local):
    form = {"line_lengths": [7, 7, 5, 5], "rhyme_scheme": "AAxA", "acrostic": "新年快乐"}
    [expected] = local.generate(["春"], SamplingParams(seed=1, top_k=50, form=Form(**form)))
    check(expected.text, [7, 7, 5, 5], "AAxA", acrostic="新年快乐")
    for extra in (form, {"form": form}):
        answer = client_of(server).completions.create(
            model="songci", prompt="春", seed=1, echo=True, extra_body=extra | {"top_k": 50}
        )
        assert answer.choices[0].text == "春" + expected.text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"suffix": "x"}, "suffix"),
        ({"logit_bias": {"5": 101}}, "logit_bias"),
        ({"presence_penalty": 2.5}, "presence_penalty"),
        ({"best_of": 3}, "best_of"),
        ({"temperature": -1}, "temperature"),
        ({"logprobs": 99}, "logprobs"),
        ({"prompt": [[1], {}]}, "token ids"),
        ({"max_tokens": 40_000, "n": 2}, "65536 new tokens"),
        ({"max_tokens": -1}, "65536 new tokens"),
        ({"prompt": ["春"] * 25}, "24 prompts"),
        ({"extra_body": {"temprature": 1}}, "did you mean"),
        ({"extra_body": {"template": "/etc/passwd"}}, "no _ to fill"),
    ],
)
def test_what_cannot_be_honoured_is_refused(server, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client_of(server).completions.create(**{"model": "songci", "prompt": "春"} | fields)


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/v1/completions", {"prompt": "春", "model": "other"}, {}, 404),
        ("/v1/embeddings", {}, {}, 404),
        ("/v1/completions", b"{", {}, 400),
        ("/v1/completions", b'{"prompt": "\\ud800", "\\ud800": 1}', {}, 400),
        ("/v1/completions", b"", {"Content-Length": "99999999"}, 413),
        ("/v1/completions", {"prompt": "春"}, {"Origin": "http://elsewhere.example"}, 403),
        ("/v1/completions", {"prompt": "春"}, {"Origin": "null"}, 403),
        ("/v1/chat/completions", {"messages": []}, {"Origin": "null"}, 403),
        ("/v1/models", None, {"Host": "rebound.example"}, 403),
    ],
)
def test_errors_have_the_protocols_shape(server, path, body, headers, status):
    answered, body = call(server, path, body, **headers)
    assert (answered, list(body["error"])) == (status, ["message", "type", "param", "code"])


def test_concurrent_clients_get_what_they_would_alone(server, local):
    def ask(seed):
        return call(server, "/v1/completions", {"prompt": "明月", "seed": seed})[1]["choices"][0][
            "text"
        ]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(32))) == [
            local.generate(["明月"], SamplingParams(seed=s))[0].text for s in range(32)
        ]


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_says_429_and_clients_that_leave_free_it(server, stream):
    def load():
        health = call(server, "/health")[1]
        return health["open_prompts"], health["cache_blocks"] > 0

    with ExitStack() as stack:
        for _ in range(24):
            stack.enter_context(closing(send(server, "/v1/completions", LONG | {"stream": stream})))
        eventually(lambda: load() == (24, True))
        assert call(server, "/v1/completions", {"prompt": "春"})[0] == 429
    eventually(lambda: load() == (0, False), 10)


def test_the_first_form_requests_may_all_come_at_once(tmp_path):
    """They are the first to need the rhyme tables, which are loaded on demand."""
    form = {"line_lengths": [5, 5], "rhyme_scheme": "AA"}
    calls = [
        ("/v1/completions", {"prompt": "春", "seed": 1} | form),
        ("/lyrics/sheet", {"text": "床前明月光"}),
        ("/lyrics/plan", {"text": "床前明月光", "form": {"tune": "五绝"}}),
    ] * 6
    with serving(tmp_path, "--model-parallel", 1) as server, ThreadPoolExecutor(len(calls)) as pool:
        answers = list(pool.map(lambda each: call(server, *each), calls))
    assert [status for status, _ in answers] == [200] * len(calls)
    check(answers[0][1]["choices"][0]["text"], [5, 5], "AA")


def test_another_address_needs_a_key():
    done = run(command("serve", "--host", "0.0.0.0"))
    assert (done.returncode, "needs an API key" in done.stderr) == (2, True)


def test_a_key_is_checked_and_a_dead_rank_fails_everything(tiny, tmp_path):
    with serving(tmp_path, "--model", tiny.folder, "--api-key", "sesame") as server:
        with pytest.raises(openai.AuthenticationError):
            client_of(server, "wrong").models.list()
        whole = send(server, "/v1/completions", LONG, Authorization="Bearer sesame")
        stream = client_of(server, "sesame").completions.create(
            model=str(tiny.folder), prompt="春", stream=True, extra_body=LONG
        )
        next(stream)
        server.ranks()[1].kill()
        with pytest.raises(openai.APIError, match="rank 1 died"):
            list(stream)
        assert (whole.getresponse().status, call(server, "/health")[0]) == (503, 503)
        assert server.process.wait(10) == 1


def test_the_manuals_example_writes_its_form(server):
    [*python, code] = examples("docs/server.md")[0]
    done = run([*python, code.replace("http://127.0.0.1:8000", server.url)])
    assert list(map(len, done.stdout.split())) == [7] * 4, done.stderr
