"""Check and time the GPU path, with no downloads: python -m benchmarks.gpu

Every contender loads, compiles and is checked at once, each in its own process. Then they are timed
in turns, with the GPU to themselves. All three models together need an 80 GB card.
"""

import argparse
import os
import subprocess
import sys
import timeit
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks import checkpoints, fidelity
from benchmarks.contender import Contender, in_a_process, rate, take_turns
from benchmarks.engines.mpengine import ON_GPU, decode_logits, params_for
from benchmarks.workloads import WORKLOADS, Workload, passages
from mpengine import Engine, Result
from mpengine.checkpoint.locate import BUNDLED
from mpengine.model.plan import Plan, Query, Segment

GPU_WORKLOADS = WORKLOADS | {"batch": Workload(32, 32, 64)}
# A contender, and what it is timed on. transformers compiles neither beams nor a prefill, has no
# contrastive search, and is at its best when compiled for one batch size.
ENTRIES = [
    ("mpengine:fp16+cuda", tuple(GPU_WORKLOADS)),
    ("mpengine:int8+cuda", ("single", "batch")),
    ("transformers:fp16+cuda", ("single", "prefill", "batch", "beam")),
    ("transformers:fp16+cuda+compiled", ("single",)),
    ("transformers:fp16+cuda+compiled", ("batch",)),
]
IDS = np.random.default_rng(0).integers(2, 5000, 4000).tolist()
_CHECKED = Workload(4, 8, 248)


def run_tests() -> subprocess.CompletedProcess:
    """The operators against torch's, and whole jobs against transformers."""
    tests = "tests/kernels/test_operators.py", "tests/kernels/triton_steps.py"
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", *tests],
        env={"CUDA_VISIBLE_DEVICES": "0"} | os.environ | {"MPENGINE_TEST_KERNELS": "triton"},
        cwd=Path(__file__).parent.parent, capture_output=True, text=True,
    )  # fmt: skip


def write_and_replay(folder: Path, precision: str) -> tuple[list[Result], list[list[int]], dict]:
    """Texts that the engine wrote, and its logits along them: singly, and side by side."""
    prompts = passages(IDS, _CHECKED, 0)
    with Engine(folder, precision=precision, **ON_GPU) as engine:
        results = engine.generate(prompts, params_for(_CHECKED, 0).replace(logprobs=True))
        texts = [p + result.token_ids for p, result in zip(prompts, results, strict=True)]
        singly = [decode_logits(engine, [ids])[0] for ids in texts]
        return results, texts, {"1 row": singly, f"{len(texts)} rows": decode_logits(engine, texts)}


def check_fidelity(folder: Path) -> list[tuple[str, bool]]:
    """Rows of a table, and whether each is within bounds, against transformers in fp32."""
    from benchmarks.engines.transformers import Runner

    ours = {precision: write_and_replay(folder, precision) for precision in ("fp16", "int8")}
    reference, rows = Runner(folder, "fp32+cuda"), []
    for precision, (results, texts, ways) in ours.items():
        exact = [fidelity.log_softmax(reference.logits(ids)) for ids in texts]
        drawn = range(_CHECKED.prompt_tokens - 1, len(texts[0]) - 1)
        error = max(
            np.abs(table[drawn, result.token_ids] - result.logprobs).max()
            for table, result in zip(exact, results, strict=True)
        )
        most_kl, least_same = fidelity.BOUNDS[precision]
        for way, logits in ways.items():
            kl, same, _ = fidelity.compare(texts, logits, exact).values()
            row = f"| {folder.name} | {precision} | {way} | {kl:.1e} | {same:.1%} | {error:.3f} |"
            rows.append((row, kl <= most_kl and same >= least_same and error < 100 * most_kl))
    return rows


def prefill_milliseconds(runner: Any, compiled: bool, math: bool) -> float:
    step, count = runner.engine._cluster._local._step, WORKLOADS["prefill"].prompt_tokens
    plan = Plan([Segment([5] * count, 0, list(range(count // 32)), [Query(top_k=1)], False)])
    layers = step._model.layers
    if compiled:  # all but our own launches, whose options torch.compile cannot trace
        step._ops._launch = torch.compiler.disable(partial(type(step._ops)._launch, step._ops))
        step._model.layers = [torch.compile(layer, dynamic=False) for layer in layers]
    with sdpa_kernel(SDPBackend.MATH) if math else nullcontext():
        seconds = min(timeit.repeat(partial(step, plan), number=1, repeat=6))
    step._model.layers = layers
    vars(step._ops).pop("_launch", None)
    return 1000 * seconds


def print_speeds(model: str, entries: list[tuple[str, tuple[str, ...], Contender]]) -> None:
    for label, workload in GPU_WORKLOADS.items():
        entrants = {name: contender for name, labels, contender in entries if label in labels}
        rates = take_turns(entrants, IDS, workload, range(4))
        theirs = [figure for name, figure in rates.items() if name.startswith("transformers")]
        cells = [f"{rates[name]:,.0f}" if name in rates else "" for name in dict(ENTRIES)]
        lead = f"{rates[ENTRIES[0][0]] / max(theirs):.1f}×" if theirs else ""
        print("|", " | ".join([model, label, *cells, lead]), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", default=["124M", "774M", "CPM"], choices=checkpoints.SHAPES
    )
    models = parser.parse_args().models
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    print(torch.cuda.get_device_name(), f"with torch {torch.__version__}", flush=True)
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    threads = ThreadPoolExecutor(16)
    tests = threads.submit(run_tests)
    folders = list(threads.map(partial(in_a_process, checkpoints.huggingface), models))
    checks = [threads.submit(in_a_process, check_fidelity, each) for each in (BUNDLED, *folders)]
    entries = {
        model: [(name, labels, Contender(name, folder)) for name, labels in ENTRIES]
        for model, folder in zip(models, folders, strict=True)
    }
    warming: list[Future] = []
    for _, labels, contender in (entry for each in entries.values() for entry in each):
        warming += [contender.call(rate, IDS, GPU_WORKLOADS[label], 0) for label in labels]
    prefills = [
        (model, compiled, math) for model in models for compiled in (0, 1) for math in (1, 0)
    ]
    warming += [entries[model][0][2].call(prefill_milliseconds, *way) for model, *way in prefills]

    print(tests.result().stdout[-3000:])
    print("| Model | Precision | Step | KL | Same top token | Worst drawn log-probability |")
    rows = [row for check in checks for row in check.result()]
    print(*(row + ("" if holds else " OUT OF BOUNDS") for row, holds in rows), sep="\n", flush=True)
    wait(warming)

    print("\n| Model | Workload |", " | ".join(dict(ENTRIES)), "| fp16 lead |")
    for model in models:
        print_speeds(model, entries[model])
    print("\n| Model | torch.compile | Attention | Prefill of 512, ms |")
    for model, compiled, math in prefills:
        figure = entries[model][0][2].call(prefill_milliseconds, compiled, math).result()
        print(f"| {model} | {bool(compiled)} | {'math' if math else 'flash'} | {figure:.1f} |")
    return tests.result().returncode or not all(holds for _, holds in rows)


if __name__ == "__main__":
    sys.exit(main())
