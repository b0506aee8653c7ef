# mypy: disable-error-code="no-untyped-def, assignment"
"""Products of few rows, fused with their bias, activation, gate and residual.

`weights` is [N, STORED_K], of which the first K columns count. If they are int8, `scales` has one
for each GROUP of them. In a GATED matrix, row 2i is output i's gate and row 2i + 1 is what it
gates, so the two meet in one program and there are N / 2 outputs. `scales`, `bias` and `residual`
may each be None.
"""

import math

import triton
import triton.language as tl

from mpengine.kernels.cuda.overlap import let_next_start, prefetch, wait_for_inputs

_RUN = tl.constexpr(8)  # adjacent inputs that a thread takes at once: 16 bytes of fp16 weights
_FLOATS_IN_A_LINE = tl.constexpr(32)  # of the L2 cache
_HALVES_IN_A_LINE = tl.constexpr(64)

# GELU's tanh form, 0.5 x (1 + tanh(z)), is x sigmoid(2 z) with z = √(2 / π) (x + 0.044715 x³).
_GELU_SLOPE = tl.constexpr(2 * math.sqrt(2 / math.pi))
_GELU_CUBIC = tl.constexpr(0.044715)
_SQRT_HALF = tl.constexpr(math.sqrt(0.5))

# Floats near 1.5 × 2²³ are 1 apart, so adding a small integer to its bits adds that to its value.
_MAGIC_FLOAT = tl.constexpr(1.5 * 2**23)
_MAGIC_BITS = tl.constexpr(0x4B400000)


@triton.jit
def _activate(y, ACTIVATION: tl.constexpr):
    if ACTIVATION == "gelu_tanh":
        y = y * tl.sigmoid(y * _GELU_SLOPE * (1 + y * _GELU_CUBIC * y))
    elif ACTIVATION == "gelu":
        y = 0.5 * y * (1 + tl.erf(y * _SQRT_HALF))
    elif ACTIVATION == "relu":
        y = tl.where(y < 0, 0.0, y)
    elif ACTIVATION == "silu":
        y = y * tl.sigmoid(y)
    return y


@triton.jit
def _store_activated(y, residual, out, offsets, exists, ACTIVATION: tl.constexpr):
    y = _activate(y, ACTIVATION)
    if residual is not None:
        y += tl.load(residual + offsets, exists, 0.0)
    tl.store(out + offsets, y, exists)


@triton.jit
def _store_gated(y, out, row_count, N: tl.constexpr, ACTIVATION: tl.constexpr):
    """y is this program's tile: [rows of the matrix, rows of x]."""
    OUTPUTS: tl.constexpr = y.shape[0] // 2
    ROWS: tl.constexpr = y.shape[1]
    gate, up = tl.split(tl.permute(tl.reshape(y, (OUTPUTS, 2, ROWS)), (0, 2, 1)))
    columns = tl.program_id(0) * OUTPUTS + tl.arange(0, OUTPUTS)[:, None]
    rows = tl.arange(0, ROWS)[None, :]
    exists = (columns < N // 2) & (rows < row_count)
    tl.store(out + rows * (N // 2) + columns, _activate(gate, ACTIVATION) * up, exists)


@triton.jit
def _store_tile(y, residual, out, offsets, exists, row_count, N, ACTIVATION, GATED: tl.constexpr):
    if GATED:
        _store_gated(y, out, row_count, N, ACTIVATION)
    else:
        _store_activated(y, residual, out, offsets, exists, ACTIVATION)


@triton.jit
def _to_float(weights):
    if weights.dtype == tl.int8:  # two additions are faster than the conversion instruction
        return (weights.to(tl.int32) + _MAGIC_BITS).to(tl.float32, bitcast=True) - _MAGIC_FLOAT
    else:
        return weights.to(tl.float32)


@triton.jit
def _load_runs(vector, first, K: tl.constexpr, THREADS: tl.constexpr):
    """[THREADS, _RUN] floats. Triton gives a thread 16 bytes of a load, so a run takes two."""
    HALF: tl.constexpr = _RUN // 2
    k = first + tl.arange(0, THREADS)[:, None] * _RUN + tl.arange(0, HALF)[None, :]
    front = tl.load(vector + k, k < K, 0.0)
    back = tl.load(vector + k + HALF, k + HALF < K, 0.0)
    return tl.reshape(tl.permute(tl.join(front, back), (0, 2, 1)), (THREADS, _RUN))


@triton.jit
def one_row(
    x, weights, scales, bias, gain, shift, residual, out, epsilon,
    N: tl.constexpr, K: tl.constexpr, STORED_K: tl.constexpr, GROUP: tl.constexpr,
    ACTIVATION: tl.constexpr, GATED: tl.constexpr, SUBTRACTS_MEAN: tl.constexpr,
    BLOCK_N: tl.constexpr, THREADS: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """Given a `gain`, this normalises x first, as `rowwise.normalize` does.

    A program has all its weights in registers before its input is ready. Its threads share out K.
    """
    let_next_start(OVERLAP)
    STEP: tl.constexpr = _RUN * THREADS
    STEPS: tl.constexpr = (K + STEP - 1) // STEP
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    run_starts = tl.arange(0, THREADS) * _RUN
    weight_starts = tl.minimum(columns, N - 1).to(tl.int64) * STORED_K
    k = run_starts[:, None] + tl.arange(0, _RUN)[None, :]
    tiles = ()  # for each step, [THREADS, BLOCK_N, _RUN]
    tile_scales = ()
    for step in tl.static_range(STEPS):
        tile_k = k[:, None, :] + step * STEP
        pointers = weights + weight_starts[None, :, None] + tile_k
        tiles += (tl.load(pointers, tile_k < K, 0, eviction_policy="evict_first"),)
        if scales is not None:
            run_k = run_starts[:, None] + step * STEP
            groups = (weight_starts[None, :] + run_k) // GROUP
            tile_scales += (tl.load(scales + groups, run_k < K, 0.0),)
    biases = 0.0 if bias is None else tl.load(bias + columns, columns < N, 0.0)
    if gain is not None:
        for first in tl.static_range(0, K, _FLOATS_IN_A_LINE * THREADS):
            lines = tl.minimum(first + run_starts * (_FLOATS_IN_A_LINE // _RUN), K - 1)
            prefetch(gain + lines, OVERLAP)
            if shift is not None:
                prefetch(shift + lines, OVERLAP)
    wait_for_inputs(OVERLAP)

    if gain is not None:  # every program finds the statistics again: that is cheaper than a launch
        inputs = ()
        sums = tl.zeros((THREADS, _RUN), tl.float32)
        for step in tl.static_range(STEPS):
            inputs += (_load_runs(x, step * STEP, K, THREADS),)
            sums += inputs[step]
        mean = tl.sum(tl.sum(sums, 1)) / K if SUBTRACTS_MEAN else 0.0
        squares = tl.zeros((THREADS, _RUN), tl.float32)
        for step in tl.static_range(STEPS):
            centred = tl.where(k + step * STEP < K, inputs[step] - mean, 0.0)
            squares += centred * centred
        inverse_rms = tl.rsqrt(tl.sum(tl.sum(squares, 1)) / K + epsilon)

    thread_sums = tl.zeros((THREADS, BLOCK_N), tl.float32)
    for step in tl.static_range(STEPS):
        if gain is None:
            values = _load_runs(x, step * STEP, K, THREADS)
        else:
            values = (inputs[step] - mean) * inverse_rms
            values *= _load_runs(gain, step * STEP, K, THREADS)
            if shift is not None:
                values += _load_runs(shift, step * STEP, K, THREADS)
        products = tl.sum(_to_float(tiles[step]) * values[:, None, :], 2)
        thread_sums += products if scales is None else products * tile_scales[step]
    y = tl.sum(thread_sums, 0) + biases
    if GATED:
        _store_gated(y[:, None], out, 1, N, ACTIVATION)
    else:
        _store_activated(y, residual, out, columns, columns < N, ACTIVATION)


@triton.jit(do_not_specialize=["row_count"])
def few_rows(
    x, row_scales, weights, scales, bias, residual, out, partial_sums, arrivals, row_count,
    N: tl.constexpr, K: tl.constexpr, STORED_K: tl.constexpr, GROUP: tl.constexpr,
    ACTIVATION: tl.constexpr, GATED: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    SPLITS: tl.constexpr, PREFETCHED_K: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """x is fp16, and stands for x × row_scales if there are any.

    SPLITS programs share out K for each tile. Each counts itself in `arrivals`, and the last adds
    up the `partial_sums` in a fixed order, so that the result does not depend on their timing.
    """
    let_next_start(OVERLAP)
    SHARE: tl.constexpr = (K + SPLITS * BLOCK_K - 1) // (SPLITS * BLOCK_K) * BLOCK_K
    tile = tl.program_id(0)
    split = tl.program_id(1)
    rows = tl.arange(0, BLOCK_M)
    columns = tile * BLOCK_N + tl.arange(0, BLOCK_N)
    weight_starts = tl.minimum(columns, N - 1).to(tl.int64)[:, None] * STORED_K
    lines = split * SHARE + tl.arange(0, PREFETCHED_K // _HALVES_IN_A_LINE) * _HALVES_IN_A_LINE
    prefetch(weights + weight_starts + tl.minimum(lines, K - 1)[None, :], OVERLAP)
    biases = 0.0 if bias is None else tl.load(bias + columns, columns < N, 0.0)[:, None]
    wait_for_inputs(OVERLAP)

    y = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for step in range(0, SHARE, BLOCK_K):
        first = split * SHARE + step
        k = first + tl.arange(0, BLOCK_K)
        w = tl.load(weights + weight_starts + k[None, :], (k < K)[None, :], 0)
        if scales is not None:
            group_k = first + tl.arange(0, BLOCK_K // GROUP)[None, :] * GROUP
            scale = tl.load(scales + (weight_starts + group_k) // GROUP, group_k < K, 0.0)
            w = tl.reshape(w, (BLOCK_N, BLOCK_K // GROUP, GROUP)).to(tl.float16) * scale[:, :, None]
            w = tl.reshape(w, (BLOCK_N, BLOCK_K))
        is_input = (k < K)[:, None] & (rows < row_count)[None, :]
        y = tl.dot(w, tl.load(x + rows[None, :] * K + k[:, None], is_input, 0.0), y)
    if row_scales is not None:
        y *= tl.load(row_scales + rows, rows < row_count, 1.0)[None, :]

    offsets = rows[None, :] * N + columns[:, None]
    exists = (columns < N)[:, None] & (rows < row_count)[None, :]
    if SPLITS == 1:
        _store_tile(y + biases, residual, out, offsets, exists, row_count, N, ACTIVATION, GATED)
    else:
        tl.store(partial_sums + split * row_count * N + offsets, y, exists)
        tl.debug_barrier()  # every thread has stored its part before the program counts itself
        if tl.atomic_add(arrivals + tile, 1) == SPLITS - 1:
            tl.store(arrivals + tile, 0)  # for the next launch
            y = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
            for part in tl.static_range(SPLITS):
                pointers = partial_sums + part * row_count * N + offsets
                y += tl.load(pointers, exists, 0.0, cache_modifier=".cg")  # not from the L1 cache
            _store_tile(y + biases, residual, out, offsets, exists, row_count, N, ACTIVATION, GATED)


@triton.jit
def finish_product(
    y, row_scales, bias, residual, out,
    N: tl.constexpr, ACTIVATION: tl.constexpr, GATED: tl.constexpr, BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
):  # fmt: skip
    """All that follows cuBLAS's product y [rows, N], in one pass. A program has part of a row."""
    let_next_start(OVERLAP)
    wait_for_inputs(OVERLAP)
    row = tl.program_id(1).to(tl.int64)
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(y + row * N + columns, columns < N, 0.0)
    if row_scales is not None:
        values *= tl.load(row_scales + row)
    if bias is not None:
        values += tl.load(bias + columns, columns < N, 0.0)
    if GATED:
        _store_gated(values[:, None], out + row * (N // 2), 1, N, ACTIVATION)
    else:
        _store_activated(values, residual, out, row * N + columns, columns < N, ACTIVATION)
