"""Causal attention over the paged cache.

For each head, a block holds its keys as [head size, BLOCK_TOKENS] and then its values as
[BLOCK_TOKENS, head size], with the head size padded to whole vectors. Both are then the right-hand
side of a tile, and prefill and decode do the same arithmetic.
"""

from numpy import float32

from mpengine.kernels.cpu.elementary import exponentiate, write
from mpengine.kernels.cpu.formats import FP16, LANES, TILE_ROWS
from mpengine.kernels.cpu.intrinsics import at, float_from_bits
from mpengine.kernels.cpu.jit import Bytes, Floats, Integers, Kernel, helper
from mpengine.kernels.cpu.rowwise import padded
from mpengine.kernels.cpu.tile import key_tile, value_tile
from mpengine.kernels.interface import BLOCK_TOKENS


@helper
def _vector_width(head_size: int) -> int:
    return (head_size + LANES - 1) // LANES * LANES


def store(format: int) -> Kernel:
    def kernel(
        head: int, rows: int, heads: int, head_size: int, qkv: Floats, cache: Bytes,
        positions: Integers, sequences: Integers, blocks: Integers, window_blocks: int,
    ) -> None:  # fmt: skip
        width = _vector_width(head_size)
        for row in range(rows):
            key = at(qkv, row * padded(3 * heads * head_size) + (3 * head + 1) * head_size)
            block = blocks[sequences[row] * window_blocks + positions[row] // BLOCK_TOKENS]
            keys, slot = (
                (block * heads + head) * 2 * BLOCK_TOKENS * width,
                positions[row] % BLOCK_TOKENS,
            )
            for i in range(head_size):
                write(format, cache, keys + i * BLOCK_TOKENS + slot, key[i])
            for i in range(head_size):
                write(format, cache, keys + (BLOCK_TOKENS + slot) * width + i, key[head_size + i])

    return Kernel(kernel, format)


def attend(format: int) -> Kernel:
    def kernel(
        task: int, rows: int, heads: int, head_size: int, qkv: Floats, cache: Bytes,
        positions: Integers, sequences: Integers, blocks: Integers, window_blocks: int,
        parts: int, scale: int, out: Floats, scratch: Floats,
    ) -> None:  # fmt: skip
        """A task is one head, for one in `parts` of the tiles: a few rows of one sequence."""
        head, width, size = task // parts, _vector_width(head_size), 2 if format == FP16 else 4
        key_bytes, qkv_stride = BLOCK_TOKENS * width * size, padded(3 * heads * head_size)
        head_cache, block_bytes = at(cache, head * 2 * key_bytes), heads * 2 * key_bytes
        # A row of scratch: the scores of a window, the mixed values, and the softmax's denominator.
        stride = window_blocks * BLOCK_TOKENS + width + LANES
        scores = at(scratch, task * (TILE_ROWS + 1) * stride)
        mixed, zeros = at(scores, window_blocks * BLOCK_TOKENS), at(scores, TILE_ROWS * stride)

        end = tile = 0
        while end < rows:
            first, end, tile = end, end + 1, tile + 1
            while end < min(rows, first + TILE_ROWS) and sequences[end] == sequences[first]:
                end += 1
            if tile % parts != task % parts:
                continue
            table, length = at(blocks, sequences[first] * window_blocks), positions[end - 1] + 1
            queries, last = (
                at(qkv, first * qkv_stride + 3 * head * head_size),
                (length - 1) // BLOCK_TOKENS,
            )

            for i in range(last + 1):
                keys = at(head_cache, table[i] * block_bytes)
                ahead = (
                    table[i + 1] * block_bytes if i < last else table[0] * block_bytes + key_bytes
                )
                key_tile(
                    format, end - first, BLOCK_TOKENS, queries, qkv_stride,
                    keys, BLOCK_TOKENS * size, head_size, zeros, 0,
                    at(scores, i * BLOCK_TOKENS), stride,
                    at(head_cache, ahead), BLOCK_TOKENS * size,
                )  # fmt: skip

            for row in range(end - first):
                weights, visible = at(scores, row * stride), positions[first + row] + 1
                mixed[row * stride + width] = exponentiate(
                    weights, visible, float_from_bits(scale), weights
                )
                for i in range(visible, length):
                    weights[i] = 0

            for i in range(last + 1):
                values = at(head_cache, table[i] * block_bytes + key_bytes)
                following = at(head_cache, table[min(i + 1, last)] * block_bytes + key_bytes)
                column = 0
                while column < width:
                    span = 64 if width - column >= 64 else 32 if width - column >= 32 else 16
                    sums = at(mixed, column)
                    value_tile(
                        format, end - first, span, at(scores, i * BLOCK_TOKENS), stride,
                        at(values, column * size), width * size,
                        min(BLOCK_TOKENS, length - i * BLOCK_TOKENS),
                        sums if i else zeros, stride if i else 0, sums, stride,
                        at(following, column * size), width * size,
                    )  # fmt: skip
                    column += span

            for row in range(end - first):
                sums = at(mixed, row * stride)
                target = at(out, (first + row) * padded(heads * head_size) + head * head_size)
                share = float32(1) / sums[width]
                for i in range(head_size):
                    target[i] = sums[i] * share

    return Kernel(kernel, format)
