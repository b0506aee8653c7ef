"""An engine in a process of its own, so that its threads and memory are its own too."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.workloads import Workload, passages

_SETTLE_SECONDS = 0.15  # for the last engine's threads to stop spinning
_runner: Any = None  # in each engine's own process


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_a_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with _process() as elsewhere:
        return elsewhere.submit(function, *arguments).result()


def _load(name: str, folder: Path) -> str:
    global _runner
    module, _, variant = name.partition(":")
    engine = import_module(f"benchmarks.engines.{module}")
    _runner = engine.Runner(folder, variant)
    return getattr(engine, "VERSION", None) or version(engine.PACKAGE)


def _with_runner(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_runner, *arguments)


class Contender:
    """Named MODULE:VARIANT, after a module of `benchmarks.engines`."""

    def __init__(self, name: str, folder: Path) -> None:
        self._process = _process()
        self.version = self._process.submit(_load, name, folder)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Future:
        """function(the engine's runner, *arguments), over there."""
        return self._process.submit(_with_runner, function, *arguments)

    def close(self) -> None:
        self._process.shutdown()


def rate(runner: Any, ids: list[int], workload: Workload, seed: int) -> float | None:
    """None if the engine cannot do this work."""
    prompts, start = passages(ids, workload, seed), time.perf_counter()
    made = runner.generate(prompts, workload, seed)
    seconds = time.perf_counter() - start
    if made and made != [workload.new_tokens] * len(prompts):
        raise RuntimeError(f"asked for {workload.new_tokens} tokens each, and got {made}")
    return made and workload.count / seconds


def take_turns(
    contenders: dict[str, Contender], ids: list[int], workload: Workload, seeds: range
) -> dict[str, float]:
    """Each one's median rate, over all seeds but the first, which warms up."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for seed in seeds:
        for name, contender in contenders.items():
            time.sleep(_SETTLE_SECONDS)
            rates[name].append(contender.call(rate, ids, workload, seed).result())
    return {name: statistics.median(each[1:]) for name, each in rates.items() if all(each)}


def peak_megabytes(_: Any) -> float:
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
