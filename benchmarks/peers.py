"""mpengine beside its peers, taking turns in one run: python -m benchmarks.peers --help"""

import argparse
import json
import multiprocessing
import platform
import resource
import statistics
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import report
from benchmarks.workloads import (
    CACHE,
    FIDELITY_SHAPE,
    THREADS,
    WORKLOADS,
    Workload,
    default_text,
    parse_workload,
    passages,
    processor,
    read_folded,
)

# By weight width. transformers runs in fp32, the fastest that it has on most CPUs.
ENGINES = {
    "fp16": "mpengine:fp16 mpengine:fp16+plain mpengine:fp16+2ranks "
    "transformers:fp32 llamacpp:F16 openvino:fp16",
    "int8": "mpengine:int8 mpengine:int8+plain llamacpp:Q8_0 openvino:int8 ctranslate2:int8",
    "int4": "mpengine:int4 mpengine:int4+plain llamacpp:Q4_K_M openvino:int4",
}
_SETTLE_SECONDS = 0.15  # for the last engine's threads to stop spinning
_runner: Any = None  # in each engine's own process


def _prepare(name: str, folder: Path) -> None:
    module, _, variant = name.partition(":")
    getattr(import_module(f"benchmarks.engines.{module}"), "prepare", lambda *_: None)(
        folder, variant
    )


def _load(name: str, folder: Path) -> str:
    global _runner
    module, _, variant = name.partition(":")
    engine = import_module(f"benchmarks.engines.{module}")
    _runner = engine.Runner(folder, variant)
    return version(engine.PACKAGE)


def _time(prompts: list[list[int]], workload: Workload, seed: int) -> float | None:
    start = time.perf_counter()
    made = _runner.generate(prompts, workload, seed)
    seconds = time.perf_counter() - start
    if made and made != [workload.new_tokens] * len(prompts):
        raise RuntimeError(f"asked for {workload.new_tokens} tokens each, and got {made}")
    return made and workload.count / seconds


def _peak_megabytes() -> float:
    import psutil

    ranks = sum(child.memory_info().rss for child in psutil.Process().children())
    status = Path("/proc/self/status").read_text() if sys.platform == "linux" else ""
    # Not ru_maxrss where there is a choice: on Linux it starts from the parent's.
    own = (
        int(status.split("VmHWM:")[1].split()[0]) * 1024
        if status
        else resource.getrusage(0).ru_maxrss
    )
    return (own + ranks) / 1e6


def _logprobs(ids: list[int]) -> np.ndarray:
    logits = _runner.logits(ids).astype(np.float32)
    logits -= logits.max(1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True, dtype=np.float64)).astype(
        np.float32
    )


def _save_reference(rows: list[list[int]], path: Path) -> None:
    np.save(path, np.stack([_logprobs(row) for row in rows]))


def _fidelity(rows: list[list[int]], reference: Path) -> dict[str, float]:
    figures = []
    for row, exact in zip(rows, np.load(reference, mmap_mode="r"), strict=True):
        ours = _logprobs(row)
        divergence = (np.exp(exact) * (exact - ours)).sum(1, dtype=np.float64).mean()
        agreement = (exact.argmax(1) == ours.argmax(1)).mean()
        figures.append((divergence, agreement, -ours[range(len(row) - 1), row[1:]].mean()))
    kl, same_top, loss = np.mean(figures, 0).tolist()
    return {"kl": kl, "same_top": same_top, "perplexity": float(np.exp(loss))}


def _bandwidth() -> float:
    """Bytes a second that all cores read: the best of two reductions and a product."""
    import torch

    from mpengine.kernels.cpu.operators import CpuOperators

    torch.set_num_threads(THREADS)
    block, ops = (
        torch.from_numpy(np.ones((1 << 16, 1 << 12), np.float32)),
        CpuOperators("fp32", THREADS, 8),
    )
    row, matrix = ops.allocate_rows(1, block.shape[1]), ops.pack(block, None)
    reads = [block.max, block.sum, ops.capture(lambda: (ops.linear(row, matrix),))]
    return block.nbytes / min(timeit.timeit(read, number=1) for read in reads * 7)


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _once(function: Any, *arguments: Any) -> Any:
    with _process() as process:
        return process.submit(function, *arguments).result()


def measure(
    names: list[str], folder: Path, ids: list[int], reference: Path | None, args: argparse.Namespace
) -> dict[str, Any]:
    processes, results = {name: _process() for name in names}, {}
    for name, process in processes.items():
        results[name] = {"version": process.submit(_load, name, folder).result(), "rates": {}}
    for label in args.workloads:
        workload = parse_workload(label)
        entrants = [
            name for name in names if name.startswith("mpengine") or not workload.penalty_alpha
        ]
        rates: dict[str, list[float]] = {name: [] for name in entrants}
        for seed in range(
            args.first_seed, args.first_seed + args.repeats + 1
        ):  # the first warms up
            for name in entrants:
                time.sleep(_SETTLE_SECONDS)
                if (
                    rate := processes[name]
                    .submit(_time, passages(ids, workload, seed), workload, seed)
                    .result()
                ):
                    rates[name].append(rate)
        for name, measured in rates.items():
            if measured:
                results[name]["rates"][label] = statistics.median(measured[1:])
    for name, process in processes.items():
        results[name]["peak_megabytes"] = process.submit(_peak_megabytes).result()
        if reference and "+plain" not in name:
            results[name] |= process.submit(_fidelity, _fidelity_rows(ids), reference).result()
        process.shutdown()
    return results


def _fidelity_rows(ids: list[int]) -> list[list[int]]:
    rows, length = FIDELITY_SHAPE
    return [ids[row * length : (row + 1) * length] for row in range(rows)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument(
        "--text", type=Path, default=default_text(), help="English, 3,000 tokens or more"
    )
    parser.add_argument("--precisions", nargs="+", default=list(ENGINES), choices=ENGINES)
    parser.add_argument(
        "--workloads", nargs="+", default=list(WORKLOADS), help="also PROMPTSxLENGTH+NEW"
    )
    parser.add_argument(
        "--without", nargs="+", default=[], help="leave out engines with this in their name"
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0, help="also chooses the passages")
    parser.add_argument("--no-fidelity", action="store_true")
    parser.add_argument(
        "--prepare-only", action="store_true", help="convert the peers' models and stop"
    )
    parser.add_argument("--save", type=Path, help="as JSON")
    parser.add_argument(
        "--compare", type=Path, help="a saved run; exit 1 if a ratio fell by a tenth"
    )
    args = parser.parse_args()
    if not args.text.is_file():
        parser.error(f"{args.text} does not exist: give --text")

    from mpengine.checkpoint import open_checkpoint
    from mpengine.text.families import load_tokenizer

    checkpoint = open_checkpoint(args.model)
    folder, ids = (
        checkpoint.folder,
        load_tokenizer(checkpoint.folder).encode(read_folded(args.text)),
    )
    groups = {
        p: [n for n in ENGINES[p].split() if not any(w in n for w in args.without)]
        for p in args.precisions
    }
    CACHE.mkdir(parents=True, exist_ok=True)
    for name in (
        name
        for names in groups.values()
        for name in names
        if not name.startswith(("mpengine", "transformers"))
    ):
        _once(_prepare, name, folder)
    if args.prepare_only:
        return 0
    reference = None if args.no_fidelity else CACHE / f"{folder.name}-{hash(tuple(ids)):x}.npy"
    if reference and not reference.exists():
        with _process() as process:
            process.submit(_load, "transformers:fp32", folder).result()
            process.submit(_save_reference, _fidelity_rows(ids), reference).result()

    run = {
        "model": args.model,
        "weights": checkpoint.config.weight_count,
        "text": args.text.name,
        "environment": f"{processor()}, Python {platform.python_version()}, "
        f"torch {version('torch')}, numba {version('numba')}",
        "bandwidth": _once(_bandwidth),
        "results": {p: measure(names, folder, ids, reference, args) for p, names in groups.items()},
    }
    print(report.table(run))
    if args.save:
        args.save.write_text(json.dumps(run, indent=1) + "\n")
    slower = report.slow_downs(json.loads(args.compare.read_text()), run) if args.compare else []
    print(*slower, sep="\n")
    return bool(slower)


if __name__ == "__main__":
    sys.exit(main())
