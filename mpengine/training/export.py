"""What training leaves for others to read: a Hugging Face folder, or a PEFT adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from mpengine.checkpoint.blueprint import Blueprint
from mpengine.checkpoint.files import GENERATION_CONFIG
from mpengine.checkpoint.jsonfile import write_json
from mpengine.checkpoint.layout import DataLayout, write_layout
from mpengine.checkpoint.weights import Checkpoint
from mpengine.checkpoint.writing import (
    Lora,
    ReadTensor,
    write_adapter,
    write_config,
    write_weights,
)
from mpengine.errors import InputError
from mpengine.text.saving import save_tokenizer
from mpengine.text.tokenizer import Tokenizer
from mpengine.training.export_card import ModelFacts, write_card


def export_model(
    folder: Path,
    blueprint: Blueprint,
    read: ReadTensor,
    *,
    tokenizer: Tokenizer,
    layout: DataLayout | None,
    facts: ModelFacts,
    dtype: torch.dtype,
) -> None:
    """`blueprint.config` is that of the trained weights, whose vocabulary may have grown."""
    with _writing(folder):
        write_weights(folder, blueprint, read, dtype)
        write_config(folder, blueprint, dtype, _token_ids(blueprint, tokenizer))
        _write_text_settings(folder, blueprint, tokenizer, layout)
        write_card(folder, facts, layout, lora_rank=None)


def export_adapter(
    folder: Path,
    base: Checkpoint,
    lora: Lora,
    read: ReadTensor,
    *,
    tokenizer: Tokenizer,
    layout: DataLayout | None,
    facts: ModelFacts,
    dtype: torch.dtype,
) -> None:
    """`write_adapter` says what `read` must give."""
    check_adapter_base(base)
    with _writing(folder):
        write_adapter(folder, base, lora, read, dtype)
        _write_text_settings(folder, base.blueprint, tokenizer, layout)
        write_card(folder, facts, layout, lora.rank)


def check_adapter_base(base: Checkpoint) -> None:
    """PEFT loads one adapter on one whole model, so it would leave out the adapter in between."""
    if base.is_adapter:
        raise InputError(
            f"{base.hub_name or base.folder} is an adapter, and so cannot be the base of another: "
            "train it whole, without --lora-rank, or give its base as --model"
        )


def _write_text_settings(
    folder: Path, blueprint: Blueprint, tokenizer: Tokenizer, layout: DataLayout | None
) -> None:
    save_tokenizer(tokenizer, folder)
    # transformers would take a config that it had made itself from config.json as out of date.
    kept = {
        key: value for key, value in blueprint.generation.items() if key != "_from_model_config"
    }
    write_json(folder / GENERATION_CONFIG, kept | _token_ids(blueprint, tokenizer))
    if layout:
        write_layout(folder, layout)


def _token_ids(blueprint: Blueprint, tokenizer: Tokenizer) -> dict[str, Any]:
    """As the model was trained. Many bases' configs name ids that their vocabulary lacks."""

    def declared(key: str) -> int | None:
        token = blueprint.generation.get(key, blueprint.settings.get(key))
        return token if isinstance(token, int) and 0 <= token < tokenizer.size else None

    end_ids = sorted(tokenizer.end_ids)
    return {
        "bos_token_id": tokenizer.start_ids[0] if tokenizer.start_ids else declared("bos_token_id"),
        "eos_token_id": end_ids if len(end_ids) > 1 else min(end_ids, default=None),
        "pad_token_id": declared("pad_token_id"),
    }


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot write the model in {folder}: {reason}") from None
