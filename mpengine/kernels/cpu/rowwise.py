"""Kernels that work row by row. A task is ROWS_PER_TASK rows, each `padded(width)` floats apart."""

from numpy import float32, uint8

from mpengine.kernels.cpu.elementary import read
from mpengine.kernels.cpu.formats import LANES, PANEL
from mpengine.kernels.cpu.intrinsics import at, pointer_to, prefetch, prefetch_to_write
from mpengine.kernels.cpu.jit import Bytes, Floats, Integers, Kernel, helper

ROWS_PER_TASK = 8


@helper
def padded(width: int) -> int:
    return (width + PANEL - 1) // PANEL * PANEL


@helper
def rows_of(task: int, rows: int) -> range:
    return range(task * ROWS_PER_TASK, min(rows, (task + 1) * ROWS_PER_TASK))


@helper
def fetch_rows(first: Floats, stride: int, rows: int, width: int, to_write: bool) -> None:
    """Start early on activations, which were mostly last touched by another core."""
    for row in range(rows):
        for i in range(row * stride, row * stride + width, LANES):
            if to_write:
                prefetch_to_write(pointer_to(at(first, i), uint8))
            else:
                prefetch(pointer_to(at(first, i), uint8))


@Kernel
def embed(
    task: int, rows: int, width: int, out: Floats, ids: Integers, format: int, table: Bytes,
    panel: int, first_id: int, id_count: int, residual: Floats, has_residual: int,
) -> None:  # fmt: skip
    for row in rows_of(task, rows):
        first, index = row * padded(width), ids[row] - first_id
        for i in range(width):
            out[first + i] = residual[first + i] if has_residual else float32(0)
        if 0 <= index < id_count:
            column = index // panel * panel * width + index % panel
            if panel == 1:  # apart, so that it becomes vector loads
                for i in range(width):
                    out[first + i] += read(format, table, column + i)
            else:
                for i in range(width):
                    out[first + i] += read(format, table, column + i * panel)


@Kernel
def take(task: int, rows: int, width: int, out: Floats, x: Floats, chosen: Integers) -> None:
    for row in rows_of(task, rows):
        source, target = at(x, chosen[row] * padded(width)), at(out, row * padded(width))
        for i in range(width):
            target[i] = source[i]
