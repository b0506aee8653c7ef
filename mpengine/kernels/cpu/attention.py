"""Causal attention over the paged cache.

For each head, a block holds its keys as [head size, BLOCK_TOKENS] and then its values as
[BLOCK_TOKENS, head size], with the head size padded to a `width` of whole vectors. Both are then
the right-hand side of a tile, and prefill and decode do the same arithmetic. In bf16, neighbours
along the first axis share a word.
"""

from numpy import float32, uint16, uint32

from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.elementary import exponentiate, write
from mpengine.kernels.cpu.formats import BF16, DEPTH, LANES, PANEL, STEP_BYTES, TILE_ROWS
from mpengine.kernels.cpu.intrinsics import at, float_from_bits, pointer_to, prefetch
from mpengine.kernels.cpu.jit import Bytes, Floats, Integers, Kernel, helper
from mpengine.kernels.cpu.prepare import round_to_bfloats
from mpengine.kernels.cpu.rowwise import fetch_rows, padded
from mpengine.kernels.cpu.tile import key_tile, value_tile
from mpengine.kernels.interface import BLOCK_TOKENS


@helper
def _tile_end(sequences: Integers, first: int, rows: int) -> int:
    """A tile is a few rows of one sequence."""
    end = first + 1
    while end < min(rows, first + TILE_ROWS) and sequences[end] == sequences[first]:
        end += 1
    return end


@helper
def _copy_slots(source: Bytes, target: Bytes, slots: int, key_bytes: int) -> None:
    """One head's first slots. Its keys lie across the block, so all of those go."""
    size = key_bytes + (slots + 1) // 2 * 2 * key_bytes // BLOCK_TOKENS
    for i in range(0, size // 4, LANES):
        v.store(pointer_to(target, float32), i, v.load(pointer_to(source, float32), i))


@helper
def _append(
    format: int, block: Bytes, slot: int, key: Floats, head_size: int, width: int, spare: Floats
) -> None:
    """The value follows `key`."""
    if format != BF16:
        for i in range(head_size):
            write(format, block, (BLOCK_TOKENS + slot) * width + i, key[head_size + i])
        for i in range(head_size):
            write(format, block, i * BLOCK_TOKENS + slot, key[i])
        return
    words = pointer_to(block, uint32)
    round_to_bfloats(key, head_size, spare)
    for i in range((head_size + 1) // 2):
        words[i * BLOCK_TOKENS + slot] = pointer_to(spare, uint32)[i]
    round_to_bfloats(at(key, head_size), head_size, spare)
    pairs = at(words, (BLOCK_TOKENS + slot) // 2 * width)
    for i in range(width):  # the first of a pair clears the second, which is read with no weight
        value = uint32(pointer_to(spare, uint16)[i])
        pairs[i] = (pairs[i] & uint32(0xFFFF)) | (value << uint32(16)) if slot % 2 else value


@helper
def _weigh(format: int, scores: Floats, visible: int, length: int, scale: float32) -> float32:
    """Softmax's numerators in place, with zeros up to `length`. Returns the denominator."""
    total = exponentiate(scores, visible, scale, scores)
    for i in range((visible + LANES - 1) // LANES * LANES, length, LANES):
        v.store(scores, i, 0)
    if format == BF16:
        round_to_bfloats(scores, length, scores)
    return total


@helper
def _mix_block(
    format: int, rows: int, weights: Floats, values: Bytes, tokens: int, width: int,
    start: Floats, start_stride: int, mixed: Floats, stride: int, ahead: Bytes,
) -> None:  # fmt: skip
    """mixed = start + weights @ values, while a block's worth at `ahead` is fetched."""
    size, depth, column = STEP_BYTES[format] // PANEL, DEPTH[format], 0
    steps = (tokens + depth - 1) // depth
    while column < width:
        span = 64 if width - column >= 64 else 32 if width - column >= 32 else 16
        value_tile(
            format, rows, span, weights, stride, at(values, column * size), width * size, steps,
            at(start, column), start_stride, at(mixed, column), stride,
            at(ahead, column * size), width * size,
        )  # fmt: skip
        column += span
    for line in range(steps * width * size, BLOCK_TOKENS // depth * width * size, 64):
        prefetch(at(ahead, line))


@helper
def _divide(sums: Floats, count: int, total: float32, out: Floats) -> None:
    share = float32(1) / total
    for i in range(0, count - LANES + 1, LANES):
        v.store(out, i, v.load(sums, i) * share)
    for i in range(count // LANES * LANES, count):
        out[i] = sums[i] * share


def attend(format: int) -> Kernel:
    depth = DEPTH[format]
    key_step = BLOCK_TOKENS * STEP_BYTES[format] // PANEL  # bytes

    def kernel(
        task: int, head_tasks: int, parts: int, rows: int, heads: int, head_size: int, qkv: Floats,
        cache: Bytes, positions: Integers, sequences: Integers, origins: Integers,
        blocks: Integers, window_blocks: int, scale: int, out: Floats, scratch: Floats,
    ) -> None:  # fmt: skip
        """A task is a run of heads, for one in `parts` of the sequences."""
        width = (head_size + LANES - 1) // LANES * LANES
        qkv_stride, out_stride = padded(3 * heads * head_size), padded(heads * head_size)
        key_bytes, run = width // depth * key_step, task // parts
        block_bytes = heads * 2 * key_bytes
        # A row of scratch: the scores of a window, the mixed values, and the softmax's denominator.
        stride = window_blocks * BLOCK_TOKENS + width + LANES
        scores = at(scratch, task * (TILE_ROWS + 1) * stride)
        mixed, zeros = at(scores, window_blocks * BLOCK_TOKENS), at(scores, TILE_ROWS * stride)

        part = task % parts
        for row in range(rows if parts > 1 else 0):
            if origins[row] >= 0:  # it needs what the rows before it write, so all stay in order
                parts = 1

        for head in range(heads * run // head_tasks, heads * (run + 1) // head_tasks):
            own, end = at(cache, head * 2 * key_bytes), 0
            while end < rows:
                first, end = end, _tile_end(sequences, end, rows)
                if part != (sequences[first] % parts if parts > 1 else 0):
                    continue
                table, length = at(blocks, sequences[first] * window_blocks), positions[end - 1] + 1
                given, count = at(qkv, first * qkv_stride + 3 * head * head_size), end - first
                results = at(out, first * out_stride + head * head_size)
                used_blocks = (length + BLOCK_TOKENS - 1) // BLOCK_TOKENS
                fetch_rows(results, out_stride, count, head_size, True)
                following = at(given, count * qkv_stride)
                fetch_rows(following, qkv_stride, min(count, rows - end), 3 * head_size, False)

                index, slot = divmod(positions[first], BLOCK_TOKENS)
                if origins[first] >= 0 and slot:
                    source = at(own, origins[first] * block_bytes)
                    _copy_slots(source, at(own, table[index] * block_bytes), slot, key_bytes)
                for row in range(count):
                    query, spare = at(given, row * qkv_stride), at(mixed, row * stride)
                    index, slot = divmod(positions[first + row], BLOCK_TOKENS)
                    block = at(own, table[index] * block_bytes)
                    _append(format, block, slot, at(query, head_size), head_size, width, spare)
                    if format == BF16:
                        round_to_bfloats(query, head_size, spare)
                queries, query_stride = (mixed, stride) if format == BF16 else (given, qkv_stride)

                # Within a prefill, each block fetches the next. Otherwise the pass over the keys
                # fetches the values, and that pass fetches the next tile's keys.
                goes_on = end < rows and sequences[end] == sequences[first]
                for i in range(used_blocks):
                    keys = at(own, table[i] * block_bytes)
                    later = at(own, table[min(i + 1, window_blocks - 1)] * block_bytes)
                    filled = min(BLOCK_TOKENS, length - i * BLOCK_TOKENS)
                    key_tile(
                        format, count, BLOCK_TOKENS, queries, query_stride, keys, key_step,
                        (head_size + depth - 1) // depth, zeros, 0, at(scores, i * BLOCK_TOKENS),
                        stride, later if goes_on else at(keys, key_bytes),
                        key_step if goes_on else key_step * filled // BLOCK_TOKENS,
                    )  # fmt: skip
                for row in range(count):
                    weights, visible = at(scores, row * stride), positions[first + row] + 1
                    total = _weigh(format, weights, visible, length, float_from_bits(scale))
                    mixed[row * stride + width] = total

                upcoming, next_own = (end, own) if end < rows else (0, at(own, 2 * key_bytes))
                next_table = at(blocks, sequences[upcoming] * window_blocks)
                for i in range(used_blocks):
                    if goes_on:
                        later = at(
                            own, table[min(i + 1, window_blocks - 1)] * block_bytes + key_bytes
                        )
                    else:
                        last = positions[upcoming] // BLOCK_TOKENS
                        later = at(next_own, next_table[min(i, last)] * block_bytes)
                    _mix_block(
                        format, count, at(scores, i * BLOCK_TOKENS // depth),
                        at(own, table[i] * block_bytes + key_bytes),
                        min(BLOCK_TOKENS, length - i * BLOCK_TOKENS), width,
                        mixed if i else zeros, stride if i else 0, mixed, stride, later,
                    )  # fmt: skip
                for row in range(count):
                    sums = at(mixed, row * stride)
                    _divide(sums, head_size, sums[width], at(results, row * out_stride))

    return Kernel(kernel, format)
