"""Data-parallel training, in which DeepSpeed's ZeRO shares the optimizer out among the replicas."""

import logging
import os
import socket
import sys
import warnings
from contextlib import redirect_stdout
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from mpengine.mpu.process_groups import ProcessGroups
from mpengine.options import EngineOptions
from mpengine.runtime.member import Meeting
from mpengine.runtime.setup import uses_nccl
from mpengine.training.batches import MicroBatch, join
from mpengine.training.model import TrainingModel
from mpengine.training.optimizer import MOST_GRADIENT_NORM, Optimizer, make_adamw

_MOMENTS = ("exp_avg", "exp_avg_sq")
_BUCKET_ELEMENTS = 20_000_000  # DeepSpeed's own buffers would take 2 GB, whatever the model
_BORROWED = "borrowed."  # before a name, for the rows of `TrainingModel.borrowed`


def join_world(meeting: Meeting, rank: int, size: int, options: EngineOptions) -> None:
    """Start torch.distributed's default group, which is the one that DeepSpeed works in."""
    import psutil  # which DeepSpeed brings

    # gloo would otherwise listen wherever this host's name points.
    own_address = socket.getaddrinfo(meeting.own_address, None)[0][4][0]
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == own_address for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    dist.init_process_group(
        "nccl" if uses_nccl(options) else "gloo",
        store=meeting.open_store(options.timeout),
        rank=rank,
        world_size=size,
        timeout=timedelta(seconds=options.timeout),
    )


class ZeroOptimizer(Optimizer):
    def __init__(self, model: TrainingModel, weight_decay: float, stage: int) -> None:
        self._model = model
        self._groups = ProcessGroups(model.group.size)
        self._has_stepped = False

        # DeepSpeed's norm counts a marked parameter on every rank, and any other on the first.
        model.set_borrowed_rows_apart()
        for name, weight in model.trained.items():
            is_own = len(model.owned(name, weight)) > 0
            weight.tensor_model_parallel = is_own  # type: ignore[attr-defined]
        borrowed = {_BORROWED + name: weight for name, weight in model.borrowed.items()}
        self._adamw = make_adamw(model.trained | borrowed, weight_decay)
        self._engine = _start_deepspeed(model, self._adamw, self._groups, stage)
        # DeepSpeed looks for the moments after the first group's step, and would miss the rest.
        for group in self._adamw.param_groups:
            (partition,) = group["params"]
            moments = {kind: torch.zeros_like(partition) for kind in _MOMENTS}
            self._adamw.state[partition] = moments | {"step": partition.new_zeros(())}

    def accumulate(self, micro_batch: MicroBatch, scale: float, is_last: bool) -> Tensor:
        self._engine.set_gradient_accumulation_boundary(is_last)
        loss = self._engine(micro_batch)
        # DeepSpeed averages over the replicas, and we want their sum.
        self._engine.backward(loss * scale * self._groups.get_data_parallel_world_size())
        return loss.detach()

    def step(self, learning_rate: float) -> float:
        for group in self._adamw.param_groups:
            group["lr"] = learning_rate
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of its own calls
            self._engine.step()
        self._has_stepped = True
        return float(self._engine.get_global_grad_norm())

    def moments(self, name: str) -> dict[str, Tensor]:
        from deepspeed.utils import safe_get_full_optimizer_state

        weight = self._model.trained[name]
        return {kind: safe_get_full_optimizer_state(weight, kind) for kind in _MOMENTS}

    def restore(self, name: str, moments: dict[str, Tensor], steps: int) -> None:
        from deepspeed.utils import safe_set_full_optimizer_state

        model = self._model
        if not self._has_stepped:  # DeepSpeed gives access to the moments only after a step
            self.accumulate(join([]), scale=0.0, is_last=True)
            self.step(learning_rate=0.0)
            for state in self._adamw.state.values():
                state["step"].fill_(steps)
        weights = [model.trained[name]]
        if name in model.borrowed:
            weights.insert(0, model.borrowed[name])
        for kind, moment in moments.items():
            parts = moment.to(model.ops.device).split([len(weight) for weight in weights])
            for weight, part in zip(weights, parts, strict=True):
                safe_set_full_optimizer_state(weight, part, kind)


def _start_deepspeed(
    model: TrainingModel, optimizer: torch.optim.Optimizer, groups: ProcessGroups, stage: int
) -> Any:
    device = model.ops.device
    os.environ["DS_ACCELERATOR"] = device.type
    os.environ["LOCAL_RANK"] = str(device.index or 0)  # by which DeepSpeed picks its GPU
    os.environ.pop("OMPI_COMM_WORLD_LOCAL_RANK", None)  # which it would compare with that
    config = {
        "train_micro_batch_size_per_gpu": 1,  # only for its own statistics
        "gradient_clipping": MOST_GRADIENT_NORM,
        "steps_per_print": sys.maxsize,
        "zero_optimization": {
            "stage": stage,
            "reduce_bucket_size": _BUCKET_ELEMENTS,
            "allgather_bucket_size": _BUCKET_ELEMENTS,
        },
    }
    with redirect_stdout(sys.stderr):
        import deepspeed

        # It would spend a minute building this C++ operator, which only its inference uses.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
        engine, *_ = deepspeed.initialize(
            model=model, optimizer=optimizer, mpu=groups, config=config
        )
    return engine
