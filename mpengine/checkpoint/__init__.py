"""Each checkpoint layout, mapped to one naming and read a slice at a time. No file can run code."""

from pathlib import Path

from mpengine.checkpoint import huggingface, megatron
from mpengine.checkpoint.adapted import open_adapter
from mpengine.checkpoint.adapter import Adapter
from mpengine.checkpoint.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, first_present
from mpengine.checkpoint.locate import BUNDLED, is_local, locate_model
from mpengine.checkpoint.weights import Checkpoint
from mpengine.errors import InputError
from mpengine.options import EngineOptions


def open_checkpoint(options: EngineOptions) -> Checkpoint:
    """Find a model, and check its tensors' names and shapes without reading their values."""
    name = options.model or str(BUNDLED)
    try:
        is_on_hub = not is_local(name)
        if options.revision and not is_on_hub:
            raise InputError(f"revision is for a model on the hub, but {name} is on this machine")
        folder = locate_model(name, options.revision, needs_vocabulary=not options.tokenizer)
        checkpoint = _open_folder(folder, options)
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"cannot read {error.filename or name}: {reason}") from None
    if is_on_hub:
        checkpoint.pinned_options["revision"] = folder.name
        checkpoint.hub_name = name.partition("@")[0]
    heads = checkpoint.config.num_heads
    if options.num_attention_heads not in (None, heads):
        raise InputError(
            f"num_attention_heads is {options.num_attention_heads}, but {folder} has {heads}"
        )
    return checkpoint


def _open_folder(folder: Path, options: EngineOptions) -> Checkpoint:
    if (folder / ADAPTER_CONFIG).exists():
        return open_adapter(Adapter(folder), options)
    adapter_weights = first_present(folder, ADAPTER_WEIGHTS)
    if adapter_weights:
        raise InputError(f"{adapter_weights} is an adapter, but its {ADAPTER_CONFIG} is missing")
    if options.base_model:
        raise InputError(f"base_model is for an adapter, but {folder} has no {ADAPTER_CONFIG}")
    if megatron.holds_checkpoint(folder):
        return megatron.open_folder(folder, options.num_attention_heads)
    return huggingface.open_folder(folder)
