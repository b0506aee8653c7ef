"""The order in which the ranks' terms are added: neighbours, then neighbouring pairs, and so on.

Every rank gets the same bits from it. So does every transport, even one that first sums each
host's 2, 4 or 8 ranks.
"""

from mpengine.kernels.cpu import vector as v
from mpengine.kernels.cpu.formats import LANES
from mpengine.kernels.cpu.intrinsics import at
from mpengine.kernels.cpu.jit import Floats, helper


@helper
def copy_floats(target: Floats, source: Floats, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@helper
def add_pairwise(
    out: Floats, count: int, rows: Floats, stride: int, terms: int, own: int, own_term: Floats,
    scratch: Floats,
) -> None:  # fmt: skip
    """Term i is row i, except that number `own` is `own_term`.

    `scratch` needs half as many rows, and may be `rows` itself.
    """
    while True:
        for i in range(0, terms, 2):
            pair_sum = out if terms <= 2 else at(scratch, i // 2 * stride)
            left = own_term if i == own else at(rows, i * stride)
            right = own_term if i + 1 == own else at(rows, (i + 1) * stride)
            if i + 1 < terms:
                _add(pair_sum, left, right, count)
            else:
                copy_floats(pair_sum, left, count)
        if terms <= 2:
            return
        rows = scratch
        own = -1
        terms = (terms + 1) // 2


@helper
def _add(out: Floats, left: Floats, right: Floats, count: int) -> None:
    """`out` may be one of the others, and LLVM would not vectorise that by itself."""
    in_vectors = count - count % LANES
    for i in range(0, in_vectors, LANES):
        v.store(out, i, v.load(left, i) + v.load(right, i))
    for i in range(in_vectors, count):
        out[i] = left[i] + right[i]
