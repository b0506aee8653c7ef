"""Mixed clients for a long time: python -m benchmarks.scale.soak [--model NAME] [--seconds N]

It passes with no error, flat memory, and nine tenths of the speed of the same requests as a batch.
Of a request whose client left, only the tokens that were read count, and the batch writes no more.
"""

import argparse
import asyncio
import json
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.machine import processor
from benchmarks.processes import Server, health, resident_megabytes, serving
from benchmarks.scale.clients import Exchange, keep_calling, mixed_calls
from mpengine import Engine, Request, SamplingParams

LEAST_SPEED = 0.9
MOST_GROWTH = 0.02  # of the server's memory, over the second half of the run

_CLIENTS = 64
_MEMORY_SAMPLES = 10
_WARM_UP_SECONDS = 3  # for either side to load the rhyme tables and record the usual steps


class Run(NamedTuple):
    exchanges: list[Exchange]
    seconds: float
    megabytes: list[float]  # at even intervals
    cpu_seconds: float  # of the server's own process
    loop_seconds: float  # of those, on the thread of its event loop


class Replay(NamedTuple):
    seconds: float
    cpu_seconds: float
    new_tokens: int
    differing_texts: int


def server_soak(_scratch: Path, model: str | None = None, seconds: float = 600) -> bool:
    """64 mixed clients for ten minutes, some leaving midway, against the same work offline."""
    with Engine(model) as engine, serving(*(["--model", model] if model else [])) as server:
        warm_up = asyncio.run(_run_clients(server, engine, _WARM_UP_SECONDS, first_call=0))
        run = asyncio.run(_run_clients(server, engine, seconds, len(warm_up.exchanges)))
        errors = [each for each in run.exchanges if _has_failed(each)]
        answered = [each for each in run.exchanges if not _has_failed(each)]
        tracebacks = server.log.read_text().count("Traceback")
        _replay(engine, warm_up.exchanges)
        offline_seconds, offline_cpu_seconds, tokens, differing = _replay(engine, answered)
        print(f"at the end: {health(server)}")

    left = sum(each.call.leaves for each in answered)
    print(f"{len(run.exchanges)} requests in {run.seconds:.0f} s, {left} of them left midway")
    print(f"errors: {len(errors)}, tracebacks: {tracebacks}, texts unlike the batch's: {differing}")
    for error in errors[:3]:
        print(f"  {error.status} {error.body[-200:]!r}")
    growth = run.megabytes[-1] / run.megabytes[len(run.megabytes) // 2 - 1] - 1
    samples = " ".join(f"{megabytes:.0f}" for megabytes in run.megabytes)
    print(f"memory: {samples} MB ({growth:+.1%} over the second half)")
    speed = offline_seconds / run.seconds
    print(
        f"speed: {tokens / run.seconds:.0f} tokens/s served, "
        f"{tokens / offline_seconds:.0f} offline ({speed:.2f}×)"
    )
    print(
        f"CPU time a token: {run.cpu_seconds / tokens * 1e6:.0f} µs served "
        f"({run.loop_seconds / tokens * 1e6:.0f} in the event loop), "
        f"{offline_cpu_seconds / tokens * 1e6:.0f} offline"
    )
    is_sound = not (errors or tracebacks or differing)
    return is_sound and growth <= MOST_GROWTH and speed >= LEAST_SPEED


async def _run_clients(server: Server, engine: Engine, seconds: float, first_call: int) -> Run:
    calls = mixed_calls(engine.is_instruction_tuned, first_call)
    cpu_before, loop_before = _cpu_seconds(server)
    start = time.perf_counter()
    clients = asyncio.gather(
        *(keep_calling(server.port, calls, until=start + seconds) for _ in range(_CLIENTS))
    )
    megabytes = []
    for _ in range(_MEMORY_SAMPLES):
        await asyncio.sleep(seconds / _MEMORY_SAMPLES)
        megabytes.append(resident_megabytes(server.pid))
    exchanges = [exchange for client in await clients for exchange in client]
    elapsed = time.perf_counter() - start
    cpu_after, loop_after = _cpu_seconds(server)
    exchanges.sort(key=lambda exchange: exchange.call.fields["seed"])  # as they were sent
    return Run(exchanges, elapsed, megabytes, cpu_after - cpu_before, loop_after - loop_before)


def _cpu_seconds(server: Server) -> tuple[float, float]:
    """Of the process, and of its main thread."""
    process = psutil.Process(server.pid)
    [main] = [thread for thread in process.threads() if thread.id == server.pid]
    times = process.cpu_times()
    return times.user + times.system, main.user_time + main.system_time


def _has_failed(exchange: Exchange) -> bool:
    must_end = exchange.call.fields.get("stream") and not exchange.call.leaves
    is_cut = must_end and not exchange.body.endswith(b"[DONE]\n\n")
    return bool(exchange.status != 200 or b'{"error":' in exchange.body or is_cut)


def _first_choice(exchange: Exchange) -> list[dict[str, Any]]:
    """Its parts, of which a whole answer has one."""
    events = exchange.body.removesuffix(b"data: [DONE]\n\n").strip().split(b"\n\n")
    bodies = [json.loads(event.removeprefix(b"data: ")) for event in events]
    return [choice for body in bodies for choice in body["choices"] if choice["index"] == 0]


def _text_of(part: dict[str, Any]) -> str:
    message = part.get("message") or part.get("delta") or {}
    return part.get("text") or message.get("content") or ""


def _replay(engine: Engine, exchanges: list[Exchange]) -> Replay:
    """Run the same requests as one batch, and compare the texts."""
    batch = [_offline_options(exchange) for exchange in exchanges]
    start = time.perf_counter()
    cpu_start = time.process_time()
    requests = [_submit(engine, dict(options)) for options in batch]
    results = [request.results() for request in requests]
    seconds = time.perf_counter() - start
    cpu_seconds = time.process_time() - cpu_start

    differing = 0
    for exchange, options, [first, *_] in zip(exchanges, batch, results, strict=True):
        echoed = options["prompt"] if options.get("echo") else ""
        differing += "".join(map(_text_of, _first_choice(exchange))) != echoed + first.text
    return Replay(seconds, cpu_seconds, sum(request.new_tokens for request in requests), differing)


def _offline_options(exchange: Exchange) -> dict[str, Any]:
    options = dict(exchange.call.fields)
    options.pop("stream", None)
    options["num_samples"] = options.pop("n", 1)
    options["max_new_tokens"] = options.pop("max_tokens")
    if "logprobs" in options:
        options |= {"top_logprobs": options["logprobs"], "logprobs": True}
    if exchange.call.leaves:
        parts = _first_choice(exchange)
        options["max_new_tokens"] = sum(len(part["logprobs"]["tokens"]) for part in parts)
    return options


def _submit(engine: Engine, options: dict[str, Any]) -> Request:
    if messages := options.pop("messages", None):
        return engine.submit_chat(messages, SamplingParams.from_flat(options))
    prompt = options.pop("prompt")
    echo = options.pop("echo", False)
    return engine.submit(prompt, SamplingParams.from_flat(options), score_prompt=echo)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale.soak", description=__doc__)
    parser.add_argument("--model", help="(default: the bundled one)")
    parser.add_argument("--seconds", type=float, default=600, help="the batch takes as long again")
    arguments = parser.parse_args()
    print(processor())
    sys.exit(not server_soak(Path(), arguments.model, arguments.seconds))


if __name__ == "__main__":
    main()
