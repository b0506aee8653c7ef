"""Turning gradients into a step, within one group of ranks. `zero.py` does so across replicas."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mpengine.checkpoint.weights import WeightName
from mpengine.training.batches import MicroBatch
from mpengine.training.model import TrainingModel
from mpengine.training.muon import Muon, suits_muon

MOST_GRADIENT_NORM = 1.0
_ADAM_BETAS = (0.9, 0.98)


class OptimizerSettings(NamedTuple):
    kind: str  # adamw or muon
    weight_decay: float


class Optimizer(ABC):
    @abstractmethod
    def accumulate(self, micro_batch: MicroBatch, scale: float, is_last: bool) -> Tensor:
        """Add `scale` times a micro-batch's gradient to the step's. Returns its summed loss."""

    @abstractmethod
    def step(self, learning_rate: float) -> float:
        """Clip and apply the step's gradient. Returns its norm before clipping."""

    @abstractmethod
    def moments(self, name: str) -> dict[str, Tensor]:
        """What is kept for a weight, each in the shape of `TrainingModel.trained[name]`."""

    @abstractmethod
    def restore(self, name: str, moments: dict[str, Tensor], steps: int) -> None:
        """Take up the moments of this rank's slice of a weight, as they were after `steps`."""


def make_adamw(weights: dict[str, Any], weight_decay: float) -> torch.optim.AdamW:
    """Gains and biases do not decay."""
    decaying = {name: x for name, x in weights.items() if not _is_gain_or_bias(name)}
    others = [x for name, x in weights.items() if name not in decaying]
    groups = [
        {"params": list(decaying.values()), "weight_decay": weight_decay},
        {"params": others, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW([g for g in groups if g["params"]], betas=_ADAM_BETAS, fused=True)


def _is_gain_or_bias(name: str) -> bool:
    weight = WeightName.parse(name)
    return weight.parameter == "bias" or weight.module.endswith("_norm")


class GroupOptimizer(Optimizer):
    """Each rank updates its own slices. Copies of a weight stay equal, as their gradients are."""

    def __init__(self, model: TrainingModel, settings: OptimizerSettings) -> None:
        self._model = model
        self._optimizer_of: dict[str, torch.optim.Optimizer] = {}
        if settings.kind == "muon":
            muon = Muon(model, settings.weight_decay)
            self._optimizer_of = dict.fromkeys(filter(suits_muon, model.trained), muon)
        rest = {name: x for name, x in model.trained.items() if name not in self._optimizer_of}
        self._optimizer_of |= dict.fromkeys(rest, make_adamw(rest, settings.weight_decay))

    def accumulate(self, micro_batch: MicroBatch, scale: float, is_last: bool) -> Tensor:
        loss = self._model(micro_batch)
        (loss * scale).backward()
        return loss.detach()

    def step(self, learning_rate: float) -> float:
        model = self._model
        norm = self._gradient_norm()
        if math.isfinite(norm):
            torch.nn.utils.clip_grads_with_norm_(
                model.parameters(), MOST_GRADIENT_NORM, torch.tensor(norm)
            )
            for optimizer in dict.fromkeys(self._optimizer_of.values()):
                for group in optimizer.param_groups:
                    group["lr"] = learning_rate
                optimizer.step()
        model.zero_grad()
        return norm

    def _gradient_norm(self) -> float:
        """Of the whole model. A row that several ranks have is counted by the one that owns it."""
        model = self._model
        owned = [
            model.slices[name].own(x.grad)
            for name, x in model.trained.items()
            if x.grad is not None
        ]
        square = torch.nn.utils.get_total_norm(owned).square().reshape(1)
        model.group.communicator.all_reduce(square)
        return math.sqrt(square.item())

    def moments(self, name: str) -> dict[str, Tensor]:
        state = self._optimizer_of[name].state[self._model.trained[name]]
        return {kind: x for kind, x in state.items() if kind != "step"}

    def restore(self, name: str, moments: dict[str, Tensor], steps: int) -> None:
        weight = self._model.trained[name]
        state = {kind: x.to(weight.device, copy=True) for kind, x in moments.items()}
        state["step"] = torch.tensor(float(steps), device=weight.device)
        self._optimizer_of[name].state[weight] = state
