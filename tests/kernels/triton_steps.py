"""Whole steps through the Triton kernels. test_targets.py runs this under the interpreter."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mpengine import Engine, Form, SamplingParams
from mpengine.model.plan import Plan, Query, Segment
from tests.support import save_model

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
        engine._cluster._local._step.run(Plan([(0, 5)], segments))
    assert bool(mode.found) == reads, mode.found
