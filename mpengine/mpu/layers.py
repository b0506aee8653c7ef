"""Layers whose weights are split across the ranks of a group. Each is given only its own slice."""

from torch import Tensor

from mpengine.kernels.interface import Activation, Affine, Norm
from mpengine.mpu.group import ModelParallelGroup
from mpengine.mpu.mappings import copy_to_model_parallel_region, reduce_from_model_parallel_region


class ColumnParallelLinear:
    """Yᵢ = activation(norm(X) Aᵢ + bᵢ) with A = [A₁ … Aₚ]. A rank keeps its own columns of Y.

    With a gate G, which is split in the same way: Yᵢ = activation(norm(X) Gᵢ) ⊙ (norm(X) Aᵢ).
    """

    def __init__(
        self,
        group: ModelParallelGroup,
        affine: Affine,
        norm: Norm,
        activation: Activation = "none",
        gate: Affine | None = None,
    ) -> None:
        self._group = group
        self._matrix = group.ops.pack(affine, norm, gate)
        self._norm = norm
        self._activation = activation

    def __call__(self, x: Tensor) -> Tensor:
        group = self._group
        if group.ops.capabilities.gradients:
            x = copy_to_model_parallel_region(x, group)
        return group.ops.linear(x, self._matrix, self._activation, norm=self._norm)


class RowParallelLinear:
    """Y = Σᵢ Xᵢ Aᵢ + b + residual, with A split by rows and X by columns.

    The first rank's term carries the bias and the residual, so the sum needs no pass after it.
    In training they are added after the sum, so that every rank has their gradients.
    """

    def __init__(self, group: ModelParallelGroup, affine: Affine) -> None:
        self._group = group
        is_training = group.ops.capabilities.gradients
        self._bias_after_sum = affine.bias if is_training else None
        carries_bias = group.rank == 0 and not is_training
        self._matrix = group.ops.pack(affine if carries_bias else affine._replace(bias=None))

    def __call__(self, x: Tensor, residual: Tensor) -> Tensor:
        group = self._group
        if group.ops.capabilities.gradients:
            y = reduce_from_model_parallel_region(group.ops.linear(x, self._matrix), group)
            return group.ops.add_residual(y, self._bias_after_sum, residual)
        y = self.own_term(x, residual)
        group.communicator.all_reduce(y)
        return y

    def own_term(self, x: Tensor, residual: Tensor) -> Tensor:
        """What this rank adds to Y, outside of training."""
        group = self._group
        return group.ops.linear(x, self._matrix, residual=residual if group.rank == 0 else None)


class VocabParallelEmbedding:
    """Y = E[ids] + residual, with E split by rows. A rank adds zeros for the ids that it lacks."""

    def __init__(
        self, group: ModelParallelGroup, weight: Tensor, first_id: int, is_head: bool
    ) -> None:
        self._group = group
        self._first_id = first_id
        self.table = group.ops.pack_table(weight, is_head)

    def __call__(self, ids: Tensor, residual: Tensor | None) -> Tensor:
        group = self._group
        if group.ops.capabilities.gradients:
            y = group.ops.embed(ids, self.table, self._first_id, None)
            y = reduce_from_model_parallel_region(y, group)
            return group.ops.add_residual(y, None, residual)
        y = group.ops.embed(ids, self.table, self._first_id, residual if group.rank == 0 else None)
        group.communicator.all_reduce(y)
        return y

    def logits(self, x: Tensor) -> Tensor:
        """X Eᵢᵀ: the logits of this rank's part of the vocabulary."""
        return self._group.ops.logits(x, self.table)
