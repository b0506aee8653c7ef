# mypy: disable-error-code="no-untyped-def"
"""Flash attention for a step of many rows, straight from the paged cache.

It learns where each sequence lies from the batch's tensors, so one CUDA graph serves every step of
its size. The rows' own keys and values must be in the cache already.
"""

import triton
import triton.language as tl

from mpengine.kernels.cuda.attention import LEAST_TOTAL, NO_SCORE, add_chunk
from mpengine.kernels.cuda.kv_cache import load_chunk
from mpengine.kernels.cuda.overlap import let_next_start, wait_for_inputs


@triton.jit
def _attend_sequence(
    queries, positions, cache, table, kv_head, scale,
    KV_HEADS: tl.constexpr, SIZE: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """`queries` is [ROWS, WIDTH]. A row of another sequence has the position -1."""
    ROWS: tl.constexpr = queries.shape[0]
    WIDTH: tl.constexpr = queries.shape[1]
    length = tl.max(positions) + 1
    best = tl.zeros((ROWS,), tl.float32) + NO_SCORE
    total = tl.zeros((ROWS,), tl.float32)
    weighted = tl.zeros((ROWS, WIDTH), tl.float32)
    for first in range(0, length, CHUNK):
        keys, values = load_chunk(
            cache, table, first, length, kv_head, KV_HEADS, SIZE, WIDTH, CHUNK
        )
        is_seen = first + tl.arange(0, CHUNK)[None, :] <= positions[:, None]
        best, total, weighted = add_chunk(
            queries, keys, values, is_seen, scale, best, total, weighted
        )
    return weighted / tl.maximum(total, LEAST_TOTAL)[:, None]


@triton.jit(do_not_specialize=["row_count"])
def attend_tiles(
    queries, cache, positions, table_starts, blocks, out, scale, row_count,
    ROW_STRIDE: tl.constexpr, HEAD_STRIDE: tl.constexpr,
    QUERIES: tl.constexpr, KV_HEADS: tl.constexpr, SIZE: tl.constexpr, GROUP_SIZE: tl.constexpr,
    SKIPPED: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, CHUNK: tl.constexpr,
    LANES: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """A program takes one query head of ROWS rows. The strides are those of `queries`.

    The rows may be of several sequences, as when some are decoding beside a prefill. LANES
    programs then take those sequences in turn.
    """
    let_next_start(OVERLAP)
    head = tl.program_id(0)
    lane = tl.program_id(2)
    # Later rows have longer pasts, so they start first.
    rows = (tl.num_programs(1) - 1 - tl.program_id(1)) * ROWS + tl.arange(0, ROWS)
    is_row = rows < row_count
    starts = tl.load(table_starts + rows, is_row, 0)
    is_first = is_row & (starts != tl.load(table_starts + rows - 1, is_row & (rows % ROWS > 0), -1))
    sequences = tl.cumsum(is_first.to(tl.int32), 0) - 1
    row_positions = tl.load(positions + rows, is_row, -1).to(tl.int32)
    channels = tl.arange(0, WIDTH)[None, :]
    kv_head = (head + SKIPPED) // GROUP_SIZE
    wait_for_inputs(OVERLAP)

    for sequence in range(lane, tl.max(sequences) + 1, LANES):
        is_own = is_row & (sequences == sequence)
        exists = is_own[:, None] & (channels < SIZE)
        pointers = queries + rows[:, None] * ROW_STRIDE + head * HEAD_STRIDE + channels
        own_queries = tl.load(pointers, exists, 0.0).to(cache.dtype.element_ty)
        own_positions = tl.where(is_own, row_positions, -1)
        table = blocks + tl.max(tl.where(is_own, starts, 0))
        attended = _attend_sequence(
            own_queries, own_positions, cache, table, kv_head, scale, KV_HEADS, SIZE, CHUNK
        )
        tl.store(out + (rows[:, None] * QUERIES + head) * SIZE + channels, attended, exists)
