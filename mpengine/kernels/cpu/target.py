"""The processor that Numba compiles for: this one, or NUMBA_CPU_NAME and NUMBA_CPU_FEATURES."""

import platform

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features

_NAME = config.CPU_NAME or binding.get_host_cpu_name()
_FLAGS = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_FEATURES = {flag[1:] for flag in _FLAGS.split(",") if flag.startswith("+")}

# A sum of signed bytes, which LLVM compiles to sdot where it may, and to plain additions elsewhere.
_SUM_OF_BYTES = """
define i32 @sum(<16 x i8> %bytes) {
  %words = sext <16 x i8> %bytes to <16 x i32>
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %words)
  ret i32 %sum
}
"""


def compiles_sdot(triple: str, name: str, flags: str) -> bool:
    """Whether LLVM has Arm's dot product for this processor. If not, emitting one would abort.

    The host's features do not say: LLVM lists none on macOS, and leaves `dotprod` out on Linux.
    It infers that one from the processor's name, by a table that llvmlite does not expose.
    """
    machine = binding.Target.from_triple(triple).create_target_machine(name, flags)
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_SUM_OF_BYTES))


binding.initialize_native_target()
binding.initialize_native_asmprinter()

IS_X86 = platform.machine() == "x86_64"
IS_ARM = platform.machine() in ("aarch64", "arm64")
IS_ZEN = _NAME.startswith("znver")
HAS_AVX512 = "avx512f" in _FEATURES
HAS_VNNI = "avx512vnni" in _FEATURES
HAS_NARROW_VNNI = "avxvnni" in _FEATURES  # the same in 256 bits, on Intel's desktop processors
# Without those, bytes are multiplied into 16-bit sums of two, which saturate.
SUMS_PAIRS = IS_X86 and not (HAS_VNNI or HAS_NARROW_VNNI)
HAS_SDOT = IS_ARM and compiles_sdot(binding.get_process_triple(), _NAME, _FLAGS)
# The kernels need fp16 conversion and fused multiply-add in hardware.
IS_SUPPORTED = {"avx2", "f16c", "fma"} <= _FEATURES or IS_ARM
# Zen's bf16 dot product does twice the work of a multiply-add. Other processors keep fp16's bits.
PREFERS_BF16 = "avx512bf16" in _FEATURES and IS_ZEN
PREFERS_INT16 = IS_X86 and not HAS_AVX512  # see `formats`
