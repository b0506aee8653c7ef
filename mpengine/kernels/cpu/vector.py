"""A vector of LANES floats for compiled code, with Python's arithmetic. Numbers are broadcast.

Unlike an auto-vectorised loop, one written with it has no scalar tail, and one order of summing.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from mpengine.kernels.cpu.dots import FLOATS, WORDS, splat, to_bfloats
from mpengine.kernels.cpu.formats import LANES
from mpengine.kernels.cpu.intrinsics import I8, I16, I32, I64, call, instruction

type Vector = Any


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, FLOATS)


_V = _VectorType("Vector")
_INT = types.int64
_FLOATS, _HALVES, _BYTES = map(types.CPointer, (types.float32, types.uint16, types.uint8))
_LANE_NUMBERS = WORDS(list(range(LANES)))


@lower_cast(types.Number, _V)
def _broadcast(context: Any, b: ir.IRBuilder, kind: Any, _: Any, value: ir.Value) -> ir.Value:
    return splat(b, context.cast(b, value, kind, types.float32))


def _define(symbols: list[Callable[..., Any]], name: str) -> None:
    """Make these operators emit the LLVM instruction of this name, when a side is a vector."""

    def generate(context: Any, b: ir.IRBuilder, called: Any, args: Any) -> ir.Value:
        operands = (
            context.cast(b, arg, kind, _V) for arg, kind in zip(args, called.args, strict=True)
        )
        return getattr(b, name)(*operands, flags=["contract"])

    for symbol in symbols:
        type_callable(symbol)(lambda _: lambda left, right: _V if _V in (left, right) else None)
        for pair in [(_V, _V), (_V, types.Number), (types.Number, _V)]:
            lower_builtin(symbol, *pair)(generate)


_define([operator.add, operator.iadd], "fadd")
_define([operator.sub, operator.isub], "fsub")
_define([operator.mul, operator.imul], "fmul")
_define([operator.truediv], "fdiv")


def _address(b: ir.IRBuilder, base: ir.Value, index: ir.Value, kind: ir.Type) -> ir.Value:
    return b.bitcast(b.gep(base, [index]), kind.as_pointer())


def _swap(b: ir.IRBuilder, v: ir.Value, distance: int) -> ir.Value:
    """Each lane trades with the one whose number differs in the bit `distance`."""
    return b.shuffle_vector(v, v, WORDS([lane ^ distance for lane in range(LANES)]))


def _fold(b: ir.IRBuilder, v: ir.Value, join: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
    for distance in (8, 4, 2, 1):
        v = join(v, _swap(b, v, distance))
    return b.extract_element(v, I32(0))


def _pick(b: ir.IRBuilder, comparison: str, left: ir.Value, right: ir.Value) -> ir.Value:
    return b.select(b.fcmp_ordered(comparison, left, right), left, right)


@instruction(_V(_V))
def full(_: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return value


@instruction(_V(_FLOATS, _INT))
def load(b: ir.IRBuilder, base: ir.Value, index: ir.Value) -> ir.Value:
    return b.load(_address(b, base, index, FLOATS), align=1)


@instruction(types.void(_FLOATS, _INT, _V))
def store(b: ir.IRBuilder, base: ir.Value, index: ir.Value, v: ir.Value) -> None:
    b.store(v, _address(b, base, index, FLOATS), align=1)


@instruction(types.void(_HALVES, _INT, _V))
def store_bfloats(b: ir.IRBuilder, base: ir.Value, index: ir.Value, v: ir.Value) -> None:
    rounded = to_bfloats(b, v)
    b.store(rounded, _address(b, base, index, rounded.type), align=1)


def _store_integers(
    b: ir.IRBuilder, base: ir.Value, index: ir.Value, whole: ir.Value, kind: ir.Type
) -> None:
    """For whole numbers that fit a signed integer of this kind."""
    codes = b.trunc(b.fptosi(whole, WORDS), ir.VectorType(kind, LANES))
    b.store(codes, _address(b, base, index, codes.type), align=1)


@instruction(types.void(_BYTES, _INT, _V))
def store_bytes(b: ir.IRBuilder, base: ir.Value, index: ir.Value, whole: ir.Value) -> None:
    _store_integers(b, base, index, whole, I8)


@instruction(types.void(_HALVES, _INT, _V))
def store_shorts(b: ir.IRBuilder, base: ir.Value, index: ir.Value, whole: ir.Value) -> None:
    _store_integers(b, base, index, whole, I16)


@instruction(_V(_V, _INT, _V))
def first(b: ir.IRBuilder, v: ir.Value, count: ir.Value, filler: ir.Value) -> ir.Value:
    """The first `count` lanes of v, then the filler: for the ragged end of a padded row."""
    return b.select(b.icmp_signed("<", _LANE_NUMBERS, splat(b, b.trunc(count, I32))), v, filler)


@instruction(_V(_V, _V, _V, _V))
def if_below(
    b: ir.IRBuilder, v: ir.Value, bound: ir.Value, then: ir.Value, otherwise: ir.Value
) -> ir.Value:
    return b.select(b.fcmp_ordered("<", v, bound), then, otherwise)


@instruction(_V(_BYTES, _INT, _V, _V))
def if_in_mask(
    b: ir.IRBuilder, mask: ir.Value, first_id: ir.Value, then: ir.Value, otherwise: ir.Value
) -> ir.Value:
    """For each lane, by whether a `TokenMask` holds the id first_id + lane."""
    word = b.load(_address(b, mask, b.lshr(first_id, I64(3)), I32), align=1)
    bits = b.trunc(b.lshr(word, b.trunc(b.and_(first_id, I64(7)), I32)), ir.IntType(LANES))
    return b.select(b.bitcast(bits, ir.VectorType(ir.IntType(1), LANES)), then, otherwise)


@instruction(_INT(_V, _V))
def reaching(b: ir.IRBuilder, v: ir.Value, threshold: ir.Value) -> ir.Value:
    """A bit for each lane that is at least the threshold."""
    return b.zext(b.bitcast(b.fcmp_ordered(">=", v, threshold), ir.IntType(LANES)), I64)


@instruction(_V(_V, _V))
def higher(b: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """NaN on the right stays NaN."""
    return _pick(b, ">", left, right)


@instruction(_V(_V, _V))
def lower(b: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return _pick(b, "<", left, right)


@instruction(_V(_V))
def magnitude(b: ir.IRBuilder, v: ir.Value) -> ir.Value:
    return call(b, f"llvm.fabs.v{LANES}f32", FLOATS, v)


@instruction(_V(_V))
def nearest(b: ir.IRBuilder, v: ir.Value) -> ir.Value:
    return call(b, f"llvm.rint.v{LANES}f32", FLOATS, v)


@instruction(_V(_V))
def two_to(b: ir.IRBuilder, whole: ir.Value) -> ir.Value:
    """For whole numbers within a float's exponents."""
    biased = b.fadd(whole, FLOATS([2.0**23 + 127] * LANES))  # its low bits are the sum
    return b.bitcast(b.shl(b.bitcast(biased, WORDS), WORDS(23)), FLOATS)


@instruction(_V(_V))
def neighbours(b: ir.IRBuilder, v: ir.Value) -> ir.Value:
    """Each pair of lanes, swapped."""
    return _swap(b, v, 1)


@instruction(_V(_V))
def pair_totals(b: ir.IRBuilder, v: ir.Value) -> ir.Value:
    """In lane 0, the total of lanes 0 and 1 of every four. In lane 2, that of the others."""
    for distance in (8, 4, 1):
        v = b.fadd(v, _swap(b, v, distance))
    return v


@instruction(types.float32(_V, _INT))
def lane(b: ir.IRBuilder, v: ir.Value, index: ir.Value) -> ir.Value:
    return b.extract_element(v, index)


@instruction(_V(_V))
def hadamard(b: ir.IRBuilder, v: ir.Value) -> ir.Value:
    """The product with Sylvester's matrix of ±1."""
    for distance in (1, 2, 4, 8):
        signs = FLOATS([-1.0 if lane & distance else 1.0 for lane in range(LANES)])
        v = call(b, f"llvm.fma.v{LANES}f32", FLOATS, v, signs, _swap(b, v, distance))
    return v


@instruction(types.float32(_V))
def total(b: ir.IRBuilder, v: ir.Value) -> ir.Value:
    return _fold(b, v, b.fadd)


@instruction(types.float32(_V))
def highest(b: ir.IRBuilder, v: ir.Value) -> ir.Value:
    return _fold(b, v, lambda left, right: _pick(b, ">", left, right))
