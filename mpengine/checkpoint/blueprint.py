"""A model without its weights: what training starts from, and what it passes on to its output."""

from pathlib import Path
from typing import Any, NamedTuple

from mpengine.checkpoint.architecture import find_family, read_config
from mpengine.checkpoint.families import Family
from mpengine.checkpoint.files import CONFIG, GENERATION_CONFIG, has_vocabulary
from mpengine.checkpoint.jsonfile import Settings
from mpengine.errors import InputError
from mpengine.model.config import ModelConfig

_INITIALIZER_RANGE = 0.02  # transformers' default in every family


class Dropout(NamedTuple):
    """The rates that the model's config asks for in training."""

    embedding: float = 0.0
    attention: float = 0.0  # of the attention weights
    residual: float = 0.0  # of each block's output, before it is added


class Blueprint(NamedTuple):
    config: ModelConfig
    settings: Settings  # config.json
    generation: dict[str, Any]  # generation_config.json
    tokenizer_folder: Path | None  # if there is a vocabulary beside the config

    @property
    def family(self) -> Family:
        return find_family(self.settings)

    @property
    def dropout(self) -> Dropout:
        keys = self.family.dropout
        return Dropout(**{place: self.settings.rate(*key) for place, key in keys.items()})

    @property
    def initializer_range(self) -> float:
        """The standard deviation of random weights."""
        return self.settings.number("initializer_range", _INITIALIZER_RANGE)


def open_blueprint(path: str | Path) -> Blueprint:
    """From a config file of any name, or a folder with a config.json. No weights are needed.

    If the config gives no `vocab_size`, it is 1 here, for the caller to replace with a tokenizer's.
    """
    file = Path(path).expanduser()
    if file.is_dir():
        file /= CONFIG
    try:
        settings = Settings.read(file)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    family = find_family(settings)
    # Every key has a default, so any other JSON file would pass for GPT-2's config.
    size_keys = {key.name for key in family.sizes.values()} | set(family.aliases.values())
    if not settings.values.keys() & {"model_type", *size_keys}:
        raise InputError(f"{file} is not a model's config: it has no model_type and no sizes")
    config = read_config(settings, family, settings.size("vocab_size", 1))
    if not family.is_rotary and config.hidden_size % config.num_heads:
        raise InputError(
            f"{file} has {config.num_heads} heads, which do not divide "
            f"its hidden size of {config.hidden_size}"
        )
    generation = Settings.read_if_present(file.parent / GENERATION_CONFIG)
    tokenizer_folder = file.parent if has_vocabulary(file.parent) else None
    return Blueprint(config, settings, generation.values, tokenizer_folder)
