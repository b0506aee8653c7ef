"""Each kernel, as the operators launch it at real models' shapes, compiles for sm_80 and sm_90."""

from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from torch import empty

from mpengine.kernels.interface import (
    ADJUSTMENT_WIDTH,
    MASK_PADDING,
    Affine,
    AttentionSettings,
    Batch,
    Heads,
    Norm,
    OperatorSettings,
    SamplerInputs,
    SamplerSettings,
)

triton = pytest.importorskip("triton")

# For one program. sm_80's stands for the smaller Amperes too, which have less than the A100.
SHARED_MEMORY = {80: 99 * 1024, 90: 227 * 1024}


class Shape(NamedTuple):
    hidden: int
    intermediate: int
    heads: Heads
    vocab_size: int
    window: int
    precisions: tuple[str, ...]  # compiling is slow, so the models share these out
    is_llama: bool = True
    qk_norm: bool = False


SHAPES = {
    "CPM": Shape(2560, 10240, Heads(32, 32, 80), 30_000, 1024, ("fp16", "int8"), is_llama=False),
    "Qwen2.5-0.5B": Shape(896, 4864, Heads(14, 2, 64, 7), 151_936, 32_768, ("int8", "fp32")),
    "Qwen3-0.6B": Shape(
        1024, 3072, Heads(16, 8, 128, 2), 151_936, 262_144, ("fp16",), qk_norm=True
    ),
}


def launch_mlp(ops, shape):
    norm = Norm(empty(shape.hidden), empty(shape.hidden), 1e-5)
    up = Affine(torch.ones(64, shape.hidden), empty(64))
    activation = "gelu_tanh" if ops.settings.precision == "fp16" else "gelu"
    if shape.is_llama:
        norm = norm._replace(bias=None, kind="rms")
        up = up._replace(bias=None)
        activation = "silu"
    up = ops.pack(up, norm, up if shape.is_llama else None)
    down = ops.pack(Affine(torch.ones(64, shape.intermediate)))
    for rows in (1, 64, 65):
        dtype = ops.linear(empty(rows, shape.hidden), up, activation, norm=norm).dtype
        ops.linear(empty(rows, shape.intermediate, dtype=dtype), down, residual=empty(rows, 64))


def launch_attention(ops, shape):
    heads = shape.heads
    norm = Norm(empty(heads.size), None, 1e-6, "rms") if shape.qk_norm else None
    settings = AttentionSettings(heads, 0.1, query_norm=norm, key_norm=norm)
    cache = ops.allocate_cache(1, 1, heads)[0]
    ids = torch.zeros(128, dtype=torch.int64)
    qkv = empty(len(ids), (heads.queries + 2 * heads.key_values) * heads.size)
    rotation = empty(len(ids), heads.size) if shape.is_llama else None
    prefill = Batch(*[ids] * 6, [], shape.window)
    decode = prefill._replace(decode_length=shape.window)
    for batch, rows in [(prefill, len(ids)), (prefill, 32), (decode, 1)]:
        ops.attend(qkv[:rows], cache, batch, settings, rotation)


def launch_embedding_and_head(ops, shape):
    from mpengine.kernels.reference import Dense

    table = Dense(empty(shape.vocab_size, shape.hidden, dtype=ops.dtype))  # never touched
    positions = None if shape.is_llama else empty(1, shape.hidden)
    ops.embed(torch.zeros(1, dtype=torch.int64), table, 0, positions)
    for rows in (1, 4):
        logits = ops.logits(empty(rows, shape.hidden), table)
    settings = empty(len(logits), len(SamplerSettings._fields), dtype=torch.int64)
    masks = empty(1, shape.vocab_size // 8 + MASK_PADDING, dtype=torch.uint8)
    ops.shortlist(logits, SamplerInputs(settings, masks, masks, empty(1, ADJUSTMENT_WIDTH), 0))


def launch_everything(shape, overlaps):
    from mpengine.kernels.cuda.operators import TritonOperators

    for precision in shape.precisions:
        settings = OperatorSettings(precision, torch.device("cpu"), wide_activations=shape.is_llama)
        ops = TritonOperators(settings)
        ops.launch.overlaps = overlaps
        launch_mlp(ops, shape)
        launch_attention(ops, shape)
        if precision != "fp32":  # whose head would run in torch here
            launch_embedding_and_head(ops, shape)


@pytest.mark.parametrize("architecture", SHARED_MEMORY)
@pytest.mark.parametrize("model", SHAPES)
def test_every_kernel_compiles(monkeypatch, model, architecture):
    from triton.backends.compiler import GPUTarget

    compiled = set()
    run = triton.JITFunction.run
    overlaps = architecture >= 90
    driver = SimpleNamespace(
        get_current_device=lambda: architecture,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )

    def compile_instead(kernel, *arguments, warmup, **options):
        binary = run(kernel, *arguments, warmup=True, **options)
        ptx = binary.asm["ptx"]
        assert f"sm_{architecture}" in ptx
        assert binary.asm["cubin"]
        assert binary.metadata.shared <= SHARED_MEMORY[architecture]
        assert "tf32" not in ptx, "fp32 would be rounded, which the interpreter does not show"
        # A kernel that never waited could finish first, and let the next read too soon.
        assert ("griddepcontrol.wait" in ptx) == overlaps
        compiled.add(kernel.__name__)

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_instead)
    launch_everything(SHAPES[model], overlaps)
    expected = {"embed", "normalize", "one_row", "few_rows", "combine", "shortlist"}
    expected |= {"finish_product", "attend_tiles"}
    if SHAPES[model].is_llama:
        expected |= {"rotate_and_store", "attend_groups", "scale_into_fp16"}
    else:
        expected |= {"store", "attend"}
    assert compiled == expected
