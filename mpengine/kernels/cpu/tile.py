"""The one inner loop of every product: out = start + x @ w for a few rows, summed in registers.

Each output is summed along k in order, whatever the tile's shape, so a row's result does not depend
on the rows beside it. The vectors are LLVM's generic ones; it splits them for AVX2 and NEON.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mpengine.kernels.cpu.dots import FLOATS, WORDS, bfloat_dot, byte_dot, splat, whole_words
from mpengine.kernels.cpu.formats import (
    BF16,
    DEPTH,
    FP16,
    INT4,
    INT8,
    LANES,
    PANEL,
    STEP_BYTES,
    STEP_WORDS,
    TILE_ROWS,
)
from mpengine.kernels.cpu.intrinsics import F16, F32, I32, I64, call, unpacking
from mpengine.kernels.cpu.target import HAS_AVX512, IS_ZEN, SUMS_PAIRS
from mpengine.kernels.interface import BLOCK_TOKENS

STREAMING = 1
_SECOND_PREFETCH = 5120  # bytes behind the first
_HALVES = ir.VectorType(F16, LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_MOST_SUMS = 24 if HAS_AVX512 else 4  # vectors that fit in registers beside the operands
ONE_PASS_ROWS = _MOST_SUMS * LANES // PANEL
# Of a prefetch. With none, Zen keeps the line out of L3, which leaves that to what is used again.
_LOCALITY = I32(0 if IS_ZEN else 3)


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


@contextmanager
def _rolled_loop(b: ir.IRBuilder, count: int) -> Iterator[Any]:
    """LLVM would unroll it and issue its prefetches in one burst, which memory serves badly."""
    with cgutils.for_range(b, I64(count)) as loop:
        yield loop
        last_block = b.block
    hint = b.module.add_metadata(["llvm.loop.unroll.disable"])
    identity = ir.MDValue(b.module, [], str(len(b.module.metadata)))
    identity.operands = (identity, hint)
    last_block.terminator.set_metadata("llvm.loop", identity)


class _Strip:
    """Emits the loop for as many of a tile's columns as the registers hold."""

    def __init__(
        self, b: ir.IRBuilder, on: _Operands, format: int, rows: int, columns: range
    ) -> None:
        self.b, self.on, self.format, self.rows, self.columns = b, on, format, range(rows), columns
        self.sums = {
            (row, column): cgutils.alloca_once_value(
                b, self.load(self.at(on.start, row, on.start_stride), column, FLOATS)
            )
            for row, column in product(self.rows, columns)
        }

    def at(self, base: ir.Value, index: ir.Value | int, stride: ir.Value | int) -> ir.Value:
        index, stride = (I64(n) if isinstance(n, int) else n for n in (index, stride))
        return self.b.gep(base, [self.b.mul(index, stride)])

    def load(self, base: ir.Value, offset: int, kind: ir.Type) -> ir.Value:
        return self.b.load(self.b.bitcast(self.at(base, offset, 1), kind.as_pointer()), align=1)

    def prefetch(self, line: ir.Value) -> None:
        call(self.b, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), _LOCALITY, I32(1))

    def fma(self, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        return call(self.b, f"llvm.fma.v{LANES}f32", FLOATS, a, b, total)

    def emit(self) -> None:
        b, on = self.b, self.on
        with cgutils.for_range(b, on.steps) as loop:
            x = self.at(on.x, loop.index, STEP_WORDS[self.format])
            step = self.group_step if self.format in (INT8, INT4) else self.float_step
            step(
                [self.at(x, row, on.x_stride) for row in self.rows],
                self.at(on.w, loop.index, on.w_stride),
                self.at(on.ahead, loop.index, on.ahead_stride),
            )
        for (row, column), total in self.sums.items():
            to = self.at(self.at(on.out, row, on.out_stride), column, 1)
            b.store(b.load(total), b.bitcast(to, FLOATS.as_pointer()), align=1)

    def float_step(self, xs: list[ir.Value], w: ir.Value, ahead: ir.Value) -> None:
        b, weights = self.b, {}
        for column in self.columns:
            if (offset := column * STEP_BYTES[self.format] // PANEL) % 64 == 0:
                self.prefetch(self.at(ahead, offset, 1))
            is_half = self.format == FP16
            weights[column] = (
                b.fpext(self.load(w, offset, _HALVES), FLOATS)
                if is_half
                else self.load(w, offset, FLOATS)
            )
        for row in self.rows:
            x = splat(b, self.load(xs[row], 0, F32))
            for column, weight in weights.items():
                total = b.load(self.sums[row, column])
                total = (
                    bfloat_dot(b, x, weight, total)
                    if self.format == BF16
                    else self.fma(x, weight, total)
                )
                b.store(total, self.sums[row, column])

    def group_step(self, xs: list[ir.Value], w: ir.Value, ahead: ir.Value) -> None:
        """Exact integer sums over the group, then one scaled addition."""
        b, words, is_int4 = self.b, DEPTH[self.format] // 4, self.format == INT4
        line_stride = b.udiv(self.on.ahead_stride, I64(STEP_BYTES[self.format] // 64))
        if not self.columns[0]:
            self.prefetch(ahead)
        offsets = [splat(b, self.load(x, words, I32)) for x in xs]
        dots = {
            (row, column): cgutils.alloca_once_value(b, WORDS(0) if SUMS_PAIRS else offsets[row])
            for row, column in self.sums
        }
        with _rolled_loop(b, words >> is_int4) as loop:
            stored, lines = (
                self.at(w, loop.index, 4 * PANEL),
                self.at(ahead, b.mul(loop.index, I64(4)), line_stride),
            )
            packed = {
                column: self.load(stored, PANEL + 4 * column, WORDS) for column in self.columns
            }
            for column in self.columns:
                self.prefetch(line := self.at(lines, 1 + column // LANES, line_stride))
                if len(self.rows) == 1 and not is_int4:  # so fast that some are dropped: ask again
                    self.prefetch(self.at(line, -_SECOND_PREFETCH, 1))
            for half in range(1 + is_int4):
                weights = {
                    column: b.and_(b.lshr(both, WORDS(4 * half)), WORDS(0x0F0F0F0F))
                    if is_int4
                    else both
                    for column, both in packed.items()
                }
                for row in self.rows:
                    x = splat(b, self.load(self.at(xs[row], loop.index, 1 + is_int4), half, I32))
                    for column, weight in weights.items():
                        dot = dots[row, column]
                        b.store(byte_dot(b, weight, x, b.load(dot), is_int4), dot)
        scales = {column: b.sitofp(self.load(w, column, _BYTES), FLOATS) for column in self.columns}
        for (row, column), total in self.sums.items():
            dot = whole_words(b, b.load(dots[row, column]), is_int4)
            dot = b.sitofp(b.add(dot, offsets[row]) if SUMS_PAIRS else dot, FLOATS)
            b.store(self.fma(dot, scales[column], b.load(total)), total)


def _strip_width(format: int, rows: int, width: int, is_streaming: bool) -> int:
    """Integer formats keep two sets of sums. Spilling one costs less than reading memory twice."""
    most_sums = _MOST_SUMS * 2 // 3 if format in (INT8, INT4) and not is_streaming else _MOST_SUMS
    while width > LANES and rows * width > most_sums * LANES:
        width //= 2
    return width


def _tile(widths: tuple[int, ...]) -> Any:
    """tile(format, rows, width, *operands) for compiled code. The format must be a constant.

    STREAMING is added to the width if the weights come straight from memory.
    """
    word, floats, raw = types.int64, types.CPointer(types.float32), types.CPointer(types.uint8)
    parameters = (word, word, floats, word, raw, word, word, floats, word, floats, word, raw, word)

    def emit(format: int, b: ir.IRBuilder, *args: ir.Value) -> None:
        on, done, blocks = _Operands(*args[2:]), b.append_basic_block(), {}
        switch = b.switch(b.add(b.shl(args[0], I64(8)), args[1]), done)
        for rows, width, flag in product(range(1, TILE_ROWS + 1), widths, (0, STREAMING)):
            strip = _strip_width(format, rows, width, bool(flag))
            if (shape := (rows, width, strip)) not in blocks:
                blocks[shape] = b.append_basic_block()
                b.position_at_end(blocks[shape])
                for first in range(0, width, strip):
                    _Strip(b, on, format, rows, range(first, first + strip, LANES)).emit()
                b.branch(done)
            switch.add_case(I64((rows << 8) + width + flag), blocks[shape])
        b.position_at_end(done)

    @intrinsic(prefer_literal=True)
    def tile(_: Any, format: Any, *args: Any) -> Any:
        if isinstance(format, types.IntegerLiteral):
            generate = unpacking(parameters, partial(emit, format.literal_value))
            return types.void(format, types.StarArgTuple.from_types(args)), generate
        return None

    return tile


panel_tile, key_tile, value_tile = _tile((PANEL,)), _tile((BLOCK_TOKENS,)), _tile((64, 32, 16))
