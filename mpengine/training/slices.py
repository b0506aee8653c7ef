"""Which slice of each weight a rank trains, and how the ranks' slices make up the whole.

Weights keep the names and shapes of `ModelConfig.weight_shapes`, and a slice is a range of the
first axis. So what is saved does not depend on the number of ranks.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mpengine.checkpoint.weights import WeightName
from mpengine.model.config import ModelConfig
from mpengine.mpu.group import ModelParallelGroup, partition

# Whole on every rank, but used inside a split region, where a rank sees part of the gradient.
_NORMS_IN_REGION = ("attention_norm", "mlp_norm", "query_norm", "key_norm")


class Slice(NamedTuple):
    """One rank's part of one weight."""

    length: int  # of the whole weight's first axis
    rows: slice
    # The last of those rows that no earlier rank has. Over the ranks, these count each row once.
    owned: slice
    repeated: tuple[int, ...]  # the rows, of any rank, whose gradient is a sum over several ranks

    @property
    def is_whole(self) -> bool:
        return self.rows == slice(0, self.length)

    def own(self, x: Tensor) -> Tensor:
        """The owned rows of a tensor that has this rank's rows."""
        return x[self.owned.start - self.rows.start :]


def slice_of(name: str, length: int, config: ModelConfig, rank: int, size: int) -> Slice:
    weight = WeightName.parse(name)
    parts = [_rows_of(weight, length, config, other, size) for other in range(size)]
    rows = parts[rank]
    owned = slice(parts[rank - 1].stop if rank else 0, rows.stop)

    repeated: set[int] = set()
    if weight.module in _NORMS_IN_REGION or weight.parameter.startswith("lora"):
        is_summed = True
    else:
        is_summed = weight.module == "qkv_proj"
    if is_summed:
        for earlier, later in pairwise(parts):
            repeated.update(range(later.start, earlier.stop))
    return Slice(length, rows, owned, tuple(sorted(repeated)))


def _rows_of(weight: WeightName, length: int, config: ModelConfig, rank: int, size: int) -> slice:
    """The rows that `Shard` reads."""
    if weight.module in ("out_proj", "down_proj"):
        is_split = weight.parameter in ("weight", "lora_a")
    elif weight.module in ("qkv_proj", "up_proj", "gate_proj"):
        is_split = weight.parameter != "lora_a"
    else:
        is_split = weight.module in ("token_embedding", "lm_head") and weight.parameter == "weight"
    if not is_split:
        return slice(0, length)
    if weight.module != "qkv_proj":
        return partition(length, rank, size)
    queries = partition(config.num_heads, rank, size)
    return slice(queries.start // config.group_size, (queries.stop - 1) // config.group_size + 1)


def gather_whole(x: Tensor, part: Slice, group: ModelParallelGroup) -> Tensor:
    """From each rank's rows, the whole tensor on every rank."""
    if group.size == 1:
        return x
    whole = x.new_zeros((part.length, *x.shape[1:]), dtype=torch.float32)
    whole[part.owned] = part.own(x)
    group.communicator.all_reduce(whole)
    return whole


def with_whole_gradient(x: Tensor, part: Slice, group: ModelParallelGroup) -> Tensor:
    """A weight's slice, whose repeated rows will get their gradient from every rank."""
    if not (part.repeated and x.requires_grad):
        return x
    return _SumRepeatedRows.apply(x, part, group)


class _SumRepeatedRows(torch.autograd.Function):
    """`copy_to_model_parallel_region`, for rows that only some ranks have."""

    @staticmethod
    def forward(context: Any, x: Tensor, part: Slice, group: ModelParallelGroup) -> Tensor:
        context.part = part
        context.group = group
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        rows = torch.tensor(context.part.repeated, device=gradient.device) - context.part.rows.start
        is_here = (rows >= 0) & (rows < len(gradient))
        total = gradient.new_zeros(len(rows), *gradient.shape[1:])
        total[is_here] = gradient[rows[is_here]]
        context.group.communicator.all_reduce(total)
        return gradient.index_copy(0, rows[is_here], total[is_here]), None, None
