"""The two conjugate mappings at the edges of a split region: f and g in Megatron-LM's paper.

Shoeybi et al., "Megatron-LM: Training Multi-Billion Parameter Language Models Using Model
Parallelism", 2019, section 3.
"""

from typing import Any

import torch
from torch import Tensor

from mpengine.mpu.group import ModelParallelGroup


def summed(x: Tensor, group: ModelParallelGroup) -> Tensor:
    """The sum of x over the ranks, in fp32 whatever its terms are in."""
    total = x.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    group.communicator.all_reduce(total)
    return total


class _CopyToRegion(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, group: ModelParallelGroup) -> Tensor:
        context.group = group
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return summed(gradient, context.group), None


class _ReduceFromRegion(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, group: ModelParallelGroup) -> Tensor:
        return summed(x, group)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def copy_to_model_parallel_region(x: Tensor, group: ModelParallelGroup) -> Tensor:
    """Forward, x itself. Backward, the sum of the ranks' gradients."""
    return x if group.size == 1 else _CopyToRegion.apply(x, group)


def reduce_from_model_parallel_region(x: Tensor, group: ModelParallelGroup) -> Tensor:
    """Forward, the sum of the ranks' x. Backward, the gradient itself."""
    return x if group.size == 1 else _ReduceFromRegion.apply(x, group)
