"""A step, recorded once as kernel calls and replayed by all threads with no Python in between."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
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

# An entry is a kernel's address, its number of tasks, its arguments, two counters, and how
# many entries share its tasks: task i runs in each of them in turn, with no waiting in between.
_ARGUMENTS = 16
_CHAIN, _CLAIMED, _FINISHED, _ENTRY_WORDS = 18, 24, 25, 32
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
def _work(entries: Integers, count: int) -> None:
    """Threads wait for tasks to finish, never for each other, so any number of them will do."""
    index = 0
    while index < count:
        entry = at(entries, index * _ENTRY_WORDS)
        tasks, task = entry[1], -1
        while task < tasks - 1:
            task = increment(at(entry, _CLAIMED))
            if task < tasks:
                for link in range(entry[_CHAIN]):
                    _run_task(at(entry, link * _ENTRY_WORDS), task)
                increment(at(entry, _FINISHED))
        spins = 0
        while observe(at(entry, _FINISHED)) < tasks:
            spins = relax(spins)
        index += entry[_CHAIN]


@partial(compiled, parallel=True)
def _replay(address: int, count: int, threads: int) -> None:
    for index in range(count):
        entry = at(pointer_to(address, np.int64), index * _ENTRY_WORDS)
        entry[_CLAIMED] = entry[_FINISHED] = 0
    for _ in numba.prange(threads):
        _work(pointer_to(address, np.int64), count)


def _word(argument: Tensor | float | None) -> int:
    if isinstance(argument, Tensor):
        return argument.data_ptr()
    if isinstance(argument, float):
        return int(np.float32(argument).view(np.int32))
    return argument or 0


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
            self._stages.append(
                partial(self._run_kernels, entries, entries.ctypes.data, self._threads)
            )

    def replay(self) -> None:
        for stage in self._stages:
            stage()

    @staticmethod
    def _run_kernels(entries: NDArray[np.int64], address: int, threads: int) -> None:
        with _POOL_LOCK:
            if getattr(_CALLER, "threads", None) != threads:
                numba.set_num_threads(threads)
                _CALLER.threads = threads
            _replay(address, len(entries), threads)
