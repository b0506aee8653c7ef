"""The operator tests again, in processes that compile for other hardware."""

import re
import sys

import numba
import numpy as np
import pytest

from mpengine.kernels.cpu.formats import INT4, PANEL
from mpengine.kernels.cpu.intrinsics import pointer_to
from mpengine.kernels.cpu.target import HAS_AVX512, HAS_NARROW_VNNI, IS_X86
from mpengine.kernels.cpu.tile import panel_tile
from tests.support import ROOT, environment, run


def assert_passes(*tests, **variables):
    command = [sys.executable, "-m", "pytest", "-q", *tests]
    done = run(command, env=environment(**variables), cwd=ROOT, timeout=600)
    assert done.returncode == 0, done.stdout[-4000:]


@pytest.mark.skipif(not HAS_AVX512, reason="the other tests already run without AVX-512")
@pytest.mark.parametrize("more", ["", ",+avxvnni"] if HAS_NARROW_VNNI else [""])
def test_the_numba_kernels_agree_when_compiled_for_avx2(more):
    features = "+avx,+avx2,+f16c,+fma" + more
    assert_passes("tests/kernels/operators", NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=features)


@pytest.mark.skipif(not IS_X86, reason="reads x86 assembly")
def test_a_tile_spills_its_vectors_to_aligned_places():
    @numba.njit
    def product(rows, x, w):
        floats, raw = pointer_to(x, np.float32), pointer_to(w, np.uint8)
        panel_tile(INT4, rows, PANEL, False, floats, 9, raw, 0, rows, floats, 0, floats, 64, raw, 0)

    product.compile((numba.int64,) * 3)
    assembly = product.inspect_asm(product.signatures[0])
    spills = re.findall(r"\t(vmov\w+)\t%[yz]mm\d+, -?\d*\(%rsp\)", assembly)
    assert not [name for name in spills if not name.startswith(("vmovap", "vmovdqa"))]
    assert "andq\t$-64, %rsp" in assembly


def test_a_processor_without_avx2_falls_back_to_torch():
    test = "tests/model/test_precisions.py::test_odd_shapes_quantize"
    assert_passes(test, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="")


@pytest.mark.parametrize("tests", ["tests/kernels/operators", "tests/kernels/triton_steps.py"])
def test_the_triton_kernels_agree_when_interpreted(tests):
    pytest.importorskip("triton")
    assert_passes(
        tests, MPENGINE_TEST_KERNELS="triton", TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES=""
    )
