"""LoRA: a frozen weight W is used as W + B A, and only the thin factors A and B are trained.

Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models", 2021. A factor is split across
ranks along the axis on which its weight is, and the other factor is whole on every rank.
"""

import torch
from torch import Tensor

from mpengine.kernels.interface import Affine, LowRank
from mpengine.model.config import ModelConfig, Shapes
from mpengine.model.shard import Shard

SCALE = 2.0  # of the update, which is PEFT's lora_alpha / r
_WHOLE = slice(None)


def lora_shapes(config: ModelConfig, rank: int) -> Shapes:
    """The factors of every projection in every layer."""
    hidden = config.hidden_size
    inner = config.intermediate_size
    # GPT-2 has one matrix for queries, keys and values. Other families have three, so three As.
    qkv_parts = 1 if config.rotary is None else 3
    qkv_outputs = (config.num_kv_heads, config.group_size + 2, config.head_size)
    factors: dict[str, list[tuple[int, ...]]] = {
        "qkv_proj": [(qkv_parts, rank, hidden), (*qkv_outputs, rank)],
        "out_proj": [(config.num_heads, config.head_size, rank), (hidden, rank)],
        "up_proj": [(rank, hidden), (inner, rank)],
        "down_proj": [(inner, rank), (hidden, rank)],
    }
    if config.gated_mlp:
        factors["gate_proj"] = factors["up_proj"]
    shapes: Shapes = {}
    for layer in range(config.num_layers):
        for projection, (a, b) in factors.items():
            shapes[f"{layer}.{projection}.lora_a"] = a
            shapes[f"{layer}.{projection}.lora_b"] = b
    return shapes


class LoraShard(Shard):
    """Gives each projection its update. Its reader returns this rank's slice of a factor."""

    def _factors(self, name: str) -> LowRank:
        a = self._read(f"{name}.lora_a", _WHOLE)
        return LowRank(a, SCALE * self._read(f"{name}.lora_b", _WHOLE))

    def qkv_proj(self, name: str) -> Affine:
        a, b = self._factors(name)
        if len(a) > 1:
            b = _one_block_for_each_role(b)
        return super().qkv_proj(name)._replace(update=LowRank(a.flatten(0, 1), self._own_heads(b)))

    def out_proj(self, name: str) -> Affine:
        a, b = self._factors(name)
        return super().out_proj(name)._replace(update=LowRank(a.flatten(0, 1).T, b))

    def up_proj(self, name: str) -> Affine:
        return super().up_proj(name)._replace(update=self._factors(name))

    def down_proj(self, name: str) -> Affine:
        a, b = self._factors(name)
        return super().down_proj(name)._replace(update=LowRank(a.T, b))


def _one_block_for_each_role(b: Tensor) -> Tensor:
    """Widen B from rank to 3 × rank, so that queries, keys and values each read their own A."""
    group_size = b.shape[1] - 2
    roles = torch.tensor([0] * group_size + [1, 2], device=b.device)
    reads = torch.eye(3, device=b.device)[roles]  # [group size + 2, 3]
    return (b[..., None, :] * reads[:, None, :, None]).flatten(-2)
