"""One rank's slices of the model's weights."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mpengine.kernels.interface import Affine, Heads, Norm, NormKind
from mpengine.model.config import ModelConfig
from mpengine.mpu.group import ModelParallelGroup, partition

# Reads part of the first axis of one of `ModelConfig.weight_shapes`.
type ReadWeight = Callable[[str, slice], Tensor]
# `Affine.input_power` of the unsplit model's matrices, by names such as 3.down_proj. May be empty.
type InputPowers = dict[str, NDArray[np.float32]]

_WHOLE = slice(None)


def heads_of_rank(config: ModelConfig, rank: int, size: int) -> Heads:
    """Ranks split the query heads. A key-value head is repeated on all that share its group."""
    queries = partition(config.num_heads, rank, size)
    first_kv_head, skipped = divmod(queries.start, config.group_size)
    last_kv_head = (queries.stop - 1) // config.group_size
    return Heads(
        queries=queries.stop - queries.start,
        key_values=last_kv_head + 1 - first_kv_head,
        size=config.head_size,
        group_size=config.group_size,
        skipped=skipped,
    )


class Shard:
    """Reads each weight when it is asked for, in the shape that its layer takes."""

    def __init__(
        self,
        group: ModelParallelGroup,
        config: ModelConfig,
        read: ReadWeight,
        input_powers: InputPowers,
    ) -> None:
        self._read = read
        self._input_powers = input_powers
        self._config = config
        self._device = group.ops.device
        self._names = config.weight_shapes().keys()
        self._queries = group.partition(config.num_heads)
        self._intermediate = group.partition(config.intermediate_size)
        self.vocab = group.partition(config.vocab_size)
        self.heads = heads_of_rank(config, group.rank, group.size)

    def _bias(self, name: str, part: slice = _WHOLE) -> Tensor | None:
        return self._read(f"{name}.bias", part) if f"{name}.bias" in self._names else None

    def _power(self, name: str, inputs: slice = _WHOLE) -> Tensor | None:
        power = self._input_powers.get(name)
        return None if power is None else torch.from_numpy(power[inputs])

    def vocab_table(self, name: str) -> Tensor:
        return self._read(f"{name}.weight", self.vocab)

    def whole_table(self, name: str) -> Tensor:
        return self._read(f"{name}.weight", _WHOLE)

    def norm(self, name: str, kind: NormKind) -> Norm:
        def own_copy(x: Tensor) -> Tensor:
            return x.to(self._device, torch.float32, copy=True).contiguous()

        gain = own_copy(self._read(f"{name}.weight", _WHOLE))
        bias = self._bias(name)
        return Norm(gain, None if bias is None else own_copy(bias), self._config.norm_epsilon, kind)

    def qkv_proj(self, name: str) -> Affine:
        first_kv_head = self._queries.start // self._config.group_size
        kv_heads = slice(first_kv_head, first_kv_head + self.heads.key_values)
        weight = self._own_heads(self._read(f"{name}.weight", kv_heads))
        bias = self._bias(name, kv_heads)
        return Affine(weight, None if bias is None else self._own_heads(bias), self._power(name))

    def _own_heads(self, groups: Tensor) -> Tensor:
        """Flatten [kv heads, group size + 2, head size, ...], less other ranks' queries."""
        heads = self.heads
        by_head = groups.flatten(0, 1)[heads.skipped :]
        # The last group's spare queries lie between ours and its key and value.
        spare = heads.key_values * heads.group_size - heads.skipped - heads.queries
        if spare:
            by_head = torch.cat([by_head[: -spare - 2], by_head[-2:]])
        return by_head.flatten(0, 1)

    def out_proj(self, name: str) -> Affine:
        weight = self._read(f"{name}.weight", self._queries).flatten(0, 1)
        inputs = slice(self._queries.start * self.heads.size, self._queries.stop * self.heads.size)
        return Affine(weight.T, self._bias(name), self._power(name, inputs))

    def up_proj(self, name: str) -> Affine:
        """Or gate_proj."""
        weight = self._read(f"{name}.weight", self._intermediate)
        return Affine(weight, self._bias(name, self._intermediate), self._power(name))

    def down_proj(self, name: str) -> Affine:
        weight = self._read(f"{name}.weight", self._intermediate)
        return Affine(weight.T, self._bias(name), self._power(name, self._intermediate))
