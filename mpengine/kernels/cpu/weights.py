"""Weights in the kernels' layouts, which `formats` describes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mpengine.kernels.cpu.formats import (
    BF16,
    FP16,
    FP32,
    GATED_COLUMNS,
    OUTLIER_CHANNELS,
    PANEL,
    STEP_BYTES,
    STEP_DEPTH,
    steps_for,
)
from mpengine.kernels.cpu.memory import Arena
from mpengine.kernels.cpu.quantize import quantize_panels
from mpengine.kernels.interface import Affine, Norm

DTYPES = {FP32: torch.float32, FP16: torch.float16, BF16: torch.bfloat16}
_CHUNK_WEIGHTS = 1 << 19  # rearranged at a time, so that temporaries stay in the cache
_MEAN_SAMPLE_ROWS = 4096  # of a table, which are enough to find its mean row
# A few channels take most of a normalised row's unit variance, and leave the rest about this.
_USUAL_VARIANCE_SHARE = 10
_LEAST_POWER_SHARE = 0.5  # of the median input's power, which is added to each measured one


class PackedMatrix(NamedTuple):
    format: int
    weights: Tensor  # [panels, steps, bytes]
    bias: Tensor | None
    outputs: int
    inputs: int
    is_gated: bool
    scales: Tensor  # of an integer format's columns
    smoothing: Tensor  # in an integer format, inputs are multiplied by this; weights were divided
    draft: "PackedMatrix | None" = None  # the same in fewer bits


class Screen(NamedTuple):
    """table ≈ low-bit part + mean row, except in a few outlier channels, which are kept in fp16.

    GPT-2's last hidden state has a few channels a hundred times the rest in size. Rounding their
    weights, or sharing an activation scale with them, is what ruins low-bit logits.
    """

    channels: Tensor
    mean_weight: Tensor
    outliers: PackedMatrix  # those channels, and a column of ones for the mean's term
    low_bit: PackedMatrix


@dataclass
class Table:
    exact: Tensor  # [ids, hidden], to be read a row at a time
    screen: Screen | None = None  # for a head, once some hidden states have been seen


class Source(NamedTuple):
    """A matrix to pack. It is read a few panels at a time, so that no whole copy is made."""

    read_panels: Callable[[int, int], Tensor]  # rows [columns, inputs] of panels first to end
    bias: Tensor | None  # in the order of those rows
    outputs: int
    inputs: int
    is_gated: bool = False


def plain_source(affine: Affine) -> Source:
    def read_panels(first: int, end: int) -> Tensor:
        return affine.weight[first * PANEL : end * PANEL]

    outputs, inputs = affine.weight.shape
    return Source(read_panels, affine.bias, outputs, inputs)


def gated_source(gate: Affine, up: Affine) -> Source:
    def read_panels(first: int, end: int) -> Tensor:
        rows = slice(first * GATED_COLUMNS, end * GATED_COLUMNS)
        return _interleave(gate.weight[rows], up.weight[rows])

    bias = None
    if gate.bias is not None and up.bias is not None:
        bias = _interleave(gate.bias[:, None], up.bias[:, None]).flatten()
    outputs, inputs = up.weight.shape
    return Source(read_panels, bias, outputs, inputs, is_gated=True)


def _interleave(gate: Tensor, up: Tensor) -> Tensor:
    rows = len(gate) + -len(gate) % GATED_COLUMNS
    halves = [_pad(x, rows, x.shape[1]).unflatten(0, (-1, GATED_COLUMNS)) for x in (gate, up)]
    return torch.cat(halves, dim=1).flatten(0, 1)


def _pad(x: Tensor, rows: int, columns: int) -> Tensor:
    if x.shape == (rows, columns):
        return x
    return functional.pad(x, (0, columns - x.shape[1], 0, rows - x.shape[0]))


def smoothing_for(affine: Affine, norm: Norm | None) -> Tensor | None:
    """A factor for each input. A strong input is scaled down, so that its weights round finer."""
    if affine.input_power is not None:
        # Rounding errors grow with (Σ scaled inputs²) × (Σ scaled weights²), and the fourth root
        # makes that least. The floor keeps a channel that happened to be quiet from being trusted.
        power = affine.input_power
        floor = _LEAST_POWER_SHARE * power.median()
        return (power / floor + 1) ** -0.25 if floor > 0 else None
    if norm is None:
        return None
    power = norm.gain.square() / _USUAL_VARIANCE_SHARE
    return _damp_strong_inputs(power if norm.bias is None else power + norm.bias.square())


def _damp_strong_inputs(power: Tensor) -> Tensor | None:
    """For a rough estimate of the power: only inputs well above the mean are scaled."""
    return (power / power.mean() + 1) ** -0.5 if power.any() else None


def pack(
    arena: Arena, source: Source, format: int, input_factors: Tensor | None = None
) -> PackedMatrix:
    """`input_factors` are the smoothing, which only the integer formats use."""
    panels = -(-source.outputs // (GATED_COLUMNS if source.is_gated else PANEL))
    steps = steps_for(format, source.inputs)
    depth = STEP_DEPTH[format]
    weights = arena.zeros(panels, steps, STEP_BYTES[format], dtype=torch.uint8)
    scales = arena.zeros(panels, PANEL)
    smoothing = arena.zeros(steps * depth).fill_(1)
    if input_factors is not None:
        smoothing[: source.inputs] = input_factors

    chunk = max(1, _CHUNK_WEIGHTS // (source.inputs * PANEL))
    for first in range(0, panels, chunk):
        end = min(first + chunk, panels)
        rows = _pad(source.read_panels(first, end), (end - first) * PANEL, steps * depth)
        by_panel = rows.unflatten(0, (-1, PANEL))
        if format in DTYPES:
            target = weights[first:end].view(DTYPES[format]).unflatten(2, (PANEL, depth))
            target.copy_(by_panel.unflatten(2, (steps, depth)).transpose(1, 2))
        else:
            floats = torch.empty(end - first, steps * depth, PANEL).copy_(by_panel.transpose(1, 2))
            quantize_panels.native(
                floats.numpy(), smoothing.numpy(), format,
                weights[first:end].numpy(), scales[first:end].numpy(),
            )  # fmt: skip

    bias = None
    if source.bias is not None:
        bias = arena.zeros(panels * PANEL)
        bias[: len(source.bias)] = source.bias
    return PackedMatrix(
        format, weights, bias, source.outputs, source.inputs, source.is_gated, scales, smoothing
    )


def with_draft(
    arena: Arena, matrix: PackedMatrix, source: Source, format: int | None, factors: Tensor | None
) -> PackedMatrix:
    if format is None or format == matrix.format:
        return matrix
    return matrix._replace(draft=pack(arena, source, format, factors))


def make_screen(
    arena: Arena, table: Tensor, hidden: Tensor, format: int, draft_format: int | None
) -> Screen:
    """`hidden` holds a few final hidden states, which show the outlier channels."""
    power = hidden.square().mean(0)
    channels = power.topk(OUTLIER_CHANNELS).indices
    sample = table[:: max(1, len(table) // _MEAN_SAMPLE_ROWS)]
    mean_weight = sample.float().mean(0).half().index_fill(0, channels, 0)
    outliers = functional.pad(table[:, channels], (0, 1), value=1)

    def read_rest(first: int, end: int) -> Tensor:
        return (table[first * PANEL : end * PANEL] - mean_weight).index_fill_(1, channels, 0)

    rest = plain_source(Affine(table))._replace(read_panels=read_rest)
    smoothing = _damp_strong_inputs(power.index_fill(0, channels, 0))
    low_bit = pack(arena, rest, format, smoothing)
    return Screen(
        channels,
        mean_weight.float(),
        outliers=pack(arena, plain_source(Affine(outliers)), FP16),
        low_bit=with_draft(arena, low_bit, rest, draft_format, smoothing),
    )
