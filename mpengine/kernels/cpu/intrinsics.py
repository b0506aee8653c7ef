"""Single instructions that Numba's Python cannot spell: pointers, 16-bit floats and atomics."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mpengine.kernels.cpu.target import IS_X86

I16, I32, I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
F16, F32 = ir.HalfType(), ir.FloatType()
WORD_POINTER = types.CPointer(types.int64)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def unpacking(parameters: Sequence[Any], emit: Callable[..., Any]) -> Callable[..., Any]:
    """A Numba code generator that calls `emit(builder, *values)` on the starred arguments."""

    def generate(context: Any, builder: ir.IRBuilder, called: Any, args: Any) -> ir.Value:
        casts = zip(
            cgutils.unpack_tuple(builder, args[-1]), called.args[-1], parameters, strict=True
        )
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
    return pointer(pointer, types.int64), lambda _, builder, __, args: builder.gep(
        args[0], args[1:]
    )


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
    call(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(3), I32(1))


@instruction(types.void(types.CPointer(types.uint8)))
def prefetch_to_write(builder: ir.IRBuilder, line: ir.Value) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(1), I32(3), I32(1))


@instruction(types.int64(WORD_POINTER))
def increment(builder: ir.IRBuilder, counter: ir.Value) -> ir.Value:
    """Add one atomically, publishing this thread's writes. Returns the old value."""
    return builder.atomic_rmw("add", counter, I64(1), "acq_rel")


@instruction(types.int64(WORD_POINTER))
def observe(builder: ir.IRBuilder, counter: ir.Value) -> ir.Value:
    """Read a counter, and with it the writes that `increment` published."""
    return builder.load_atomic(counter, "acquire", 8, typ=I64)


@instruction(types.int64(types.int64))
def lowest_bit(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.cttz(bits, ir.IntType(1)(1))


@instruction(types.int64(types.int64))
def relax(builder: ir.IRBuilder, spins: ir.Value) -> ir.Value:
    """One turn of a spin wait; returns spins + 1. A long wait offers the core to the awaited."""
    with builder.if_else(builder.icmp_signed("<", spins, I64(200))) as (short, long):
        with short:
            if IS_X86:
                call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        with long:
            call(builder, "sched_yield", I32)
    return builder.add(spins, I64(1))
