"""For a large output head: a low-bit screen gives every logit, and the best are made exact."""

import numpy as np
from numpy import float32

from mpengine.kernels.cpu.formats import KEPT_CHANNELS
from mpengine.kernels.cpu.intrinsics import at, from_half, pointer_to, prefetch
from mpengine.kernels.cpu.jit import Floats, Halves, Indices, Integers, Kernel, helper
from mpengine.kernels.cpu.rowwise import padded, rows_of
from mpengine.kernels.cpu.selection import BUCKETS, gather_best

_ROWS_AHEAD = 4  # of the table, on their way from memory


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
def make_exact(
    logits: Floats, x: Floats, table: Halves, width: int, ids: Indices, count: int
) -> None:
    for index in range(-_ROWS_AHEAD, count):
        if index + _ROWS_AHEAD < count:
            for line in range(0, width, 32):
                prefetch(pointer_to(at(table, ids[index + _ROWS_AHEAD] * width + line), np.uint8))
        if index >= 0:
            weights, total = at(table, ids[index] * width), float32(0)
            for i in range(width):
                total += x[i] * from_half(weights[i])
            logits[ids[index]] = total


@Kernel
def refine_best(
    task: int, tasks: int, rows: int, all_logits: Floats, size: int, x: Floats, width: int,
    table: Halves, count: int, scratch: Floats,
) -> None:  # fmt: skip
    room = padded(size) + BUCKETS
    values = at(scratch, task * 3 * room)
    ids = pointer_to(at(values, room), np.int32)
    for row in range(task, rows, tasks):
        logits = at(all_logits, row * padded(size))
        found = gather_best(logits, size, count, values, ids)
        make_exact(logits, at(x, row * padded(width)), table, width, ids, found)
