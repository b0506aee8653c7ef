"""For a large output head: a low-bit screen gives every logit, and the best are made exact."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from mpengine.kernels.cpu.intrinsics import at, from_half, pointer_to, prefetch
from mpengine.kernels.cpu.jit import Floats, Halves, Integers, Kernel, compiled, helper
from mpengine.kernels.cpu.rowwise import padded, rows_of
from mpengine.kernels.cpu.sampling import BUCKETS, STRETCH, any_reaches, bar_for
from mpengine.kernels.interface import Ids

KEPT_CHANNELS = 15  # with the mean's term, one vector
_BATCH = 16  # rows of the table that are fetched from memory together


@Kernel
def split_channels(
    task: int, rows: int, width: int, rest: Floats, x: Floats, channels: Integers, mean: Floats,
    features: Floats,
) -> None:  # fmt: skip
    """The few huge channels go to `features`, with the product of the rest and the mean weight."""
    for row in rows_of(task, rows):
        source, target = at(x, row * padded(width)), at(rest, row * padded(width))
        kept, shared = at(features, row * padded(KEPT_CHANNELS + 1)), float32(0)
        for i in range(width):
            target[i] = source[i]
            shared += source[i] * mean[i]
        for i in range(KEPT_CHANNELS):
            kept[i], target[channels[i]] = source[channels[i]], 0
        kept[KEPT_CHANNELS] = shared


@helper
def _make_exact(
    logits: Floats, x: Floats, table: Halves, width: int, ids: Integers, count: int
) -> None:
    for index in range(count):
        for line in range(0, width, 32):
            prefetch(at(table, ids[index] * width + line))
    for index in range(count):
        weights, total = at(table, ids[index] * width), float32(0)
        for i in range(width):
            total += x[i] * from_half(weights[i])
        logits[ids[index]] = total


@Kernel
def refine_best(
    row: int, all_logits: Floats, size: int, all_x: Floats, width: int, table: Halves, count: int,
    all_scratch: Floats,
) -> None:  # fmt: skip
    logits, x = at(all_logits, row * padded(size)), at(all_x, row * padded(width))
    scratch = at(all_scratch, row * BUCKETS)
    bar, ids, waiting = bar_for(logits, size, count, scratch), pointer_to(scratch, np.int64), 0
    for first in range(0, size, STRETCH):
        if any_reaches(logits, first, size, bar):
            for i in range(first, min(first + STRETCH, size)):
                ids[waiting] = i
                waiting += logits[i] >= bar
        if waiting >= _BATCH or first + STRETCH >= size:
            _make_exact(logits, x, table, width, ids, waiting)
            waiting = 0


@compiled
def refine(logits: NDArray[float32], x: NDArray[float32], table: int, ids: Ids) -> None:
    _make_exact(
        pointer_to(logits.ctypes.data, float32), pointer_to(x.ctypes.data, float32),
        pointer_to(table, np.uint16), len(x), pointer_to(ids.ctypes.data, np.int64), len(ids),
    )  # fmt: skip
