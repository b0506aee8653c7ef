"""A Hugging Face folder of any family, with or without an adapter, mapped to canonical weights."""

import re
from dataclasses import replace
from pathlib import Path

from mpengine.checkpoint.adapter import Adapter
from mpengine.checkpoint.architecture import find_family, read_config
from mpengine.checkpoint.blueprint import Blueprint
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
from mpengine.checkpoint.naming import arrangements, is_inputs_first, source_names
from mpengine.checkpoint.tensors import Tensors, refuse_unused, require, require_matrix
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
    return with_settings(folder, adapter, settings, config, weights)


def with_settings(
    folder: Path,
    adapter: Adapter | None,
    settings: Settings,
    config: ModelConfig,
    weights: dict[str, Weight],
) -> Checkpoint:
    """The weights with their small files. What an adapter brings comes before its base's."""
    own_folder = adapter.folder if adapter else folder
    tokenizer_folder = own_folder if has_vocabulary(own_folder) else folder
    generation_folder = own_folder if (own_folder / GENERATION_CONFIG).exists() else folder
    generation = Settings.read_if_present(generation_folder / GENERATION_CONFIG)
    end_ids = read_end_ids(settings, generation, find_family(settings))
    is_chat = has_chat_template(tokenizer_folder)
    return Checkpoint(
        folder=own_folder,
        tokenizer_folder=tokenizer_folder,
        blueprint=Blueprint(config, settings, generation.values, tokenizer_folder),
        weights=weights,
        end_ids=end_ids,
        generation=read_generation(settings, generation, config, end_ids, is_chat),
        layout=read_layout(own_folder, folder),
    )


def embedding_and_head(family: Family) -> tuple[str, str]:
    return family.weight_name("token_embedding"), family.weight_name("lm_head")


def _share_embedding(settings: Settings, family: Family, tensors: Tensors) -> bool:
    """Give a tied model's matrix both of its names, since its files may keep either one.

    Returns whether the model is tied.
    """
    if not settings.flag(*family.flags["tied_head"]):
        return False
    names = embedding_and_head(family)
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
    tied_names = embedding_and_head(family) if is_tied else ()
    for name, tensor in adapter.base_tensors.items():
        tensors.update(dict.fromkeys(tied_names if name in tied_names else [name], tensor))
    tensors.update(adapter.trained_tensors)
    replaced = [name for name in tied_names if name in adapter.trained_tensors]
    if len(replaced) == 1 and not adapter.has_trained_copies:
        tensors.update(dict.fromkeys(tied_names, tensors[replaced[0]]))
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
    require(tensors, source_names(last_norm, family)[0], folder)

    if not family.is_rotary:
        positions = require_matrix(tensors, family.weight_name("position_embedding"), folder)
        config = replace(config, max_positions=positions.shape[0])
    return replace(config, tied_head=is_tied)


def _map_weights(
    folder: Path, config: ModelConfig, family: Family, tensors: Tensors, adapter: Adapter | None
) -> dict[str, Weight]:
    names = {name: WeightName.parse(name) for name in config.weight_shapes()}
    used = {source for name in names.values() for source in source_names(name, family)}
    used.add(family.weight_name("lm_head"))  # a tied head has no canonical weight of its own
    _refuse_unknown_tensors(tensors, adapter, used, folder)
    weights = {}
    for canonical, name in names.items():
        pieces = []
        sources = source_names(name, family)
        inputs_first = is_inputs_first(name, family)
        for source, arrangement in zip(sources, arrangements(name, config, family), strict=True):
            tensor = require(tensors, source, folder)
            update = None
            if adapter:
                update = adapter.update_for(source, tensor.shape, inputs_first, tensor)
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
