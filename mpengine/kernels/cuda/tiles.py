"""How each kernel's work is cut into programs. The sizes suit an H100."""

from typing import NamedTuple

from triton import cdiv, next_power_of_2

from mpengine.kernels.interface import MOST_LISTED

PROGRAMS = 264  # that fill the GPU: two for each multiprocessor
WARP_THREADS = 32
LEAST_DOT_SIDE = 16  # tensor cores take no smaller matrix
MOST_FEW_ROWS = 64  # beyond these a product is bound by arithmetic, and cuBLAS is better at it
# A row of logits can take 600 kB. The head and the sampler hold scratch for this many at a time,
# which is still about one for each multiprocessor.
MOST_HEAD_ROWS = 128

ROTATED_ROWS = 16  # in one program of `rotate_and_store`
FINISHED_OUTPUTS = 1024  # in one program of `finish_product`

_MOST_WARPS = 16
_INPUTS_FOR_A_WARP = 1280  # so that a thread's weights, 40 for each output, stay in registers
_LEAST_SPLIT_INPUTS = 256  # a shorter share of a product is not worth a partial sum
_MOST_PRODUCT_SPLITS = 8

_CHUNK_TOKENS = 64
_LONG_SHARE_TOKENS = 4096  # split a past further than this, or one long row holds up its batch
_MOST_ATTENTION_PROGRAMS = 8 * PROGRAMS  # since the splits of that batch's short rows are idle
_MOST_ATTENTION_SPLITS = 128  # one program must hold them all, to combine them
_VALUES_FOR_A_WARP = 2048  # 64 registers of each thread

_MOST_SAMPLER_BLOCK = 4096


class OneRowTile(NamedTuple):
    outputs: int
    warps: int


class FewRowsTile(NamedTuple):
    rows: int
    outputs: int
    inputs: int  # in one pass of the loop
    splits: int  # programs that share the inputs of the same outputs
    prefetched_inputs: int
    stages: int  # of the loop's pipeline


class AttentionTile(NamedTuple):
    splits: int  # programs that share one head's past
    chunk_tokens: int  # in one pass of the loop
    warps: int
    combine_warps: int


class PrefillTile(NamedTuple):
    rows: int
    chunk_tokens: int  # in one pass of the loop
    lanes: int  # programs that share the sequences of those rows
    stages: int


class ShortlistTile(NamedTuple):
    ids: int  # in one pass of a loop
    warps: int


def warps_for_row(size: int) -> int:
    """For the kernels of `rowwise`."""
    return _MOST_WARPS if size > 8 * _VALUES_FOR_A_WARP else 8


def for_one_row(inputs: int) -> OneRowTile:
    warps = next_power_of_2(cdiv(inputs, _INPUTS_FOR_A_WARP))
    return OneRowTile(outputs=4, warps=min(warps, _MOST_WARPS))


def for_few_rows(rows: int, outputs: int, inputs: int) -> FewRowsTile:
    tile_outputs = 64
    splits_to_fill = PROGRAMS // cdiv(outputs, tile_outputs)
    splits = min(splits_to_fill, inputs // _LEAST_SPLIT_INPUTS, _MOST_PRODUCT_SPLITS)
    return FewRowsTile(
        rows=dot_side(rows),
        outputs=tile_outputs,
        inputs=128,
        splits=max(splits, 1),
        prefetched_inputs=256,
        stages=4,
    )


def for_attention(heads: int, length: int, head_size: int) -> AttentionTile:
    """`heads` counts the key-value heads of all the rows, and no row's past is over `length`."""
    splits_to_fill = min(length // _CHUNK_TOKENS, PROGRAMS // heads)
    splits_to_balance = min(length // _LONG_SHARE_TOKENS, _MOST_ATTENTION_PROGRAMS // heads)
    splits = next_power_of_2(max(splits_to_fill, splits_to_balance, 1))
    splits = min(splits, _MOST_ATTENTION_SPLITS)
    return AttentionTile(
        splits=splits,
        chunk_tokens=_CHUNK_TOKENS,
        warps=4,
        combine_warps=cdiv(splits * next_power_of_2(head_size), _VALUES_FOR_A_WARP),
    )


def for_grouped_attention(tile: AttentionTile, element_bytes: int) -> AttentionTile:
    """An exact fp32 product cannot use tensor cores, and a long chunk would spill its registers."""
    return tile._replace(chunk_tokens=LEAST_DOT_SIDE) if element_bytes == 4 else tile


def for_prefill_attention(element_bytes: int) -> PrefillTile:
    if element_bytes == 4:
        return PrefillTile(LEAST_DOT_SIDE, LEAST_DOT_SIDE, lanes=4, stages=1)
    return PrefillTile(rows=64, chunk_tokens=_CHUNK_TOKENS, lanes=4, stages=2)


def for_shortlist(size: int) -> ShortlistTile:
    # The list is written in one pass, so a block is never shorter than a list.
    ids = max(MOST_LISTED, min(next_power_of_2(size), _MOST_SAMPLER_BLOCK))
    return ShortlistTile(ids, _MOST_WARPS)


def dot_side(size: int) -> int:
    """The least side of a matrix for `tl.dot` that holds this size."""
    return max(next_power_of_2(size), LEAST_DOT_SIDE)
