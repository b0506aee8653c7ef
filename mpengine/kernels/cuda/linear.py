# mypy: disable-error-code="no-untyped-def"
"""The product for a few rows, fused with its norm, bias, activation and residual."""

import triton
import triton.language as tl


@triton.jit
def _activate(y, ACTIVATION: tl.constexpr):
    if ACTIVATION == "gelu_tanh":
        y = y * tl.sigmoid(1.5957691216057308 * y * (1 + 0.044715 * y * y))
    elif ACTIVATION == "gelu":
        y = 0.5 * y * (1 + tl.erf(y * 0.7071067811865476))
    elif ACTIVATION == "relu":
        y = tl.where(y < 0, 0.0, y)
    elif ACTIVATION == "silu":
        y = y * tl.sigmoid(y)
    return y


@triton.jit
def _tile(x, rows, has_row, first, K: tl.constexpr, BLOCK_K: tl.constexpr):
    k = first + tl.arange(0, BLOCK_K)
    inside = has_row[:, None] & (k < K)[None, :]
    return tl.load(x + rows[:, None] * K + k[None, :], inside, 0.0), inside


@triton.jit(do_not_specialize=["row_count"])
def linear(
    x, weights, scales, bias, gain, shift, residual, out, row_count, epsilon,
    N: tl.constexpr, K: tl.constexpr, STORED_K: tl.constexpr, GROUP: tl.constexpr,
    ACTIVATION: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """`weights` is [N, STORED_K]. Scales, bias, gain with shift, and residual may be None."""
    rows = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    has_row, has_column = rows < row_count, columns < N
    if gain is not None:  # every program finds the statistics again: that is cheaper than a launch
        sums = tl.zeros((BLOCK_M, BLOCK_K), tl.float32)
        for first in range(0, K, BLOCK_K):
            values, inside = _tile(x, rows, has_row, first, K, BLOCK_K)
            sums += values
        mean = tl.sum(sums, 1)[:, None] / K
        sums = tl.zeros((BLOCK_M, BLOCK_K), tl.float32)
        for first in range(0, K, BLOCK_K):
            values, inside = _tile(x, rows, has_row, first, K, BLOCK_K)
            sums += tl.where(inside, (values - mean) * (values - mean), 0.0)
        inverse_deviation = tl.rsqrt(tl.sum(sums, 1)[:, None] / K + epsilon)

    products = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    y = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for first in range(0, K, BLOCK_K):
        k = first + tl.arange(0, BLOCK_K)
        values, inside = _tile(x, rows, has_row, first, K, BLOCK_K)
        if gain is not None:
            values = (values - mean) * inverse_deviation * tl.load(gain + k, k < K, 0.0)[None, :]
            values += tl.load(shift + k, k < K, 0.0)[None, :]
        stored = has_column[:, None] & (k < K)[None, :]
        w = tl.load(weights + columns[:, None] * STORED_K + k[None, :], stored, 0)
        if scales is not None:
            groups = first // GROUP + tl.arange(0, BLOCK_K // GROUP)
            has_group = has_column[:, None] & (groups < STORED_K // GROUP)[None, :]
            scale = tl.load(
                scales + columns[:, None] * (STORED_K // GROUP) + groups[None, :], has_group, 0.0
            )
            w = tl.reshape(w, (BLOCK_N, BLOCK_K // GROUP, GROUP)).to(tl.float16) * scale[:, :, None]
            w = tl.reshape(w, (BLOCK_N, BLOCK_K))
        if BLOCK_M == 1:
            products += w.to(tl.float32) * values
        elif w.dtype == tl.float32:
            y = tl.dot(values, tl.trans(w), y, input_precision="ieee")
        else:  # two halves carry fp32's digits, which GPT-2's huge channels need
            high = values.to(tl.float16)
            y = tl.dot(high, tl.trans(w), y)
            y = tl.dot((values - high.to(tl.float32)).to(tl.float16), tl.trans(w), y)
    if BLOCK_M == 1:
        y = tl.sum(products, 1)[None, :]

    if bias is not None:
        y += tl.load(bias + columns, has_column, 0.0)[None, :]
    y = _activate(y, ACTIVATION)
    places, exists = rows[:, None] * N + columns[None, :], has_row[:, None] & has_column[None, :]
    if residual is not None:
        y += tl.load(residual + places, exists, 0.0)
    tl.store(out + places, y, exists)
