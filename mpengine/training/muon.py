"""Muon: momentum, then an update whose singular values are all about 1.

From random weights it needs about half of AdamW's steps. See Jordan et al., "Muon: An optimizer
for hidden layers in neural networks", 2024, and for the update's size, which lets it share AdamW's
learning rate, Liu et al., "Muon is Scalable for LLM Training", 2025. torch's own Muon takes only
whole, two-dimensional weights, and ours are split across ranks.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import batched
from typing import Any

import torch
from torch import Tensor

from mpengine.checkpoint.weights import WeightName
from mpengine.training.model import TrainingModel
from mpengine.training.slices import gather_whole

_MOMENTUM = 0.95
_ADAMW_UPDATE_SIZE = 0.2  # the root mean square of AdamW's usual update
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # the paper's polynomial
_NEWTON_SCHULZ_STEPS = 5
_BATCH_ELEMENTS = 1 << 24


def suits_muon(name: str) -> bool:
    weight = WeightName.parse(name)
    return weight.module.endswith("_proj") and weight.parameter == "weight"


class Muon(torch.optim.Optimizer):
    def __init__(self, model: TrainingModel, weight_decay: float) -> None:
        self._model = model
        self._matrices = {name: x for name, x in model.trained.items() if suits_muon(name)}
        self._batches = _batches_of(model, self._matrices)
        super().__init__(self._matrices.values(), {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        model = self._model
        rate = self.param_groups[0]["lr"]
        decay = self.param_groups[0]["weight_decay"]
        for names in self._batches:
            directions = torch.stack([self._direction(name) for name in names])
            matrices = directions.flatten(1, -2).to(model.ops.dtype)
            updates = _orthogonalise(matrices).reshape(directions.shape)
            size = _ADAMW_UPDATE_SIZE * math.sqrt(max(matrices.shape[1:]))
            for name, update in zip(names, updates, strict=True):
                weight = self._matrices[name].mul_(1 - rate * decay)
                weight.add_(update[model.slices[name].rows], alpha=-rate * size)

    def _direction(self, name: str) -> Tensor:
        """Nesterov's momentum, of the whole weight."""
        weight = self._matrices[name]
        assert weight.grad is not None
        if "exp_avg" not in self.state[weight]:
            self.state[weight]["exp_avg"] = torch.zeros_like(weight)
        momentum = self.state[weight]["exp_avg"].lerp_(weight.grad, 1 - _MOMENTUM)
        nesterov = weight.grad.lerp(momentum, _MOMENTUM)
        return gather_whole(nesterov, self._model.slices[name], self._model.group)


def _batches_of(model: TrainingModel, names: Iterable[str]) -> list[tuple[str, ...]]:
    """The same matrix of several layers. On a GPU, small ones would wait for Python one by one."""
    by_module = defaultdict(list)
    for name in names:
        by_module[WeightName.parse(name).module].append(name)
    batches: list[tuple[str, ...]] = []
    for alike in by_module.values():
        elements = model.slices[alike[0]].length * model.trained[alike[0]][0].numel()
        size = max(1, _BATCH_ELEMENTS // elements) if model.ops.device.type == "cuda" else 1
        batches += batched(alike, size)
    return batches


def _orthogonalise(matrices: Tensor) -> Tensor:
    """About U Vᵀ, for each tall matrix U S Vᵀ."""
    a, b, c = _NEWTON_SCHULZ
    norms = torch.linalg.matrix_norm(matrices, keepdim=True)
    x = matrices / norms.clamp(min=torch.finfo(matrices.dtype).tiny)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x.mT @ x
        x = torch.baddbmm(x, x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), beta=a)
    return x
