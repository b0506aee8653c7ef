"""Whole steps through the Triton kernels. test_targets.py runs this under the interpreter,
and benchmarks.gpu on a GPU.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mpengine import Engine, Form, SamplingParams
from mpengine.model.plan import Plan, Query, Segment
from mpengine.mpu.group import Group
from tests.support import reference_scores, save_model

ON_GPU = torch.cuda.is_available()

JOBS = [
    {"top_k": 5, "top_p": 0.9, "repetition_penalty": 1.2},
    {"num_beams": 2},
    {"top_k": 2, "penalty_alpha": 0.5},
    {"form": Form(line_lengths=[3], line_candidates=1)},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save_model(
        folder := tmp_path_factory.mktemp("model"), n_layer=1, n_head=2, n_embd=24, n_positions=40
    )
    return folder


@pytest.mark.parametrize(("precision", "ranks"), [("fp32", 1), ("fp16", 2), ("int8", 1)])
def test_a_mixed_batch_past_the_window_equals_the_torch_operators(folder, precision, ranks):
    outputs = []
    for kernels in ("triton", "torch"):
        with Engine(
            folder,
            device="cuda" if ON_GPU else "cpu",
            kernels=kernels,
            precision=precision,
            model_parallel=ranks,
            distributed_backend="gloo",
        ) as engine:
            params = SamplingParams(max_new_tokens=7, seed=1, ignore_eos=True)
            requests = [
                engine.submit([5, 6, 7] * size, params.replace(**job))
                for size, job in zip((12, 1, 4, 2), JOBS, strict=True)
            ]
            outputs.append([request.results() for request in requests])
    assert outputs[0] == outputs[1]


def test_running_ahead_is_right_across_blocks_rebuilds_and_changes_of_batch(tmp_path, monkeypatch):
    shape = {"n_layer": 3, "n_positions": 600} if ON_GPU else {"n_layer": 1, "n_positions": 40}
    model = save_model(tmp_path, n_head=2, n_embd=24, **shape)
    window, rows, passes = shape["n_positions"], 40 if ON_GPU else 2, []
    prompts = [[5 + row % 9] * (29 + row) for row in range(rows)]
    with Engine(tmp_path, kernels="triton", precision="fp32") as engine:
        step, params = engine._cluster._local._step, SamplingParams(logprobs=True, ignore_eos=True)
        stage = step._stage
        monkeypatch.setattr(step, "_stage", lambda plan: passes.append(plan) or stage(plan))
        counts = [window - 25 - 7 * row for row in range(rows)]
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


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
def test_an_nccl_sum_replays_inside_a_graph(monkeypatch):
    """On one rank, which is all that one GPU can hold."""
    from mpengine.kernels.cuda.operators import TritonOperators

    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    group = Group(TritonOperators("fp16", torch.device("cuda", 0)))
    group.connect(torch.distributed.HashStore(), "nccl", "127.0.0.1", 30)
    x = torch.zeros(3, device="cuda")

    def forward():
        group._distributed_sum(y := x + 1)
        return (y * 2,)

    replay = group.ops.capture(forward, is_static=True)
    x += 5
    assert replay()[0].tolist() == [12] * 3


class HostReads(TorchDispatchMode):
    """Notes each operator whose result or shape the host would have to wait for."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        indices = args[1] if operator == torch.ops.aten.index.Tensor else None
        is_masked = indices and any(
            index is not None and index.dtype == torch.bool for index in indices
        )
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}
        if is_masked or (waits and not indices):
            self.found.append(str(operator))
        return operator(*args, **kwargs or {})


@pytest.mark.skipif(ON_GPU, reason="there, recording a graph would fail")
@pytest.mark.parametrize(("kernels", "reads"), [("triton", False), ("torch", True)])
def test_a_decode_step_reads_no_tensor_value_on_the_host(folder, monkeypatch, kernels, reads):
    from triton.runtime.interpreter import GridExecutor

    segments = [
        Segment([4], 0, [block], [Query(top_k=5, temperature=1)], False) for block in range(3)
    ]
    with Engine(folder, kernels=kernels) as engine, HostReads() as mode:
        monkeypatch.setattr(
            GridExecutor, "__call__", lambda *_, **__: None
        )  # the kernels are the device
        for name in ("tolist", "numpy", "cpu"):
            method = getattr(torch.Tensor, name)
            monkeypatch.setattr(
                torch.Tensor,
                name,
                lambda x, name=name, method=method: mode.found.append(name) or method(x),
            )
        engine._cluster._local._step.run(Plan(segments))
    assert bool(mode.found) == reads, mode.found
