"""The processor that Numba compiles for: this one, or NUMBA_CPU_NAME and NUMBA_CPU_FEATURES."""

import platform

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features

_NAME = config.CPU_NAME or binding.get_host_cpu_name()
_FLAGS = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_FEATURES = {flag[1:] for flag in _FLAGS.split(",") if flag.startswith("+")}

IS_X86 = platform.machine() == "x86_64"
IS_ZEN = _NAME.startswith("znver")
HAS_AVX512 = "avx512f" in _FEATURES
HAS_VNNI = "avx512vnni" in _FEATURES
HAS_NARROW_VNNI = "avxvnni" in _FEATURES  # the same in 256 bits, on Intel's desktop processors
# Without those, bytes are multiplied into 16-bit sums of two, which saturate.
SUMS_PAIRS = IS_X86 and not (HAS_VNNI or HAS_NARROW_VNNI)
# The kernels need fp16 conversion and fused multiply-add in hardware.
IS_SUPPORTED = {"avx2", "f16c", "fma"} <= _FEATURES or platform.machine() in ("aarch64", "arm64")
# Zen's bf16 dot product does twice the work of a multiply-add. Other processors keep fp16's bits.
PREFERS_BF16 = "avx512bf16" in _FEATURES and IS_ZEN
