"""The dot-product instructions, each on a vector of LANES 4-byte words."""

from collections.abc import Callable

from llvmlite import ir

from mpengine.kernels.cpu.formats import LANES
from mpengine.kernels.cpu.intrinsics import F32, I8, I16, I32, call
from mpengine.kernels.cpu.target import HAS_SDOT, HAS_VNNI, IS_X86, SUMS_PAIRS

FLOATS = ir.VectorType(F32, LANES)
WORDS = ir.VectorType(I32, LANES)
_SHORTS = ir.VectorType(I16, 16)  # an AVX2 register
_NEON_BYTES = ir.VectorType(I8, 16)


class _BFloat(ir.Type):
    """llvmlite has no name for it."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat(), 2 * LANES)


def splat(b: ir.IRBuilder, value: ir.Value) -> ir.Value:
    one = b.insert_element(ir.VectorType(value.type, LANES)(None), value, I32(0))
    return b.shuffle_vector(one, one, WORDS(None))


def to_bfloats(b: ir.IRBuilder, floats: ir.Value) -> ir.Value:
    halves = ir.VectorType(_BFloat(), LANES)
    rounded = call(b, "llvm.x86.avx512bf16.cvtneps2bf16.512", halves, floats)
    return b.bitcast(rounded, ir.VectorType(I16, LANES))


def bfloat_dot(b: ir.IRBuilder, x: ir.Value, w: ir.Value, total: ir.Value) -> ir.Value:
    pairs = b.bitcast(x, _PAIRS), b.bitcast(w, _PAIRS)
    return call(b, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, total, *pairs)


def short_dot(b: ir.IRBuilder, weights: ir.Value, x: ir.Value, total: ir.Value) -> ir.Value:
    """total + the two products in each word. For x86 only."""
    return b.add(total, _by_halves(b, _pair_products, weights, x))


def byte_dot(b: ir.IRBuilder, weights: ir.Value, x: ir.Value, total: ir.Value) -> ir.Value:
    """total + the four products in each word.

    The bytes of x are signed. Those of the weights are unsigned, except with HAS_SDOT.

    With SUMS_PAIRS, a word of the total is two shorts, which wrap, until `whole_words` joins them.
    The sum of one pair of products saturates instead. So for weights of 8 bits, two neighbouring
    bytes of x must sum to within ±128.
    """
    if HAS_VNNI:
        operands = (b.bitcast(v, ir.VectorType(I8, 4 * LANES)) for v in (weights, x))
        return call(b, "llvm.x86.avx512.vpdpbusd.512", WORDS, total, *operands)
    if IS_X86:
        return _by_halves(b, _avx2_dot, weights, x, total)
    if HAS_SDOT:
        return _sdot(b, weights, x, total)
    for shift in (0, 8, 16, 24):
        unsigned_byte = b.and_(b.lshr(weights, WORDS(shift)), WORDS(0xFF))
        signed_byte = b.ashr(b.shl(x, WORDS(24 - shift)), WORDS(24))
        total = b.add(total, b.mul(unsigned_byte, signed_byte))
    return total


def whole_words(b: ir.IRBuilder, total: ir.Value) -> ir.Value:
    ones = WORDS(0x00010001)
    return _by_halves(b, _pair_products, total, ones) if SUMS_PAIRS else total


def _by_halves(b: ir.IRBuilder, operation: Callable[..., ir.Value], *vectors: ir.Value) -> ir.Value:
    """Apply a narrower instruction to each half of the vectors."""
    count = vectors[0].type.count
    halves = range(count // 2), range(count // 2, count)

    def lanes(first: ir.Value, second: ir.Value, chosen: range) -> ir.Value:
        return b.shuffle_vector(first, second, ir.VectorType(I32, len(chosen))(list(chosen)))

    low, high = (operation(b, *(lanes(v, v, half) for v in vectors)) for half in halves)
    return lanes(low, high, range(count))


def _sdot(b: ir.IRBuilder, weights: ir.Value, x: ir.Value, total: ir.Value) -> ir.Value:
    """Vectors are halved until they fit a NEON register."""
    if 4 * total.type.count > _NEON_BYTES.count:
        return _by_halves(b, _sdot, weights, x, total)
    both = [b.bitcast(v, _NEON_BYTES) for v in (weights, x)]
    return call(b, "llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, *both)


def _pair_products(b: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    both = [b.bitcast(v, _SHORTS) for v in (left, right)]
    return call(b, "llvm.x86.avx2.pmadd.wd", left.type, *both)


def _avx2_dot(b: ir.IRBuilder, unsigned: ir.Value, signed: ir.Value, total: ir.Value) -> ir.Value:
    both = [b.bitcast(v, ir.VectorType(I8, 32)) for v in (unsigned, signed)]
    if not SUMS_PAIRS:
        return call(b, "llvm.x86.avx512.vpdpbusd.256", total.type, total, *both)
    pairs = call(b, "llvm.x86.avx2.pmadd.ub.sw", _SHORTS, *both)
    return b.bitcast(b.add(b.bitcast(total, _SHORTS), pairs), total.type)
