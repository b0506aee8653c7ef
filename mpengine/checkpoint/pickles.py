"""Files of torch.save, zip or older, read without importing or calling anything that they name.

torch.load(weights_only=True) refuses the RNG states and loss scalers in real training checkpoints,
and cannot map the older format. Here every tensor becomes a `Stored`, and every other class or
function an `Inert`.
"""

import pickle
import struct
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import torch

from mpengine.checkpoint.weights import Stored
from mpengine.errors import InputError

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "UntypedStorage": torch.uint8,
}


class Inert:
    """Takes whatever a pickle does to an object, and keeps only its attributes, as `state`."""

    state: Any = None

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *_: Any) -> None:
        pass

    __call__ = __setitem__ = append = extend = add = _ignore


@dataclass
class _Storage:
    dtype: torch.dtype
    size: int  # in bytes
    offset: int | None = None  # the older format tells it only after the pickle


@dataclass
class _View:
    storage: _Storage
    first: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("torch") and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, first, shape, stride, *_: _View(storage, first, shape, stride)
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda data, *_: data
        if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):  # a tensor with attributes
            return lambda rebuild, _, arguments, __: rebuild(*arguments)
        return type("Inert", (Inert,), {})  # a class of its own, since a pickle can edit classes

    def persistent_load(self, identity: Any) -> Any:
        if identity[0] != "storage":
            return Inert
        _, dtype, key, _, count, *_ = identity
        return self.storages.setdefault(key, _Storage(dtype, count * dtype.itemsize))


def _read_zip(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        with archive.open(entries["data.pkl"]) as stream:
            unpickler = _Unpickler(stream)
            contents = unpickler.load()
    for key, storage in unpickler.storages.items():
        entry = entries[f"data/{key}"]
        if entry.compress_type != zipfile.ZIP_STORED or entry.file_size < storage.size:
            raise ValueError("a tensor is compressed or short")
        file.seek(
            entry.header_offset + 26
        )  # the lengths of the local header's name and extra field
        storage.offset = entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    return contents


def _read_legacy(file: IO[bytes]) -> Any:
    if _Unpickler(file).load() != _LEGACY_MAGIC:
        raise ValueError("not written by torch.save")
    for _ in ("protocol version", "system information"):
        _Unpickler(file).load()
    unpickler = _Unpickler(file)
    contents, keys = unpickler.load(), _Unpickler(file).load()
    offset = file.tell()
    for key in keys:  # each is an 8-byte count, then the values
        storage = unpickler.storages[key]
        storage.offset, offset = offset + 8, offset + 8 + storage.size
    if offset > file.seek(0, 2):
        raise EOFError("the tensors end early")
    return contents


def _resolve(value: Any, path: Path) -> Any:
    if isinstance(value, dict):
        return {key: _resolve(item, path) for key, item in value.items()}
    if not isinstance(value, _View):
        return value
    storage = value.storage
    assert storage.offset is not None
    skipped = value.first * storage.dtype.itemsize
    stored = Stored(path, storage.offset + skipped, storage.dtype, value.shape, value.stride)
    if skipped < 0 or skipped + stored.outline().untyped_storage().nbytes() > storage.size:
        raise ValueError("a tensor lies outside its storage")
    return stored


def read_pickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        try:
            return dict(_resolve(_read_zip(file) if is_zip else _read_legacy(file), path))
        except Exception as error:  # unpickling damaged bytes can raise anything
            raise InputError(f"{path} is truncated or not a checkpoint ({error!s:.100})") from None


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Stored]:
    """The tensors of nested dictionaries, under dotted names."""
    tensors: dict[str, Stored] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            tensors |= flatten(value, f"{prefix}{key}.")
        elif isinstance(value, Stored):
            tensors[f"{prefix}{key}"] = value
    return tensors
