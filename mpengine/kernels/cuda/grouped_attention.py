# mypy: disable-error-code="no-untyped-def"
"""Decode attention for Llama's heads: grouped queries, rotary positions and the query-key norm.

The scheme is that of `attention`, but a program takes a key-value head with all its queries. Those
are the GROUP_WIDTH rows of a matrix product, so each key and value is read once for the group.

QUERIES, KV_HEADS, SIZE, GROUP_SIZE and SKIPPED are the fields of `interface.Heads`. `rotation`,
`query_gain` and `key_gain` may each be None.
"""

import triton
import triton.language as tl

from mpengine.kernels.cuda.attention import LEAST_TOTAL, NO_SCORE, add_chunk
from mpengine.kernels.cuda.kv_cache import key_offsets, load_chunk
from mpengine.kernels.cuda.overlap import let_next_start, wait_for_inputs


@triton.jit
def _locate_group(qkv, row, kv_head, QUERIES, KV_HEADS, SIZE, GROUP_SIZE, SKIPPED):
    """The range of the group's queries that this rank has, and an origin in the row of qkv.

    Query q starts at origin + q × SIZE. The key follows the last query, and the value the key.
    """
    first_query = tl.maximum(kv_head * GROUP_SIZE - SKIPPED, 0)
    end_query = tl.minimum((kv_head + 1) * GROUP_SIZE - SKIPPED, QUERIES)
    origin = qkv + (row * (QUERIES + 2 * KV_HEADS) + 2 * kv_head) * SIZE
    return first_query, end_query, origin


@triton.jit
def _load_rotated(starts, exists, gain, epsilon, rotation, row, SIZE: tl.constexpr, WIDTH):
    """A head [WIDTH], or one for each of a column of `starts`, normalised and rotated."""
    channels = tl.arange(0, WIDTH)
    is_channel = channels < SIZE
    x = tl.load(starts + channels, exists, 0.0)
    if gain is not None:
        inverse_rms = tl.rsqrt(tl.sum(x * x, -1, keep_dims=True) / SIZE + epsilon)
        x *= inverse_rms * tl.load(gain + channels, is_channel, 0.0)
    if rotation is not None:
        # A channel turns with its partner in the other half. Loading the head again in that order
        # is simpler than moving values between threads.
        HALF: tl.constexpr = SIZE // 2
        is_first_half = channels < HALF
        partners = tl.where(is_first_half, channels + HALF, channels - HALF)
        partner = tl.load(starts + partners, exists, 0.0)
        if gain is not None:
            partner *= inverse_rms * tl.load(gain + partners, is_channel, 0.0)
        angles = rotation + row * SIZE + tl.minimum(channels, partners)
        cos = tl.load(angles, is_channel, 0.0)
        sin = tl.load(angles + HALF, is_channel, 0.0)
        x = x * cos + partner * tl.where(is_first_half, -sin, sin)
    return x


@triton.jit(do_not_specialize=["row_count"])
def rotate_and_store(
    qkv, cache, positions, table_starts, blocks, rotation,
    query_gain, query_epsilon, key_gain, key_epsilon, queries_out, row_count,
    QUERIES: tl.constexpr, KV_HEADS: tl.constexpr, SIZE: tl.constexpr, GROUP_SIZE: tl.constexpr,
    SKIPPED: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """Write the keys and values to the cache. A program takes one head of ROWS rows.

    The grid's last axis is 0 for a group's key and value. For `attend_tiles` it goes on through
    the group's queries, which are written to `queries_out` [rows, QUERIES, SIZE].
    """
    let_next_start(OVERLAP)
    wait_for_inputs(OVERLAP)
    # Past the batch's end, a program repeats the last row, and stores none of it.
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    is_row = rows < row_count
    rows = tl.minimum(rows, row_count - 1)
    kv_head = tl.program_id(1)
    member = tl.program_id(2)
    channels = tl.arange(0, WIDTH)
    exists = is_row & (channels < SIZE)
    first_query, end_query, origins = _locate_group(
        qkv, rows, kv_head, QUERIES, KV_HEADS, SIZE, GROUP_SIZE, SKIPPED
    )
    if member == 0:
        key_starts = origins + end_query * SIZE
        keys = _load_rotated(key_starts, exists, key_gain, key_epsilon, rotation, rows, SIZE, WIDTH)
        values = tl.load(key_starts + SIZE + channels, exists)
        tables = blocks + tl.load(table_starts + rows)
        offsets = key_offsets(tables, tl.load(positions + rows), is_row, kv_head, KV_HEADS, SIZE)
        tl.store(cache + offsets + channels, keys, exists)
        tl.store(cache + offsets + SIZE + channels, values, exists)
    elif queries_out is not None:
        head = first_query + member - 1
        if head < end_query:
            starts = origins + head * SIZE
            queries = _load_rotated(
                starts, exists, query_gain, query_epsilon, rotation, rows, SIZE, WIDTH
            )
            tl.store(queries_out + (rows * QUERIES + head) * SIZE + channels, queries, exists)


@triton.jit
def attend_groups(
    qkv, cache, positions, table_starts, blocks, rotation,
    query_gain, query_epsilon, key_gain, key_epsilon, out, log_totals, scale,
    QUERIES: tl.constexpr, KV_HEADS: tl.constexpr, SIZE: tl.constexpr, GROUP_SIZE: tl.constexpr,
    SKIPPED: tl.constexpr, WIDTH: tl.constexpr, GROUP_WIDTH: tl.constexpr,
    SPLITS: tl.constexpr, CHUNK: tl.constexpr, STORES: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """out is [rows, QUERIES, SPLITS, SIZE]. The rest is as in `attention.attend`."""
    let_next_start(OVERLAP)
    row = tl.program_id(0)
    kv_head = tl.program_id(1)
    split = tl.program_id(2)
    channels = tl.arange(0, WIDTH)
    is_channel = channels < SIZE
    table = blocks + tl.load(table_starts + row)
    position = tl.load(positions + row).to(tl.int32)
    first_query, end_query, origin = _locate_group(
        qkv, row, kv_head, QUERIES, KV_HEADS, SIZE, GROUP_SIZE, SKIPPED
    )
    heads = first_query + tl.arange(0, GROUP_WIDTH)
    is_head = heads < end_query
    query_starts = origin + heads[:, None] * SIZE
    key_start = origin + end_query * SIZE
    first = split * CHUNK
    wait_for_inputs(OVERLAP and not STORES)
    keys, values = load_chunk(cache, table, first, position, kv_head, KV_HEADS, SIZE, WIDTH, CHUNK)
    wait_for_inputs(OVERLAP and STORES)

    exists = is_head[:, None] & is_channel[None, :]
    queries = _load_rotated(
        query_starts, exists, query_gain, query_epsilon, rotation, row, SIZE, WIDTH
    ).to(keys.dtype)
    own_key = _load_rotated(
        key_start, is_channel, key_gain, key_epsilon, rotation, row, SIZE, WIDTH
    ).to(keys.dtype)
    own_value = tl.load(key_start + SIZE + channels, is_channel, 0.0).to(values.dtype)
    # The first split starts from the row's own token, rounded as the cache holds it.
    own_scores = tl.sum(queries.to(tl.float32) * own_key.to(tl.float32)[None, :], 1) * scale
    best = tl.where(split == 0, own_scores, NO_SCORE)
    total = tl.zeros((GROUP_WIDTH,), tl.float32) + (split == 0).to(tl.float32)
    weighted = total[:, None] * own_value.to(tl.float32)[None, :]
    while first < position:
        is_past = first + tl.arange(0, CHUNK)[None, :] < position
        best, total, weighted = add_chunk(
            queries, keys, values, is_past, scale, best, total, weighted
        )
        first += SPLITS * CHUNK
        if first < position:
            keys, values = load_chunk(
                cache, table, first, position, kv_head, KV_HEADS, SIZE, WIDTH, CHUNK
            )

    parts = (row * QUERIES + heads) * SPLITS + split
    total = tl.maximum(total, LEAST_TOTAL)
    tl.store(out + parts[:, None] * SIZE + channels, weighted / total[:, None], exists)
    if SPLITS > 1:
        tl.store(log_totals + parts, best + tl.log(total), is_head)
    if STORES and split == 0:
        entry = cache + key_offsets(table, position, position >= 0, kv_head, KV_HEADS, SIZE)
        tl.store(entry + channels, own_key, is_channel)
        tl.store(entry + SIZE + channels, own_value, is_channel)
