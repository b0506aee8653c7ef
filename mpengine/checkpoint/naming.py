"""Where a canonical weight lies in a family's files. Reading and writing both go by this."""

from torch import Tensor

from mpengine.checkpoint.families import Family
from mpengine.checkpoint.tensors import Arrangement
from mpengine.checkpoint.weights import WeightName
from mpengine.model.config import ModelConfig


def source_names(name: WeightName, family: Family) -> list[str]:
    """The stored tensors that make up a canonical weight, without their class's prefix."""
    return [name.spell(family.layers, module) for module in family.modules[name.module]]


def saved_names(name: WeightName, family: Family) -> list[str]:
    """The same tensors as transformers saves them. Only the head is outside the model's body."""
    prefix = "" if name.module == "lm_head" else f"{family.body}."
    return [prefix + source for source in source_names(name, family)]


def is_inputs_first(name: WeightName, family: Family) -> bool:
    """Whether a matrix is stored as [inputs, outputs]. An embedding's inputs are its ids."""
    return name.module.endswith("_embedding") or (family.inputs_first and name.layer is not None)


def arrangements(name: WeightName, config: ModelConfig, family: Family) -> list[Arrangement]:
    """One for each of the stored tensors that make up a canonical weight."""
    # A canonical matrix starts with the axis that ranks split, which the file may have second.
    transposed = name.is_layer_matrix and family.inputs_first != name.is_row_parallel
    head_size = config.head_size
    if name.module == "out_proj" and name.is_layer_matrix:
        return [Arrangement(transposed, split=(config.num_heads, head_size))]
    if name.module != "qkv_proj":
        return [Arrangement(transposed)]
    if len(family.modules["qkv_proj"]) == 1:  # all queries, then all keys, then all values
        return [Arrangement(transposed, split=(3, config.num_heads, head_size), order=(1, 0, 2))]
    queries = Arrangement(transposed, split=(config.num_kv_heads, config.group_size, head_size))
    keys_or_values = Arrangement(transposed, split=(config.num_kv_heads, 1, head_size))
    return [queries, keys_or_values, keys_or_values]


def separate(
    tensor: Tensor, name: WeightName, config: ModelConfig, family: Family
) -> list[tuple[Tensor, Arrangement]]:
    """The part of a canonical tensor that each stored tensor holds, with its arrangement."""
    layouts = arrangements(name, config, family)
    parts = tensor.split([config.group_size, 1, 1], dim=1) if len(layouts) > 1 else [tensor]
    return list(zip(parts, layouts, strict=True))
