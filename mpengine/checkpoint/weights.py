"""A checkpoint: the canonical weights of `ModelConfig.weight_shapes`, each found in the files."""

import hashlib
import logging
import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mpengine.checkpoint.blueprint import Blueprint
from mpengine.checkpoint.files import ADAPTER_CONFIG
from mpengine.checkpoint.layout import DataLayout
from mpengine.checkpoint.locate import BUNDLED
from mpengine.checkpoint.lora import LoraUpdate
from mpengine.checkpoint.tensors import Arrangement, StoredTensor
from mpengine.errors import InputError
from mpengine.model.config import ModelConfig
from mpengine.options import EngineOptions

_log = logging.getLogger(__name__)

# A fingerprint reads about this much: all of a small model, and evenly spread pages of a large one.
_FINGERPRINT_BYTES = 32 << 20
_FINGERPRINT_DIGITS = 16


class Piece(NamedTuple):
    """A stored tensor as all or part of a canonical weight."""

    tensor: StoredTensor
    arrangement: Arrangement
    update: LoraUpdate | None = None

    @property
    def shape(self) -> torch.Size:
        return self.arrangement.apply(self.tensor.meta()).shape

    def read(self, part: slice) -> Tensor:
        stored = self.arrangement.apply(self.tensor.map())[part]
        return self.update.merge(stored, self.arrangement, part) if self.update else stored


class Weight(NamedTuple):
    """Pieces that join along `axis`: 0 for Megatron's shards, 1 for queries, keys and values."""

    pieces: list[Piece]
    axis: int = 0
    # An update that spans Megatron's shards, and the arrangement of the matrix that it is for.
    update: LoraUpdate | None = None
    update_arrangement: Arrangement = Arrangement()

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(piece.tensor.name for piece in self.pieces))

    def has_shape(self, expected: tuple[int, ...]) -> bool:
        try:
            shapes = [list(piece.shape) for piece in self.pieces]
            length = sum(shape.pop(self.axis) for shape in shapes)
        except (RuntimeError, IndexError):  # a stored shape cannot even be arranged
            return False
        other_axes = list(expected)
        expected_length = other_axes.pop(self.axis)
        return length == expected_length and all(shape == other_axes for shape in shapes)

    def read(self, part: slice) -> Tensor:
        """A slice of the first axis. Only that slice is read from the files."""
        joined = self._read_pieces(part)
        return self.update.merge(joined, self.update_arrangement, part) if self.update else joined

    def _read_pieces(self, part: slice) -> Tensor:
        if len(self.pieces) == 1:
            return self.pieces[0].read(part)
        if self.axis != 0:
            return torch.cat([piece.read(part) for piece in self.pieces], self.axis)
        lengths = [piece.shape[0] for piece in self.pieces]
        start, stop, _ = part.indices(sum(lengths))
        overlaps = []
        for piece, length in zip(self.pieces, lengths, strict=True):
            if start < length and stop > 0:
                overlaps.append(piece.read(slice(max(start, 0), stop)))
            start -= length
            stop -= length
        return overlaps[0] if len(overlaps) == 1 else torch.cat(overlaps)


class GenerationSettings(NamedTuple):
    defaults: dict[str, Any]  # keywords of SamplingParams
    ignored: list[str]  # the settings that have no effect here, as name=value


@dataclass(kw_only=True)
class Checkpoint:
    """A model whose tensors have the right names and shapes. Their values are still on disk."""

    folder: Path
    tokenizer_folder: Path  # an adapter's own if it has a vocabulary, or else its base's
    blueprint: Blueprint
    weights: dict[str, Weight]
    end_ids: list[int] = field(default_factory=list)  # as the configs claim
    generation: GenerationSettings = field(default_factory=lambda: GenerationSettings({}, []))
    layout: DataLayout | None = None  # if `train` made the model
    hub_name: str | None = None  # if it was opened by that name
    pinned_options: dict[str, str] = field(default_factory=dict)  # see `pin`

    def __post_init__(self) -> None:
        config = self.config
        for name, expected in config.weight_shapes().items():
            weight = self.weights[name]
            tensors = [piece.tensor for piece in weight.pieces]
            where = f"{weight.name} in {tensors[0].path.parent}"
            if not all(tensor.dtype.is_floating_point for tensor in tensors):
                raise InputError(f"{where} is quantized: give the original weights")
            if not weight.has_shape(expected):
                shapes = " + ".join(str(list(tensor.shape)) for tensor in tensors)
                raise InputError(
                    f"{where} has the shape {shapes}, which does not fit hidden size "
                    f"{config.hidden_size}, {config.num_heads} heads of size {config.head_size}, "
                    f"{config.num_kv_heads} key-value heads, inner size "
                    f"{config.intermediate_size} and {config.vocab_size} tokens"
                )

    @property
    def config(self) -> ModelConfig:
        return self.blueprint.config

    @property
    def is_adapter(self) -> bool:
        return (self.folder / ADAPTER_CONFIG).exists()

    @property
    def is_bundled(self) -> bool:
        return self.folder.resolve() == BUNDLED.resolve()

    def read(self, name: str, part: slice) -> Tensor:
        """A slice of a canonical weight's first axis, with any adapter merged in."""
        return self.weights[name].read(part)

    def source_name(self, name: str) -> str:
        """What the files call a canonical weight, for messages."""
        return self.weights[name].name

    def pin(self, options: EngineOptions) -> EngineOptions:
        """Options with which another rank opens these very commits, even if a branch has moved."""
        return options.replace(**self.pinned_options)

    @cached_property
    def generation_defaults(self) -> dict[str, Any]:
        """Keywords of SamplingParams. The warning is given here so that only rank 0 gives it."""
        if self.generation.ignored:
            ignored = ", ".join(self.generation.ignored)
            _log.warning("these generation settings of the model are not used: %s", ignored)
        return self.generation.defaults

    @cached_property
    def fingerprint(self) -> str:
        """A short name for the weights, which is the same wherever their files lie."""
        return self._digest(_FINGERPRINT_BYTES)

    def checksum(self) -> str:
        """As the fingerprint, but of every byte."""
        return self._digest(math.inf)

    def files_stamp(self) -> str:
        """Changes if any of the files is written or replaced, and reads none of them."""
        tensors, _ = self._contents()
        states = [path.stat() for path in sorted({tensor.path for tensor in tensors})]
        times = [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in states]
        return hashlib.sha256(repr((self.weights, times)).encode()).hexdigest()

    def _contents(self) -> tuple[list[StoredTensor], list[str]]:
        """All the stored tensors, and the scale of each of an adapter's updates."""
        tensors = []
        scales = []
        for name in sorted(self.weights):
            weight = self.weights[name]
            for piece in weight.pieces:
                tensors.append(piece.tensor)
                if update := piece.update or weight.update:
                    tensors += update.tensors
                    scales.append(f"{name} {update.scale}")
        return tensors, scales

    def _digest(self, most_bytes: float) -> str:
        tensors, scales = self._contents()
        digest = hashlib.sha256("".join(scales).encode())
        page_step = max(1, math.ceil(sum(tensor.nbytes for tensor in tensors) / most_bytes))
        for tensor in tensors:
            for pages in tensor.sample_pages(page_step):
                digest.update(pages)
        return digest.hexdigest()[:_FINGERPRINT_DIGITS]


class WeightName(NamedTuple):
    """The parts of a canonical name, such as 3.qkv_proj.weight or final_norm.bias."""

    layer: str | None
    module: str
    parameter: str

    @classmethod
    def parse(cls, name: str) -> "WeightName":
        path, _, parameter = name.rpartition(".")
        layer, _, module = path.rpartition(".")
        return cls(layer or None, module, parameter)

    def spell(self, layers: str, module: str) -> str:
        """The name in a file that calls the list of layers `layers` and this module `module`."""
        prefix = "" if self.layer is None else f"{layers}.{self.layer}."
        return f"{prefix}{module}.{self.parameter}"

    @property
    def is_layer_matrix(self) -> bool:
        return self.module.endswith("_proj") and self.parameter == "weight"

    @property
    def is_row_parallel(self) -> bool:
        """Whether ranks split this matrix by its inputs, which its canonical shape puts first."""
        return self.module in ("out_proj", "down_proj") and self.parameter == "weight"
