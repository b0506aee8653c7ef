# mypy: disable-error-code="no-untyped-def"
"""Decode attention over the paged cache [blocks, BLOCK_TOKENS, heads, 2, head size].

A row's past is split among programs, since one row has too few heads to fill a GPU. WIDTH is the
head size rounded up to a power of two.
"""

import triton
import triton.language as tl

from mpengine.kernels import interface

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
def store(
    qkv, cache, positions, sequences, blocks,
    WINDOW_BLOCKS: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    row, head, both = tl.program_id(0), tl.program_id(1), tl.arange(0, 2 * WIDTH)
    table, position = blocks + tl.load(sequences + row) * WINDOW_BLOCKS, tl.load(positions + row)
    new = tl.load(qkv + ((row * HEADS + head) * 3 + 1) * SIZE + both, both < 2 * SIZE)
    tl.store(
        cache + _places(table, position, position >= 0, head, HEADS, SIZE) + both,
        new,
        both < 2 * SIZE,
    )


@triton.jit
def attend(
    qkv, cache, positions, sequences, blocks, out, log_totals, scale,
    WINDOW_BLOCKS: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, WIDTH: tl.constexpr,
    SPLITS: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """out is [rows, heads, SPLITS, head size]: each split's own softmax, kept as a running one."""
    row, head, split, d = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.arange(0, WIDTH)
    table = blocks + tl.load(sequences + row) * WINDOW_BLOCKS
    length = tl.load(positions + row).to(tl.int32) + 1
    query = tl.load(qkv + (row * HEADS + head) * 3 * SIZE + d, d < SIZE, 0.0) * scale
    best, total, mixed = (
        tl.full((), -1e30, tl.float32),
        tl.zeros((), tl.float32),
        tl.zeros((WIDTH,), tl.float32),
    )
    first = split * CHUNK
    while first < length:
        past = first + tl.arange(0, CHUNK)
        keys = cache + _places(table, past, past < length, head, HEADS, SIZE)[:, None] + d[None, :]
        exists = (past < length)[:, None] & (d < SIZE)[None, :]
        scores = tl.sum(tl.load(keys, exists, 0.0).to(tl.float32) * query[None, :], 1)
        scores = tl.where(past < length, scores, float("-inf"))
        higher = tl.maximum(best, tl.max(scores))
        weights, fading = tl.exp(scores - higher), tl.exp(best - higher)
        values = tl.load(keys + SIZE, exists, 0.0).to(tl.float32)
        mixed = mixed * fading + tl.sum(values * weights[:, None], 0)
        best, total = higher, total * fading + tl.sum(weights)
        first += SPLITS * CHUNK
    place, total = (row * HEADS + head) * SPLITS + split, tl.maximum(total, 1e-30)
    tl.store(out + place * SIZE + d, mixed / total, d < SIZE)
    tl.store(log_totals + place, best + tl.log(total))


@triton.jit
def combine(parts, log_totals, out, SIZE: tl.constexpr, WIDTH: tl.constexpr, SPLITS: tl.constexpr):
    head, d = tl.program_id(0), tl.arange(0, WIDTH)
    splits = head * SPLITS + tl.arange(0, SPLITS)
    logs = tl.load(log_totals + splits)
    weights = tl.exp(logs - tl.max(logs))
    values = tl.load(parts + splits[:, None] * SIZE + d[None, :], (d < SIZE)[None, :], 0.0)
    tl.store(
        out + head * SIZE + d, tl.sum(values * weights[:, None], 0) / tl.sum(weights), d < SIZE
    )
