"""Every feature through every interface, on the bundled model: python -m benchmarks.features

A cell is its time over what the work should cost: the time that the same request spends inside the
kernels on one rank. Loading is left out here; `benchmarks.scale start` times it.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pexpect

from benchmarks.processes import command, generate, serving
from benchmarks.scale import complete
from mpengine import Engine, SamplingParams
from mpengine.kernels.cpu.tape import Tape
from mpengine.text.families import load_tokenizer

PROMPT = "江南春色"
SIZES = {"tiny": 16, "large": 2560}  # new tokens; the default is 256
FEATURES: dict[str, dict[str, Any]] = {
    "plain": {"temperature": 1, "top_p": 1},
    "top-k": {"top_k": 40, "top_p": 1},
    "top-p": {"top_p": 0.9},
    "penalties": {"repetition_penalty": 1.2, "no_repeat_ngram_size": 4},
    "stop": {"stop": "春风又绿江南岸"},
    "beams": {"num_beams": 4},
    "contrastive": {"penalty_alpha": 0.6, "top_k": 4},
    "form": {"line_lengths": "7,7,5,5", "rhyme_scheme": "AAxA", "line_candidates": 1},
    "candidates": {"line_lengths": "7,7,5,5", "rhyme_scheme": "AAxA"},
}


def seconds(work: Callable[[], object]) -> float:
    begun = time.perf_counter()
    work()
    return time.perf_counter() - begun


def kernel_seconds(work: Callable[[], object]) -> float:
    times, replay = [], Tape.replay
    with patch.object(Tape, "replay", lambda tape: times.append(seconds(lambda: replay(tape)))):
        work()
    return sum(times)


def flags_of(fields: dict[str, Any]) -> list[str]:
    pairs = ((f"--{name.replace('_', '-')}", value) for name, value in fields.items())
    return [flag if value is True else f"{flag}={value}" for flag, value in pairs]


def interfaces(ranks: int, scratch: Path) -> Iterator[dict[str, Callable[[dict[str, Any]], float]]]:
    with ExitStack() as stack:
        engine = stack.enter_context(Engine(model_parallel=ranks))
        port, _ = stack.enter_context(serving("--model-parallel", ranks))
        program, *words = command("generate", "--model-parallel", ranks)
        terminal = stack.enter_context(pexpect.spawn(program, words, encoding="utf-8", timeout=120))
        terminal.delaybeforesend = None

        def typed(fields: dict[str, Any]) -> float:
            terminal.send(f"/reset\r/set {' '.join(flags_of(fields))}\r{PROMPT}\r")
            terminal.expect(r"([\d.]+) tokens/s", searchwindowsize=4000)
            return fields["max_new_tokens"] / float(terminal.match[1])

        def one_shot(fields: dict[str, Any], *source: object) -> float:
            run = generate(scratch, "--model-parallel", ranks, *source, *flags_of(fields))
            return fields["max_new_tokens"] / run.tokens_a_second

        (scratch / "in.jsonl").write_text(json.dumps({"prompt": PROMPT, "seed": 1}))
        terminal.expect_exact(">>>")
        yield {
            "API": lambda fields: seconds(
                lambda: engine.generate([PROMPT], SamplingParams.from_flat(fields))
            ),
            "HTTP": lambda fields: seconds(lambda: complete(port, fields | {"prompt": PROMPT})),
            "prompt": typed,
            "one-shot": lambda fields: one_shot(fields, "--prompt", PROMPT),
            "batch file": lambda fields: one_shot(fields, "--input-file", scratch / "in.jsonl"),
        }


def matrix(scratch: Path) -> None:
    cells = {
        (feature, size): options | {"max_new_tokens": count, "ignore_eos": True, "seed": 1}
        for feature, options in FEATURES.items()
        for size, count in SIZES.items()
    }
    with Engine() as engine:
        floors = {}
        for cell, fields in cells.items():
            work = partial(engine.generate, [PROMPT], SamplingParams.from_flat(fields))
            floors[cell] = min(kernel_seconds(work) for _ in range(2))
    for ranks in (1, 2):
        for ways in interfaces(ranks, scratch):
            print(
                f"\n| {ranks} rank(s) | kernels, ms | {' | '.join(ways)} |\n"
                f"{'|---' * (len(ways) + 2)}|"
            )
            for cell, fields in cells.items():
                repeats = {
                    name: 3 if cell[1] == "tiny" and name in ("API", "HTTP", "prompt") else 1
                    for name in ways
                }
                ratios = [
                    statistics.median(way(fields) for _ in range(repeats[name])) / floors[cell]
                    for name, way in ways.items()
                ]
                print(
                    f"| {', '.join(cell)} | {1000 * floors[cell]:.0f} |",
                    " | ".join(f"{ratio:.2f}" for ratio in ratios) + " |",
                    flush=True,
                )


def scoring_and_tokenizers(folders: list[str]) -> None:
    with Engine() as engine:
        text = engine.generate(
            [PROMPT], SamplingParams(seed=1, max_new_tokens=2560, ignore_eos=True)
        )[0].text
        floors = {
            size: kernel_seconds(lambda size=size: engine.score(text[:size]))
            for size in SIZES.values()
        }
        tokenizers = {"bundled": engine.tokenizer} | {
            name: load_tokenizer(Path(name)) for name in folders
        }
    for ranks in (1, 2):
        with Engine(model_parallel=ranks) as engine:
            for size, floor in floors.items():
                ratio = (
                    min(seconds(lambda size=size: engine.score(text[:size])) for _ in range(3))
                    / floor
                )
                print(f"scoring {size} characters, {ranks} rank(s): {ratio:.2f}")
    for name, tokenizer in tokenizers.items():
        first = seconds(lambda t=tokenizer: t.encode(PROMPT))
        both = seconds(lambda t=tokenizer: t.decode(t.encode(text * 10)))
        print(
            f"{Path(name).name}: first use {1000 * first:.0f} ms, "
            f"then {1e5 * both / len(text):.1f} µs a character"
        )


if __name__ == "__main__":
    scoring_and_tokenizers(sys.argv[1:])  # folders of other tokenizers
    with tempfile.TemporaryDirectory() as folder:
        matrix(Path(folder))
