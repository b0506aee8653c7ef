"""Mixed clients of the server, which take little of the cores that they share with it."""

import asyncio
import json
import random
import time
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

_CHARACTERS = "春江花月夜山水有清音东风吹梦到天涯明照人归云雨长短秋色无边落日孤城烟柳楼台"
_PROMPT_LENGTHS = (8, 48)
_NEW_TOKENS = (32, 224)
_SAMPLED = {"top_k": 40, "top_p": 0.9, "ignore_eos": True}
_EVENTS_BEFORE_LEAVING = 4

# Each request is of the next kind. One with `leaves` would go on for long, but its client hangs up.
_KINDS: list[dict[str, Any]] = [
    _SAMPLED,
    _SAMPLED | {"stream": True},
    _SAMPLED | {"chat": True, "stream": True},
    _SAMPLED | {"n": 2},
    {"line_lengths": [5, 5], "rhyme_scheme": "AA", "max_tokens": None, "stream": True},
    _SAMPLED | {"presence_penalty": 0.5, "frequency_penalty": 0.2, "stream": True},
    _SAMPLED | {"chat": True},
    {"echo": True, "logprobs": 1, "temperature": 0, "max_tokens": 1},
    _SAMPLED | {"stop": ["。。"], "logprobs": 2},
    _SAMPLED | {"leaves": True, "stream": True, "logprobs": 0, "max_tokens": 2000},
]


class Call(NamedTuple):
    fields: dict[str, Any]
    leaves: bool

    @property
    def path(self) -> str:
        return "/v1/chat/completions" if "messages" in self.fields else "/v1/completions"


class Exchange(NamedTuple):
    call: Call
    status: int  # 0 if the connection failed
    body: bytes  # as far as it was read. It is parsed only after the run.


def mixed_calls(can_chat: bool, first: int) -> Iterator[Call]:
    """Always the same ones. A model that cannot chat gets completions in their place."""
    for index in count(first):
        rng = random.Random(index)
        prompt = "".join(rng.choices(_CHARACTERS, k=rng.randint(*_PROMPT_LENGTHS)))
        fields = {"seed": index, "max_tokens": rng.randint(*_NEW_TOKENS)}
        fields |= _KINDS[index % len(_KINDS)]
        if fields.pop("chat", False) and can_chat:
            fields["messages"] = [{"role": "user", "content": prompt}]
        else:
            fields["prompt"] = prompt
        yield Call(fields, leaves=fields.pop("leaves", False))


async def keep_calling(port: int, calls: Iterator[Call], until: float) -> list[Exchange]:
    """One client: a call after another, on one connection until it hangs up."""
    exchanges = []
    while time.perf_counter() < until:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while time.perf_counter() < until:
            call = next(calls)
            writer.write(_encode(call))
            try:
                exchanges.append(await _read_answer(reader, call))
            except (OSError, asyncio.IncompleteReadError) as error:
                exchanges.append(Exchange(call, 0, repr(error).encode()))
                break
            if call.leaves:
                break
        writer.close()
    return exchanges


def _encode(call: Call) -> bytes:
    body = json.dumps(call.fields)
    head = f"POST {call.path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


async def _read_answer(reader: asyncio.StreamReader, call: Call) -> Exchange:
    status_line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    status = int(status_line.split()[1])
    headers = dict(line.lower().split(": ", 1) for line in lines)
    if "content-length" in headers:
        return Exchange(call, status, await reader.readexactly(int(headers["content-length"])))

    chunks: list[bytes] = []
    while not (call.leaves and len(chunks) == _EVENTS_BEFORE_LEAVING):
        size = int(await reader.readuntil(b"\r\n"), 16)
        chunk = await reader.readexactly(size + len(b"\r\n"))
        if not size:
            break
        chunks.append(chunk[:size])
    return Exchange(call, status, b"".join(chunks))
