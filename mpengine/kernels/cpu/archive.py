"""Packed weights in a file: a pickle of their structure, and then each tensor's bytes."""

import io
import os
import pickle
from concurrent.futures import Executor, Future
from typing import IO, Any

import torch
from torch import Tensor

from mpengine.kernels.cpu.memory import Arena

_PIECE_BYTES = 8 << 20  # that one thread reads at a time


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.contiguous().view(-1).view(torch.uint8).numpy().data


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.tensors: list[Tensor] = []

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return None
        self.tensors.append(value)
        return tuple(value.shape), value.dtype


class _Unpickler(pickle.Unpickler):
    """Its tensors are still zeros."""

    def __init__(self, file: IO[bytes], arena: Arena) -> None:
        super().__init__(file)
        self._arena = arena
        self.tensors: list[Tensor] = []

    def persistent_load(self, description: Any) -> Tensor:
        shape, dtype = description
        self.tensors.append(self._arena.zeros(*shape, dtype=dtype))
        return self.tensors[-1]


def archive_size(content: Any) -> int:
    pickler = _Pickler(structure := io.BytesIO())
    pickler.dump(content)
    return structure.tell() + sum(tensor.nbytes for tensor in pickler.tensors)


def write_archive(file: IO[bytes], content: Any) -> None:
    pickler = _Pickler(file)
    pickler.dump(content)
    for tensor in pickler.tensors:
        file.write(_bytes_of(tensor))


def read_archive(
    file: IO[bytes], arena: Arena, readers: Executor
) -> tuple[Any, list[Future[None]]]:
    """The content, and the reads that are filling its tensors.

    They are copied rather than mapped, since a file does not get the arena's huge pages.
    """
    unpickler = _Unpickler(file, arena)
    content = unpickler.load()
    offset = file.tell()
    reads = []
    for tensor in unpickler.tensors:
        target = _bytes_of(tensor)
        for start in range(0, len(target), _PIECE_BYTES):
            piece = target[start : start + _PIECE_BYTES]
            reads.append(readers.submit(_read_into, piece, file, offset + start))
        offset += len(target)
    return content, reads


def _read_into(target: memoryview, file: IO[bytes], offset: int) -> None:
    if os.preadv(file.fileno(), [target], offset) != len(target):
        raise EOFError("the archive is cut short")
