"""Causal grouped-query attention over the paged cache (see `kv_cache`).

Work goes in passes. A pass takes a few rows of one sequence and all their queries for one key-value
head, and reads each key and value once for them all. Prefill and decode do the same arithmetic.
"""

from numpy import float32

from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.elementary import exponentiate
from mpengine.kernels.cpu.formats import (
    BF16,
    CACHE_LINE,
    LANES,
    PANEL,
    STEP_BYTES,
    STEP_DEPTH,
    TILE_ROWS,
)
from mpengine.kernels.cpu.intrinsics import at, float_from_bits, prefetch
from mpengine.kernels.cpu.jit import Bytes, FloatBits, Floats, Integers, Kernel, helper
from mpengine.kernels.cpu.kv_cache import copy_slots, normalise_and_rotate, write_slot
from mpengine.kernels.cpu.prepare import round_to_bfloats
from mpengine.kernels.cpu.rowwise import ceil_div, offset_unless_null, padded, prefetch_rows
from mpengine.kernels.cpu.tile import key_tile, value_tile
from mpengine.kernels.interface import BLOCK_TOKENS

_PASS_QUERIES = 4 * TILE_ROWS  # more would push their scores out of the cache on a long text
_MOST_PREFETCHED_BYTES = 1 << 16  # more would leave the cache again before they were used
_SPARE_HEADS = 4  # of scratch: a row of zeros, two for `normalise_and_rotate`, one for rounding


def _rows_per_pass(group_size: int) -> int:
    return max(1, min(TILE_ROWS, _PASS_QUERIES // group_size))


def _head_stride(head_size: int) -> int:
    """In scratch. A vector more than a head, for stores that run over and for softmax's total."""
    return max(BLOCK_TOKENS, (head_size + LANES - 1) // LANES * LANES + LANES)


def scratch_floats(head_size: int, group_size: int, window: int) -> int:
    """For each task: the spare heads, then a pass's queries, their sums, and their scores."""
    queries = _rows_per_pass(group_size) * group_size
    scores = (window + BLOCK_TOKENS - 1) // BLOCK_TOKENS * BLOCK_TOKENS + LANES
    return (_SPARE_HEADS + 2 * queries) * _head_stride(head_size) + queries * scores


def splits_heads(kv_heads: int, rows: int, tasks: int) -> bool:
    """Whether two tasks share a head's rows, so that those must first be stored by `only_store`."""
    return any(-(-kv_heads * rows * task // tasks) % rows for task in range(tasks))


_compiled_rows_per_pass = helper(_rows_per_pass)
_compiled_head_stride = helper(_head_stride)


@helper
def _pass_end(table_starts: Integers, first: int, limit: int) -> int:
    end = first + 1
    while end < limit and table_starts[end] == table_starts[first]:
        end += 1
    return end


@helper
def _softmax_numerators(
    format: int, scores: Floats, visible: int, length: int, scale: float32
) -> float32:
    """In place, with zeros from `visible` up to `length`. Returns the denominator."""
    total = exponentiate(scores, visible, scale, scores)
    for i in range(ceil_div(visible, LANES) * LANES, length, LANES):
        v.store(scores, i, 0)
    if format == BF16:
        round_to_bfloats(scores, length, scores)
    return total


@helper
def _add_values(
    format: int, queries: int, weights: Floats, weights_stride: int, values: Bytes, tokens: int,
    width: int, start: Floats, start_stride: int, sums: Floats, sums_stride: int, ahead: Bytes,
) -> None:  # fmt: skip
    """sums = start + weights @ one block's values, while a block's worth at `ahead` is fetched."""
    column_bytes = STEP_BYTES[format] // PANEL
    step_bytes = width * column_bytes
    steps = ceil_div(tokens, STEP_DEPTH[format])
    column = 0
    while column < width:
        columns = 64 if width - column >= 64 else 32 if width - column >= 32 else 16
        value_tile(
            format, queries, columns, False, weights, weights_stride,
            at(values, column * column_bytes), step_bytes, steps,
            at(start, column), start_stride, at(sums, column), sums_stride,
            at(ahead, column * column_bytes), step_bytes,
        )  # fmt: skip
        column += columns
    block_bytes = BLOCK_TOKENS // STEP_DEPTH[format] * step_bytes
    for line in range(steps * step_bytes, block_bytes, CACHE_LINE):
        prefetch(at(ahead, line))


@helper
def _scale_into(x: Floats, count: int, factor: float32, out: Floats) -> None:
    whole = count // LANES * LANES
    for i in range(0, whole, LANES):
        v.store(out, i, v.load(x, i) * factor)
    for i in range(whole, count):
        out[i] = x[i] * factor


def attend(format: int) -> Kernel:
    depth = STEP_DEPTH[format]
    key_step_bytes = BLOCK_TOKENS * STEP_BYTES[format] // PANEL

    def kernel(
        task: int, tasks: int, only_store: int, rows: int, query_heads: int, kv_heads: int,
        head_size: int, group_size: int, skipped: int, qkv: Floats, cache: Bytes,
        positions: Integers, table_starts: Integers, origins: Integers, blocks: Integers,
        query_gain: Floats, key_gain: Floats, epsilon: FloatBits, rotation: Floats,
        scale: FloatBits, out: Floats, scratch: Floats, scratch_stride: int,
    ) -> None:  # fmt: skip
        """A task is an even run of the (key-value head, row) pairs.

        It stores the new keys and values of a head as it goes, if it has all that head's rows.
        """
        width = ceil_div(head_size, LANES) * LANES
        key_bytes = width // depth * key_step_bytes  # of one head in a block; as many hold values
        block_bytes = kv_heads * 2 * key_bytes
        qkv_stride = padded((query_heads + 2 * kv_heads) * head_size)
        out_stride = padded(query_heads * head_size)
        norm_epsilon = float_from_bits(epsilon)
        rows_per_pass = _compiled_rows_per_pass(group_size)

        stride = _compiled_head_stride(head_size)
        zeros = at(scratch, task * scratch_stride)
        rotating = at(zeros, stride)
        rounding = at(zeros, 3 * stride)
        queries = at(zeros, _SPARE_HEADS * stride)
        sums = at(queries, rows_per_pass * group_size * stride)
        scores = at(sums, rows_per_pass * group_size * stride)

        first_pair = ceil_div(kv_heads * rows * task, tasks)
        end_pair = ceil_div(kv_heads * rows * (task + 1), tasks)
        for head in range(first_pair // rows, ceil_div(end_pair, rows)):
            first_row = max(first_pair - head * rows, 0)
            end_row = min(end_pair - head * rows, rows)
            is_own_head = end_row - first_row == rows
            if only_store:  # a split head falls to the task that has its first row
                if is_own_head or first_row > 0:
                    continue
                end_row = rows
            first_query = max(head * group_size - skipped, 0)
            group = min((head + 1) * group_size - skipped, query_heads) - first_query
            head_qkv = at(qkv, (first_query + 2 * head) * head_size)
            head_out = at(out, first_query * head_size)
            head_keys = at(cache, head * 2 * key_bytes)
            head_values = at(head_keys, key_bytes)

            end = first_row
            while end < end_row:
                first = end
                end = _pass_end(table_starts, first, min(end_row, first + rows_per_pass))
                table = at(blocks, table_starts[first])
                next_qkv = at(head_qkv, end * qkv_stride)
                next_rows = min(end - first, end_row - end)
                prefetch_rows(next_qkv, qkv_stride, next_rows, (group + 2) * head_size, False)

                # Store keys and values. Rows go in order, so a copy has what earlier ones wrote.
                for row in range(first, end if is_own_head or only_store else 0):
                    index, slot = divmod(positions[row], BLOCK_TOKENS)
                    block = at(head_keys, table[index] * block_bytes)
                    if origins[row] >= 0 and slot:
                        origin = at(head_keys, origins[row] * block_bytes)
                        copy_slots(origin, block, slot, key_bytes)
                    key = at(head_qkv, row * qkv_stride + group * head_size)
                    value = at(key, head_size)
                    angles = offset_unless_null(rotation, row * padded(head_size))
                    key = normalise_and_rotate(
                        key, head_size, key_gain, norm_epsilon, angles, rotating
                    )
                    write_slot(format, block, slot, key, value, head_size, width, rounding)
                if only_store:
                    continue

                # Gather the queries.
                pass_out = at(head_out, first * out_stride)
                prefetch_rows(pass_out, out_stride, end - first, group * head_size, True)
                for row in range(first, end):
                    angles = offset_unless_null(rotation, row * padded(head_size))
                    for member in range(group):
                        query = at(head_qkv, row * qkv_stride + member * head_size)
                        query = normalise_and_rotate(
                            query, head_size, query_gain, norm_epsilon, angles, rotating
                        )
                        target = at(queries, ((row - first) * group + member) * stride)
                        if format == BF16:
                            round_to_bfloats(query, head_size, target)
                        else:
                            _scale_into(query, head_size, float32(1), target)
                count = (end - first) * group
                tiles = ceil_div(count, TILE_ROWS)
                tile_queries = ceil_div(count, tiles)
                length = positions[end - 1] + 1
                used_blocks = ceil_div(length, BLOCK_TOKENS)
                scores_stride = used_blocks * BLOCK_TOKENS + LANES

                # Score the keys. In a prefill or a long past, each block prefetches a later one.
                # Otherwise the keys prefetch their values, and the values the next pass's keys.
                is_prefill = end < end_row and table_starts[end] == table_starts[first]
                fetches_own = is_prefill or used_blocks * key_bytes > _MOST_PREFETCHED_BYTES
                lead = 1 if is_prefill else 2  # in blocks
                for i in range(used_blocks):
                    keys = at(head_keys, table[i] * block_bytes)
                    if fetches_own:
                        ahead = at(head_keys, table[min(i + lead, used_blocks - 1)] * block_bytes)
                        ahead_stride = key_step_bytes
                    else:
                        ahead = at(keys, key_bytes)
                        tokens = min(BLOCK_TOKENS, length - i * BLOCK_TOKENS)
                        ahead_stride = key_step_bytes * tokens // BLOCK_TOKENS
                    for q in range(0, count, tile_queries):
                        key_tile(
                            format, min(tile_queries, count - q), BLOCK_TOKENS, False,
                            at(queries, q * stride), stride,
                            keys, key_step_bytes, ceil_div(head_size, depth), zeros, 0,
                            at(scores, q * scores_stride + i * BLOCK_TOKENS), scores_stride,
                            ahead, ahead_stride,
                        )  # fmt: skip
                for row in range(first, end):
                    visible = positions[row] + 1
                    for q in range((row - first) * group, (row + 1 - first) * group):
                        sums[q * stride + width] = _softmax_numerators(
                            format, at(scores, q * scores_stride), visible, length,
                            float_from_bits(scale),
                        )  # fmt: skip

                # Sum the values by their weights.
                next_row = end if end < end_row else 0
                next_keys = head_keys if end < end_row else at(head_keys, 2 * key_bytes)
                next_table = at(blocks, table_starts[next_row])
                next_last_block = positions[next_row] // BLOCK_TOKENS
                for i in range(used_blocks):
                    if fetches_own:
                        ahead = at(head_values, table[min(i + lead, used_blocks - 1)] * block_bytes)
                    else:
                        ahead = at(next_keys, next_table[min(i, next_last_block)] * block_bytes)
                    values = at(head_values, table[i] * block_bytes)
                    tokens = min(BLOCK_TOKENS, length - i * BLOCK_TOKENS)
                    for q in range(0, count, tile_queries):
                        weights = at(scores, q * scores_stride + i * BLOCK_TOKENS // depth)
                        tile_sums = at(sums, q * stride)
                        _add_values(
                            format, min(tile_queries, count - q), weights, scores_stride,
                            values, tokens, width, tile_sums if i else zeros, stride if i else 0,
                            tile_sums, stride, ahead,
                        )  # fmt: skip
                for row in range(end - first):
                    for member in range(group):
                        query_sums = at(sums, (row * group + member) * stride)
                        target = at(pass_out, row * out_stride + member * head_size)
                        _scale_into(query_sums, head_size, float32(1) / query_sums[width], target)

    return Kernel(kernel, str(format))
