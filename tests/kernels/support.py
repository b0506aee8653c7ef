"""Running one operator on the back end under test and on the torch reference.

MPENGINE_TEST_KERNELS=triton puts the Triton kernels under test: on a GPU, or else interpreted.
"""

import os

import pytest
import torch

import tests.kernels.interpreter  # noqa: F401
from mpengine.kernels.backends import BACK_ENDS
from mpengine.kernels.interface import OperatorSettings
from mpengine.kernels.reference import TorchOperators

KERNELS = os.environ.get("MPENGINE_TEST_KERNELS", "numba")
IS_TRITON = KERNELS == "triton"
DEVICE = torch.device("cuda" if IS_TRITON and torch.cuda.is_available() else "cpu")
TOLERANCE = {"fp32": 2e-5, "fp16": 2e-2, "int8": 5e-2, "int4": 5e-2}
precisions = pytest.mark.parametrize("precision", BACK_ENDS[KERNELS].precisions)
numba_only = pytest.mark.skipif(IS_TRITON, reason="a promise of the CPU's kernels")


def tuned(precision, threads=2, **settings):
    return BACK_ENDS[KERNELS].load()(OperatorSettings(precision, DEVICE, threads, 128, **settings))


def reference(precision):
    return TorchOperators(OperatorSettings(precision, DEVICE))


def rows_of(ops, x):
    """x in the back end's own layout."""
    return ops.allocate_rows(*x.shape).copy_(x)


def compute(ops, forward):
    [result] = ops.capture(lambda: (forward(),))()
    return result.to("cpu", torch.float32, copy=True)


def assert_agree(build, precision, **settings):
    """`build(ops)` packs what it needs, and returns the forward to run."""
    # The two back ends round to 4 bits in different ways.
    pair = tuned(precision, **settings), reference("fp32" if precision == "int4" else precision)
    ours, expected = (compute(ops, build(ops)) for ops in pair)
    torch.testing.assert_close(ours, expected, atol=TOLERANCE[precision], rtol=TOLERANCE[precision])
