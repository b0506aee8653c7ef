"""The operators that training runs the `Decoder` over: differentiable, and with no KV cache."""

import os
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mpengine.kernels.cpu.jit import Kernel
from mpengine.kernels.cpu.tape import Tape
from mpengine.kernels.interface import (
    Activation,
    Affine,
    AttentionSettings,
    Batch,
    Capabilities,
    Heads,
    Matrix,
    Norm,
    OperatorSettings,
)
from mpengine.kernels.reference import (
    ACTIVATIONS,
    Dense,
    TorchOperators,
    head_slots,
    normalise_and_rotate,
)
from mpengine.training.attention import attend_within_songs

# On a CPU, oneDNN prepares a product for each shape, and both it and torch keep 1,024 of them.
# Songs come in many lengths, so that soon takes more memory than a small model does. One pass has
# about this many shapes. The variables are read at the first product.
_PRODUCT_CACHE_SIZES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "40", "LRU_CACHE_CAPACITY": "1"}


class _Projection(NamedTuple):
    affine: Affine
    gate: Affine | None


class TrainingOperators(TorchOperators):
    """Products are taken in `dtype`. The residual stream and the norms stay in fp32.

    Nothing is copied when it is packed, so gradients reach the tensors that were given.
    """

    capabilities = Capabilities(gradients=True)

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(OperatorSettings("fp32", device))
        self.dtype = dtype
        self.dropout = 0.0
        for variable, size in _PRODUCT_CACHE_SIZES.items():
            os.environ.setdefault(variable, size)

    def pack(self, affine: Affine, norm: Norm | None = None, gate: Affine | None = None) -> Matrix:
        return _Projection(affine, gate)

    def pack_table(self, weight: Tensor, is_head: bool = False) -> Dense:
        return Dense(weight)

    def linear(
        self,
        x: Tensor,
        matrix: Matrix,
        activation: Activation = "none",
        residual: Tensor | None = None,
        norm: Norm | None = None,
    ) -> Tensor:
        if norm:
            x = self.norm(x, norm)
        x = x.to(self.dtype)
        activate = ACTIVATIONS[activation]
        if matrix.gate:
            return activate(_product(x, matrix.gate)) * _product(x, matrix.affine)
        y = activate(_product(x, matrix.affine))
        return y if residual is None else y + residual

    def add_residual(self, x: Tensor, bias: Tensor | None, residual: Tensor | None) -> Tensor:
        x = x.float()
        if bias is not None:
            x = x + bias
        x = functional.dropout(x, self.dropout)
        return x if residual is None else x + residual

    def attend(
        self,
        qkv: Tensor,
        cache: Tensor,
        batch: Batch,
        settings: AttentionSettings,
        rotation: Tensor | None = None,
    ) -> Tensor:
        heads = settings.heads
        queries, keys, values = _split_heads(qkv, heads)
        if rotation is not None or settings.query_norm:
            queries = normalise_and_rotate(queries.float(), settings.query_norm, rotation)
            keys = normalise_and_rotate(keys.float(), settings.key_norm, rotation)
            queries = queries.to(self.dtype)
            keys = keys.to(self.dtype)
        if heads.group_size > 1:
            kv_head_of_query = head_slots(heads, self.device).kv_head_of_query
            keys = keys.index_select(1, kv_head_of_query)
            values = values.index_select(1, kv_head_of_query)
        lengths = tuple(span.length for span in batch.spans)
        return attend_within_songs(queries, keys, values, lengths, settings.scale).flatten(1)

    def take(self, x: Tensor, rows: Tensor) -> Tensor:
        return x.index_select(0, rows)  # its gradient is far cheaper than that of x[rows]


class CpuTrainingOperators(TrainingOperators):
    """For CPU ranks, which sum with generation's own kernels."""

    capabilities = Capabilities(gradients=True, calls_kernels=True)

    def call_kernel(self, kernel: Kernel, /, **arguments: Tensor | int) -> None:
        tape = Tape(threads=1)
        tape.add(kernel, 1, **arguments)
        tape.seal()
        tape.replay()


def _product(x: Tensor, affine: Affine) -> Tensor:
    bias = None if affine.bias is None else affine.bias.to(x.dtype)
    y = functional.linear(x, affine.weight.to(x.dtype), bias)
    if affine.update is None:
        return y
    narrow = functional.linear(x, affine.update.a.to(x.dtype))
    return torch.addmm(y, narrow, affine.update.b.to(x.dtype).T)


def _split_heads(qkv: Tensor, heads: Heads) -> tuple[Tensor, ...]:
    """The queries, keys and values, each as [rows, its heads, head size]."""
    if heads.group_size == 1:
        return qkv.unflatten(1, (-1, 3, heads.size)).unbind(2)
    sizes = []
    for kv_head in range(heads.key_values):
        sizes += [len(heads.queries_of(kv_head)), 1, 1]
    parts = qkv.unflatten(1, (-1, heads.size)).split(sizes, dim=1)
    return tuple(torch.cat(parts[role::3], dim=1) for role in range(3))
