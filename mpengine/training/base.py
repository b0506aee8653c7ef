"""What a run starts from: a model or a bare config, grown to spell the songs."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from mpengine.checkpoint import open_checkpoint
from mpengine.checkpoint.blueprint import open_blueprint
from mpengine.checkpoint.locate import locate_tokenizer
from mpengine.checkpoint.weights import Checkpoint
from mpengine.errors import InputError
from mpengine.options.training import Recipe
from mpengine.runtime.limits import model_window
from mpengine.runtime.rank import check_values
from mpengine.text.families import fit_to_model, load_tokenizer, open_tokenizer
from mpengine.text.tokenizer import Tokenizer
from mpengine.training.export import check_adapter_base
from mpengine.training.initial import random_weight
from mpengine.training.lora import lora_shapes
from mpengine.training.unlearned import unlearned_ids
from mpengine.training.vocabulary import character_vocabulary, grow_vocabulary

TABLES = ("token_embedding.weight", "lm_head.weight")
_USUAL_MOST_TOKENS = 1024  # in an example: longer than nearly any song, and cheap in attention
_MOST_REPORTED_CHARACTERS = 60

_log = logging.getLogger(__name__)


class Base:
    def __init__(self, recipe: Recipe) -> None:
        """Opens the model, so that a bad one is refused before any song is read."""
        self._recipe = recipe
        self.checkpoint: Checkpoint | None = None
        if not recipe.random_weights:
            if Path(recipe.model or "").suffix == ".json":
                raise InputError(
                    f"{recipe.model} has no weights: add --random-weights to make some"
                )
            self.checkpoint = open_checkpoint(recipe.model_options())
            self.blueprint = self.checkpoint.blueprint
            if recipe.lora_rank:
                check_adapter_base(self.checkpoint)
        elif recipe.model:
            self.blueprint = open_blueprint(recipe.model)
        else:
            raise InputError("random_weights needs a config.json, or its folder, as the model")
        self.most_tokens = self._most_tokens()

    def _most_tokens(self) -> int:
        window = model_window(self.blueprint.config)
        wanted = self._recipe.max_length
        if wanted and wanted > window:
            raise InputError(f"max_length is {wanted}, but the model's window is {window}")
        return wanted or min(window, _USUAL_MOST_TOKENS)

    def learn_to_spell(self, texts: Iterable[str]) -> None:
        """Settles the vocabulary, and with it the shapes of the weights."""
        texts = list(texts)
        tokenizer, rows = self._open_tokenizer(texts)
        self.growth = growth = grow_vocabulary(tokenizer, texts)
        self.tokenizer = growth.tokenizer
        if growth.characters:
            shown = growth.characters[:_MOST_REPORTED_CHARACTERS]
            _log.info("adding %d characters to the vocabulary: %r", len(growth.characters), shown)
        self.config = replace(self.blueprint.config, vocab_size=growth.vocab_size(rows))

        self.shapes = self.config.weight_shapes()
        self.trained = frozenset(self.shapes)
        self.trained_rows: list[int] | None = None  # of the tables, if not all are trained
        if self._recipe.lora_rank:
            head = self.read(
                "token_embedding.weight" if self.config.tied_head else "lm_head.weight"
            )
            self.trained_rows = [*growth.seeds, *unlearned_ids(head, self.tokenizer, texts)]
            factors = lora_shapes(self.config, self._recipe.lora_rank)
            tables = self.shapes.keys() & TABLES if self.trained_rows else set()
            self.trained = frozenset(factors.keys() | tables)
            self.shapes |= factors

    def _open_tokenizer(self, texts: list[str]) -> tuple[Tokenizer, int]:
        """And the rows that the embedding has for it."""
        recipe = self._recipe
        rows = self.blueprint.config.vocab_size
        if self.checkpoint:
            return open_tokenizer(self.checkpoint, recipe.model_options()), rows
        folder = self.blueprint.tokenizer_folder
        path = locate_tokenizer(recipe.tokenizer) if recipe.tokenizer else folder
        tokenizer = load_tokenizer(path) if path else character_vocabulary(texts)
        tokenizer.assign_roles(recipe.start_token, recipe.end_token, recipe.newline_token)
        if path is None or self.blueprint.settings.get("vocab_size") is None:
            return tokenizer, tokenizer.size
        fit_to_model(tokenizer, rows)
        return tokenizer, rows

    def read(self, name: str) -> Tensor:
        """A whole weight, as it is before training."""
        if self.checkpoint is None or name not in self.checkpoint.weights:
            deviation = self.blueprint.initializer_range
            return random_weight(name, self.shapes[name], self.config, deviation, self._recipe.seed)
        weight = self.checkpoint.read(name, slice(None))
        check_values(weight, self.checkpoint.source_name(name), "fp32")
        return self.growth.extend(weight) if name in TABLES and self.growth.seeds else weight

    @property
    def stored_dtype(self) -> torch.dtype:
        if self.checkpoint is None:
            return torch.float32
        return self.checkpoint.weights["0.qkv_proj.weight"].pieces[0].tensor.dtype

    @property
    def folders(self) -> set[Path]:
        """That the base's weights or config are read from."""
        if self.checkpoint is None:
            return {self.blueprint.settings.path.parent}
        pieces = (piece for weight in self.checkpoint.weights.values() for piece in weight.pieces)
        return {self.checkpoint.folder, *(piece.tensor.path.parent for piece in pieces)}

    @property
    def fingerprint(self) -> str:
        weights = self.checkpoint.fingerprint if self.checkpoint else "random"
        return f"{weights}, {self.config.weight_count} weights"
