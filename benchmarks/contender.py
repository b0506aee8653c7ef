"""An engine in a process of its own, so that its threads and memory are its own too."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.machine import own_peak_bytes
from benchmarks.workloads import Workload, passages

_SETTLE_SECONDS = 0.15  # for the last engine's threads to stop spinning
_SHORT_WARM_UP = Workload(prompts=1, prompt_tokens=8, new_tokens=48)
_runner: Any = None  # set in each contender's own process


class Contender:
    """Named MODULE:VARIANT, after a module of `benchmarks.engines`.

    With `checkout`, its process imports mpengine from that copy of the repository.
    """

    def __init__(self, name: str, folder: Path, checkout: Path | None = None) -> None:
        self._process = _new_process()
        self.version = self._process.submit(_load, name, folder, checkout)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Future:
        """Run function(the engine's runner, *arguments) in the contender's process."""
        return self._process.submit(_call_with_runner, function, *arguments)

    def close(self) -> None:
        self._process.shutdown()


def _new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_a_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with _new_process() as process:
        return process.submit(function, *arguments).result()


def _module_and_variant(name: str) -> tuple[ModuleType, str]:
    module, _, variant = name.partition(":")
    return import_module(f"benchmarks.engines.{module}"), variant


def prepare(name: str, folder: Path) -> None:
    """Convert the model for a contender, unless it needs no conversion or has one already."""
    module, variant = _module_and_variant(name)
    if hasattr(module, "prepare"):
        module.prepare(folder, variant)


def _load(name: str, folder: Path, checkout: Path | None) -> str:
    """Make this process's runner, and return its engine's version."""
    global _runner
    if checkout:
        _import_mpengine_from(checkout)
    module, variant = _module_and_variant(name)
    _runner = module.Runner(folder, variant)
    return getattr(module, "VERSION", None) or version(module.PACKAGE)


def _import_mpengine_from(checkout: Path) -> None:
    sys.path.insert(0, str(checkout))
    package = Path(import_module("mpengine").__path__[0])
    if package.parent != checkout:
        raise RuntimeError(f"mpengine was imported from {package}, not from {checkout}")


def _call_with_runner(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_runner, *arguments)


def rate(runner: Any, ids: list[int], workload: Workload, seed: int) -> float | None:
    """Tokens a second, or None if the engine cannot do this work."""
    prompts = passages(ids, workload, seed)
    start = time.perf_counter()
    lengths = runner.generate(prompts, workload, seed)
    seconds = time.perf_counter() - start
    if lengths is None:
        return None
    if lengths != [workload.new_tokens] * len(prompts):
        raise RuntimeError(f"asked for {workload.new_tokens} tokens each, and got {lengths}")
    return workload.counted_tokens / seconds


def rates_of_parts(
    runner: Any, ids: list[int], workload: Workload, seed: int
) -> list[float] | None:
    """Prompt tokens a second up to the first new token, and new tokens a second after it."""
    if not hasattr(runner, "first_token_at"):
        return None
    rate(runner, ids, _SHORT_WARM_UP, seed + 1)
    start = time.perf_counter()
    rate(runner, ids, workload, seed)
    end = time.perf_counter()
    return [
        workload.prompt_tokens / (runner.first_token_at - start),
        (workload.new_tokens - 1) / (end - runner.first_token_at),
    ]


def take_turns(
    contenders: dict[str, Contender], ids: list[int], workload: Workload, seeds: Iterable[int]
) -> dict[str, Any]:
    """Each one's median rate, or pair of them, over the seeds that follow the warm-ups."""
    measure = rates_of_parts if workload.in_two_parts else rate
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for seed in seeds:
        for name, contender in contenders.items():
            time.sleep(_SETTLE_SECONDS)
            rates[name].append(contender.call(measure, ids, workload, seed).result())
    timed = {name: each[workload.warm_ups :] for name, each in rates.items() if None not in each}
    return {name: np.median(each, axis=0).tolist() for name, each in timed.items()}


def peak_megabytes(_runner: Any) -> float:
    """This process's peak, and what the ranks that it started hold now."""
    import psutil

    other_ranks = sum(child.memory_info().rss for child in psutil.Process().children())
    return (own_peak_bytes() + other_ranks) / 1e6
