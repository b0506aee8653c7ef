"""The values of weights that no checkpoint has. They depend on the seed, and not on the ranks."""

import math
import zlib

import torch
from torch import Tensor

from mpengine.checkpoint.weights import WeightName
from mpengine.model.config import ModelConfig


def random_weight(
    name: str, shape: tuple[int, ...], config: ModelConfig, deviation: float, seed: int
) -> Tensor:
    weight = WeightName.parse(name)
    if weight.parameter in ("bias", "lora_b"):
        return torch.zeros(shape)
    if weight.module.endswith("_norm"):
        return torch.ones(shape)

    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
    is_row_parallel = weight.module in ("out_proj", "down_proj")
    if weight.parameter == "lora_a":  # as PEFT starts it
        inputs = math.prod(shape[:-1]) if is_row_parallel else shape[-1]
        bound = 1 / math.sqrt(inputs)
        return torch.empty(shape).uniform_(-bound, bound, generator=generator)
    # The two branches of every layer add up in the residual stream.
    if is_row_parallel:
        deviation /= math.sqrt(2 * config.num_layers)
    return torch.empty(shape).normal_(0, deviation, generator=generator)
