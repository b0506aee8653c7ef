"""All-reduce between the processes of one host, through memory that they all map.

The segment opens with a header for the abort flag and one for each rank. Then come two banks of one
slot for each rank, used in turn: a rank is at most one round ahead, so it never overwrites a slot
that is still being read.
"""

import numpy as np
from numpy import float32

from mpengine.kernels.cpu.intrinsics import (
    at,
    atomic_increment,
    atomic_load,
    current_core,
    pointer_to,
    spin,
    yield_core,
)
from mpengine.kernels.cpu.jit import Bytes, Floats, Integers, Kernel, helper
from mpengine.kernels.cpu.pairwise import add_pairwise, copy_floats

SLOT_FLOATS = 1 << 15
_HEADER_WORDS = 16  # two cache lines, since processors fetch them in pairs
_ROUNDS, _CORE = range(2)  # in a rank's header: the rounds it has written, and where it last ran


def segment_bytes(ranks: int) -> int:
    return (ranks + 1) * _HEADER_WORDS * 8 + 2 * ranks * SLOT_FLOATS * 4


@helper
def _shares_core(headers: Integers, rank: int, ranks: int) -> bool:
    own_core = headers[rank * _HEADER_WORDS + _CORE]
    sharers = 0
    for peer in range(ranks):
        sharers += headers[peer * _HEADER_WORDS + _CORE] == own_core
    return sharers > 1


@Kernel
def shared_sum(
    task: int, tasks: int, x: Floats, count: int, segment: Bytes, rank: int, ranks: int,
    terms: int, scratch: Floats,
) -> None:  # fmt: skip
    """Every rank's x becomes the sum of the first `terms` ranks'. With 1, that is a broadcast."""
    is_aborted = pointer_to(segment, np.int64)
    headers = at(is_aborted, _HEADER_WORDS)
    banks = pointer_to(at(headers, ranks * _HEADER_WORDS), float32)
    own_header = at(headers, rank * _HEADER_WORDS)
    for first in range(0, count, SLOT_FLOATS):
        part = at(x, first)
        size = min(SLOT_FLOATS, count - first)
        rounds = own_header[_ROUNDS]
        bank = at(banks, rounds % 2 * ranks * SLOT_FLOATS)
        if rank < terms:
            copy_floats(at(bank, rank * SLOT_FLOATS), part, size)
        own_header[_CORE] = current_core()
        atomic_increment(at(own_header, _ROUNDS))

        for peer in range(ranks):
            spins = 0
            while atomic_load(at(headers, peer * _HEADER_WORDS + _ROUNDS)) <= rounds:
                if atomic_load(is_aborted):
                    return
                if _shares_core(headers, rank, ranks):  # spinning would only keep that rank out
                    yield_core()
                else:
                    spins = spin(spins)
        add_pairwise(part, size, bank, SLOT_FLOATS, terms, rank, part, scratch)
