# mypy: disable-error-code="no-untyped-def"
"""Programmatic dependent launch: from Hopper on, a kernel starts while the one before it runs.

Until `wait_for_inputs`, a kernel may read only what no kernel of this step writes, such as weights.
That keeps memory busy across the gaps between kernels.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def let_next_start(OVERLAP: tl.constexpr):
    if OVERLAP:
        gdc_launch_dependents()


@triton.jit
def wait_for_inputs(OVERLAP: tl.constexpr):
    if OVERLAP:
        gdc_wait()


@triton.jit
def prefetch(pointers, OVERLAP: tl.constexpr):
    """Into the L2 cache, a line for each pointer."""
    if OVERLAP:
        tl.inline_asm_elementwise(
            "prefetch.global.L2 [$1]; // $0", "=r,l", [pointers], tl.int32, False, 1
        )
