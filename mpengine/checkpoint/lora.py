"""A low-rank update, merged into a slice of a weight as that slice is read."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from mpengine.checkpoint.tensors import Arrangement, StoredTensor


@dataclass
class LoraUpdate:
    """W' = W + scale × B A. DoRA then scales each output's weights to a learned norm."""

    inputs_first: bool  # W is stored as [inputs, outputs]
    a: StoredTensor  # [rank, inputs]
    b: StoredTensor  # [outputs, rank]
    scale: float
    magnitude: StoredTensor | None  # DoRA's norms: [outputs]
    base: StoredTensor | None  # W, which DoRA needs as one tensor

    @property
    def tensors(self) -> list[StoredTensor]:
        return [self.a, self.b] if self.magnitude is None else [self.a, self.b, self.magnitude]

    def merge(self, base: Tensor, arrangement: Arrangement, part: slice) -> Tensor:
        """`arrangement.apply(W')[part]` in fp32, from `base`, which is the same part of W."""
        rows_are_inputs = self.inputs_first != arrangement.transposed
        left, right = self._factors(rows_are_inputs)
        left = arrangement.split_rows(left)[part]
        merged = base.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        merged.flatten(0, -2).addmm_(left.flatten(0, -2), right)
        if self.magnitude is None:
            return merged
        if rows_are_inputs:
            return merged.mul_(self._dora_gains)
        return merged.mul_(arrangement.split_rows(self._dora_gains[:, None])[part])

    def _factors(self, rows_are_inputs: bool) -> tuple[Tensor, Tensor]:
        """Two matrices whose product is the update."""
        a = self.a.map().float()
        b = self.b.map().float() * self.scale
        return (a.T, b.T) if rows_are_inputs else (b, a)

    @cached_property
    def _dora_gains(self) -> Tensor:
        """Each output's learned norm over its present one, which spans all ranks' inputs."""
        assert self.magnitude is not None
        assert self.base is not None
        left, right = self._factors(self.inputs_first)
        squares = torch.zeros(self.magnitude.shape)
        for rows in self.base.row_chunks():
            merged = torch.addmm(self.base.map()[rows].float(), left[rows], right)
            if self.inputs_first:
                squares += merged.square_().sum(0)
            else:
                squares[rows] = merged.square_().sum(1)
        return self.magnitude.map().float() / squares.sqrt()
