"""The files of a Hugging Face folder: their names, and the tensors in those that hold weights."""

import json
import re
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from mpengine.checkpoint.jsonfile import Settings
from mpengine.checkpoint.pickles import flatten, read_pickle
from mpengine.checkpoint.tensors import StoredTensor, Tensors
from mpengine.errors import InputError

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
ADAPTER_CONFIG = "adapter_config.json"
LAYOUT_FILE = "mpengine_layout.json"
BASE_RECORD = "mpengine_base.json"
# In order of preference. An index names the shards that hold the tensors.
MODEL_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
VOCABULARIES = (
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "spiece.model",
    "chinese_vocab.model",
)

# Any other type is taken as bytes, which are refused as quantized if the model needs them.
_SAFETENSORS_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
}
_HEADER_LENGTH_BYTES = 8
_LFS_POINTER = b"version https://git-lfs"
# Where training scripts put the weights, beside the optimizer's state.
_STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model", "module")
# What the model's own class, a trainer or DistributedDataParallel puts before a name.
_PREFIXES = re.compile(r"^((transformer|model|module|base_model|pretrained_model)\.)+")
# What torch.compile, FSDP and activation checkpointing put at any depth of a name.
_WRAPPERS = re.compile(r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")


def first_present(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if (folder / name).exists()), None)


def has_vocabulary(folder: Path) -> bool:
    return first_present(folder, VOCABULARIES) is not None


def refuse_gguf(model: str, file_names: list[str]) -> None:
    if any(name.lower().endswith(".gguf") for name in file_names):
        raise InputError(
            f"{model} is in the GGUF format, which is not supported: "
            "give the original weights, with --precision int8 or int4"
        )


def shard_paths(path: Path) -> list[Path]:
    """The files that an index names, or a file of weights itself."""
    if path.suffix != ".json":
        return [path]
    weight_map = Settings.read(path).section("weight_map")
    names = {weight_map.text(tensor, "") for tensor in weight_map.values}
    return [path.parent / name for name in sorted(names)]


def unwrap_name(name: str) -> str:
    """A tensor's name without what the wrappers around a model add to it."""
    return _PREFIXES.sub("", _WRAPPERS.sub("", name))


def read_tensors(folder: Path, choices: tuple[str, ...]) -> Tensors:
    """The tensors of the first of `choices` that the folder has, by their unwrapped names."""
    path = first_present(folder, choices)
    if path is None:
        names = [name for name in choices if not name.endswith(".json")]
        raise InputError(f"{folder} has no {' and no '.join(names)}")
    tensors: Tensors = {}
    for shard in shard_paths(path):
        if not shard.exists():
            raise InputError(f"{folder} lacks the shard {shard.name}")
        for tensor in _read_file(shard):
            earlier = tensors.setdefault(unwrap_name(tensor.name), tensor)
            if earlier.name != tensor.name and not earlier.has_values_of(tensor):
                raise InputError(f"{shard} holds two models: {earlier.name} and {tensor.name}")
    return tensors


def _read_file(path: Path) -> list[StoredTensor]:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path} is only a Git LFS pointer: run git lfs pull in its folder")
    if path.suffix == ".safetensors":
        return _read_safetensors(path)
    contents = read_pickle(path)
    for key in _STATE_DICT_KEYS:
        if isinstance(contents.get(key), dict):
            return flatten(contents[key])
    return flatten(contents)


def _read_safetensors(path: Path) -> list[StoredTensor]:
    try:
        safe_open(path, "numpy")  # checks the header against the file, but tells no offsets
    except SafetensorError as error:
        raise InputError(f"{path} is truncated or damaged ({error})") from None
    with path.open("rb") as file:
        header_length = int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little")
        header = json.loads(file.read(header_length))
    header.pop("__metadata__", None)
    return [
        StoredTensor(
            name=name,
            path=path,
            offset=_HEADER_LENGTH_BYTES + header_length + entry["data_offsets"][0],
            dtype=_SAFETENSORS_DTYPES.get(entry["dtype"], torch.uint8),
            shape=tuple(entry["shape"]),
            stride=torch.empty(entry["shape"], device="meta").stride(),
        )
        for name, entry in header.items()
    ]
