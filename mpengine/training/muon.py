"""Muon: momentum, then an update whose singular values are all about 1.

From random weights it needs about half of AdamW's steps. See Jordan et al., "Muon: An optimizer
for hidden layers in neural networks", 2024, and for the update's size, which lets it share AdamW's
learning rate, Liu et al., "Muon is Scalable for LLM Training", 2025. torch's own Muon takes only
whole, two-dimensional weights, and ours are split across ranks.
"""

import math
from collections.abc import Callable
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


def suits_muon(name: str) -> bool:
    weight = WeightName.parse(name)
    return weight.module.endswith("_proj") and weight.parameter == "weight"


class Muon(torch.optim.Optimizer):
    def __init__(self, model: TrainingModel, weight_decay: float) -> None:
        self._model = model
        self._matrices = {name: x for name, x in model.trained.items() if suits_muon(name)}
        super().__init__(self._matrices.values(), {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        model = self._model
        rate = self.param_groups[0]["lr"]
        decay = self.param_groups[0]["weight_decay"]
        for name, weight in self._matrices.items():
            assert weight.grad is not None
            if "exp_avg" not in self.state[weight]:
                self.state[weight]["exp_avg"] = torch.zeros_like(weight)
            momentum = self.state[weight]["exp_avg"].lerp_(weight.grad, 1 - _MOMENTUM)
            nesterov = weight.grad.lerp(momentum, _MOMENTUM)

            whole = gather_whole(nesterov, model.slices[name], model.group)
            matrix = whole.flatten(0, -2).to(model.ops.dtype)
            update = _orthogonalise(matrix).reshape(whole.shape)[model.slices[name].rows]
            size = _ADAMW_UPDATE_SIZE * math.sqrt(max(matrix.shape))
            weight.mul_(1 - rate * decay).add_(update, alpha=-rate * size)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """About U Vᵀ, for a tall matrix U S Vᵀ."""
    a, b, c = _NEWTON_SCHULZ
    x = matrix / matrix.norm().clamp(min=torch.finfo(matrix.dtype).tiny)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x.T @ x
        x = torch.addmm(x, x, torch.addmm(gram, gram, gram, beta=b, alpha=c), beta=a)
    return x
