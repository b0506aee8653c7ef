"""The one inner loop of every product: out = start + x @ w for a few rows, summed in registers.

Each output is summed along k in order, whatever the tile's shape, so a row's result does not depend
on the rows beside it. The vectors are LLVM's generic ones; it splits them for AVX2 and NEON.
"""

from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from mpengine.kernels.cpu.intrinsics import F16, F32, I32, I64, call, instruction
from mpengine.kernels.cpu.target import HAS_AVX512, PREFERS_BF16

LANES = 16
TILE_ROWS = 6
PANEL = 64  # output columns that are stored together along k

# Weight formats. One step along k holds one weight per column, or for BF16 a pair, as does x.
FP32, FP16, BF16 = range(3)
_COLUMN_BYTES = {FP32: 4, FP16: 2, BF16: 4}
_SUMS = ir.VectorType(F32, LANES)
_MOST_SUMS = 24 if HAS_AVX512 else 4  # vectors that fit in registers beside the operands


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat(), 2 * LANES)


class _Operands(NamedTuple):
    """Strides are in elements of their pointer. `ahead` is memory to prefetch along the way."""

    x: ir.Value
    x_stride: ir.Value
    w: ir.Value
    w_stride: ir.Value
    steps: ir.Value
    start: ir.Value
    start_stride: ir.Value
    out: ir.Value
    out_stride: ir.Value
    ahead: ir.Value
    ahead_stride: ir.Value


def _emit_strip(b: ir.IRBuilder, on: _Operands, format: int, rows: int, columns: range) -> None:
    def element(base: ir.Value, row: ir.Value, stride: ir.Value, column: ir.Value) -> ir.Value:
        return b.gep(base, [b.add(b.mul(row, stride), column)])

    def load(pointer: ir.Value, kind: ir.Type) -> ir.Value:
        return b.load(b.bitcast(pointer, kind.as_pointer()), align=1)

    sums = {
        (row, column): cgutils.alloca_once_value(
            b, load(element(on.start, I64(row), on.start_stride, I64(column)), _SUMS)
        )
        for row, column in product(range(rows), columns)
    }
    with cgutils.for_range(b, on.steps) as loop:
        weights = {}
        for column in columns:
            offset = column * _COLUMN_BYTES[format]
            if offset % 64 == 0:
                line = element(on.ahead, loop.index, on.ahead_stride, I64(offset))
                call(b, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(3), I32(1))
            stored = element(on.w, loop.index, on.w_stride, I64(offset))
            if format == FP16:
                weights[column] = b.fpext(load(stored, ir.VectorType(F16, LANES)), _SUMS)
            else:
                weights[column] = load(stored, _SUMS)
        for row in range(rows):
            x = load(element(on.x, I64(row), on.x_stride, loop.index), F32)
            x = b.insert_element(_SUMS(None), x, I32(0))
            x = b.shuffle_vector(x, x, ir.VectorType(I32, LANES)(None))
            for column, w in weights.items():
                total = b.load(sums[row, column])
                if format == BF16:
                    pairs = b.bitcast(x, _PAIRS), b.bitcast(w, _PAIRS)
                    total = call(b, "llvm.x86.avx512bf16.dpbf16ps.512", _SUMS, total, *pairs)
                else:
                    total = call(b, f"llvm.fma.v{LANES}f32", _SUMS, x, w, total)
                b.store(total, sums[row, column])
    for (row, column), total in sums.items():
        to = element(on.out, I64(row), on.out_stride, I64(column))
        b.store(b.load(total), b.bitcast(to, _SUMS.as_pointer()), align=1)


def _tile(formats: tuple[int, ...], widths: tuple[int, ...]) -> Any:
    """tile(format, rows, width, *operands), with a loop of its own for each case."""
    word, floats, raw = types.int64, types.CPointer(types.float32), types.CPointer(types.uint8)
    operands = (floats, word, raw, word, word, floats, word, floats, word, raw, word)

    @instruction(types.void(word, word, word, *operands))
    def tile(b: ir.IRBuilder, *args: ir.Value) -> None:
        case = b.add(b.add(b.shl(args[0], I64(16)), b.shl(args[1], I64(8))), args[2])
        done = b.append_basic_block()
        switch = b.switch(case, done)
        for format, rows, width in product(formats, range(1, TILE_ROWS + 1), widths):
            block = b.append_basic_block()
            switch.add_case(I64((format << 16) + (rows << 8) + width), block)
            b.position_at_end(block)
            strip = width
            while strip > LANES and rows * strip > _MOST_SUMS * LANES:
                strip //= 2
            for first in range(0, width, strip):
                columns = range(first, first + strip, LANES)
                _emit_strip(b, _Operands(*args[3:]), format, rows, columns)
            b.branch(done)
        b.position_at_end(done)

    return tile


panel_tile = _tile((FP32, FP16, BF16) if PREFERS_BF16 else (FP32, FP16), (PANEL,))
key_tile = _tile((FP32, FP16), (32,))
value_tile = _tile((FP32, FP16), (64, 32, 16))
