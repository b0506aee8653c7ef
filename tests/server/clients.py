"""Ways to call a server under test."""

import http.client
import json
from contextlib import closing

import openai


def client_of(server, key="none"):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


def send(server, path, body=None, method=None, **headers):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
    return connection


def call(server, path, body=None, **headers):
    response = fetch(server, path, body, **headers)
    return response.status, json.loads(response.content)


def fetch(server, path, body=None, **headers):
    """The response, with its bytes in `content`."""
    with closing(send(server, path, body, **headers)) as connection:
        response = connection.getresponse()
        response.content = response.read()
        return response


def complete(server, **fields):
    status, answer = call(server, "/v1/completions", fields)
    assert status == 200, answer
    return answer


def events_in(stream):
    """The events in all of a stream's bytes."""
    *events, done, _ = stream.decode().split("\n\n")
    assert done == "data: [DONE]"
    return [json.loads(event.removeprefix("data: ")) for event in events]


def stream_events(server, path, fields):
    return events_in(fetch(server, path, fields | {"stream": True}).content)
