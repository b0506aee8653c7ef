"""The operators in plain torch: the yardstick for every kernel, and the back end of last resort."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mpengine.kernels.interface import (
    BANNED,
    BLOCK_TOKENS,
    LIST_HEAD,
    LIST_WIDTH,
    REPEATED,
    Activation,
    Batch,
    Choices,
    Forward,
    Norm,
    Precision,
)
from mpengine.kernels.noise import draw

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
    wants_buckets = False

    def __init__(self, precision: Precision, device: torch.device) -> None:
        self.precision, self.device = precision, device
        self.dtype = torch.float32 if precision == "fp32" else torch.float16

    def pack(self, weight: Tensor, bias: Tensor | None, norm: Norm | None = None) -> Dense:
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

    def calibrate(self, table: Dense, hidden: Tensor) -> None:
        pass

    def allocate_cache(self, layers: int, blocks: int, heads: int, head_size: int) -> Tensor:
        shape = (layers, blocks, BLOCK_TOKENS, heads, 2, head_size)
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def copy_blocks(self, cache: Tensor, copies: list[tuple[int, int]]) -> None:
        for source, target in copies:
            cache[:, target] = cache[:, source]

    def allocate_rows(self, rows: int, width: int) -> Tensor:
        return torch.empty(rows, width, device=self.device)

    def capture(self, forward: Forward, is_draft: bool = False, is_static: bool = False) -> Forward:
        return forward

    def embed(self, ids: Tensor, table: Dense, first_id: int, residual: Tensor | None) -> Tensor:
        weight = table.weight
        nearest = (ids - first_id).clamp(0, len(weight) - 1)
        rows = weight[nearest].float() * (nearest == ids - first_id)[:, None]
        return rows if residual is None else rows + residual

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        return functional.layer_norm(x, norm.gain.shape, *norm)

    def linear(
        self,
        x: Tensor,
        matrix: Dense,
        activation: Activation = "none",
        residual: Tensor | None = None,
        norm: Norm | None = None,
    ) -> Tensor:
        (weight, bias, scales), x = matrix, self.norm(x, norm) if norm else x
        if scales is not None:
            weight = (weight * scales.float()).flatten(1)[:, : x.shape[1]]
        y = ACTIVATIONS[activation](functional.linear(x, weight.float(), bias))
        return y if residual is None else y + residual

    def logits(self, x: Tensor, table: Dense) -> Tensor:
        return self.linear(x, table)

    def attend(self, qkv: Tensor, cache: Tensor, batch: Batch, scale: float) -> Tensor:
        blocks = batch.blocks[batch.sequences, batch.positions // BLOCK_TOKENS]
        keys_and_values = qkv.unflatten(1, (cache.shape[2], 3, -1))[:, :, 1:]
        cache[blocks, batch.positions % BLOCK_TOKENS] = keys_and_values.to(cache.dtype)
        return torch.cat(
            [self._attend_span(qkv, cache, batch, i, scale) for i in range(len(batch.spans))]
        )

    def _attend_span(
        self, qkv: Tensor, cache: Tensor, batch: Batch, index: int, scale: float
    ) -> Tensor:
        rows, length = batch.spans[index]
        stored = cache[batch.blocks[index, : -(-length // BLOCK_TOKENS)]].flatten(0, 1)[:length]
        keys, values = stored.permute(2, 1, 0, 3).unsqueeze(1)  # each [1, heads, length, head size]
        queries = qkv[rows].unflatten(1, (cache.shape[2], 3, -1))[:, :, 0].transpose(0, 1)
        return self._mix(queries[None], keys, values, scale)[0].transpose(0, 1).flatten(1)

    def _mix(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        # Not is_causal: that aligns top-left, and these rows follow cached tokens.
        rows, length = queries.shape[2], keys.shape[2]
        visible = torch.ones(rows, length, dtype=torch.bool, device=self.device).tril(length - rows)
        return functional.scaled_dot_product_attention(
            queries, keys.float(), values.float(), visible, scale=scale
        )

    def take(self, x: Tensor, rows: Tensor) -> Tensor:
        return x[rows]

    def call(self, update: Callable[[Tensor], None], x: Tensor) -> None:
        update(x)

    def shortlist(self, logits: Tensor, choices: Choices, head: Any = None) -> Tensor:
        lists = torch.zeros(len(logits), LIST_WIDTH)
        for out, row, settings in zip(lists, logits.cpu(), choices.settings.tolist(), strict=False):
            edit_row, top_k, key, penalty, sharpness, top_p, totals, on_logprobs = settings
            edits, scores = (
                choices.edits[int(edit_row)].cpu(),
                row.log_softmax(0) if on_logprobs else row,
            )
            lowered = torch.where(scores < 0, scores * penalty, scores / penalty)
            scores = torch.where(edits == REPEATED, lowered, scores).masked_fill(
                edits == BANNED, -torch.inf
            )
            kept = scores.argsort(descending=True, stable=True)[: int(top_k) or None]
            kept = kept[scores[kept] > -torch.inf]
            if sharpness and len(kept):
                scaled = (scores[kept].double() - scores[kept[0]]) * sharpness
                kept = kept[draw(scaled.numpy(), kept.numpy() + choices.first_id, top_p, int(key))][
                    None
                ]
            out[0] = len(kept) if row[0].isfinite() else -1
            if totals:
                out[1], out[2] = row.logsumexp(0), scores.logsumexp(0)
            entries = torch.stack([kept + choices.first_id, scores[kept], row[kept]], 1)
            out[LIST_HEAD : LIST_HEAD + entries.numel()] = entries.flatten()
        return lists
