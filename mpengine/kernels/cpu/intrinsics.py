"""Single instructions that Numba's Python cannot spell: pointers, 16-bit floats and atomics."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mpengine.kernels.cpu.target import IS_ARM, IS_X86

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
F16 = ir.HalfType()
F32 = ir.FloatType()
WORD_POINTER = types.CPointer(types.int64)

# About half a millisecond. Yielding hands a busy neighbour a whole time slice, so it only pays
# once the wait is so long that whoever is awaited must have lost its core.
_SPINS_BEFORE_YIELDING = 20_000
# The operands of llvm.prefetch.
_FOR_READING, _FOR_WRITING = I32(0), I32(1)
_KEEP_IN_ALL_CACHES = 3
_DATA_CACHE = I32(1)
_FULL_SYSTEM = I32(15)  # the operand of Arm's isb


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def emit_prefetch(
    builder: ir.IRBuilder,
    line: ir.Value,
    locality: int = _KEEP_IN_ALL_CACHES,
    use: ir.Value = _FOR_READING,
) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), line, use, I32(locality), _DATA_CACHE)


def unpacking(parameters: Sequence[Any], emit: Callable[..., Any]) -> Callable[..., Any]:
    """A Numba code generator that calls `emit(builder, *values)` on the starred arguments."""

    def generate(context: Any, builder: ir.IRBuilder, called: Any, args: Any) -> ir.Value:
        values = cgutils.unpack_tuple(builder, args[-1])
        casts = zip(values, called.args[-1], parameters, strict=True)
        return emit(builder, *(context.cast(builder, *cast) for cast in casts))

    return generate


def instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function of this signature for compiled code."""

    def wrap(emit: Callable[..., Any]) -> Any:
        def typer(_: Any, *args: Any) -> Any:
            called = signature.return_type(types.StarArgTuple.from_types(args))
            return called, unpacking(signature.args, emit)

        return intrinsic(typer)

    return wrap


@intrinsic
def at(_: Any, pointer: Any, offset: Any) -> Any:
    """pointer + offset, in elements."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return builder.gep(args[0], args[1:])

    return pointer(pointer, types.int64), generate


@intrinsic
def is_null(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return cgutils.is_null(builder, args[0])

    return types.boolean(pointer), generate


@intrinsic
def pointer_to(_: Any, address: Any, element: Any) -> Any:
    """An address or another pointer, as a pointer to a NumPy scalar type."""
    result = types.CPointer(element.dtype)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        convert = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
        return convert(args[0], context.get_value_type(result))

    return result(address, element), generate


@instruction(types.float32(types.int32))
def float_from_bits(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.bitcast(bits, F32)


@instruction(types.float32(types.float32, types.float32))
def larger(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """max, in the form that LLVM will vectorise as a reduction."""
    result = call(builder, "llvm.maxnum.f32", F32, a, b)
    result.fastmath.add("nnan")
    return result


@instruction(types.float32(types.uint16))
def from_half(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.fpext(builder.bitcast(bits, F16), F32)


@instruction(types.uint16(types.float32))
def to_half(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.bitcast(builder.fptrunc(value, F16), I16)


@instruction(types.void(types.CPointer(types.uint8)))
def prefetch(builder: ir.IRBuilder, line: ir.Value) -> None:
    emit_prefetch(builder, line)


@instruction(types.void(types.CPointer(types.uint8)))
def prefetch_to_write(builder: ir.IRBuilder, line: ir.Value) -> None:
    emit_prefetch(builder, line, use=_FOR_WRITING)


@instruction(types.int64(WORD_POINTER))
def atomic_increment(builder: ir.IRBuilder, counter: ir.Value) -> ir.Value:
    """Add one atomically, publishing this thread's writes. Returns the old value."""
    return builder.atomic_rmw("add", counter, I64(1), "acq_rel")


@instruction(types.int64(WORD_POINTER))
def atomic_load(builder: ir.IRBuilder, counter: ir.Value) -> ir.Value:
    """Read a counter, and with it the writes that `atomic_increment` published."""
    return builder.load_atomic(counter, "acquire", 8, typ=I64)


@instruction(types.int64(types.int64))
def lowest_bit(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.cttz(bits, ir.IntType(1)(1))


@instruction(types.int64())
def current_core(builder: ir.IRBuilder) -> ir.Value:
    """Linux only."""
    return builder.sext(call(builder, "sched_getcpu", I32), I64)


@instruction(types.void())
def yield_core(builder: ir.IRBuilder) -> None:
    call(builder, "sched_yield", I32)


@instruction(types.int64(types.int64))
def spin(builder: ir.IRBuilder, spins: ir.Value) -> ir.Value:
    """One round of a spin wait. Returns spins + 1."""
    is_short = builder.icmp_signed("<", spins, I64(_SPINS_BEFORE_YIELDING))
    with builder.if_else(is_short) as (short, long):
        with short:
            if IS_X86:
                call(builder, "llvm.x86.sse2.pause", ir.VoidType())
            elif IS_ARM:  # isb waits as pause does, whereas most cores skip Arm's own `yield`
                call(builder, "llvm.aarch64.isb", ir.VoidType(), _FULL_SYSTEM)
        with long:
            call(builder, "sched_yield", I32)
    return builder.add(spins, I64(1))
