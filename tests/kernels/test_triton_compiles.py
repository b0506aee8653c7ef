"""Each kernel, as the operators launch it at CPM's shape, compiles for the A100 and the H100."""

import pytest
import torch

from mpengine.kernels.interface import SETTINGS, Batch, Choices, Norm

triton = pytest.importorskip("triton")
TYPES = {torch.float32: "*fp32", torch.float16: "*fp16", torch.float64: "*fp64", torch.int8: "*i8"}
TYPES |= {torch.uint8: "*u8", torch.int32: "*i32", torch.int64: "*i64", int: "i32", float: "fp32"}


def launch_everything():
    from mpengine.kernels.cuda.operators import TritonOperators

    empty, norm = torch.empty, Norm(torch.empty(2560), torch.empty(2560), 1e-5)
    for precision, activation in [("fp16", "gelu_tanh"), ("int8", "gelu"), ("fp32", "silu")]:
        ops = TritonOperators(precision, torch.device("cpu"))
        matrix = ops.pack(torch.ones(64, 2560), empty(64))
        for rows in (1, 32):
            ops.linear(empty(rows, 2560), matrix, activation, norm=norm)
        ops.linear(empty(1, 2560), matrix, "relu", empty(1, 64))
    ids = torch.zeros(1, dtype=torch.int64)
    batch = Batch(ids, ids, ids, torch.zeros(1, 32, dtype=torch.int64), ids, [], 1024)
    ops.attend(empty(1, 3 * 2560), empty(1, 32, 32, 2, 80, dtype=torch.float16), batch, 0.1)
    settings, edits = (
        empty(1, len(SETTINGS), dtype=torch.float64),
        empty(1, 30000, dtype=torch.uint8),
    )
    ops.shortlist(empty(1, 30000), Choices(settings, edits, 0))


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles(monkeypatch, architecture):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    compiled = set()

    def compile_instead(kernel, *arguments, grid, warmup, **options):
        given = list(zip(kernel.params, arguments, strict=True))
        constants = {p.name: value for p, value in given if p.is_constexpr or value is None}
        signature = {
            p.name: "constexpr" if p.name in constants else TYPES[getattr(v, "dtype", type(v))]
            for p, v in given
        }
        target = GPUTarget("cuda", architecture, 32)
        binary = triton.compile(ASTSource(kernel, signature, constants), target, options)
        assert binary.asm["cubin"]
        assert binary.metadata.shared <= 160 * 1024  # what an A100 has
        compiled.add(kernel.__name__)

    monkeypatch.setattr(triton.JITFunction, "run", compile_instead)
    launch_everything()
    assert compiled == {"linear", "store", "attend", "combine", "shortlist"}
