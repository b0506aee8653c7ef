"""The operators in plain torch: the yardstick for every kernel, and the back end of last resort."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mpengine.kernels.interface import (
    BLOCK_TOKENS,
    Activation,
    Batch,
    Forward,
    Ids,
    Matrix,
    Precision,
)
from mpengine.kernels.noise import splitmix, uniform

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu": functional.gelu,
    "relu": functional.relu,
    "silu": functional.silu,
}


class TorchOperators:
    def __init__(self, precision: Precision, device: torch.device) -> None:
        self.dtype, self.device = torch.float32 if precision == "fp32" else torch.float16, device

    def pack(self, weight: Tensor, bias: Tensor | None) -> Matrix:
        bias = None if bias is None else bias.to(self.device, torch.float32, copy=True)
        return weight.to(self.device, self.dtype, copy=True), bias

    def pack_table(self, weight: Tensor) -> Matrix:
        return self.pack(weight, None)

    def allocate_cache(self, layers: int, blocks: int, heads: int, head_size: int) -> Tensor:
        shape = (layers, blocks, BLOCK_TOKENS, heads, 2, head_size)
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def capture(self, forward: Forward) -> Forward:
        return forward

    def embed(self, ids: Tensor, table: Matrix, first_id: int, residual: Tensor | None) -> Tensor:
        weight, _ = table
        nearest = (ids - first_id).clamp(0, len(weight) - 1)
        rows = weight[nearest].float() * (nearest == ids - first_id)[:, None]
        return rows if residual is None else rows + residual

    def norm(self, x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        return functional.layer_norm(x, gain.shape, gain, bias, epsilon)

    def linear(
        self,
        x: Tensor,
        matrix: Matrix,
        activation: Activation = "none",
        residual: Tensor | None = None,
    ) -> Tensor:
        weight, bias = matrix
        y = ACTIVATIONS[activation](functional.linear(x, weight.float(), bias))
        return y if residual is None else y + residual

    def attend(self, qkv: Tensor, cache: Tensor, batch: Batch, scale: float) -> Tensor:
        heads, _, head_size = cache.shape[2:]
        qkv = qkv.unflatten(1, (heads, 3, head_size))
        blocks = batch.blocks[batch.sequences, batch.positions // BLOCK_TOKENS]
        cache[blocks, batch.positions % BLOCK_TOKENS] = qkv[:, :, 1:].to(cache.dtype)
        mixed = qkv.new_empty(len(qkv), heads, head_size)
        for sequence in batch.sequences.unique():
            rows = batch.sequences == sequence
            positions = batch.positions[rows]
            past = torch.arange(int(positions[-1]) + 1, device=self.device)
            stored = cache[batch.blocks[sequence, past // BLOCK_TOKENS], past % BLOCK_TOKENS]
            keys, values = stored.float().permute(2, 1, 0, 3)  # each [heads, past, head size]
            # Not is_causal: that aligns top-left, and these rows follow cached tokens.
            visible = past <= positions[:, None]
            mixed[rows] = functional.scaled_dot_product_attention(
                qkv[rows, :, 0].transpose(0, 1), keys, values, visible, scale=scale
            ).transpose(0, 1)
        return mixed.flatten(1)

    def take(self, x: Tensor, rows: Tensor) -> Tensor:
        return x[rows]

    def call(self, update: Callable[[Tensor], None], x: Tensor) -> None:
        update(x)

    def penalize(self, logits: Tensor, repeated: Ids, penalty: float, banned: Ids) -> Tensor:
        scores, seen = logits.clone(), logits[repeated]
        scores[repeated] = torch.where(seen < 0, seen * penalty, seen / penalty)
        scores[banned] = -torch.inf
        return scores

    def logsumexp(self, scores: Tensor) -> float:
        return scores.logsumexp(0).item()

    def top_k(self, scores: Tensor, k: int) -> Ids:
        best = scores.argsort(descending=True, stable=True)[:k]
        return best[scores[best] > -torch.inf].cpu().numpy()

    def draw(self, scores: Tensor, ids: Ids, temperature: float, top_p: float, key: int) -> int:
        if not (scores > -torch.inf).any():
            return -1
        scaled = (scores.cpu().double() - scores.max().item()) / temperature
        if top_p < 1:
            ranked = scaled.sort(descending=True).values
            shares = ranked.softmax(0)
            scaled[scaled < ranked[shares.cumsum(0) - shares < top_p][-1]] = -torch.inf
        waits = -np.log1p(-uniform(splitmix(np.uint64(key), ids.astype(np.uint64))))
        return int((scaled - torch.from_numpy(waits).log()).argmax())
