"""What one request may cost, and that one client cannot shut the others out."""

import asyncio
import json
import random
from contextlib import closing

import pytest

from mpengine import SamplingParams
from mpengine.server import admission
from mpengine.server.app import create_app
from mpengine.server.protocol import ServedModel
from tests.server.clients import call, send
from tests.support import eventually

PATH = "/v1/completions"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": "春" * 1000, "max_tokens": 0, "n": 10_000, "echo": True}, "echo"),
        ({"prompt": [5] * 1000, "max_tokens": 0, "n": 10_000, "echo": True}, "echo"),
        ({"prompt": ["春"] * 7, "max_tokens": 0, "n": 10_000}, "65536 new tokens"),
        ({"max_tokens": 60_000, "logprobs": 20, "stop": "\n"}, "logprobs"),
        ({"prompt": [5] * 20_000, "max_tokens": 0, "logprobs": 20, "echo": True}, "logprobs"),
        ({"max_tokens": 60_000, "num_beams": 16, "stop": "\n"}, "beam"),
        ({"max_tokens": 60_000, "penalty_alpha": 0.5, "top_k": 16, "stop": "\n"}, "candidate"),
        ({"max_tokens": 60_000, "line_lengths": 5, "line_candidates": 16}, "candidate"),
        ({"max_tokens": 10**400}, "65536 new tokens"),
    ],
)
def test_a_request_that_costs_far_more_than_its_tokens_is_refused(server, fields, cause):
    status, body = call(server, PATH, {"prompt": "春"} | fields)
    assert status == 400
    assert cause in body["error"]["message"]


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": "春" * 1000, "max_tokens": 0, "n": 100, "echo": True},
        {"max_tokens": 65_536, "line_lengths": 5},
        {"max_tokens": 10_000, "logprobs": 20, "stop": "\n"},
    ],
)
def test_a_large_but_ordinary_request_is_answered(server, fields):
    assert call(server, PATH, {"prompt": "春", "seed": 1} | fields)[0] == 200


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"prompt": "a" * 2**21}, 413),
        ({"prompt": "a" * 2**21, "melody": "a"}, 413),
        ({"form": {"melody": "a", "like": "a" * 2**21}}, 413),
        ({"avoid_copying": "a" * 2**21}, 200),
        ({"form": {"avoid_copying": "a" * 2**21}}, 200),
    ],
)
def test_only_a_field_that_holds_a_file_may_make_a_body_large(tiny_server, fields, status):
    assert call(tiny_server, PATH, {"prompt": "春", "max_tokens": 0} | fields)[0] == status


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
@pytest.mark.parametrize("field", ["temperature", "user", "ban_words"])
def test_a_number_that_json_does_not_have_is_refused(server, field, number):
    status, body = call(server, PATH, f'{{"prompt": "a", "{field}": {number}}}'.encode())
    assert status == 400
    assert f"{number} is not a finite number" in body["error"]["message"]


@pytest.mark.parametrize("field", ["prompt", "ban_words", "stop"])
def test_json_nested_to_any_depth_is_refused(server, field):
    """Just under the parser's own limit, a value can be read but no longer printed."""
    for depth in [100, *range(900, 1000, 3), 100_000]:
        nested = "[" * depth + "]" * depth
        status, body = call(server, PATH, f'{{"prompt": "a", "{field}": {nested}}}'.encode())
        assert status == 400
        assert "nested" in body["error"]["message"]


def test_odd_values_in_any_field_get_an_answer_or_a_refusal(server):
    names = [*SamplingParams.names(), "prompt", "n", "echo", "best_of", "stream_options", "model"]
    values = [
        -1,
        0,
        2,
        10**30,
        0.5,
        True,
        "",
        "春",
        "\ud800",
        [],
        [[]],
        [-1],
        [[9**9]],
        {},
        {"": 1},
    ]
    choose = random.Random(0).choice
    for _ in range(300):
        fields = {"prompt": "春", "max_tokens": 2}
        fields |= {choose(names): choose(values) for _ in range(choose([1, 2]))}
        with closing(send(server, PATH, fields)) as connection:
            response = connection.getresponse()
            assert response.status in (200, 400, 404), fields
            json.loads(response.read(), parse_constant=pytest.fail)


def test_an_unread_stream_that_fills_the_queue_shuts_nobody_out(server):
    fields = {"prompt": ["春"] * 24, "max_tokens": 2700, "ignore_eos": True, "stream": True}
    with closing(send(server, PATH, fields)):
        eventually(lambda: call(server, "/health")[1]["open_prompts"] == 24)
        # It asks for no token, so that it need not wait its turn in the batch.
        assert call(server, PATH, {"prompt": "春", "max_tokens": 0})[0] == 200
    eventually(lambda: call(server, "/health")[1]["open_prompts"] == 0)


class Client:
    """Calls the application directly. Until `reads` is set, it is as if its socket were full."""

    def __init__(self, app, fields):
        self.reads = asyncio.Event()
        self.is_blocked = asyncio.Event()
        self.status = None
        self.body = b""
        self._incoming = asyncio.Queue()
        self._incoming.put_nowait({"type": "http.request", "body": json.dumps(fields).encode()})
        scope = {"type": "http", "method": "POST", "path": PATH, "query_string": b""}
        scope["headers"] = [(b"host", b"localhost")]
        self._task = asyncio.create_task(app(scope, self._incoming.get, self._take))

    async def _take(self, message):
        if message["type"] == "http.response.start":
            self.status = message["status"]
            return
        self.is_blocked.set()
        await self.reads.wait()
        self.body += message["body"]

    async def read(self):
        self.reads.set()
        await self._task
        return self.status


def test_a_stalled_stream_is_ended_only_when_its_place_is_needed(exact, monkeypatch):
    model = ServedModel(exact, "tiny", SamplingParams(max_new_tokens=20, ignore_eos=True))
    app = create_app(model, request_tokens=1000, queue_size=4, api_key=None)

    async def scenario():
        wide = Client(app, {"prompt": ["春"] * 4, "stream": True})
        await wide.is_blocked.wait()
        narrow = Client(app, {"prompt": ["春"] * 3, "stream": True})
        await narrow.is_blocked.wait()
        monkeypatch.setattr(admission, "_STALLED_SECONDS", 1000)
        assert await Client(app, {"prompt": "春"}).read() == 429
        monkeypatch.setattr(admission, "_STALLED_SECONDS", 0)
        assert await Client(app, {"prompt": "春"}).read() == 200

        await wide.read()
        await narrow.read()
        assert b"stream_not_read" in wide.body
        assert wide.body.endswith(b"[DONE]\n\n")
        assert narrow.body.count(b'"finish_reason": "length"') == 3

    asyncio.run(asyncio.wait_for(scenario(), 60))
