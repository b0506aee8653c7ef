"""Each kernel, as the operators launch it at CPM's shape, compiles for the A100 and the H100."""

from types import SimpleNamespace

import pytest
import torch

from mpengine.kernels.interface import SETTINGS, Batch, Choices, Norm

triton = pytest.importorskip("triton")


def launch_everything(overlaps):
    from mpengine.kernels.cuda.operators import TritonOperators

    empty, norm = torch.empty, Norm(torch.empty(2560), torch.empty(2560), 1e-5)
    for precision, activation in [("fp16", "gelu_tanh"), ("int8", "gelu"), ("fp32", "silu")]:
        ops = TritonOperators(precision, torch.device("cpu"))
        ops._overlaps = overlaps
        matrix = ops.pack(torch.ones(64, 2560), empty(64))
        for rows in (1, 32):
            ops.linear(empty(rows, 2560), matrix, activation, norm=norm)
        ops.linear(empty(1, 2560), matrix, "relu", empty(1, 64))
    ids = torch.zeros(1, dtype=torch.int64)
    ops.embed(ids, ops.pack_table(empty(9, 2560)), 0, empty(1, 2560))
    cache = empty(1, 32, 32, 2, 80, dtype=torch.float16)
    for decode_length in (0, 1024):
        batch = Batch(ids, ids, ids, ids, ids.expand(1, 32), ids, [], True, decode_length)
        ops.attend(empty(1, 3 * 2560), cache, batch, 0.1)
    settings, edits = (
        empty(1, len(SETTINGS), dtype=torch.float64),
        empty(1, 30000, dtype=torch.uint8),
    )
    ops.shortlist(empty(1, 30000), Choices(settings, edits, 0))


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles(monkeypatch, architecture):
    from triton.backends.compiler import GPUTarget

    compiled, run = set(), triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: architecture,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )

    def compile_instead(kernel, *arguments, warmup, **options):
        binary = run(kernel, *arguments, warmup=True, **options)
        assert f"sm_{architecture}" in binary.asm["ptx"]
        assert binary.asm["cubin"]
        assert binary.metadata.shared <= 99 * 1024  # what the smallest Ampere has
        # A kernel that never waited could finish first, and let the next read too soon.
        assert ("griddepcontrol.wait" in binary.asm["ptx"]) == (architecture >= 90)
        compiled.add(kernel.__name__)

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_instead)
    launch_everything(overlaps=architecture >= 90)
    assert compiled == {
        "embed", "normalize", "one_row", "few_rows", "store", "attend", "combine", "shortlist",
    }  # fmt: skip
