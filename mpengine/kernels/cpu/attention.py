"""Causal attention over the paged cache.

For each head, a block holds its keys as [head size, BLOCK_TOKENS] and then its values as
[BLOCK_TOKENS, head size], with the head size padded to whole vectors. Both are then the right-hand
side of a tile, and prefill and decode do the same arithmetic.
"""

import numpy as np
from numpy import float32

from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.elementary import exponentiate, write
from mpengine.kernels.cpu.formats import FP16, LANES, TILE_ROWS
from mpengine.kernels.cpu.intrinsics import at, float_from_bits, pointer_to, prefetch
from mpengine.kernels.cpu.jit import Bytes, Floats, Integers, Kernel, helper
from mpengine.kernels.cpu.rowwise import padded
from mpengine.kernels.cpu.tile import key_tile, value_tile
from mpengine.kernels.interface import BLOCK_TOKENS


@helper
def _tile_end(sequences: Integers, first: int, rows: int) -> int:
    """A tile is a few rows of one sequence."""
    end = first + 1
    while end < min(rows, first + TILE_ROWS) and sequences[end] == sequences[first]:
        end += 1
    return end


def attend(format: int) -> Kernel:
    size = 2 if format == FP16 else 4

    def kernel(
        task: int, head_tasks: int, parts: int, rows: int, heads: int, head_size: int, qkv: Floats,
        cache: Bytes, positions: Integers, sequences: Integers, blocks: Integers,
        window_blocks: int, scale: int, out: Floats, scratch: Floats,
    ) -> None:  # fmt: skip
        """A task is a run of heads, for one in `parts` of the sequences."""
        width = (head_size + LANES - 1) // LANES * LANES
        key_bytes, qkv_stride = BLOCK_TOKENS * width * size, padded(3 * heads * head_size)
        block_bytes, run = heads * 2 * key_bytes, task // parts
        # A row of scratch: the scores of a window, the mixed values, and the softmax's denominator.
        stride = window_blocks * BLOCK_TOKENS + width + LANES
        scores = at(scratch, task * (TILE_ROWS + 1) * stride)
        mixed, zeros = at(scores, window_blocks * BLOCK_TOKENS), at(scores, TILE_ROWS * stride)

        for head in range(heads * run // head_tasks, heads * (run + 1) // head_tasks):
            own, end = at(cache, head * 2 * key_bytes), 0
            while end < rows:
                first, end = end, _tile_end(sequences, end, rows)
                if sequences[first] % parts != task % parts:
                    continue
                table, length = at(blocks, sequences[first] * window_blocks), positions[end - 1] + 1
                queries, count = at(qkv, first * qkv_stride + 3 * head * head_size), end - first
                used_blocks = (length + BLOCK_TOKENS - 1) // BLOCK_TOKENS

                for row in range(count):
                    key, position = (
                        at(queries, row * qkv_stride + head_size),
                        positions[first + row],
                    )
                    block, slot = (
                        at(own, table[position // BLOCK_TOKENS] * block_bytes),
                        position % BLOCK_TOKENS,
                    )
                    for i in range(head_size):
                        write(format, block, (BLOCK_TOKENS + slot) * width + i, key[head_size + i])
                    for i in range(head_size):
                        write(format, block, i * BLOCK_TOKENS + slot, key[i])

                # The pass over the keys fetches the values, which fetches the next tile's keys.
                for i in range(used_blocks):
                    keys = at(own, table[i] * block_bytes)
                    key_tile(
                        format, count, BLOCK_TOKENS, queries, qkv_stride, keys, BLOCK_TOKENS * size,
                        head_size, zeros, 0, at(scores, i * BLOCK_TOKENS), stride,
                        at(keys, key_bytes), BLOCK_TOKENS * size,
                    )  # fmt: skip

                for row in range(count):
                    weights, visible = at(scores, row * stride), positions[first + row] + 1
                    mixed[row * stride + width] = exponentiate(
                        weights, visible, float_from_bits(scale), weights
                    )
                    for i in range((visible + LANES - 1) // LANES * LANES, length, LANES):
                        v.store(weights, i, 0)

                upcoming = end % rows
                next_table, next_last = (
                    at(blocks, sequences[upcoming] * window_blocks),
                    positions[upcoming] // BLOCK_TOKENS,
                )
                next_own = own if upcoming else at(own, 2 * key_bytes)
                for i in range(used_blocks):
                    values, column = at(own, table[i] * block_bytes + key_bytes), 0
                    next_keys = at(next_own, next_table[min(i, next_last)] * block_bytes)
                    steps = min(BLOCK_TOKENS, length - i * BLOCK_TOKENS)
                    while column < width:
                        span = 64 if width - column >= 64 else 32 if width - column >= 32 else 16
                        sums = at(mixed, column)
                        value_tile(
                            format, count, span, at(scores, i * BLOCK_TOKENS), stride,
                            at(values, column * size), width * size, steps,
                            sums if i else zeros, stride if i else 0, sums, stride,
                            at(next_keys, column * size), width * size,
                        )  # fmt: skip
                        column += span
                    for line in range(steps * width * size, key_bytes, 64):
                        prefetch(at(next_keys, line))

                for row in range(count):
                    sums = at(mixed, row * stride)
                    target = at(out, (first + row) * padded(heads * head_size) + head * head_size)
                    share = float32(1) / sums[width]
                    for i in range(0, head_size - LANES + 1, LANES):
                        v.store(target, i, v.load(sums, i) * share)
                    for i in range(head_size // LANES * LANES, head_size):
                        target[i] = sums[i] * share

    return Kernel(kernel, format)


@Kernel
def copy_heads(
    task: int, tasks: int, cache: Floats, layers: int, blocks: int, heads: int, head_floats: int,
    source: int, target: int,
) -> None:  # fmt: skip
    """Split by heads as `attend` is, which leaves a copy with the core that will read it."""
    first, end = heads * task // tasks * head_floats, heads * (task + 1) // tasks * head_floats
    for layer in range(layers):
        old = at(cache, (layer * blocks + source) * heads * head_floats)
        new = at(cache, (layer * blocks + target) * heads * head_floats)
        for i in range(first, end, LANES):
            prefetch(pointer_to(at(old, i + 1024), np.uint8))
            prefetch(pointer_to(at(new, i + 1024), np.uint8))
            v.store(new, i, v.load(old, i))
