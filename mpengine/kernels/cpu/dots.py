"""The dot-product instructions, each on a vector of LANES 4-byte words."""

from llvmlite import ir

from mpengine.kernels.cpu.formats import LANES
from mpengine.kernels.cpu.intrinsics import F32, I16, I32, call
from mpengine.kernels.cpu.target import HAS_NARROW_VNNI, HAS_VNNI, IS_X86

FLOATS, WORDS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)
_I8 = ir.IntType(8)


class _BFloat(ir.Type):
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


def byte_dot(
    b: ir.IRBuilder, unsigned: ir.Value, signed: ir.Value, total: ir.Value, small: bool
) -> ir.Value:
    """total + the four products in each word, exactly. `small`: the unsigned bytes are below 16."""
    if HAS_VNNI:
        operands = (b.bitcast(v, ir.VectorType(_I8, 4 * LANES)) for v in (unsigned, signed))
        return call(b, "llvm.x86.avx512.vpdpbusd.512", WORDS, total, *operands)
    if IS_X86:
        low, high = (
            _avx2_dot(b, *(_lanes(b, v, v, half) for v in (unsigned, signed, total)), small=small)
            for half in (range(8), range(8, 16))
        )
        return _lanes(b, low, high, range(LANES))
    for shift in (0, 8, 16, 24):
        u = b.and_(b.lshr(unsigned, WORDS(shift)), WORDS(0xFF))
        total = b.add(total, b.mul(u, b.ashr(b.shl(signed, WORDS(24 - shift)), WORDS(24))))
    return total


def _lanes(b: ir.IRBuilder, first: ir.Value, second: ir.Value, chosen: range) -> ir.Value:
    return b.shuffle_vector(first, second, ir.VectorType(I32, len(chosen))(list(chosen)))


def _avx2_dot(b: ir.IRBuilder, *operands: ir.Value, small: bool) -> ir.Value:
    (unsigned, signed, total), shorts = operands, ir.VectorType(I16, 16)
    both = [b.bitcast(v, ir.VectorType(_I8, 32)) for v in (unsigned, signed)]

    def pair_sums(left: ir.Value, right: ir.Value) -> ir.Value:
        return call(b, "llvm.x86.avx2.pmadd.wd", total.type, left, right)

    if HAS_NARROW_VNNI:
        return call(b, "llvm.x86.avx512.vpdpbusd.256", total.type, total, *both)
    if small:  # this instruction saturates, which only whole bytes can make it do
        pairs = call(b, "llvm.x86.avx2.pmadd.ub.sw", shorts, *both)
        return b.add(total, pair_sums(pairs, shorts(1)))
    u, s, eight = b.bitcast(unsigned, shorts), b.bitcast(signed, shorts), shorts(8)
    even = pair_sums(b.and_(u, shorts(0xFF)), b.ashr(b.shl(s, eight), eight))
    return b.add(total, b.add(even, pair_sums(b.lshr(u, eight), b.ashr(s, eight))))
