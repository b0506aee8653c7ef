"""The loop of a tile (see `tile`) over as many of its columns as the registers hold.

The code here runs at compile time, and emits the loop as LLVM instructions. The vectors are LLVM's
generic ones, which it splits for AVX2 and NEON.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import batched, product
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from mpengine.kernels.cpu.dots import (
    FLOATS,
    WORDS,
    bfloat_dot,
    byte_dot,
    short_dot,
    splat,
    whole_words,
)
from mpengine.kernels.cpu.formats import (
    BF16,
    CACHE_LINE,
    CODE_BITS,
    FP16,
    INT4,
    INT8,
    INT16,
    IS_INTEGER,
    LANES,
    PAIRED_INT8,
    PANEL,
    RUN_WORDS,
    RUNS,
    STEP_BYTES,
    STEP_DEPTH,
    STEP_WORDS,
)
from mpengine.kernels.cpu.intrinsics import F16, F32, I8, I32, I64, call, emit_prefetch
from mpengine.kernels.cpu.target import HAS_SDOT, IS_ARM, IS_ZEN, SUMS_PAIRS

# Of integer weights, loaded before any is used. A panel's four would take half of NEON's registers.
_VECTORS_AT_ONCE = 1 if IS_ARM else PANEL // LANES

# One row of int8 is so fast that some prefetches are dropped. A second goes this many bytes behind.
_SECOND_PREFETCH = 5120
# With no locality, Zen keeps a prefetched line out of L3, which leaves that to what is used again.
_LOCALITY = 0 if IS_ZEN else 3
_HALVES = ir.VectorType(F16, LANES)
_BYTES = ir.VectorType(I8, LANES)

type _Cells = dict[tuple[int, int], ir.Value]  # by a row, and the first column of a vector


class Operands(NamedTuple):
    """Strides are in elements of their pointer. `ahead` is memory to prefetch along the way."""

    x: ir.Value
    x_stride: ir.Value  # between rows
    w: ir.Value
    w_stride: ir.Value  # between steps
    steps: ir.Value
    start: ir.Value
    start_stride: ir.Value
    out: ir.Value
    out_stride: ir.Value
    ahead: ir.Value
    ahead_stride: ir.Value  # between steps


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


class Strip:
    def __init__(
        self, b: ir.IRBuilder, operands: Operands, format: int, rows: int, columns: range
    ) -> None:
        self.b = b
        self.operands = operands
        self.format = format
        # sdot takes only signed bytes. int4's codes fit one as they are, but int8's do not.
        self.removes_zero_point = HAS_SDOT and format == INT8
        self.step_words = STEP_DEPTH[format] * CODE_BITS[format] // 32  # of a column's codes
        self.rows = range(rows)
        self.columns = columns  # the first of each vector
        self.sums = {}  # variables, which LLVM keeps in registers
        for row, column in product(self.rows, columns):
            start = self.load(self.at(operands.start, row, operands.start_stride), column, FLOATS)
            self.sums[row, column] = cgutils.alloca_once_value(b, start)

    def at(self, base: ir.Value, index: ir.Value | int, stride: ir.Value | int = 1) -> ir.Value:
        index, stride = (I64(n) if isinstance(n, int) else n for n in (index, stride))
        return self.b.gep(base, [self.b.mul(index, stride)])

    def load(self, base: ir.Value, offset: int, kind: ir.Type) -> ir.Value:
        return self.b.load(self.b.bitcast(self.at(base, offset), kind.as_pointer()), align=1)

    def prefetch(self, line: ir.Value) -> None:
        emit_prefetch(self.b, line, _LOCALITY)

    def fma(self, x: ir.Value, w: ir.Value, total: ir.Value) -> ir.Value:
        return call(self.b, f"llvm.fma.v{LANES}f32", FLOATS, x, w, total)

    def emit(self) -> None:
        b = self.b
        operands = self.operands
        emit_step = self.integer_step if IS_INTEGER[self.format] else self.float_step
        with cgutils.for_range(b, operands.steps) as loop:
            x = self.at(operands.x, loop.index, STEP_WORDS[self.format])
            emit_step(
                [self.at(x, row, operands.x_stride) for row in self.rows],
                self.at(operands.w, loop.index, operands.w_stride),
                self.at(operands.ahead, loop.index, operands.ahead_stride),
            )
        for (row, column), total in self.sums.items():
            out = self.at(self.at(operands.out, row, operands.out_stride), column)
            b.store(b.load(total), b.bitcast(out, FLOATS.as_pointer()), align=1)

    def float_step(self, x_rows: list[ir.Value], w: ir.Value, ahead: ir.Value) -> None:
        b = self.b
        weights = {}
        for column in self.columns:
            offset = column * STEP_BYTES[self.format] // PANEL
            own_offset = (column - self.columns[0]) * STEP_BYTES[self.format] // PANEL
            if own_offset % CACHE_LINE == 0:
                self.prefetch(self.at(ahead, own_offset))
            if self.format == FP16:
                weights[column] = b.fpext(self.load(w, offset, _HALVES), FLOATS)
            else:
                weights[column] = self.load(w, offset, FLOATS)
        multiply_add = partial(bfloat_dot, b) if self.format == BF16 else self.fma
        for row in self.rows:
            x = splat(b, self.load(x_rows[row], 0, F32))
            for column, weight in weights.items():
                total = self.sums[row, column]
                b.store(multiply_add(x, weight, b.load(total)), total)

    def integer_step(self, x_rows: list[ir.Value], w: ir.Value, ahead: ir.Value) -> None:
        """Exact integer sums over one group, then one scaled addition."""
        b = self.b
        self.prefetch(ahead)  # for the line of scales
        if self.format == PAIRED_INT8:
            dots = self.sum_runs(x_rows, w, ahead)
        else:
            dots = self.sum_whole_step(x_rows, w, ahead)

        scales = {column: b.sitofp(self.load(w, column, _BYTES), FLOATS) for column in self.columns}
        for (row, column), total in self.sums.items():
            dot = b.sitofp(dots[row, column], FLOATS)
            if self.format == PAIRED_INT8:
                dot = b.fmul(dot, splat(b, self.load(x_rows[row], self.step_words + RUNS, F32)))
            b.store(self.fma(dot, scales[column], b.load(total)), total)

    def sum_whole_step(self, x_rows: list[ir.Value], w: ir.Value, ahead: ir.Value) -> _Cells:
        b = self.b
        words = self.step_words
        zeros = [WORDS(0) for _ in x_rows]
        if self.format == INT16 or self.removes_zero_point:
            return self.sum_words(x_rows, w, ahead, I64(0), words, zeros)
        corrections = [splat(b, self.load(x, STEP_WORDS[self.format] - 1, I32)) for x in x_rows]
        if not SUMS_PAIRS:
            return self.sum_words(x_rows, w, ahead, I64(0), words, corrections)
        shorts = self.sum_words(x_rows, w, ahead, I64(0), words, zeros)
        return {
            (row, column): b.add(whole_words(b, dot), corrections[row])
            for (row, column), dot in shorts.items()
        }

    def sum_runs(self, x_rows: list[ir.Value], w: ir.Value, ahead: ir.Value) -> _Cells:
        """Each run is summed in shorts, as `formats` explains, and then widened."""
        b = self.b
        dots = {cell: cgutils.alloca_once_value(b, WORDS(0)) for cell in self.sums}
        with _rolled_loop(b, RUNS) as run:
            corrections = [
                splat(b, self.load(self.at(x, run.index), RUNS * RUN_WORDS, I32)) for x in x_rows
            ]
            first = b.mul(run.index, I64(RUN_WORDS))
            shorts = self.sum_words(x_rows, w, ahead, first, RUN_WORDS, corrections)
            for cell, dot in dots.items():
                b.store(b.add(b.load(dot), whole_words(b, shorts[cell])), dot)
        return {cell: b.load(dot) for cell, dot in dots.items()}

    def sum_words(
        self, x_rows: list[ir.Value], w: ir.Value, ahead: ir.Value, first: ir.Value, count: int,
        row_starts: list[ir.Value],
    ) -> _Cells:  # fmt: skip
        """Each row's start, plus its products with some of the step's words of weights."""
        b = self.b
        parts = 2 if self.format == INT4 else 1  # words of x that one word of weights meets
        add_products = short_dot if self.format == INT16 else byte_dot
        lines = 1 + self.step_words * len(self.columns)  # one prefetch for each load
        line_stride = b.udiv(b.add(self.operands.ahead_stride, I64(lines - 1)), I64(lines))
        dots = {cell: cgutils.alloca_once_value(b, row_starts[cell[0]]) for cell in self.sums}
        with _rolled_loop(b, count) as loop:
            index = b.add(first, loop.index)
            stored = self.at(w, index, 4 * PANEL)
            for columns in batched(self.columns, _VECTORS_AT_ONCE):
                words = {column: self.load(stored, PANEL + 4 * column, WORDS) for column in columns}
                first_line = self.at(ahead, b.mul(index, I64(len(self.columns))), line_stride)
                for column in columns:
                    line = self.at(first_line, 1 + self.columns.index(column), line_stride)
                    self.prefetch(line)
                    if len(self.rows) == 1 and self.format != INT4:
                        self.prefetch(self.at(line, -_SECOND_PREFETCH))
                for part in range(parts):
                    codes = {column: self.codes(word, part) for column, word in words.items()}
                    for row in self.rows:
                        x = splat(b, self.load(self.at(x_rows[row], index, parts), part, I32))
                        for column in columns:
                            dot = dots[row, column]
                            b.store(add_products(b, codes[column], x, b.load(dot)), dot)
        return {cell: b.load(dot) for cell, dot in dots.items()}

    def codes(self, word: ir.Value, part: int) -> ir.Value:
        """Four weights as bytes: in int4, the low nibbles or the high ones."""
        if self.removes_zero_point:
            return self.b.xor(word, WORDS(0x80808080))  # each byte - 128
        if self.format != INT4:
            return word
        return self.b.and_(self.b.lshr(word, WORDS(4 * part)), WORDS(0x0F0F0F0F))
