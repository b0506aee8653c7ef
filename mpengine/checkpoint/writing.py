"""Canonical weights written as a Hugging Face model, and LoRA factors as a PEFT adapter."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save_file
from torch import Tensor

from mpengine.checkpoint.adapter import PEFT_PREFIX
from mpengine.checkpoint.architecture import config_values
from mpengine.checkpoint.base_record import BaseRecord
from mpengine.checkpoint.blueprint import Blueprint
from mpengine.checkpoint.families import Family
from mpengine.checkpoint.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, CONFIG, MODEL_WEIGHTS
from mpengine.checkpoint.jsonfile import write_json
from mpengine.checkpoint.naming import saved_names, separate
from mpengine.checkpoint.weights import Checkpoint, WeightName
from mpengine.model.config import ModelConfig

# Gives a whole tensor by its canonical name. It is called once for each, in the model's order.
type ReadTensor = Callable[[str], Tensor]

_SHARD_BYTES = 2 << 30  # a shard is held in memory until it is written
# Keys of the base's config that name its path, its code, or the program that wrote it.
_STALE_KEYS = ("_name_or_path", "name_or_path", "auto_map", "transformers_version")


class Lora(NamedTuple):
    """The update to each of the layers' matrices is alpha / rank × B A."""

    rank: int
    alpha: float
    has_embeddings: bool = False  # the embedding, and an untied head, were trained whole too


def write_config(
    folder: Path, blueprint: Blueprint, dtype: torch.dtype, token_ids: dict[str, Any]
) -> None:
    values = config_values(blueprint.config, blueprint.settings)
    values = {key: value for key, value in values.items() if key not in _STALE_KEYS}
    values["architectures"] = [blueprint.family.architecture]
    # transformers 4 reads the second key, and transformers 5 the first.
    values["dtype"] = values["torch_dtype"] = str(dtype).removeprefix("torch.")
    write_json(folder / CONFIG, values | token_ids)


def write_weights(folder: Path, blueprint: Blueprint, read: ReadTensor, dtype: torch.dtype) -> None:
    """As one file, or as shards with their index."""
    config = blueprint.config
    family = blueprint.family
    single_file, index_file = MODEL_WEIGHTS[:2]
    shards = _plan_shards(config, dtype)
    weight_map: dict[str, str] = {}
    for number, canonical_names in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors" if shards[1:] else single_file
        tensors = {}
        for canonical in canonical_names:
            name = WeightName.parse(canonical)
            parts = separate(read(canonical), name, config, family)
            for saved, (part, arrangement) in zip(saved_names(name, family), parts, strict=True):
                tensors[saved] = _stored(arrangement.undo(part), dtype)
        _save(folder / file, tensors)
        weight_map |= dict.fromkeys(tensors, file)
    if len(shards) > 1:
        metadata = {"total_size": config.weight_count * dtype.itemsize}
        write_json(folder / index_file, {"metadata": metadata, "weight_map": weight_map})


def write_adapter(
    folder: Path, base: Checkpoint, lora: Lora, read: ReadTensor, dtype: torch.dtype
) -> None:
    """`read` gives the factors `{layer}.{projection}.lora_a` and `.lora_b`, shaped as follows.

    | Projection         | lora_a                    | lora_b                                   |
    |--------------------|---------------------------|------------------------------------------|
    | qkv_proj           | [stored parts, r, hidden] | [kv heads, group size + 2, head size, r] |
    | up_proj, gate_proj | [r, hidden]               | [intermediate, r]                        |
    | out_proj           | [heads, head size, r]     | [hidden, r]                              |
    | down_proj          | [intermediate, r]         | [hidden, r]                              |
    """
    family = base.blueprint.family
    names = map(WeightName.parse, base.config.weight_shapes())
    matrices = [name for name in names if name.is_layer_matrix]
    tensors: dict[str, Tensor] = {}
    for name in matrices:
        tensors |= _peft_factors(name, base.config, family, read)
    if lora.has_embeddings:
        tensors |= _embeddings(base.config, family, read)
    stored = {PEFT_PREFIX + name: _stored(tensor, dtype) for name, tensor in tensors.items()}
    _save(folder / ADAPTER_WEIGHTS[0], stored)

    modules = {module for name in matrices for module in family.modules[name.module]}
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base.hub_name or str(base.folder),
        "revision": base.pinned_options.get("revision"),
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "target_modules": sorted(modules),
        "fan_in_fan_out": family.inputs_first,
        "inference_mode": True,
    }
    write_json(folder / ADAPTER_CONFIG, settings)
    BaseRecord.of(base).write(folder)


def _peft_factors(
    name: WeightName, config: ModelConfig, family: Family, read: ReadTensor
) -> dict[str, Tensor]:
    """A as [r, inputs] and B as [outputs, r], for each stored matrix of a canonical one."""
    a = read(f"{name.layer}.{name.module}.lora_a")
    b = read(f"{name.layer}.{name.module}.lora_b")
    if name.is_row_parallel:
        pairs = [(a.flatten(0, -2).T, b)]
    else:
        each_a = a if name.module == "qkv_proj" else [a]
        each_b = [layout.join_rows(part) for part, layout in separate(b, name, config, family)]
        pairs = list(zip(each_a, each_b, strict=True))
    factors = {}
    for saved, (one_a, one_b) in zip(saved_names(name, family), pairs, strict=True):
        module = saved.removesuffix(".weight")
        factors[f"{module}.lora_A.weight"] = one_a
        factors[f"{module}.lora_B.weight"] = one_b
    return factors


def _embeddings(config: ModelConfig, family: Family, read: ReadTensor) -> dict[str, Tensor]:
    """PEFT loads these into the base's own modules, so a tied head follows the embedding."""
    modules = ["token_embedding"] if config.tied_head else ["token_embedding", "lm_head"]
    return {
        saved_names(WeightName(None, module, "weight"), family)[0]: read(f"{module}.weight")
        for module in modules
    }


def _plan_shards(config: ModelConfig, dtype: torch.dtype) -> list[list[str]]:
    """The canonical names in each shard. A weight that is larger than a shard has its own."""
    shards: list[list[str]] = []
    room = 0
    for name, shape in config.weight_shapes().items():
        size = math.prod(shape) * dtype.itemsize
        if size > room:
            shards.append([])
            room = _SHARD_BYTES
        shards[-1].append(name)
        room -= size
    return shards


def _stored(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A copy, since safetensors refuses tensors that share memory."""
    return tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)


def _save(path: Path, tensors: dict[str, Tensor]) -> None:
    path.touch()
    usual_mode = path.stat().st_mode
    save_file(tensors, path, metadata={"format": "pt"})
    path.chmod(usual_mode)  # the library leaves a file that only its owner can read
