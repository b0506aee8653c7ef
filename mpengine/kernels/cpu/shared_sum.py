"""All-reduce between the processes of one host, through memory that they all map.

The segment opens with one cache line for an abort flag and one for each rank's count of rounds.
Then come two banks of one slot per rank, used in turn: a rank is at most one round ahead,
so it never overwrites a slot that is still being read.
"""

from numpy import float32

from mpengine.kernels.cpu.intrinsics import at, increment, observe, pointer_to, relax
from mpengine.kernels.cpu.jit import Floats, Integers, Kernel

_SLOT_FLOATS = 1 << 15
_LINE_WORDS = 16


def segment_bytes(ranks: int) -> int:
    return (ranks + 1) * _LINE_WORDS * 8 + 2 * ranks * _SLOT_FLOATS * 4


@Kernel
def shared_sum(_: int, x: Floats, count: int, segment: Integers, rank: int, ranks: int) -> None:
    banks = pointer_to(at(segment, (ranks + 1) * _LINE_WORDS), float32)
    own_rounds = at(segment, (rank + 1) * _LINE_WORDS)
    for first in range(0, count, _SLOT_FLOATS):
        part, size, rounds = at(x, first), min(_SLOT_FLOATS, count - first), own_rounds[0]
        bank = at(banks, rounds % 2 * ranks * _SLOT_FLOATS)
        slot = at(bank, rank * _SLOT_FLOATS)
        for i in range(size):
            slot[i] = part[i]
        increment(own_rounds)
        # In rank order, so that every rank gets the same bits.
        for peer in range(ranks):
            spins = 0
            while observe(at(segment, (peer + 1) * _LINE_WORDS)) <= rounds:
                if observe(segment):
                    return
                spins = relax(spins)
            slot = at(bank, peer * _SLOT_FLOATS)
            for i in range(size):
                part[i] = part[i] + slot[i] if peer else slot[i]
