"""A step, recorded once as kernel calls and replayed by all threads with no Python in between."""

import struct
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from mpengine.kernels.cpu import jit
from mpengine.kernels.cpu.formats import CACHE_LINE
from mpengine.kernels.cpu.intrinsics import (
    I64,
    WORD_POINTER,
    at,
    atomic_increment,
    atomic_load,
    instruction,
    pointer_to,
    spin,
)
from mpengine.kernels.cpu.jit import Compiled, Integers, Kernel, helper
from mpengine.kernels.cpu.memory import round_up

type Argument = Tensor | float | None

# An entry is a row of words. Chained entries share their tasks: task i runs in each of them in
# turn, with no waiting in between.
_CHAIN_LENGTH, _ADDRESS, _TASKS, _FIRST_ARGUMENT = range(4)
_MOST_ARGUMENTS = 22
_ENTRY_WORDS = _FIRST_ARGUMENT + _MOST_ARGUMENTS

_SPINS_BEFORE_STEALING = 32  # a thread that is only just behind should keep its own tasks
_POOL_LOCK = threading.Lock()  # Numba's fallback thread pool aborts when two threads enter it
_CALLER = threading.local()  # Numba keeps a thread count for each caller, and is slow to tell it

# The tensors that each kind of pointer may point into. Bytes is for memory in any format.
_DTYPES = {
    jit.Floats: (torch.float32, torch.int32),  # int32 marks rows that are rounded for a product
    jit.Halves: (torch.float16,),
    jit.Bytes: (torch.uint8, torch.float16, torch.bfloat16, torch.float32),
    jit.Integers: (torch.int64,),
    jit.SamplerRecords: (torch.int64,),
}


@instruction(numba.void(WORD_POINTER, numba.int64))
def _run_task(builder: ir.IRBuilder, entry: ir.Value, task: ir.Value) -> None:
    # In the C conventions of x86-64 and Arm64, a function ignores arguments beyond its own.
    fields = range(_ADDRESS, _ENTRY_WORDS)
    address, *words = (builder.load(builder.gep(entry, [I64(field)])) for field in fields)
    signature = ir.FunctionType(ir.VoidType(), [I64] * (1 + len(words)))
    builder.call(builder.inttoptr(address, signature.as_pointer()), [task, *words])


@helper
def _run_entry(entry: Integers, counters: Integers, thread: int, threads: int) -> None:
    """Run this thread's share of the tasks, then steal from the others' until all are finished.

    The share is the same in every step, so its data stay in the thread's caches. Threads wait for
    tasks to finish, never for each other, so any number of them will do.
    """
    tasks = entry[_TASKS]
    finished = at(counters, threads)
    owner = thread
    spins = 0
    while atomic_load(finished) < tasks:
        first = -(-tasks * owner // threads)
        end = -(-tasks * (owner + 1) // threads)
        taken = at(counters, owner)
        task = first + atomic_load(taken)
        if task < end:  # looking first keeps idle threads from fighting over the cache line
            task = first + atomic_increment(taken)
        if task < end:
            for link in range(entry[_CHAIN_LENGTH]):
                _run_task(at(entry, link * _ENTRY_WORDS), task)
            atomic_increment(finished)
        else:
            spins = spin(spins)
            owner = (thread + spins) % threads if spins > _SPINS_BEFORE_STEALING else thread


@helper
def _run_entries(
    entries: Integers, count: int, counters: Integers, stride: int, thread: int, threads: int
) -> None:
    index = 0
    while index < count:
        entry = at(entries, index * _ENTRY_WORDS)
        _run_entry(entry, at(counters, index * stride), thread, threads)
        index += entry[_CHAIN_LENGTH]


@helper
def _clear(counters: Integers, size: int) -> None:
    """Not inline in `_replay`, since Numba drops such stores from a parallel function as dead."""
    for i in range(size):
        counters[i] = 0


@partial(Compiled, parallel=True)
def _replay(entries: int, count: int, counters: int, stride: int, threads: int) -> None:
    _clear(pointer_to(counters, np.int64), count * stride)
    for thread in numba.prange(threads):
        _run_entries(
            pointer_to(entries, np.int64), count, pointer_to(counters, np.int64), stride,
            np.int64(thread), threads,
        )  # fmt: skip


def load_replayer() -> None:
    """Do now what the first replay would."""
    _replay.native  # noqa: B018


class _NativeStage:
    """Entries with no Python between them."""

    def __init__(self, entries: list[list[int]], threads: int) -> None:
        self._threads = threads
        self._entries = np.array(entries, np.int64)
        # For each entry, on cache lines of its own: the tasks taken of each share, and those done.
        stride = round_up(threads + 1, CACHE_LINE // 8)
        self._counters = torch.empty(len(entries), stride, dtype=torch.int64)
        self._arguments = self._entries.ctypes.data, len(entries), self._counters.data_ptr(), stride

    def __call__(self) -> None:
        with _POOL_LOCK:
            if getattr(_CALLER, "threads", None) != self._threads:
                numba.set_num_threads(self._threads)
                _CALLER.threads = self._threads
            _replay.native(*self._arguments, self._threads)


def _integer_word(argument: Argument) -> int | None:
    return argument if isinstance(argument, int) else None


def _float_word(argument: Argument) -> int | None:
    if not isinstance(argument, int | float):
        return None
    return struct.unpack("i", struct.pack("f", argument))[0]


def _pointer_word(dtypes: tuple[torch.dtype, ...], argument: Argument) -> int | None:
    if argument is None:
        return 0
    is_fit = isinstance(argument, Tensor) and argument.dtype in dtypes
    return argument.data_ptr() if is_fit else None  # type: ignore[union-attr]


@cache
def _encoders(kernel: Kernel) -> dict[str, Callable[[Argument], int | None]]:
    """For each parameter after (task, tasks): what makes a word of its argument, if that fits."""
    encoders: dict[str, Callable[[Argument], int | None]] = {}
    for name, hint in list(kernel.parameters.items())[2:]:
        if hint is int:
            encoders[name] = _integer_word
        elif hint is jit.FloatBits:
            encoders[name] = _float_word
        else:
            encoders[name] = partial(_pointer_word, _DTYPES[hint])
    if len(encoders) > _MOST_ARGUMENTS:
        raise TypeError(f"{kernel.name} has more than {_MOST_ARGUMENTS} arguments")
    return encoders


class Tape:
    """Holds addresses only: whoever records keeps the tensors alive."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._entries: list[list[int]] = []
        self._stages: list[Callable[[], Any]] = []

    def add(self, kernel: Kernel, tasks: int, /, **arguments: Argument) -> None:
        """Record a call, checked against the kernel's signature. None is a null pointer."""
        encoders = _encoders(kernel)
        if arguments.keys() != encoders.keys():
            odd_names = ", ".join(sorted(arguments.keys() ^ encoders.keys()))
            raise TypeError(f"missing or unknown arguments of {kernel.name}: {odd_names}")
        words = []
        for name, encode in encoders.items():
            if (word := encode(arguments[name])) is None:
                raise TypeError(f"{name} of {kernel.name} cannot be {arguments[name]!r:.60}")
            words.append(word)
        words += [0] * (_MOST_ARGUMENTS - len(words))
        self._entries.append([1, kernel.native.address, tasks, *words])

    def chain_last_two(self) -> None:
        self._entries[-2][_CHAIN_LENGTH] = 2

    def add_python(self, stage: Callable[[], Any]) -> None:
        self.seal()
        self._stages.append(stage)

    def seal(self) -> None:
        """End the run of kernel calls that is being recorded."""
        if self._entries:
            self._stages.append(_NativeStage(self._entries, self._threads))
            self._entries = []

    def replay(self) -> None:
        for stage in self._stages:
            stage()
