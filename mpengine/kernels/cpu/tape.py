"""A step, recorded once as kernel calls and replayed by all threads with no Python in between."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numpy.typing import NDArray
from torch import Tensor

from mpengine.kernels.cpu.intrinsics import (
    I64,
    WORD_POINTER,
    at,
    increment,
    instruction,
    observe,
    pointer_to,
    relax,
)
from mpengine.kernels.cpu.jit import Integers, Kernel, compiled, helper
from mpengine.kernels.cpu.memory import round_up

# An entry is a kernel's address, its number of tasks, its arguments, and how many entries share
# its tasks: task i runs in each of them in turn, with no waiting in between.
_ARGUMENTS = 18
_CHAIN, _ENTRY_WORDS = 2 + _ARGUMENTS, 3 + _ARGUMENTS
_PATIENCE = 32  # spins before a thread takes on others' tasks
# Numba's fallback thread pool aborts when two threads enter it.
_POOL_LOCK = threading.Lock()
_CALLER = threading.local()  # Numba keeps the count for each calling thread, and is slow to tell it


@instruction(numba.void(WORD_POINTER, numba.int64))
def _run_task(builder: ir.IRBuilder, entry: ir.Value, task: ir.Value) -> None:
    # In the C conventions of x86-64 and Arm64, a function ignores arguments beyond its own.
    address, _, *words = (builder.load(builder.gep(entry, [I64(i)])) for i in range(2 + _ARGUMENTS))
    kind = ir.FunctionType(ir.VoidType(), [I64] * (1 + _ARGUMENTS))
    builder.call(builder.inttoptr(address, kind.as_pointer()), [task, *words])


@helper
def _work(entry: Integers, counters: Integers, thread: int, threads: int) -> None:
    """A thread's share of the tasks is the same in every step, so their data stay in its caches.

    Threads wait for tasks to finish, never for each other, so any number of them will do.
    """
    tasks, finished, owner, spins = entry[1], at(counters, threads), thread, 0
    while observe(finished) < tasks:
        first, end = -(-tasks * owner // threads), -(-tasks * (owner + 1) // threads)
        task = first + observe(at(counters, owner))
        if task < end:
            task = first + increment(at(counters, owner))
        if task < end:
            for link in range(entry[_CHAIN]):
                _run_task(at(entry, link * _ENTRY_WORDS), task)
            increment(finished)
        else:
            spins = relax(spins)
            owner = (thread + spins) % threads if spins > _PATIENCE else thread


@helper
def _work_through(
    entries: Integers, count: int, counters: Integers, stride: int, thread: int, threads: int
) -> None:
    index = 0
    while index < count:
        entry = at(entries, index * _ENTRY_WORDS)
        _work(entry, at(counters, index * stride), thread, threads)
        index += entry[_CHAIN]


@helper
def _clear(counters: Integers, size: int) -> None:
    """Apart, since Numba drops such stores from a parallel function as dead code."""
    for i in range(size):
        counters[i] = 0


@partial(compiled, parallel=True)
def _replay(entries: int, count: int, counters: int, stride: int, threads: int) -> None:
    _clear(pointer_to(counters, np.int64), count * stride)
    for thread in numba.prange(threads):
        _work_through(
            pointer_to(entries, np.int64), count, pointer_to(counters, np.int64), stride,
            np.int64(thread), threads,
        )  # fmt: skip


def _word(argument: Tensor | float | None) -> int:
    if isinstance(argument, Tensor):
        return argument.data_ptr()
    if isinstance(argument, float):
        return int(np.float32(argument).view(np.int32))
    return argument or 0


class _Stretch:
    """Entries with no Python between them."""

    def __init__(self, entries: NDArray[np.int64], threads: int) -> None:
        # For each entry, on cache lines of its own: the tasks taken of each share, and those done.
        stride = round_up(threads + 1, 8)
        self._entries, self._counters = (
            entries,
            torch.empty(len(entries), stride, dtype=torch.int64),
        )
        self._addresses = entries.ctypes.data, len(entries), self._counters.data_ptr(), stride
        self._threads = threads

    def __call__(self) -> None:
        with _POOL_LOCK:
            if getattr(_CALLER, "threads", None) != self._threads:
                numba.set_num_threads(self._threads)
                _CALLER.threads = self._threads
            _replay(*self._addresses, self._threads)


class Tape:
    """Holds addresses only: whoever records keeps the tensors alive."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._entries: list[list[int]] = []
        self._stages: list[Callable[[], Any]] = []

    def add(self, kernel: Kernel, tasks: int, *arguments: Tensor | float | None) -> None:
        entry = [kernel.native.address, tasks, *map(_word, arguments)]
        entry += [0] * (_ENTRY_WORDS - len(entry))
        entry[_CHAIN] = 1
        self._entries.append(entry)

    def chain_last_two(self) -> None:
        self._entries[-2][_CHAIN] = 2

    def add_python(self, stage: Callable[[], Any]) -> None:
        self.seal()
        self._stages.append(stage)

    def seal(self) -> None:
        if self._entries:
            entries, self._entries = np.array(self._entries, np.int64), []
            self._stages.append(_Stretch(entries, self._threads))

    def replay(self) -> None:
        for stage in self._stages:
            stage()
