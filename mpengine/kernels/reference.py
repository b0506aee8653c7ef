"""The operators in plain torch: the yardstick for every kernel, and the back end of last resort."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mpengine.kernels.interface import (
    ADJUSTED_BIAS,
    ADJUSTED_ID,
    ADJUSTED_PENALTY,
    BLOCK_TOKENS,
    LIST_COUNT,
    LIST_HEADER,
    LIST_LOGIT_TOTAL,
    LIST_SCORE_TOTAL,
    LIST_WIDTH,
    SAMPLER_RECORD,
    Activation,
    Affine,
    AttentionSettings,
    Batch,
    Capabilities,
    Forward,
    Heads,
    Norm,
    Operators,
    OperatorSettings,
    SamplerInputs,
    SamplerSettings,
    Span,
)
from mpengine.kernels.masks import unpack_mask
from mpengine.kernels.noise import draw

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu": functional.gelu,
    "relu": functional.relu,
    "silu": functional.silu,
}


class _Quantization(NamedTuple):
    group_size: int  # weights that share a scale
    levels: int  # on the negative side, which has one more than the positive


_QUANTIZATIONS = {"int8": _Quantization(64, 128), "int4": _Quantization(32, 8)}


class Dense(NamedTuple):
    weight: Tensor  # [out, in]; or with scales, integers [out, groups, group size]
    bias: Tensor | None = None
    scales: Tensor | None = None  # [out, groups, 1]
    gate: "Dense | None" = None


class HeadSlots(NamedTuple):
    """Indices into a row of qkv that is cut into heads."""

    queries: Tensor
    keys: Tensor  # each value follows its key
    kv_head_of_query: Tensor


@cache
def head_slots(heads: Heads, device: torch.device) -> HeadSlots:
    queries, keys, kv_head_of_query = [], [], []
    for kv_head in range(heads.key_values):
        group = heads.queries_of(kv_head)
        queries += [query + 2 * kv_head for query in group]
        keys.append(group.stop + 2 * kv_head)
        kv_head_of_query += [kv_head] * len(group)
    return HeadSlots(*(torch.tensor(x, device=device) for x in (queries, keys, kv_head_of_query)))


def _normalise(x: Tensor, norm: Norm) -> Tensor:
    if norm.kind == "rms":
        return functional.rms_norm(x, norm.gain.shape, norm.gain, norm.epsilon)
    return functional.layer_norm(x, norm.gain.shape, norm.gain, norm.bias, norm.epsilon)


def normalise_and_rotate(x: Tensor, norm: Norm | None, rotation: Tensor | None) -> Tensor:
    """x is [rows, heads, head size]."""
    if norm:
        x = _normalise(x, norm)
    if rotation is None:
        return x
    cos, sin = rotation[:, None].chunk(2, dim=2)
    first, second = x.chunk(2, dim=2)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=2)


class TorchOperators(Operators):
    capabilities = Capabilities()

    def __init__(self, settings: OperatorSettings) -> None:
        super().__init__(settings)
        self.dtype = torch.float32 if settings.precision == "fp32" else torch.float16

    def pack(self, affine: Affine, norm: Norm | None = None, gate: Affine | None = None) -> Dense:
        if quantization := _QUANTIZATIONS.get(self.settings.precision):
            matrix = _quantize(affine.weight.to(self.device), quantization)
        else:
            matrix = self.pack_table(affine.weight)
        if affine.bias is not None:
            matrix = matrix._replace(bias=affine.bias.to(self.device, torch.float32, copy=True))
        return matrix._replace(gate=self.pack(gate)) if gate else matrix

    def pack_table(self, weight: Tensor, is_head: bool = False) -> Dense:
        return Dense(weight.to(self.device, self.dtype, copy=True).contiguous())

    def allocate_cache(self, layers: int, blocks: int, heads: Heads) -> Tensor:
        shape = (layers, blocks, BLOCK_TOKENS, heads.key_values, 2, heads.size)
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def allocate_rows(self, rows: int, width: int) -> Tensor:
        return torch.empty(rows, width, device=self.device)

    def copy_blocks(self, cache: Tensor, copies: list[tuple[int, int]]) -> None:
        for source, target in copies:
            cache[:, target] = cache[:, source]

    def capture(self, forward: Forward, is_draft: bool = False, is_static: bool = False) -> Forward:
        return forward

    def embed(self, ids: Tensor, table: Dense, first_id: int, residual: Tensor | None) -> Tensor:
        indices = ids - first_id
        nearest = indices.clamp(0, len(table.weight) - 1)
        # Not by indexing, whose gradient a GPU adds up one repeat of an id after another.
        rows = functional.embedding(nearest, table.weight).float() * (nearest == indices)[:, None]
        return rows if residual is None else rows + residual

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        return _normalise(x, norm)

    def linear(
        self,
        x: Tensor,
        matrix: Dense,
        activation: Activation = "none",
        residual: Tensor | None = None,
        norm: Norm | None = None,
    ) -> Tensor:
        if norm:
            x = _normalise(x, norm)
        activate = ACTIVATIONS[activation]
        if matrix.gate:
            return activate(_product(x, matrix.gate)) * _product(x, matrix)
        y = activate(_product(x, matrix))
        return y if residual is None else y + residual

    def logits(self, x: Tensor, table: Dense) -> Tensor:
        return self.linear(x, table)

    def rotation(self, positions: Tensor, frequencies: Tensor, scale: float) -> Tensor:
        angles = positions.float()[:, None] * frequencies
        return torch.cat([angles.cos(), angles.sin()], dim=1) * scale

    def attend(
        self,
        qkv: Tensor,
        cache: Tensor,
        batch: Batch,
        settings: AttentionSettings,
        rotation: Tensor | None = None,
    ) -> Tensor:
        slots = head_slots(settings.heads, qkv.device)
        by_head = qkv.unflatten(1, (-1, settings.heads.size))
        queries = normalise_and_rotate(by_head[:, slots.queries], settings.query_norm, rotation)
        keys = normalise_and_rotate(by_head[:, slots.keys], settings.key_norm, rotation)
        values = by_head[:, slots.keys + 1]

        blocks = batch.blocks[batch.table_starts + batch.positions // BLOCK_TOKENS]
        entries = torch.stack([keys, values], dim=2)
        cache[blocks, batch.positions % BLOCK_TOKENS] = entries.to(cache.dtype)
        return torch.cat(
            [
                self._attend_span(queries[span.rows], cache, batch, span, settings)
                for span in batch.spans
            ]
        )

    def _attend_span(
        self, queries: Tensor, cache: Tensor, batch: Batch, span: Span, settings: AttentionSettings
    ) -> Tensor:
        """The queries [rows, heads, head size] of one sequence, whose keys are all in the cache."""
        table = batch.blocks[span.table_start :][: -(-span.length // BLOCK_TOKENS)]
        entries = cache[table].flatten(0, 1)[: span.length]
        if settings.heads.group_size > 1:
            entries = entries[:, head_slots(settings.heads, cache.device).kv_head_of_query]
        keys, values = entries.permute(2, 1, 0, 3).unsqueeze(1)  # each [1, heads, length, size]
        attended = self._causal_attention(
            queries.transpose(0, 1)[None], keys, values, settings.scale
        )
        return attended[0].transpose(0, 1).flatten(1)

    def _causal_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, scale: float
    ) -> Tensor:
        # Not is_causal: that aligns the mask top-left, and these rows follow cached tokens.
        rows = queries.shape[2]
        length = keys.shape[2]
        visible = torch.ones(rows, length, dtype=torch.bool, device=self.device).tril(length - rows)
        return functional.scaled_dot_product_attention(
            queries, keys.float(), values.float(), visible, scale=scale
        )

    def take(self, x: Tensor, rows: Tensor) -> Tensor:
        return x[rows]

    def call(self, update: Callable[[Tensor], None], x: Tensor) -> None:
        update(x)

    def shortlist(self, logits: Tensor, inputs: SamplerInputs, head: Any = None) -> Tensor:
        records = inputs.settings.cpu().numpy().view(SAMPLER_RECORD)[:, 0]
        lists = torch.zeros(len(logits), LIST_WIDTH, device="cpu")
        for out, row, record in zip(lists, logits.cpu(), records.tolist(), strict=False):
            _shortlist_row(row, SamplerSettings(*record), inputs, out)
        return lists


def _quantize(weight: Tensor, quantization: _Quantization) -> Dense:
    group_size, levels = quantization
    padded = functional.pad(weight.float(), (0, -weight.shape[1] % group_size))
    groups = padded.unflatten(1, (-1, group_size))
    extremes = groups.gather(2, groups.abs().argmax(2, keepdim=True))
    scales = (extremes / -levels).half()
    codes = (groups / scales).nan_to_num(0).round().clamp(-levels, levels - 1)
    return Dense(codes.to(torch.int8).contiguous(), scales=scales.contiguous())


def _product(x: Tensor, matrix: Dense) -> Tensor:
    weight = matrix.weight
    if matrix.scales is not None:
        weight = (weight * matrix.scales.float()).flatten(1)[:, : x.shape[1]]
    return functional.linear(x, weight.float(), matrix.bias)


def _shortlist_row(
    logits: Tensor, settings: SamplerSettings, inputs: SamplerInputs, out: Tensor
) -> None:
    def flags(masks: Tensor) -> Tensor:
        mask = masks[settings.mask_row].cpu().numpy()
        return torch.from_numpy(unpack_mask(mask, inputs.first_id + len(logits))[inputs.first_id :])

    adjustments = inputs.adjustments[settings.first_adjustment :][: settings.adjustment_count].cpu()
    adjusted = adjustments[:, ADJUSTED_ID].long() - inputs.first_id

    scores = logits.log_softmax(0) if settings.penalize_logprobs else logits
    scores = scores.index_add(0, adjusted, adjustments[:, ADJUSTED_BIAS])
    penalty = settings.repetition_penalty
    penalised = torch.where(scores < 0, scores * penalty, scores / penalty)
    scores = torch.where(flags(inputs.repeated), penalised, scores)
    scores[adjusted] -= adjustments[:, ADJUSTED_PENALTY]
    scores = scores.masked_fill(~flags(inputs.allowed), -torch.inf)

    kept = scores.argsort(descending=True, stable=True)[: settings.top_k or None]
    kept = kept[scores[kept] > -torch.inf]
    if settings.inverse_temperature and len(kept):
        scaled = (scores[kept].double() - scores[kept[0]]) * settings.inverse_temperature
        ids = kept.numpy() + inputs.first_id
        winner = draw(scaled.numpy(), ids, settings.top_p, settings.min_p, settings.noise_key)
        kept = kept[winner : winner + 1]

    out[LIST_COUNT] = len(kept) if logits[0].isfinite() else -1
    if settings.wants_totals:
        out[LIST_LOGIT_TOTAL] = logits.logsumexp(0)
        out[LIST_SCORE_TOTAL] = scores.logsumexp(0)
    entries = torch.stack([kept + inputs.first_id, scores[kept], logits[kept]], dim=1)
    out[LIST_HEADER : LIST_HEADER + entries.numel()] = entries.flatten()
