# mypy: disable-error-code="no-untyped-def"
"""Decode attention for GPT-2's heads: one query for each key, with no rotation and no norm.

One row has too few heads to fill a GPU, so as in flash decoding, SPLITS programs share a head's
past. They take its chunks in turn, each keeping an online softmax, and `combine` merges those.
"""

import triton
import triton.language as tl

from mpengine.kernels.cuda.kv_cache import key_offsets, load_chunk
from mpengine.kernels.cuda.overlap import let_next_start, wait_for_inputs

# A split that meets no token has this best score and this total. Being finite, they weigh nothing
# in `combine`, where -inf and 0 would make NaN.
NO_SCORE = tl.constexpr(-1e30)
LEAST_TOTAL = tl.constexpr(1e-30)


@triton.jit
def add_chunk(queries, keys, values, is_seen, scale, best, total, weighted):
    """One step of the online softmax, for several queries at once. Returns the last three anew."""
    # Without "ieee", fp32 operands would be rounded to TF32. It changes nothing for fp16.
    scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * scale
    scores = tl.where(is_seen, scores, float("-inf"))
    new_best = tl.maximum(best, tl.max(scores, 1))
    weights = tl.exp(scores - new_best[:, None])
    rescale = tl.exp(best - new_best)
    weighted *= rescale[:, None]
    weighted = tl.dot(weights.to(values.dtype), values, weighted, input_precision="ieee")
    return new_best, total * rescale + tl.sum(weights, 1), weighted


@triton.jit
def _store_key_and_value(head_qkv, cache, table, position, head, HEADS, SIZE, WIDTH):
    channels = tl.arange(0, 2 * WIDTH)
    exists = channels < 2 * SIZE
    offset = key_offsets(table, position, position >= 0, head, HEADS, SIZE)
    tl.store(cache + offset + channels, tl.load(head_qkv + SIZE + channels, exists), exists)


@triton.jit
def store(
    qkv, cache, positions, table_starts, blocks,
    HEADS: tl.constexpr, SIZE: tl.constexpr, WIDTH: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """Write each row's keys and values to the cache."""
    let_next_start(OVERLAP)
    row = tl.program_id(0)
    head = tl.program_id(1)
    table = blocks + tl.load(table_starts + row)
    position = tl.load(positions + row)
    wait_for_inputs(OVERLAP)
    head_qkv = qkv + (row * HEADS + head) * 3 * SIZE
    _store_key_and_value(head_qkv, cache, table, position, head, HEADS, SIZE, WIDTH)


@triton.jit
def attend(
    qkv, cache, positions, table_starts, blocks, out, log_totals, scale,
    HEADS: tl.constexpr, SIZE: tl.constexpr, WIDTH: tl.constexpr,
    SPLITS: tl.constexpr, CHUNK: tl.constexpr, STORES: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """out is [rows, HEADS, SPLITS, SIZE], and log_totals has the logsumexp of each split's scores.

    If each row is of another sequence, this kernel STORES, and `store` need not run first. Every
    past is then from earlier steps, so its first chunk can be loaded before the inputs are ready.
    """
    let_next_start(OVERLAP)
    row = tl.program_id(0)
    head = tl.program_id(1)
    split = tl.program_id(2)
    channels = tl.arange(0, WIDTH)
    table = blocks + tl.load(table_starts + row)
    position = tl.load(positions + row).to(tl.int32)
    first = split * CHUNK
    wait_for_inputs(OVERLAP and not STORES)
    keys, values = load_chunk(cache, table, first, position, head, HEADS, SIZE, WIDTH, CHUNK)
    wait_for_inputs(OVERLAP and STORES)

    head_qkv = qkv + (row * HEADS + head) * 3 * SIZE
    query = tl.load(head_qkv + channels, channels < SIZE, 0.0) * scale
    own_key = tl.load(head_qkv + SIZE + channels, channels < SIZE, 0.0).to(keys.dtype)
    own_value = tl.load(head_qkv + 2 * SIZE + channels, channels < SIZE, 0.0).to(values.dtype)
    # The first split starts from the row's own token, rounded as the cache holds it.
    best = tl.where(split == 0, tl.sum(query * own_key), NO_SCORE)
    total = (split == 0).to(tl.float32)
    weighted = own_value.to(tl.float32) * total
    while first < position:
        scores = tl.sum(keys.to(tl.float32) * query[None, :], 1)
        scores = tl.where(first + tl.arange(0, CHUNK) < position, scores, float("-inf"))
        new_best = tl.maximum(best, tl.max(scores))
        weights = tl.exp(scores - new_best)
        rescale = tl.exp(best - new_best)
        weighted = weighted * rescale + tl.sum(values.to(tl.float32) * weights[:, None], 0)
        total = total * rescale + tl.sum(weights)
        best = new_best
        first += SPLITS * CHUNK
        if first < position:
            keys, values = load_chunk(
                cache, table, first, position, head, HEADS, SIZE, WIDTH, CHUNK
            )

    part = (row * HEADS + head) * SPLITS + split
    total = tl.maximum(total, LEAST_TOTAL)
    tl.store(out + part * SIZE + channels, weighted / total, channels < SIZE)
    if SPLITS > 1:
        tl.store(log_totals + part, best + tl.log(total))
    if STORES and split == 0:
        _store_key_and_value(head_qkv, cache, table, position, head, HEADS, SIZE, WIDTH)


@triton.jit
def combine(
    parts, log_totals, out,
    SIZE: tl.constexpr, WIDTH: tl.constexpr, SPLITS: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """Average the splits of one query head of one row, each weighted by its softmax's total."""
    let_next_start(OVERLAP)
    wait_for_inputs(OVERLAP)
    head = tl.program_id(0)
    channels = tl.arange(0, WIDTH)
    splits = head * SPLITS + tl.arange(0, SPLITS)
    logs = tl.load(log_totals + splits)
    pointers = parts + splits[:, None] * SIZE + channels[None, :]
    values = tl.load(pointers, (channels < SIZE)[None, :], 0.0)
    weights = tl.exp(logs - tl.max(logs))
    average = tl.sum(values * weights[:, None], 0) / tl.sum(weights)
    tl.store(out + head * SIZE + channels, average, channels < SIZE)
