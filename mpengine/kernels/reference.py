"""The operators in plain torch: the yardstick for every kernel, and the back end of last resort."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mpengine.kernels.interface import (
    BLOCK_TOKENS,
    Activation,
    Batch,
    Flags,
    Forward,
    Ids,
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


# The weights that share a scale, and the levels on the negative side.
_GROUPS = {"int8": (64, 128), "int4": (32, 8)}


class Dense(NamedTuple):
    weight: Tensor  # [out, in]; or with scales, integers [out, groups, group size]
    bias: Tensor | None
    scales: Tensor | None = None


class TorchOperators:
    def __init__(self, precision: Precision, device: torch.device) -> None:
        self.precision, self.device = precision, device
        self.dtype = torch.float32 if precision == "fp32" else torch.float16

    def pack(self, weight: Tensor, bias: Tensor | None) -> Dense:
        bias = None if bias is None else bias.to(self.device, torch.float32, copy=True)
        if self.precision not in _GROUPS:
            return self.pack_table(weight)._replace(bias=bias)
        size, levels = _GROUPS[self.precision]
        padded = functional.pad(weight.to(self.device).float(), (0, -weight.shape[1] % size))
        groups = padded.unflatten(1, (-1, size))
        scales = (groups.gather(2, groups.abs().argmax(2, keepdim=True)) / -levels).half()
        codes = (groups / scales).nan_to_num(0).round().clamp(-levels, levels - 1)
        return Dense(codes.to(torch.int8).contiguous(), bias, scales.contiguous())

    def pack_table(self, weight: Tensor, is_head: bool = False) -> Dense:
        return Dense(weight.to(self.device, self.dtype, copy=True).contiguous(), None)

    def exact_logits(self, table: Dense) -> int:
        return 0

    def calibrate(self, table: Dense, hidden: Tensor) -> None:
        pass

    def allocate_cache(self, layers: int, blocks: int, heads: int, head_size: int) -> Tensor:
        shape = (layers, blocks, BLOCK_TOKENS, heads, 2, head_size)
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def capture(self, forward: Forward, is_draft: bool = False) -> Forward:
        return forward

    def embed(self, ids: Tensor, table: Dense, first_id: int, residual: Tensor | None) -> Tensor:
        weight = table.weight
        nearest = (ids - first_id).clamp(0, len(weight) - 1)
        rows = weight[nearest].float() * (nearest == ids - first_id)[:, None]
        return rows if residual is None else rows + residual

    def norm(self, x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        return functional.layer_norm(x, gain.shape, gain, bias, epsilon)

    def linear(
        self,
        x: Tensor,
        matrix: Dense,
        activation: Activation = "none",
        residual: Tensor | None = None,
    ) -> Tensor:
        weight, bias, scales = matrix
        if scales is not None:
            weight = (weight * scales.float()).flatten(1)[:, : x.shape[1]]
        y = ACTIVATIONS[activation](functional.linear(x, weight.float(), bias))
        return y if residual is None else y + residual

    def logits(self, x: Tensor, table: Dense) -> Tensor:
        return self.linear(x, table)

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

    def refine(self, logits: Tensor, x: Tensor, table: Dense, ids: Ids) -> None:
        logits[ids] = table.weight[ids].float() @ x

    def penalize(
        self,
        logits: Tensor,
        repeated: Ids,
        penalty: float,
        banned: Ids,
        allowed: Flags | None = None,
    ) -> Tensor:
        scores, seen = logits.clone(), logits[repeated]
        scores[repeated] = torch.where(seen < 0, seen * penalty, seen / penalty)
        scores[banned] = -torch.inf
        if allowed is not None:
            scores[torch.from_numpy(~allowed)] = -torch.inf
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
