"""A Hugging Face folder of any family, with or without an adapter, mapped to canonical weights."""

import re
from dataclasses import replace
from pathlib import Path

from mpengine.checkpoint.adapter import Adapter
from mpengine.checkpoint.architecture import find_family, read_config
from mpengine.checkpoint.families import Family
from mpengine.checkpoint.files import (
    CONFIG,
    GENERATION_CONFIG,
    MODEL_WEIGHTS,
    first_present,
    has_vocabulary,
    read_tensors,
    refuse_gguf,
)
from mpengine.checkpoint.generation import has_chat_template, read_end_ids, read_generation
from mpengine.checkpoint.jsonfile import Settings
from mpengine.checkpoint.layout import read_layout
from mpengine.checkpoint.tensors import (
    Arrangement,
    Tensors,
    refuse_unused,
    require,
    require_matrix,
)
from mpengine.checkpoint.weights import Checkpoint, Piece, Weight, WeightName
from mpengine.errors import InputError
from mpengine.model.config import ModelConfig

# Constants that older versions of transformers saved with the weights.
_BUFFERS = re.compile(r"(.*\.)?(attn\.bias|attn\.masked_bias|rotary_emb\.inv_freq|position_ids)")
# Heads for other tasks, which take no part in predicting tokens.
_EXTRA_HEADS = re.compile(
    r"(multiple_choice_head|score|classifier|qa_outputs|v_head|value_head)\..+"
)


def open_folder(folder: Path, adapter: Adapter | None = None) -> Checkpoint:
    if first_present(folder, MODEL_WEIGHTS) is None:
        refuse_gguf(str(folder), [path.name for path in folder.iterdir()])
    if not (folder / CONFIG).exists():
        raise InputError(f"{folder} is not a model: it has no {CONFIG} and no Megatron checkpoint")
    settings = Settings.read(folder / CONFIG)
    family = find_family(settings)
    tensors = read_tensors(folder, MODEL_WEIGHTS)
    is_tied = _share_embedding(settings, family, tensors)
    if adapter:
        is_tied = _replace_tensors(adapter, family, tensors, is_tied)
    config = _fit_config(settings, family, tensors, is_tied)
    weights = _map_weights(folder, config, family, tensors, adapter)

    # What an adapter brings of its own comes before its base's.
    own_folder = adapter.folder if adapter else folder
    tokenizer_folder = own_folder if has_vocabulary(own_folder) else folder
    generation_folder = own_folder if (own_folder / GENERATION_CONFIG).exists() else folder
    generation = Settings.read_if_present(generation_folder / GENERATION_CONFIG)
    end_ids = read_end_ids(settings, generation, family)
    is_chat = has_chat_template(tokenizer_folder)
    return Checkpoint(
        folder=own_folder,
        tokenizer_folder=tokenizer_folder,
        config=config,
        weights=weights,
        end_ids=end_ids,
        generation=read_generation(settings, generation, config, end_ids, is_chat),
        layout=read_layout(own_folder, folder),
    )


def _embedding_and_head(family: Family) -> tuple[str, str]:
    return family.weight_name("token_embedding"), family.weight_name("lm_head")


def _share_embedding(settings: Settings, family: Family, tensors: Tensors) -> bool:
    """Give a tied model's matrix both of its names, since its files may keep either one.

    Returns whether the model is tied.
    """
    if not settings.flag(*family.flags["tied_head"]):
        return False
    names = _embedding_and_head(family)
    folder = settings.path.parent
    stored = [require_matrix(tensors, name, folder) for name in names if name in tensors]
    # Two different matrices mean that the config is wrong, which is also transformers' view.
    if not stored or not stored[0].has_values_of(stored[-1]):
        return False
    tensors.update(dict.fromkeys(names, stored[0]))
    return True


def _replace_tensors(adapter: Adapter, family: Family, tensors: Tensors, is_tied: bool) -> bool:
    """Put the adapter's whole tensors in place of the base's. True if the head is still tied.

    As in PEFT, an update or a trained copy changes only its own side of a tied matrix.
    """
    tied_names = _embedding_and_head(family) if is_tied else ()
    for name, tensor in adapter.base_tensors.items():
        tensors.update(dict.fromkeys(tied_names if name in tied_names else [name], tensor))
    tensors.update(adapter.trained_tensors)
    if not tied_names or adapter.factors.keys() & tied_names:
        return False
    embedding, head = (require_matrix(tensors, name, adapter.folder) for name in tied_names)
    return embedding.has_values_of(head)


def _fit_config(settings: Settings, family: Family, tensors: Tensors, is_tied: bool) -> ModelConfig:
    """The embeddings' sizes come from the tensors, since resizing one leaves the config behind."""
    folder = settings.path.parent
    embedding = require_matrix(tensors, family.weight_name("token_embedding"), folder)
    config = read_config(settings, family, vocab_size=embedding.shape[0])
    # Before anything is built for each layer, in case their number is absurd.
    last_norm = WeightName(str(config.num_layers - 1), "attention_norm", "weight")
    require(tensors, _source_names(last_norm, family)[0], folder)

    if not family.is_rotary:
        positions = require_matrix(tensors, family.weight_name("position_embedding"), folder)
        config = replace(config, max_positions=positions.shape[0])
    return replace(config, tied_head=is_tied)


def _source_names(name: WeightName, family: Family) -> list[str]:
    return [name.spell(family.layers, module) for module in family.modules[name.module]]


def _map_weights(
    folder: Path, config: ModelConfig, family: Family, tensors: Tensors, adapter: Adapter | None
) -> dict[str, Weight]:
    names = {name: WeightName.parse(name) for name in config.weight_shapes()}
    used = {source for name in names.values() for source in _source_names(name, family)}
    used.add(family.weight_name("lm_head"))  # a tied head has no canonical weight of its own
    _refuse_unknown_tensors(tensors, adapter, used, folder)
    weights = {}
    for canonical, name in names.items():
        pieces = []
        sources = _source_names(name, family)
        for source, arrangement in zip(sources, _arrangements(name, config, family), strict=True):
            tensor = require(tensors, source, folder)
            update = None
            if adapter:
                update = adapter.update_for(source, tensor, _is_inputs_first(name, family))
            pieces.append(Piece(tensor, arrangement, update))
        weights[canonical] = Weight(pieces, axis=1 if len(pieces) > 1 else 0)
    return weights


def _refuse_unknown_tensors(
    tensors: Tensors, adapter: Adapter | None, used: set[str], folder: Path
) -> None:
    candidates = list(tensors.items())
    if adapter:
        for name, factors in adapter.factors.items():
            candidates += [(name, tensor) for tensor in factors.values()]
    unused = [
        tensor
        for name, tensor in candidates
        if not (name in used or _BUFFERS.fullmatch(name) or _EXTRA_HEADS.fullmatch(name))
    ]
    refuse_unused(unused, f"the model that {folder / CONFIG} describes")


def _is_inputs_first(name: WeightName, family: Family) -> bool:
    """Whether a matrix is stored as [inputs, outputs]. An embedding's inputs are its ids."""
    return name.module.endswith("_embedding") or (family.inputs_first and name.layer is not None)


def _arrangements(name: WeightName, config: ModelConfig, family: Family) -> list[Arrangement]:
    """One for each of the stored tensors that make up a canonical weight."""
    # A canonical matrix starts with the axis that ranks split, which the file may have second.
    is_layer_matrix = name.module.endswith("_proj") and name.parameter == "weight"
    transposed = is_layer_matrix and family.inputs_first != name.is_row_parallel
    head_size = config.head_size
    if name.module == "out_proj" and is_layer_matrix:
        return [Arrangement(transposed, split=(config.num_heads, head_size))]
    if name.module != "qkv_proj":
        return [Arrangement(transposed)]
    if len(family.modules["qkv_proj"]) == 1:  # all queries, then all keys, then all values
        return [Arrangement(transposed, split=(3, config.num_heads, head_size), order=(1, 0, 2))]
    queries = Arrangement(transposed, split=(config.num_kv_heads, config.group_size, head_size))
    keys_or_values = Arrangement(transposed, split=(config.num_kv_heads, 1, head_size))
    return [queries, keys_or_values, keys_or_values]
