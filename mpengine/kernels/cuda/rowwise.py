# mypy: disable-error-code="no-untyped-def"
"""Kernels with a program for each row. WIDTH is the row's SIZE rounded up to a power of two."""

import triton
import triton.language as tl

from mpengine.kernels.cuda.overlap import let_next_start, wait_for_inputs


@triton.jit(do_not_specialize=["first_id", "count"])
def embed(
    ids, table, residual, out, first_id, count,
    SIZE: tl.constexpr, WIDTH: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    let_next_start(OVERLAP)
    wait_for_inputs(OVERLAP)
    row, at = tl.program_id(0), tl.arange(0, WIDTH)
    index = tl.load(ids + row) - first_id
    nearest = tl.minimum(tl.maximum(index, 0), count - 1)
    values = tl.load(table + nearest * SIZE + at, at < SIZE).to(tl.float32)
    values = tl.where(nearest == index, values, 0.0)
    if residual is not None:
        values += tl.load(residual + row * SIZE + at, at < SIZE)
    tl.store(out + row * SIZE + at, values, at < SIZE)


@triton.jit
def normalize(
    x, gain, shift, out, epsilon, SIZE: tl.constexpr, WIDTH: tl.constexpr, OVERLAP: tl.constexpr
):
    let_next_start(OVERLAP)
    row, at = tl.program_id(0), tl.arange(0, WIDTH)
    gains, shifts = tl.load(gain + at, at < SIZE), tl.load(shift + at, at < SIZE)
    wait_for_inputs(OVERLAP)
    values = tl.load(x + row * SIZE + at, at < SIZE, 0.0)
    centred = tl.where(at < SIZE, values - tl.sum(values) / SIZE, 0.0)
    inverse_deviation = tl.rsqrt(tl.sum(centred * centred) / SIZE + epsilon)
    tl.store(out + row * SIZE + at, centred * inverse_deviation * gains + shifts, at < SIZE)
