"""Weights in the kernels' layouts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mpengine.kernels.cpu.formats import (
    BF16,
    DEPTH,
    FP16,
    FP32,
    KEPT_CHANNELS,
    PANEL,
    STEP_BYTES,
    steps_for,
)
from mpengine.kernels.cpu.memory import Arena
from mpengine.kernels.cpu.quantize import quantize_weights
from mpengine.kernels.interface import Norm

DTYPES = {FP32: torch.float32, FP16: torch.float16, BF16: torch.bfloat16}
_CHUNK_WEIGHTS = 1 << 19  # rearranged at a time, so that temporaries stay in the cache


class Panels(NamedTuple):
    format: int
    weights: Tensor  # [panels, steps, bytes]
    bias: Tensor
    outputs: int
    inputs: int
    scales: Tensor  # of an integer format's columns
    balance: Tensor  # its inputs are multiplied by this, and its weights were divided
    draft: "Panels | None" = None  # the same in fewer bits


class Screen(NamedTuple):
    """table ≈ low-bit part + mean row, except in a few channels, which are kept whole.

    GPT-2's last hidden state has a few channels a hundred times the rest in size. Rounding their
    weights, or sharing an activation scale with them, is what ruins low-bit logits.
    """

    channels: Tensor
    mean: Tensor
    kept: Panels  # those channels, and a column of ones for the mean's term
    rest: Panels


@dataclass
class Table:
    exact: Tensor  # [ids, hidden], to be read a row at a time
    screen: Screen | None = None  # for a head, once some hidden states have been seen


def power_after(norm: Norm) -> Tensor:
    """A guess at each output's mean square. A few channels take most of a norm's unit variance."""
    return norm.gain.square() / 10 + norm.bias.square()


def pack(
    arena: Arena,
    weight: Tensor,
    bias: Tensor | None,
    format: int,
    draft: int | None = None,
    power: Tensor | None = None,
    adjust: Callable[[Tensor], Tensor] = lambda rows: rows,
) -> Panels:
    """`power` is each input's mean square, if known. Strong inputs get finer weights."""
    (outputs, inputs), depth = weight.shape, DEPTH[format]
    panels, steps = -(-outputs // PANEL), steps_for(format, inputs)
    packed = arena.zeros(panels, steps, STEP_BYTES[format], dtype=torch.uint8)
    scales, balance = arena.zeros(panels, PANEL), arena.zeros(steps * depth).fill_(1)
    if power is not None and power.any():
        balance[:inputs] = (power / power.mean() + 1) ** -0.5
    chunk = max(1, _CHUNK_WEIGHTS // (inputs * PANEL))
    for first in range(0, panels, chunk):
        target, part = (
            packed[first : first + chunk],
            weight[first * PANEL : (first + chunk) * PANEL],
        )
        part = adjust(part)
        if (missing := (0, steps * depth - inputs, 0, len(target) * PANEL - len(part))) != (0,) * 4:
            part = torch.nn.functional.pad(part, missing)
        part = part.unflatten(0, (-1, PANEL))
        if format in DTYPES:
            part = part.unflatten(2, (steps, depth)).transpose(1, 2)
            target.view(DTYPES[format]).unflatten(2, (PANEL, depth)).copy_(part)
        else:
            groups = torch.empty(len(target), steps * depth, PANEL).copy_(part.transpose(1, 2))
            quantize_weights(
                groups.numpy(), balance.numpy(), format, target.numpy(), scales[first:].numpy()
            )
    padded_bias = arena.zeros(panels * PANEL)
    if bias is not None:
        padded_bias[:outputs] = bias
    twin = (
        None
        if draft is None or draft == format
        else pack(arena, weight, bias, draft, None, power, adjust)
    )
    return Panels(format, packed, padded_bias, outputs, inputs, scales, balance, twin)


def make_screen(
    arena: Arena, table: Tensor, hidden: Tensor, format: int, draft: int | None
) -> Screen:
    power = hidden.square().mean(0)
    channels = power.topk(KEPT_CHANNELS).indices
    mean = table[:: max(1, len(table) // 4096)].float().mean(0).half().index_fill(0, channels, 0)
    kept = torch.nn.functional.pad(table[:, channels], (0, 1), value=1)
    rest = pack(
        arena, table, None, format, draft, power.index_fill(0, channels, 0),
        lambda rows: (rows - mean).index_fill_(1, channels, 0),
    )  # fmt: skip
    return Screen(channels, mean.float(), pack(arena, kept, None, FP16), rest)
