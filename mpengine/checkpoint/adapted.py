"""An adapter with its base: finding that base, checking it, and joining the two."""

import logging
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from mpengine.checkpoint import huggingface, megatron
from mpengine.checkpoint.adapter import Adapter
from mpengine.checkpoint.base_record import BaseRecord
from mpengine.checkpoint.families import GPT2
from mpengine.checkpoint.files import (
    ADAPTER_CONFIG,
    CONFIG,
    MODEL_WEIGHTS,
    first_present,
    has_vocabulary,
)
from mpengine.checkpoint.locate import BUNDLED, is_local, locate_model, name_at_commit
from mpengine.checkpoint.naming import arrangements, source_names
from mpengine.checkpoint.tensors import refuse_unused, require_matrix
from mpengine.checkpoint.weights import Checkpoint, Piece, Weight, WeightName
from mpengine.errors import InputError
from mpengine.options import EngineOptions

_log = logging.getLogger(__name__)


def open_adapter(adapter: Adapter, options: EngineOptions) -> Checkpoint:
    """The base is `base_model`, or else the model beside the adapter, or else the one it names."""
    record = BaseRecord.read(adapter.folder)
    if not options.base_model and _holds_model(adapter.folder):
        _check_not_merged(adapter, record)
        return huggingface.open_folder(adapter.folder, adapter)
    name, folder = _locate_base(adapter, record, options)
    if megatron.holds_checkpoint(folder):
        heads = options.num_attention_heads or (record.num_attention_heads if record else None)
        base = megatron.open_folder(folder, heads)
        _check_base(base, adapter, record, options)
        return _adapt_megatron(base, adapter)

    if not (folder / CONFIG).exists():
        is_adapter = (folder / ADAPTER_CONFIG).exists()
        problem = "is itself an adapter" if is_adapter else f"has no {CONFIG}"
        raise InputError(f"the adapter's base {folder} {problem}: set --base-model")
    if record:
        _check_base(huggingface.open_folder(folder), adapter, record, options)
    checkpoint = huggingface.open_folder(folder, adapter)
    if not is_local(name):
        checkpoint.pinned_options["base_model"] = name_at_commit(name, folder)
    return checkpoint


def _holds_model(folder: Path) -> bool:
    return (folder / CONFIG).exists() and first_present(folder, MODEL_WEIGHTS) is not None


def _check_not_merged(adapter: Adapter, record: BaseRecord | None) -> None:
    """The model beside an adapter may hold its update already. Only a record can tell."""
    advice = "if that is already merged, move the adapter's files out"
    if record is None:
        _log.warning("adding the adapter in %s to the model beside it: %s", adapter.folder, advice)
    elif record.fingerprint != huggingface.open_folder(adapter.folder).fingerprint:
        raise InputError(
            f"the adapter in {adapter.folder} was not trained on the model beside it: "
            f"{advice}, or else set --base-model"
        )


def _locate_base(
    adapter: Adapter, record: BaseRecord | None, options: EngineOptions
) -> tuple[str, Path]:
    """The base's name, and its folder."""
    needs_vocabulary = not (options.tokenizer or has_vocabulary(adapter.folder))
    if options.base_model:
        name = options.base_model
        return name, locate_model(name, needs_vocabulary=needs_vocabulary)
    name = adapter.settings.text("base_model_name_or_path", "")
    if record:
        name = str(BUNDLED) if record.is_bundled else _after_a_move(name, adapter.folder)
    if not name:
        raise InputError(f"{adapter.settings.path} names no base model: set --base-model")
    try:
        return name, locate_model(name, adapter.settings.text("revision", ""), needs_vocabulary)
    except InputError as error:
        raise InputError(
            f"the adapter's base cannot be used (--base-model can name another): {error}"
        ) from None


def _after_a_move(name: str, adapter_folder: Path) -> str:
    """A base's folder that is gone may have been moved with the adapter, and lie next to it."""
    path = PureWindowsPath(name)  # which reads the paths of either system
    sibling = adapter_folder.parent / path.name
    was_moved = bool(path.root) and not is_local(name) and sibling.is_dir()
    return str(sibling) if was_moved else name


def _check_base(
    base: Checkpoint, adapter: Adapter, record: BaseRecord | None, options: EngineOptions
) -> None:
    """Other weights are refused, unless the user chose them: they may differ only in dtype."""
    if record is None or record.fingerprint == base.fingerprint:
        return
    name = "the bundled model of this version" if base.is_bundled else base.folder
    problem = f"the adapter in {adapter.folder} was trained on other weights than those of {name}"
    if not options.base_model:
        raise InputError(f"{problem}: train it again, or set --base-model")
    _log.warning("%s", problem)


def _adapt_megatron(base: Checkpoint, adapter: Adapter) -> Checkpoint:
    """The adapter's tensors are named for the GPT-2 that the checkpoint would be exported as."""
    if adapter.has_trained_copies:
        raise InputError(f"{adapter.folder} has modules_to_save, and needs a Hugging Face base")
    whole = adapter.base_tensors | adapter.trained_tensors
    factors = dict(adapter.factors)
    config = base.config
    embedding_name, head_name = huggingface.embedding_and_head(GPT2)
    if embedding_name in whole:
        embedding = require_matrix(whole, embedding_name, adapter.folder)
        config = replace(config, vocab_size=embedding.shape[0])
        if config.tied_head and embedding.has_values_of(whole.get(head_name, embedding)):
            whole.pop(head_name, None)

    weights = {}
    for canonical, shape in config.weight_shapes().items():
        name = WeightName.parse(canonical)
        (source,) = source_names(name, GPT2)
        (arrangement,) = arrangements(name, config, GPT2)
        weight = base.weights[canonical]
        if source in whole:
            weight = Weight([Piece(whole.pop(source), arrangement)])
        if name.is_layer_matrix and source in factors:
            del factors[source]
            update = adapter.update_for(source, arrangement.stored_shape(shape), GPT2.inputs_first)
            weight = weight._replace(update=update, update_arrangement=arrangement)
        weights[canonical] = weight
    left_over = [*whole.values(), *(one for pair in factors.values() for one in pair.values())]
    refuse_unused(left_over, "an adapter on a Megatron checkpoint")
    return huggingface.with_settings(base.folder, adapter, base.blueprint.settings, config, weights)
