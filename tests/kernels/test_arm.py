"""The tile as it is emitted for Arm, checked on any processor. CONTRIBUTING.md has the full run."""

import ctypes
import re

import numpy as np
import pytest
from llvmlite import binding, ir

from mpengine.kernels.cpu import dots, strip, tile
from mpengine.kernels.cpu.formats import (
    FP16,
    INT4,
    INT8,
    LANES,
    PANEL,
    STEP_DEPTH,
    ZERO_POINT,
)
from mpengine.kernels.cpu.intrinsics import F32, I8, I64
from mpengine.kernels.cpu.target import compiles_sdot

LINUX, MACOS = "aarch64-unknown-linux-gnu", "arm64-apple-darwin"
SDOT = "llvm.aarch64.neon.sdot.v4i32.v16i8"
# What the instruction does, for processors that lack it.
PORTABLE_SDOT = """
define <4 x i32> @sdot(<4 x i32> %total, <16 x i8> %a, <16 x i8> %b) {
  %wide_a = sext <16 x i8> %a to <16 x i32>
  %wide_b = sext <16 x i8> %b to <16 x i32>
  %p = mul <16 x i32> %wide_a, %wide_b
  %even = shufflevector <16 x i32> %p, <16 x i32> poison,
    <8 x i32> <i32 0, i32 2, i32 4, i32 6, i32 8, i32 10, i32 12, i32 14>
  %odd = shufflevector <16 x i32> %p, <16 x i32> poison,
    <8 x i32> <i32 1, i32 3, i32 5, i32 7, i32 9, i32 11, i32 13, i32 15>
  %pairs = add <8 x i32> %even, %odd
  %low = shufflevector <8 x i32> %pairs, <8 x i32> poison, <4 x i32> <i32 0, i32 2, i32 4, i32 6>
  %high = shufflevector <8 x i32> %pairs, <8 x i32> poison, <4 x i32> <i32 1, i32 3, i32 5, i32 7>
  %fours = add <4 x i32> %low, %high
  %sum = add <4 x i32> %total, %fours
  ret <4 x i32> %sum
}
"""

binding.initialize_all_targets()
binding.initialize_all_asmprinters()


@pytest.fixture
def emit_strip(monkeypatch):
    """Gives a module whose function `strip` is the first strip of a streamed panel, as on Arm."""

    def emit(format, rows, has_sdot=True):
        arm = {"IS_X86": False, "HAS_VNNI": False, "SUMS_PAIRS": False, "HAS_SDOT": has_sdot}
        for name, value in arm.items():
            monkeypatch.setattr(dots, name, value)
        for name, value in {"SUMS_PAIRS": False, "HAS_SDOT": has_sdot}.items():
            monkeypatch.setattr(strip, name, value)
        monkeypatch.setattr(tile, "_MOST_SUMS", 4)
        monkeypatch.setattr(strip, "_VECTORS_AT_ONCE", 1)
        floats, raw = F32.as_pointer(), I8.as_pointer()
        operands = strip.Operands(floats, I64, raw, I64, I64, floats, I64, floats, I64, raw, I64)
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), operands), "strip")
        builder = ir.IRBuilder(function.append_basic_block())
        columns = range(0, tile._strip_width(format, rows, PANEL, is_streaming=True), LANES)
        strip.Strip(builder, strip.Operands(*function.args), format, rows, columns).emit()
        builder.ret_void()
        return binding.parse_assembly(str(function.module))

    return emit


def optimized_assembly(module, triple, name):
    machine = binding.Target.from_triple(triple).create_target_machine(name, opt=3)
    module.triple = triple
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_assembly(module)


@pytest.mark.parametrize(
    ("triple", "name", "flags", "expected"),
    [
        (MACOS, "apple-m1", "", True),
        (LINUX, "neoverse-n1", "+aes,+crc,+fp-armv8,+lse,+neon,+sha2,-sve", True),  # Graviton 2
        (LINUX, "neoverse-v1", "+neon,+sve", True),  # Graviton 3
        (LINUX, "neoverse-v2", "+neon,+sve,+sve2", True),  # Graviton 4
        (LINUX, "cortex-a72", "+neon", False),  # Graviton 1 and the Raspberry Pi 4
        (LINUX, "generic", "+neon", False),
        (LINUX, "generic", "+dotprod", True),
        (LINUX, "neoverse-n1", "-dotprod", False),
    ],
)
def test_sdot_is_found_by_the_processors_name_or_its_features(triple, name, flags, expected):
    assert compiles_sdot(triple, name, flags) == expected


@pytest.mark.parametrize(("triple", "name"), [(LINUX, "neoverse-n1"), (MACOS, "apple-m1")])
@pytest.mark.parametrize(("format", "product"), [(FP16, "fmla"), (INT8, "sdot"), (INT4, "sdot")])
@pytest.mark.parametrize("rows", [1, 2, 5])
def test_the_inner_loop_multiplies_in_registers(emit_strip, triple, name, format, product, rows):
    assembly = optimized_assembly(emit_strip(format, rows), triple, name)
    # A block that ends by branching to its own label.
    loops = re.finditer(r"^(\S+):\n(?:\t.*\n)*?\t.*\s\1$", assembly, re.MULTILINE)
    [loop] = [match[0] for match in loops if product in match[0]]
    assert not re.search(r"\[(sp|x29)\b", loop)


@pytest.mark.parametrize("format", [INT8, INT4])
def test_the_plain_product_compiles_without_sdot(emit_strip, format):
    module = emit_strip(format, 1, has_sdot=False)
    assert "sdot" not in optimized_assembly(module, LINUX, "cortex-a72")


def one_step(format, weights, x):
    """Weights [inputs, PANEL] with scales of 1, and a row of x, laid out as `formats` says."""
    codes = (weights + ZERO_POINT[format]).astype(np.uint8).reshape(-1, 4, PANEL)
    if format == INT4:
        codes = codes[0::2] | codes[1::2] << 4
    step = np.concatenate([np.ones(PANEL, np.uint8), codes.transpose(0, 2, 1).ravel()])
    correction = np.int32([-ZERO_POINT[format] * x.sum()])
    return step, np.concatenate([x.astype(np.int8).view(np.int32), correction])


@pytest.mark.parametrize("has_sdot", [True, False])
@pytest.mark.parametrize("format", [INT8, INT4])
def test_integer_products_are_exact(emit_strip, format, has_sdot):
    text = str(emit_strip(format, 1, has_sdot)).replace(SDOT, "sdot")
    module = binding.parse_assembly(text)
    module.link_in(binding.parse_assembly(PORTABLE_SDOT))
    machine = binding.Target.from_default_triple().create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    run_strip = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 11)(engine.get_function_address("strip"))

    rng = np.random.default_rng(0)
    zero_point = ZERO_POINT[format]
    weights = rng.integers(-zero_point, zero_point, (STEP_DEPTH[format], PANEL))
    weights[:, :2] = -zero_point, zero_point - 1
    x = rng.integers(-127, 128, STEP_DEPTH[format])
    step, row = one_step(format, weights, x)
    out = np.zeros(PANEL, np.float32)
    w, sums = step.ctypes.data, out.ctypes.data
    run_strip(*strip.Operands(row.ctypes.data, 0, w, 0, 1, sums, 0, sums, 0, w, 0))
    assert out.tolist() == (x @ weights).tolist()
