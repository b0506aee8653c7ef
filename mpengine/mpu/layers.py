"""Layers whose weights are split across the ranks of a group. Each is given only its own slice."""

from torch import Tensor

from mpengine.kernels.interface import Activation, Norm
from mpengine.mpu.group import Group


class ColumnParallelLinear:
    """Yᵢ = activation(norm(X) Aᵢ + bᵢ) with A = [A₁ … Aₚ]. A rank keeps its own columns of Y."""

    def __init__(
        self,
        group: Group,
        weight: Tensor,
        bias: Tensor,
        norm: Norm,
        activation: Activation = "none",
    ) -> None:
        self._ops, self._norm, self._activation = group.ops, norm, activation
        self._matrix = group.ops.pack(weight, bias, norm)

    def __call__(self, x: Tensor) -> Tensor:
        return self._ops.linear(x, self._matrix, self._activation, norm=self._norm)


class RowParallelLinear:
    """Y = Σᵢ Xᵢ Aᵢ + b + residual, with A split by rows and X by columns.

    The first rank's term carries the bias and the residual, so the sum needs no pass after it.
    """

    def __init__(self, group: Group, weight: Tensor, bias: Tensor) -> None:
        self._group = group
        self._matrix = group.ops.pack(weight, bias if group.rank == 0 else None)

    def __call__(self, x: Tensor, residual: Tensor) -> Tensor:
        group = self._group
        term = group.ops.linear(x, self._matrix, residual=residual if group.rank == 0 else None)
        return group.all_reduce(term)


class VocabParallelEmbedding:
    """Y = E[ids] + residual, with E split by rows. A rank adds zeros for the ids that it lacks."""

    def __init__(self, group: Group, weight: Tensor, first_id: int, is_head: bool) -> None:
        self._group, self._first_id = group, first_id
        self.table = group.ops.pack_table(weight, is_head)

    def __call__(self, ids: Tensor, residual: Tensor) -> Tensor:
        group = self._group
        term = group.ops.embed(
            ids, self.table, self._first_id, residual if group.rank == 0 else None
        )
        return group.all_reduce(term)

    def logits(self, x: Tensor) -> Tensor:
        """X Eᵢᵀ: the logits of this rank's part of the vocabulary."""
        return self._group.ops.logits(x, self.table)
