"""Speed at start-up, on shared cores, past the window, and after a shared prefix."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from benchmarks.contender import rate
from benchmarks.engines.public_api import Runner
from benchmarks.processes import generate
from benchmarks.scale import SAMPLED
from benchmarks.workloads import (
    DEFAULT_TEXT,
    GPT2,
    SMOLLM2,
    WORKLOADS,
    FreshSeeds,
    Workload,
    passages,
    read_folded,
)
from mpengine import Engine, SamplingParams
from mpengine.checkpoint import open_checkpoint
from mpengine.options import EngineOptions

_REPEATS = 3  # after one more that warms up
_QUESTION_TOKENS = 16  # that follow a shared prefix
# It leaves at once, since an interpreter's exit comes after the first token too.
_IMPORT_AND_READ = """
import os, pathlib, sys, torch
for name in sys.argv[1:]:
    pathlib.Path(name).read_bytes()
os._exit(0)
"""


def start(scratch: Path) -> None:
    """The command's time to its first token, with its kernels compiled and without."""
    prompt = ["--prompt", "春", "--max-new-tokens", 2, "--ignore-eos"]
    models = {"bundled": []}
    for precision in ("fp32", "fp16", "int8", "int4"):
        models[f"124M {precision}"] = ["--model", GPT2, "--precision", precision]
    for (name, model), ranks in product(models.items(), (1, 2)):
        flags = [*prompt, *model, "--model-parallel", ranks]
        seconds = [generate(scratch, *flags).first_output_seconds for _ in range(1 + _REPEATS)]
        print(f"warm start, {name}, {ranks} rank(s): {statistics.median(seconds[1:]):.1f} s")
    for name in ("bundled", "124M fp16"):
        no_kernels = {"NUMBA_CACHE_DIR": str(scratch / name)}
        run = generate(scratch, *prompt, *models[name], "--model-parallel", 2, env=no_kernels)
        print(f"first run, {name}, 2 ranks: {run.first_output_seconds:.1f} s")


def reopening(scratch: Path) -> None:
    """The first token of a model opened before, against importing torch and reading its files."""
    prompt = ["--prompt", "Once upon a time", "--max-new-tokens", 1, "--ignore-eos"]
    for model, precision in product((GPT2, SMOLLM2), ("fp16", "int8")):
        files = open_checkpoint(EngineOptions(model=model)).folder.glob("*.safetensors")
        floor = [sys.executable, "-c", _IMPORT_AND_READ, *files]
        flags = [*prompt, "--model", model, "--precision", precision]
        ours = []
        floors = []
        for _ in range(1 + _REPEATS):
            ours.append(generate(scratch, *flags).first_output_seconds)
            started_at = time.perf_counter()
            subprocess.run(floor, check=True)
            floors.append(time.perf_counter() - started_at)
        seconds = statistics.median(ours[1:])
        print(f"{model} {precision}: {seconds:.1f} s, {seconds / statistics.median(floors):.2f}×")


def crowded(scratch: Path) -> None:
    """One sequence on 1, 2 and 4 ranks, which may be more than there are cores."""
    work = ["--prompt", "a", "--max-new-tokens", 500, "--ignore-eos", "--seed", 1]
    for name, model in {"bundled": [], "124M": ["--model", GPT2]}.items():
        for ranks in (1, 2, 4):
            run = generate(scratch, *model, *work, "--model-parallel", ranks)
            print(f"{name}, {ranks} rank(s): {run.tokens_per_second:.0f} tokens/s")


@contextmanager
def _busy_process() -> Iterator[None]:
    program = "print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()  # the loop has begun
            yield
        finally:
            process.kill()


def busy_neighbour(
    _scratch: Path,
    models: tuple[str, ...] = (GPT2, SMOLLM2),
    workload: Workload = WORKLOADS["single"],
) -> None:
    """One sequence on 1 and 2 ranks beside a busy process, against the same alone."""
    for model, variant in product(models, ("fp16", "fp16+2ranks")):
        runner = Runner(model, variant)
        # Each seed runs twice, so that speculation gains alike in both timings.
        runner.options["prefix_cache"] = False
        with runner.engine as engine:
            ids = engine.tokenizer.encode(read_folded(DEFAULT_TEXT))
            alone = []
            beside = []
            for seed in range(1 + _REPEATS):
                alone.append(rate(runner, ids, workload, seed))
                with _busy_process():
                    beside.append(rate(runner, ids, workload, seed))
        alone_rate = statistics.median(alone[1:])
        beside_rate = statistics.median(beside[1:])
        print(
            f"{model} {variant}: {alone_rate:.0f} tokens/s alone, {beside_rate:.0f} beside one "
            f"busy process ({beside_rate / alone_rate:.2f}×)"
        )


def past_the_window(_scratch: Path) -> None:
    """The speed over four windows of text, against that inside the first."""
    early_tokens = 1000
    all_tokens = 4096
    params = SamplingParams(max_new_tokens=all_tokens, **SAMPLED)
    for speculate in (True, False):
        token_seconds = []
        with Engine(GPT2, speculate=speculate) as engine:
            begun = time.perf_counter()
            for chunk in engine.submit("Alice was", params, stream=True):
                token_seconds += [time.perf_counter() - begun] * len(chunk.token_ids)
        early_rate = early_tokens / token_seconds[early_tokens - 1]
        whole_rate = all_tokens / token_seconds[-1]
        print(
            f"124M, {speculate=}: {early_rate:.0f} tokens/s for {early_tokens:,}, "
            f"{whole_rate:.0f} for {all_tokens:,} ({whole_rate / early_rate:.2f}×)"
        )


def _first_token(engine: Engine, prompt: list[int]) -> tuple[float, int]:
    """The seconds until it, and how many of the prompt's tokens came from the prefix cache."""
    begun = time.perf_counter()
    request = engine.submit(prompt, SamplingParams(max_new_tokens=1, **SAMPLED))
    request.results()
    return time.perf_counter() - begun, request.cached_tokens


def shared_prefix(_scratch: Path, model: str = SMOLLM2, prefix_tokens: int = 2000) -> None:
    """The time to the first token of a second request on a long prefix, against the first's."""
    workload = Workload(1, prefix_tokens + 2 * _QUESTION_TOKENS, 1)
    first = []
    second = []
    with Engine(model) as engine:
        ids = engine.tokenizer.encode(read_folded(DEFAULT_TEXT))
        for seed in FreshSeeds(ids).take(workload, 1 + _REPEATS):
            [passage] = passages(ids, workload, seed)
            prefix = passage[:prefix_tokens]
            first.append(_first_token(engine, passage[:-_QUESTION_TOKENS]))
            second.append(_first_token(engine, prefix + passage[-_QUESTION_TOKENS:]))
    medians = []
    for name, runs in {"first": first[1:], "second": second[1:]}.items():
        seconds, cached_tokens = zip(*runs, strict=True)
        medians.append(statistics.median(seconds))
        print(
            f"{model}, {name} request on a prefix of {prefix_tokens:,} tokens: "
            f"{1000 * medians[-1]:,.0f} ms, with {max(cached_tokens):,} tokens cached"
        )
    print(f"the second gets its first token {medians[0] / medians[1]:.1f}× sooner")
