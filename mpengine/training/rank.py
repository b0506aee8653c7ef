"""What one rank of a training run can be told to do. Only rank 0 reads or writes any file."""

import signal
import zlib
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from mpengine.errors import InputError
from mpengine.kernels.cpu.target import IS_SUPPORTED
from mpengine.model.config import ModelConfig, Shapes
from mpengine.options import EngineOptions
from mpengine.runtime.launch import STOP_SIGNALS
from mpengine.runtime.member import Meeting, Member
from mpengine.runtime.setup import Host, claim_device
from mpengine.training.batches import MicroBatch
from mpengine.training.model import TrainingModel
from mpengine.training.operators import CpuTrainingOperators, TrainingOperators
from mpengine.training.optimizer import GroupOptimizer, Optimizer, OptimizerSettings
from mpengine.training.zero import ZeroOptimizer, join_world

WEIGHT = "weight"  # in a weight's state, beside the optimizer's moments


class TrainingSetup(NamedTuple):
    """What rank 0 decides for all ranks."""

    options: EngineOptions  # with the device chosen
    hosts: list[Host]
    group_size: int
    config: ModelConfig
    shapes: Shapes  # of every weight, LoRA's factors included
    trained: frozenset[str]
    trained_rows: list[int] | None  # of the tables, if not all are trained
    dtype: torch.dtype
    recomputes: bool
    dropout: float
    optimizer: OptimizerSettings
    zero_stage: int | None


class StepOrder(NamedTuple):
    """One replica's part of a step."""

    micro_batches: list[MicroBatch]
    target_count: int  # in the whole step
    learning_rate: float
    seed: str  # of the dropout, which is the same on all ranks of a group


class StepOutcome(NamedTuple):
    loss: float  # summed over the replica's targets
    gradient_norm: float


class TrainingRank(Member):
    """Rank 0 calls the methods in the order in which they stand here."""

    model: TrainingModel
    _optimizer: Optimizer

    def has_fast_bf16(self, device: str) -> bool:
        if device == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.cpu._is_avx512_bf16_supported()

    def configure(self, world_rank: int, setup: TrainingSetup) -> bool:
        self._setup = setup
        self._received: dict[str, Tensor] = {}
        self._signal_handlers: dict[int, Any] = {}
        if world_rank:  # a launcher signals every rank, but rank 0 needs them all to save
            for number in STOP_SIGNALS:
                self._signal_handlers[number] = signal.signal(number, signal.SIG_IGN)
        device = claim_device(world_rank, setup.options, setup.hosts)
        has_kernels = device.type == "cpu" and IS_SUPPORTED
        ops = (CpuTrainingOperators if has_kernels else TrainingOperators)(device, setup.dtype)
        return self._join(ops, world_rank, setup.group_size, setup.options)

    def join_world(self, meeting: Meeting) -> None:
        join_world(meeting, self._world_rank, len(self._setup.hosts), self._setup.options)

    def receive(self, name: str, rows: Tensor) -> None:
        """This rank's slice of a weight."""
        self._received[name] = rows

    def build(self) -> None:
        setup = self._setup
        try:
            self.model = model = TrainingModel(
                self._group(), setup.config, setup.shapes, setup.trained, self._received
            )
        except (MemoryError, torch.OutOfMemoryError) as error:
            raise InputError(f"cannot hold the model ({error})") from None
        model.recomputes = setup.recomputes
        if setup.trained_rows is not None:
            for name in setup.trained & {"token_embedding.weight", "lm_head.weight"}:
                model.train_only_rows(name, setup.trained_rows)

    def start_optimizer(self) -> None:
        setup = self._setup
        if setup.zero_stage:
            weight_decay = setup.optimizer.weight_decay
            self._optimizer = ZeroOptimizer(self.model, weight_decay, setup.zero_stage)
        else:
            self._optimizer = GroupOptimizer(self.model, setup.optimizer)

    def restore(self, name: str, moments: dict[str, Tensor], steps: int) -> None:
        self._optimizer.restore(name, moments, steps)

    def step(self, order: StepOrder) -> StepOutcome:
        ops = self.model.ops
        ops.dropout = self._setup.dropout
        losses = []
        with torch.random.fork_rng([ops.device] if ops.device.type == "cuda" else []):
            torch.manual_seed(zlib.crc32(order.seed.encode()))
            for micro_batch in order.micro_batches:
                is_last = micro_batch is order.micro_batches[-1]
                scale = 1 / max(order.target_count, 1)
                losses.append(self._optimizer.accumulate(micro_batch, scale, is_last))
        ops.dropout = 0.0
        gradient_norm = self._optimizer.step(order.learning_rate)
        return StepOutcome(torch.stack(losses).sum().item(), gradient_norm)

    @torch.no_grad()
    def evaluate(self, micro_batches: list[MicroBatch]) -> float:
        """The summed loss."""
        return sum(self.model(micro_batch).item() for micro_batch in micro_batches)

    @torch.no_grad()
    def logits(self, micro_batch: MicroBatch) -> Tensor:
        return self.model.logits(micro_batch).float().cpu()

    def state(self, name: str) -> dict[str, Tensor]:
        """The rows that this rank owns of a weight and its moments. One replica gives them."""
        tensors = {WEIGHT: self.model.trained[name].detach()} | self._optimizer.moments(name)
        if self._world_rank >= self._size:
            return {}
        return {kind: self.model.owned(name, x).to("cpu", copy=True) for kind, x in tensors.items()}

    def unload(self) -> None:
        if self._ops is None:
            return
        for attribute in ("model", "_optimizer"):
            vars(self).pop(attribute, None)
        if self._setup.zero_stage and dist.is_initialized():
            dist.destroy_process_group()
        for number, handler in self._signal_handlers.items():
            signal.signal(number, handler)
        super().unload()
