# mypy: disable-error-code="no-untyped-def"
"""Decode attention over the paged cache [blocks, BLOCK_TOKENS, heads, 2, head size].

A row's past is split among programs, since one row has too few heads to fill a GPU. WIDTH is the
head size rounded up to a power of two.
"""

import triton
import triton.language as tl

from mpengine.kernels import interface
from mpengine.kernels.cuda.overlap import let_next_start, wait_for_inputs

BLOCK_TOKENS = tl.constexpr(interface.BLOCK_TOKENS)


@triton.jit
def _places(blocks, positions, exists, head, HEADS: tl.constexpr, SIZE: tl.constexpr):
    """Where the keys of these positions start. Their values follow."""
    slots = (
        tl.load(blocks + positions // BLOCK_TOKENS, exists, 0) * BLOCK_TOKENS
        + positions % BLOCK_TOKENS
    )
    return (slots * HEADS + head) * 2 * SIZE


@triton.jit
def _store(own, cache, table, position, head, HEADS, SIZE, WIDTH):
    """`own` is where the row's query for this head starts."""
    both = tl.arange(0, 2 * WIDTH)
    place = _places(table, position, position >= 0, head, HEADS, SIZE)
    tl.store(cache + place + both, tl.load(own + SIZE + both, both < 2 * SIZE), both < 2 * SIZE)


@triton.jit
def store(
    qkv, cache, positions, sequences, blocks,
    WINDOW_BLOCKS: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, WIDTH: tl.constexpr,
    OVERLAP: tl.constexpr,
):  # fmt: skip
    let_next_start(OVERLAP)
    row, head = tl.program_id(0), tl.program_id(1)
    table, position = blocks + tl.load(sequences + row) * WINDOW_BLOCKS, tl.load(positions + row)
    wait_for_inputs(OVERLAP)
    _store(qkv + (row * HEADS + head) * 3 * SIZE, cache, table, position, head, HEADS, SIZE, WIDTH)


@triton.jit
def _chunk(cache, table, first, position, head, HEADS, SIZE, WIDTH, CHUNK):
    """Keys and values from `first` on, of those before `position`."""
    past, d = first + tl.arange(0, CHUNK), tl.arange(0, WIDTH)
    keys = cache + _places(table, past, past < position, head, HEADS, SIZE)[:, None] + d[None, :]
    exists = (past < position)[:, None] & (d < SIZE)[None, :]
    return tl.load(keys, exists, 0.0), tl.load(keys + SIZE, exists, 0.0)


@triton.jit
def attend(
    qkv, cache, positions, sequences, blocks, out, log_totals, scale,
    WINDOW_BLOCKS: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, WIDTH: tl.constexpr,
    SPLITS: tl.constexpr, CHUNK: tl.constexpr, STORES: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """out is [rows, heads, SPLITS, head size]: each split's own softmax, kept as a running one.

    STORES is for rows that each have a sequence to themselves, so that `store` need not run first.
    """
    let_next_start(OVERLAP)
    row, head, split, d = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.arange(0, WIDTH)
    table = blocks + tl.load(sequences + row) * WINDOW_BLOCKS
    position, first = tl.load(positions + row).to(tl.int32), split * CHUNK
    wait_for_inputs(OVERLAP and not STORES)
    keys, values = _chunk(cache, table, first, position, head, HEADS, SIZE, WIDTH, CHUNK)
    wait_for_inputs(OVERLAP and STORES)

    own = qkv + (row * HEADS + head) * 3 * SIZE
    query = tl.load(own + d, d < SIZE, 0.0) * scale
    key = tl.load(own + SIZE + d, d < SIZE, 0.0).to(keys.dtype)
    value = tl.load(own + 2 * SIZE + d, d < SIZE, 0.0).to(values.dtype)
    # The first split starts from the row's own token.
    best, total = tl.where(split == 0, tl.sum(query * key), -1e30), (split == 0).to(tl.float32)
    mixed = value.to(tl.float32) * total
    while first < position:
        scores = tl.sum(keys.to(tl.float32) * query[None, :], 1)
        scores = tl.where(first + tl.arange(0, CHUNK) < position, scores, float("-inf"))
        higher = tl.maximum(best, tl.max(scores))
        weights, fading = tl.exp(scores - higher), tl.exp(best - higher)
        mixed = mixed * fading + tl.sum(values.to(tl.float32) * weights[:, None], 0)
        best, total = higher, total * fading + tl.sum(weights)
        first += SPLITS * CHUNK
        if first < position:
            keys, values = _chunk(cache, table, first, position, head, HEADS, SIZE, WIDTH, CHUNK)
    place, total = (row * HEADS + head) * SPLITS + split, tl.maximum(total, 1e-30)
    tl.store(out + place * SIZE + d, mixed / total, d < SIZE)
    if SPLITS > 1:
        tl.store(log_totals + place, best + tl.log(total))
    if STORES and split == 0:
        _store(own, cache, table, position, head, HEADS, SIZE, WIDTH)


@triton.jit
def combine(
    parts, log_totals, out,
    SIZE: tl.constexpr, WIDTH: tl.constexpr, SPLITS: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    let_next_start(OVERLAP)
    wait_for_inputs(OVERLAP)
    head, d = tl.program_id(0), tl.arange(0, WIDTH)
    splits = head * SPLITS + tl.arange(0, SPLITS)
    logs = tl.load(log_totals + splits)
    values = tl.load(parts + splits[:, None] * SIZE + d[None, :], (d < SIZE)[None, :], 0.0)
    weights = tl.exp(logs - tl.max(logs))
    mixed = tl.sum(values * weights[:, None], 0) / tl.sum(weights)
    tl.store(out + head * SIZE + d, mixed, d < SIZE)
