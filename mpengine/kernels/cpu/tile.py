"""The one inner loop of every product: out = start + x @ w for a few rows, summed in registers.

Each output is summed along k in order, whatever the tile's shape, so a row's result does not depend
on the rows beside it. Where the registers cannot hold a tile, it goes in several strips.
"""

from functools import partial
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mpengine.kernels.cpu.formats import CACHE_LINE, IS_INTEGER, LANES, PANEL, TILE_ROWS
from mpengine.kernels.cpu.intrinsics import I8, I64, emit_prefetch, unpacking
from mpengine.kernels.cpu.strip import Operands, Strip
from mpengine.kernels.cpu.target import HAS_AVX512
from mpengine.kernels.interface import BLOCK_TOKENS

_MOST_SUMS = 24 if HAS_AVX512 else 4  # vectors that fit in registers beside the operands
ONE_PASS_ROWS = _MOST_SUMS * LANES // PANEL  # with more rows, a panel takes several strips
_ROWS_SHIFT = 8  # a tile's rows, its even width and `is_streaming` make one number to switch on


def _strip_width(format: int, rows: int, width: int, is_streaming: bool) -> int:
    """Integer formats keep two sets of sums. Spilling one costs less than reading memory twice."""
    most_sums = _MOST_SUMS * 2 // 3 if IS_INTEGER[format] and not is_streaming else _MOST_SUMS
    while width > LANES and rows * width > most_sums * LANES:
        width //= 2
    return width


def _share_prefetching(b: ir.IRBuilder, operands: Operands, index: int, strips: int) -> Operands:
    """Each strip fetches one stretch of what is ahead, since memory is fastest in order."""
    stride = b.udiv(operands.ahead_stride, I64(strips))
    offset = b.mul(b.mul(operands.steps, stride), I64(index))
    return operands._replace(ahead=b.gep(operands.ahead, [offset]), ahead_stride=stride)


def _align_stack(b: ir.IRBuilder) -> None:
    """LLVM aligns the vectors that it spills only in a frame that is aligned for something else.

    Otherwise many straddle two cache lines, and one that straddles two pages halves a loop's speed.
    """
    slot = cgutils.alloca_once(b, I8)
    slot.align = CACHE_LINE
    emit_prefetch(b, slot)  # a use, or the slot would be dropped


def _emit_tile(widths: tuple[int, ...], format: int, b: ir.IRBuilder, *values: ir.Value) -> None:
    """A loop for each shape that a tile can have, and a switch that jumps to the right one."""
    _align_stack(b)
    given_rows, given_width, given_streaming, *rest = values
    operands = Operands(*rest)
    done = b.append_basic_block()
    case = b.add(b.shl(given_rows, I64(_ROWS_SHIFT)), b.add(given_width, given_streaming))
    switch = b.switch(case, done)
    blocks = {}
    for rows, width, is_streaming in product(range(1, TILE_ROWS + 1), widths, (False, True)):
        strip_width = _strip_width(format, rows, width, is_streaming)
        shape = rows, width, strip_width
        if shape not in blocks:
            blocks[shape] = b.append_basic_block()
            b.position_at_end(blocks[shape])
            for first in range(0, width, strip_width):
                own = _share_prefetching(b, operands, first // strip_width, width // strip_width)
                Strip(b, own, format, rows, range(first, first + strip_width, LANES)).emit()
            b.branch(done)
        switch.add_case(I64((rows << _ROWS_SHIFT) + width + is_streaming), blocks[shape])
    b.position_at_end(done)


def _tile(*widths: int) -> Any:
    """tile(format, rows, width, is_streaming, *operands) for compiled code; see `Operands`.

    The format must be a constant. `is_streaming` says that the weights come straight from memory.
    """
    word = types.int64
    floats = types.CPointer(types.float32)
    raw = types.CPointer(types.uint8)
    operands = Operands(floats, word, raw, word, word, floats, word, floats, word, raw, word)

    @intrinsic(prefer_literal=True)
    def tile(_: Any, format: Any, *args: Any) -> Any:
        if not isinstance(format, types.IntegerLiteral):
            return None
        emit = partial(_emit_tile, widths, format.literal_value)
        signature = types.void(format, types.StarArgTuple.from_types(args))
        return signature, unpacking((word, word, word, *operands), emit)

    return tile


panel_tile = _tile(PANEL)
key_tile = _tile(BLOCK_TOKENS)
value_tile = _tile(64, 32, 16)
