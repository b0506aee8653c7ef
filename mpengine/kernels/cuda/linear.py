# mypy: disable-error-code="no-untyped-def, assignment"
"""Products of few rows, fused with their bias, activation and residual.

`weights` is [N, STORED_K], and `scales` has one for each GROUP of those. Scales, bias, residual,
and gain with shift may each be None.
"""

import triton
import triton.language as tl

from mpengine.kernels.cuda.overlap import let_next_start, prefetch, wait_for_inputs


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
def _finish(y, biases, residual, out, places, exists, ACTIVATION: tl.constexpr):
    y = _activate(y + biases, ACTIVATION)
    if residual is not None:
        y += tl.load(residual + places, exists, 0.0)
    tl.store(out + places, y, exists)


@triton.jit
def _to_float(weights):
    if weights.dtype == tl.int8:  # added to the bits of 1.5 * 2**23, which beats a conversion
        return (weights.to(tl.int32) + 0x4B400000).to(tl.float32, bitcast=True) - 12582912.0
    else:
        return weights.to(tl.float32)


@triton.jit
def _runs(vector, first, K: tl.constexpr, THREADS: tl.constexpr):
    """[THREADS, 8] floats. Read as two halves of 16 bytes, each run stays in one thread."""
    k = first + tl.arange(0, THREADS)[:, None] * 8 + tl.arange(0, 4)[None, :]
    halves = tl.join(tl.load(vector + k, k < K, 0.0), tl.load(vector + k + 4, k + 4 < K, 0.0))
    return tl.reshape(tl.permute(halves, (0, 2, 1)), (THREADS, 8))


@triton.jit
def one_row(
    x, weights, scales, bias, gain, shift, residual, out, epsilon,
    N: tl.constexpr, K: tl.constexpr, STORED_K: tl.constexpr, GROUP: tl.constexpr,
    ACTIVATION: tl.constexpr, BLOCK_N: tl.constexpr, THREADS: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """With the norm too. A program holds all its weights in registers before its input is ready."""
    let_next_start(OVERLAP)
    STEP: tl.constexpr = 8 * THREADS
    STEPS: tl.constexpr = (K + STEP - 1) // STEP
    columns, starts = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N), tl.arange(0, THREADS) * 8
    own = tl.minimum(columns, N - 1).to(tl.int64) * STORED_K
    k = starts[:, None] + tl.arange(0, 8)[None, :]
    tiles, tile_scales = (), ()  # a tile is [THREADS, BLOCK_N, 8], so that threads share out K
    for step in tl.static_range(STEPS):
        at = k[:, None, :] + step * STEP
        tile = tl.load(weights + own[None, :, None] + at, at < K, 0, eviction_policy="evict_first")
        tiles += (tile,)
        if scales is not None:
            first = starts[:, None] + step * STEP
            tile_scales += (tl.load(scales + (own[None, :] + first) // GROUP, first < K, 0.0),)
    biases = 0.0 if bias is None else tl.load(bias + columns, columns < N, 0.0)
    if gain is not None:
        for line in tl.static_range(0, K, 32 * THREADS):
            prefetch(gain + tl.minimum(line + starts * 4, K - 1), OVERLAP)
            prefetch(shift + tl.minimum(line + starts * 4, K - 1), OVERLAP)
    wait_for_inputs(OVERLAP)

    if gain is not None:  # every program finds the statistics again: that is cheaper than a launch
        inputs, sums = (), tl.zeros((THREADS, 8), tl.float32)
        for step in tl.static_range(STEPS):
            inputs += (_runs(x, step * STEP, K, THREADS),)
            sums += inputs[step]
        mean, sums = tl.sum(tl.sum(sums, 1)) / K, tl.zeros((THREADS, 8), tl.float32)
        for step in tl.static_range(STEPS):
            centred = tl.where(k + step * STEP < K, inputs[step] - mean, 0.0)
            sums += centred * centred
        inverse_deviation = tl.rsqrt(tl.sum(tl.sum(sums, 1)) / K + epsilon)
    y = tl.zeros((THREADS, BLOCK_N), tl.float32)
    for step in tl.static_range(STEPS):
        if gain is None:
            values = _runs(x, step * STEP, K, THREADS)
        else:
            values = (inputs[step] - mean) * inverse_deviation
            values = values * _runs(gain, step * STEP, K, THREADS)
            values += _runs(shift, step * STEP, K, THREADS)
        products = tl.sum(_to_float(tiles[step]) * values[:, None, :], 2)
        y += products if scales is None else products * tile_scales[step]
    _finish(tl.sum(y, 0), biases, residual, out, columns, columns < N, ACTIVATION)


@triton.jit(do_not_specialize=["row_count"])
def few_rows(
    x, weights, scales, bias, residual, out, parts, arrivals, row_count,
    N: tl.constexpr, K: tl.constexpr, STORED_K: tl.constexpr, GROUP: tl.constexpr,
    ACTIVATION: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    SPLITS: tl.constexpr, AHEAD: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """x is 16-bit. K is split among programs, and the last to arrive adds up `parts`, in order."""
    let_next_start(OVERLAP)
    SHARE: tl.constexpr = (K + SPLITS * BLOCK_K - 1) // (SPLITS * BLOCK_K) * BLOCK_K
    tile, split, rows = tl.program_id(0), tl.program_id(1), tl.arange(0, BLOCK_M)
    columns = tile * BLOCK_N + tl.arange(0, BLOCK_N)
    own = tl.minimum(columns, N - 1).to(tl.int64)[:, None] * STORED_K
    if AHEAD:
        lines = split * SHARE + tl.arange(0, AHEAD // 64) * 64
        prefetch(weights + own + tl.minimum(lines, K - 1)[None, :], OVERLAP)
    biases = 0.0 if bias is None else tl.load(bias + columns, columns < N, 0.0)[:, None]
    wait_for_inputs(OVERLAP)

    y = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for step in range(0, SHARE, BLOCK_K):
        first = split * SHARE + step
        k = first + tl.arange(0, BLOCK_K)
        w = tl.load(weights + own + k[None, :], (k < K)[None, :], 0)
        if scales is not None:
            starts = first + tl.arange(0, BLOCK_K // GROUP)[None, :] * GROUP
            scale = tl.load(scales + (own + starts) // GROUP, starts < K, 0.0)
            w = tl.reshape(w, (BLOCK_N, BLOCK_K // GROUP, GROUP)).to(tl.float16) * scale[:, :, None]
            w = tl.reshape(w, (BLOCK_N, BLOCK_K))
        inside = (k < K)[:, None] & (rows < row_count)[None, :]
        y = tl.dot(w, tl.load(x + rows[None, :] * K + k[:, None], inside, 0.0), y)

    places = rows[None, :] * N + columns[:, None]
    exists = (columns < N)[:, None] & (rows < row_count)[None, :]
    if SPLITS == 1:
        _finish(y, biases, residual, out, places, exists, ACTIVATION)
    else:
        tl.store(parts + split * row_count * N + places, y, exists)
        tl.debug_barrier()
        if tl.atomic_add(arrivals + tile, 1) == SPLITS - 1:
            tl.store(arrivals + tile, 0)
            y = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
            for part in tl.static_range(SPLITS):
                y += tl.load(
                    parts + part * row_count * N + places, exists, 0.0, cache_modifier=".cg"
                )
            _finish(y, biases, residual, out, places, exists, ACTIVATION)
