"""What an operator needs: metrics, the log, other origins, and a graceful end."""

import json
import signal
from contextlib import ExitStack, closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from mpengine import InputError
from mpengine.cli.serve import ServerOptions
from mpengine.cli.serve import run as serve
from tests.server.clients import call, complete, events_in, fetch, send
from tests.server.conftest import serving, serving_here
from tests.support import eventually

PATH = "/v1/completions"
ENDLESS = {"prompt": "春", "max_tokens": 60_000, "ignore_eos": True}
SITE = "https://songs.example"


def metrics_of(server):
    families = text_string_to_metric_families(fetch(server, "/metrics").content.decode())
    return {
        (sample.name.removeprefix("mpengine_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_count_requests_and_their_tokens(exact):
    with serving_here(exact, "tiny", ignore_eos=True) as server:
        complete(server, prompt=["春风", "山"], max_tokens=5, n=2)
        call(server, "/v1/models/other")
        call(server, "/no/such/path")
        metrics = metrics_of(server)
    assert metrics["requests_total", "", PATH, "200"] == 1
    assert metrics["requests_total", "model_not_found", "/v1/models/{name:path}", "404"] == 1
    assert metrics["requests_total", "", "other", "404"] == 1
    assert (metrics["prompt_tokens_total",], metrics["generation_tokens_total",]) == (3, 20)
    assert metrics["time_to_first_token_seconds_count",] == 2
    duration = metrics["request_duration_seconds_sum", PATH]
    assert 0 < metrics["time_to_first_token_seconds_sum",] < 2 * duration


def test_metrics_show_the_queue_and_the_cache(tiny_server):
    def load():
        metrics = metrics_of(tiny_server)
        queue = metrics["num_requests_running",], metrics["num_requests_waiting",]
        return *queue, metrics["kv_cache_usage_ratio",] > 0

    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(closing(send(tiny_server, PATH, ENDLESS)))
        eventually(lambda: load() == (16, 4, True))
    eventually(lambda: load() == (0, 0, False))


def test_each_request_gets_one_line_of_the_log_without_its_text(server):
    eventually(lambda: call(server, "/health")[1]["open_prompts"] == 0)
    call(server, "/start-of-test")
    answer = complete(server, prompt="春风😀" + "山" * 2000, max_tokens=3, ignore_eos=True)
    call(server, PATH, {"prompt": "春", "rhyme_scheme": "秘密"})
    call(server, "/a%0Ab?key=secret")
    eventually(lambda: "/a%0Ab" in server.stderr)

    _, done, refused, unknown = server.stderr.partition("/start-of-test")[2].splitlines()
    assert f"POST {PATH} 200" in done
    assert f"prompt_tokens={answer['usage']['prompt_tokens']} new_tokens=3" in done
    assert answer["id"] in done
    assert f"POST {PATH} 400" in refused
    assert "GET /a%0Ab 404" in unknown
    assert (done + refused).isascii()


def test_a_fault_of_our_own_is_a_500_of_the_protocols_shape(tiny_server, monkeypatch, caplog):
    monkeypatch.setattr(tiny_server.engine.tokenizer, "decode", lambda _: 1 / 0)
    status, body = call(tiny_server, "/detokenize", {"tokens": [5]})
    assert (status, body["error"]["type"]) == (500, "server_error")
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("api_key", [None, "sesame"])
def test_only_the_named_origins_can_call_from_a_browser(exact, api_key):
    def preflight(origin):
        wish = {"Access-Control-Request-Method": "POST"}
        wish["Access-Control-Request-Headers"] = "authorization, x-stainless-os"
        return fetch(server, PATH, method="OPTIONS", Origin=origin, **wish)

    def post(origin, **fields):
        headers = {"Origin": origin, "Authorization": f"Bearer {api_key}"}
        response = fetch(server, PATH, {"prompt": "春", "max_tokens": 1} | fields, **headers)
        return response.status, response.headers["Access-Control-Allow-Origin"]

    with serving_here(exact, "tiny", api_key, allowed_origins=[SITE]) as server:
        assert preflight(SITE).headers["Access-Control-Allow-Origin"] == SITE
        assert preflight(SITE + ".evil.example").status == 400
        assert post(SITE) == post(SITE, stream=True) == (200, SITE)
        assert post(SITE, top_p=2) == (400, SITE)
        assert post("https://other.example") == (200 if api_key else 403, None)
        assert fetch(server, "/metrics", Origin=SITE).status == (401 if api_key else 200)


def test_origins_are_read_as_a_browser_sends_them():
    options = ServerOptions(allowed_origins=["HTTPS://Songs.example/,http://localhost:3000"])
    assert options.allowed_origins == (SITE, "http://localhost:3000")
    for origin in ("songs.example", f"{SITE}/page", "https://*.example", "null"):
        with pytest.raises(InputError, match="is not like"):
            ServerOptions(allowed_origins=origin)


def test_allowing_every_origin_needs_a_key(monkeypatch):
    monkeypatch.delenv("MPENGINE_API_KEY", raising=False)
    with pytest.raises(InputError, match="needs an API key"):
        serve(["--allowed-origins", "*"])


@pytest.mark.parametrize(
    ("timeout", "signals"),
    [(0, [signal.SIGTERM]), (600, [signal.SIGTERM, signal.SIGINT])],
    ids=["at the timeout", "at a second signal"],
)
def test_a_signal_lets_requests_finish_and_ends_the_rest_with_an_error(
    tiny, tmp_path, timeout, signals
):
    flags = ["--model", tiny.folder, "--model-parallel", 1, "--shutdown-timeout", timeout]
    body = json.dumps({"prompt": "春", "max_tokens": 5, "ignore_eos": True}).encode()
    with serving(tmp_path, *flags, "--request-tokens", 10**8) as server:
        endless = ENDLESS | {"max_tokens": 10**7}
        uploading = send(server, PATH, body[:9], **{"Content-Length": len(body)})
        whole = send(server, PATH, endless)
        stream = send(server, PATH, endless | {"stream": True}).getresponse()
        eventually(lambda: call(server, "/health")[1]["open_prompts"] == 2)

        server.process.send_signal(signals[0])
        server.wait_until(lambda: "stopping" in server.stderr)
        with pytest.raises(ConnectionRefusedError):
            call(server, "/health")
        if timeout:
            uploading.send(body[9:])
        response = uploading.getresponse()
        assert response.status == (200 if timeout else 503)
        for number in signals[1:]:
            server.process.send_signal(number)

        assert events_in(stream.read())[-1]["error"]["code"] == "server_shutdown"
        response = whole.getresponse()
        assert (response.status, json.load(response)["error"]["code"]) == (503, "server_shutdown")
        assert server.process.wait(60) == 128 + signal.SIGTERM
        assert all(line.startswith("mpengine: ") for line in server.stderr.splitlines())
