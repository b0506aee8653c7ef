"""Whole steps through the Triton kernels, and what only those kernels could get wrong.

test_targets.py runs this under the interpreter, and benchmarks.gpu on a GPU.
"""

from contextlib import contextmanager
from datetime import timedelta

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mpengine import Engine, Form, SamplingParams
from mpengine.inspection import local_step
from mpengine.kernels.cuda import tiles
from mpengine.kernels.interface import (
    BLOCK_TOKENS,
    Affine,
    AttentionSettings,
    Batch,
    Heads,
    Norm,
    Span,
)
from mpengine.model.plan import Plan, Query, Segment
from mpengine.mpu.distributed import Membership, NcclCommunicator
from tests.kernels.support import DEVICE, assert_agree, compute, reference, tuned
from tests.model.test_families import IDS, heads, save_llama
from tests.support import reference_scores, save_model

ON_GPU = DEVICE.type == "cuda"
gpu_only = pytest.mark.skipif(not ON_GPU, reason="needs a GPU, or is slow without one")

JOBS = [
    {"top_k": 5, "top_p": 0.9, "repetition_penalty": 1.2, "frequency_penalty": 1},
    {"num_beams": 2, "logit_bias": {9: 2, 25: 3}},
    {"top_k": 2, "penalty_alpha": 0.5},
    {"form": Form(line_lengths=[3], line_candidates=1), "min_p": 0.2},
]
# The interpreter's time goes with the count of programs, so these are narrow. On two ranks, the
# second's first group of queries is cut short, as is the first's last.
SMALL_LLAMA = heads(6, 3, 8) | {"hidden_size": 12, "intermediate_size": 9, "num_hidden_layers": 1}


@contextmanager
def open_engine(folder, kernels="triton", ranks=1, **options):
    options |= {"device": DEVICE.type, "model_parallel": ranks, "distributed_backend": "gloo"}
    with pytest.MonkeyPatch.context() as patch:
        # Padding rows would take most of the interpreter's time. A second rank cannot be patched.
        if not ON_GPU and ranks == 1:
            patch.setattr("mpengine.model.buckets._LEAST_PREFILL_ROWS", 4)
        with Engine(folder, kernels=kernels, **options) as engine:
            yield engine


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    save_model(folder, n_layer=1, n_head=2, n_embd=12, n_positions=40)
    return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    save_llama(folder, "qwen3", **SMALL_LLAMA)
    return folder


@pytest.fixture
def tensors_on_the_device():
    torch.manual_seed(0)
    with DEVICE:
        yield


@pytest.mark.parametrize(("precision", "ranks"), [("fp32", 1), ("fp16", 2), ("int8", 1)])
def test_a_mixed_batch_past_the_window_equals_the_torch_operators(gpt2, precision, ranks):
    params = SamplingParams(max_new_tokens=7, seed=1, ignore_eos=True)
    outputs = []
    for kernels in ("triton", "torch"):
        with open_engine(gpt2, kernels, precision=precision, ranks=ranks) as engine:
            requests = [
                engine.submit([5, 6, 7] * size, params.replace(**job))
                for size, job in zip((12, 1, 4, 2), JOBS, strict=True)
            ]
            outputs.append([request.results() for request in requests])
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize(
    ("precision", "ranks", "bound"), [("fp32", 1, 1e-4), ("fp16", 2, 0.005), ("int8", 1, 0.03)]
)
def test_a_llama_with_the_query_key_norm_equals_transformers(tmp_path, precision, ranks, bound):
    """Through a long prefill, a short one, and decode steps of two rows and of one."""
    model = save_llama(tmp_path, "qwen3", **SMALL_LLAMA)
    params = SamplingParams(seed=1, logprobs=True, ignore_eos=True)
    prompts = [IDS[:66], IDS[3:6], IDS[:2]]
    with open_engine(tmp_path, precision=precision, ranks=ranks) as engine:
        results = engine.generate(prompts[:2], params.replace(max_new_tokens=3))
        results += engine.generate(prompts[2:], params.replace(max_new_tokens=2))
    for prompt, result in zip(prompts, results, strict=True):
        expected = reference_scores(model, prompt + result.token_ids)[len(prompt) - 1 :]
        assert result.logprobs == pytest.approx(expected, abs=bound)


def test_many_sequences_decode_beside_a_prefill(tmp_path):
    """There are more of them in one tile of rows than it has programs."""
    model = save_llama(tmp_path, "qwen3", **SMALL_LLAMA)
    params = SamplingParams(max_new_tokens=2, seed=1, logprobs=True, ignore_eos=True)
    prompts = [IDS[start : start + 1 + start % 3] for start in range(9)] + [IDS[:70]]
    with open_engine(tmp_path, precision="fp16") as engine:
        results = engine.generate(prompts, params)
    for prompt, result in zip(prompts, results, strict=True):
        expected = reference_scores(model, prompt + result.token_ids)[len(prompt) - 1 :]
        assert result.logprobs == pytest.approx(expected, abs=0.005)


def test_running_ahead_is_right_across_blocks_rebuilds_and_changes_of_batch(tmp_path, monkeypatch):
    window = 600 if ON_GPU else 40
    rows = 40 if ON_GPU else 2
    shape = {"n_layer": 3, "n_head": 2, "n_embd": 24}
    if not ON_GPU:
        shape = {"n_layer": 1, "n_head": 1, "n_embd": 8}
    model = save_model(tmp_path, n_positions=window, **shape)
    prompts = [[5 + row % 9] * (29 + row) for row in range(rows)]
    counts = [window - 25 - 7 * row for row in range(rows)]
    params = SamplingParams(logprobs=True, ignore_eos=True)
    passes = []
    with open_engine(tmp_path, precision="fp32") as engine:
        step = local_step(engine)
        stage = step.stage
        monkeypatch.setattr(step, "stage", lambda plan: passes.append(plan) or stage(plan))
        requests = [
            engine.submit(prompt, params.replace(max_new_tokens=count, seed=count))
            for prompt, count in zip(prompts, counts, strict=True)
        ]
        results = [request.results()[0] for request in requests]
        assert engine.cache_blocks_used == 0
    for prompt, result in zip(prompts, results, strict=True):
        expected = reference_scores(model, (prompt + result.token_ids)[:window])[len(prompt) - 1 :]
        assert result.logprobs[: len(expected)] == pytest.approx(expected, abs=1e-4)
    # Nearly every pass that was begun ahead was used.
    assert sum(len(plan.segments) for plan in passes) < 1.4 * sum(counts)


@pytest.mark.usefixtures("tensors_on_the_device")
@pytest.mark.parametrize("layout", [Heads(1, 1, 64), Heads(3, 1, 64, group_size=3)], ids=str)
def test_a_long_past_is_read_from_beyond_32_bit_offsets(layout):
    """Most of the cache is never touched, so on the CPU it takes no memory."""
    length = 262_144 if ON_GPU else 700
    first_block = 2**31 // (BLOCK_TOKENS * 2 * layout.size)
    table = first_block + torch.randperm(length // BLOCK_TOKENS + 1)
    ops = tuned("fp16")
    cache = ops.allocate_cache(1, first_block + len(table), layout)[0]
    cache[first_block:].normal_()
    zero = torch.zeros(1, dtype=torch.int64)
    batch = Batch(
        tokens=zero, positions=zero + length - 1, table_starts=zero, origins=zero - 1,
        blocks=table, outputs=zero, spans=[Span(slice(0, 1), length, 0)], window=length,
        decode_length=length if ON_GPU else 256,
    )  # fmt: skip
    qkv = torch.randn(1, (layout.queries + 2) * layout.size)
    settings = AttentionSettings(layout, 0.5)
    ours = ops.attend(qkv, cache, batch, settings)
    written = cache[first_block:].clone()
    expected = reference("fp16").attend(qkv, cache, batch, settings)
    torch.testing.assert_close(ours, expected, atol=5e-3, rtol=0)
    assert torch.equal(cache[first_block:], written)


@pytest.mark.usefixtures("tensors_on_the_device")
@pytest.mark.parametrize("rows", [5, 70])
def test_a_row_past_fp16_costs_the_other_rows_no_digits(rows):
    x = torch.randn(rows, 600)
    x[3] *= 1e20
    affine = Affine(torch.randn(40, 600) / 25, torch.randn(40))

    def product(ops):
        matrix = ops.pack(affine)
        return compute(ops, lambda: ops.linear(x, matrix)).double()

    expected = product(reference("fp16"))
    errors = product(tuned("fp16", wide_activations=True)) - expected
    # bf16 would be off by about 1e-3.
    assert (errors.norm(dim=1) < 3e-4 * expected.norm(dim=1)).all()


@pytest.mark.usefixtures("tensors_on_the_device")
def test_a_gate_meets_its_output_when_the_inputs_are_split():
    gate = Affine(torch.randn(45, 600) / 25, torch.randn(45))
    up = Affine(torch.randn(45, 600) / 25, torch.randn(45))
    x = torch.randn(3, 600)
    norm = Norm(torch.rand(600), None, 1e-5, "rms")
    assert tiles.for_few_rows(rows=3, outputs=90, inputs=600).splits > 1

    def build(ops):
        matrix = ops.pack(up, norm, gate)
        return lambda: ops.linear(x, matrix, "silu", norm=norm)

    assert_agree(build, "int8", wide_activations=True)


def test_scores_are_right_when_the_head_takes_a_few_rows_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "MOST_HEAD_ROWS", 12)
    model = save_llama(tmp_path, "qwen2", **SMALL_LLAMA | heads(2, 1, 8))
    with open_engine(tmp_path, precision="fp16") as engine:
        assert engine.score(IDS[:30]) == pytest.approx(reference_scores(model, IDS[:30]), abs=0.005)


@gpu_only
def test_an_nccl_sum_replays_inside_a_graph(monkeypatch):
    """On one rank, which is all that one GPU can hold."""
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    ops = tuned("fp16")
    member = Membership(torch.distributed.HashStore(), 0, 1, "127.0.0.1", timedelta(seconds=30))
    communicator = NcclCommunicator(ops, member)
    x = torch.zeros(3, device=DEVICE)

    def forward():
        y = x + 1
        communicator.all_reduce(y)
        return (y * 2,)

    replay = ops.capture(forward, is_static=True)
    x += 5
    assert replay()[0].tolist() == [12] * 3


class HostTraffic(TorchDispatchMode):
    """Notes each operator that the host would have to wait for, or that brings data from it."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator == torch.ops.aten.index.Tensor:  # tagged as dynamic, but only a mask is
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waiting_tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            waits = not waiting_tags.isdisjoint(operator.tags)
        if waits or operator == torch.ops.aten.lift_fresh.default:  # which torch.tensor calls
            self.found.append(str(operator))
        return operator(*args, **kwargs or {})

    def watch(self, monkeypatch, method_name):
        method = getattr(torch.Tensor, method_name)

        def noting(tensor):
            self.found.append(method_name)
            return method(tensor)

        monkeypatch.setattr(torch.Tensor, method_name, noting)


@pytest.mark.skipif(ON_GPU, reason="there, recording a graph would fail")
@pytest.mark.parametrize("tokens", [[4], [4, 5, 6], [4] * 30], ids=["decode", "short", "long"])
@pytest.mark.parametrize(
    ("family", "kernels"), [("gpt2", "triton"), ("llama", "triton"), ("gpt2", "torch")]
)
def test_a_padded_step_needs_nothing_of_the_host(request, monkeypatch, family, kernels, tokens):
    """A CUDA graph could not hold it. The torch operators show that the test would notice."""
    from triton.runtime.interpreter import GridExecutor

    query = Query(top_k=5, temperature=1)
    segments = [Segment(tokens, 0, [block], [query], wants_hidden=False) for block in range(3)]
    with open_engine(request.getfixturevalue(family), kernels) as engine, HostTraffic() as traffic:
        monkeypatch.setattr(GridExecutor, "__call__", lambda *_, **__: None)  # the device's work
        for name in ("tolist", "numpy", "cpu"):
            traffic.watch(monkeypatch, name)
        local_step(engine).run(Plan(segments))
    assert bool(traffic.found) == (kernels == "torch"), traffic.found
