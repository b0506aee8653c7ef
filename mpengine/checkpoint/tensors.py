"""Tensors that are still on disk, and how their axes are rearranged as they are read."""

import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from mpengine.errors import InputError

_PAGE_BYTES = 4096
_CHUNK_BYTES = 16 << 20  # of a tensor that is gone through whole, so that little is held at once


class StoredTensor(NamedTuple):
    """A tensor's place in a file."""

    name: str  # as the file spells it
    path: Path
    offset: int  # in bytes
    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]

    def meta(self) -> Tensor:
        """A tensor with this shape and no values."""
        return torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device="meta")

    @property
    def nbytes(self) -> int:
        return self.meta().untyped_storage().nbytes()

    def map(self) -> Tensor:
        """The values. Pages are read when touched, and leave memory with the last view of them."""
        lead = self.offset % mmap.ALLOCATIONGRANULARITY  # a mapping starts at a multiple of this
        with self.path.open("rb") as file:
            pages = mmap.mmap(
                file.fileno(),
                lead + self.nbytes,
                offset=self.offset - lead,
                access=mmap.ACCESS_COPY,
            )
        flat = torch.frombuffer(pages, dtype=self.dtype, offset=lead)
        return flat.as_strided(self.shape, self.stride)

    def row_chunks(self) -> Iterator[slice]:
        """Slices that cover the first axis, each small enough to hold in memory."""
        rows = self.shape[0]
        step = max(1, rows * _CHUNK_BYTES // self.nbytes)
        for start in range(0, rows, step):
            yield slice(start, start + step)

    def sample_pages(self, page_step: int) -> Iterator[bytes]:
        """Every `page_step`-th page of the tensor's bytes, starting with the first."""
        end = self.offset + self.nbytes
        size = _CHUNK_BYTES if page_step == 1 else _PAGE_BYTES
        with self.path.open("rb", buffering=0) as file:
            for start in range(self.offset, end, page_step * size):
                file.seek(start)
                yield file.read(min(size, end - start))

    def has_values_of(self, other: "StoredTensor") -> bool:
        if self._replace(name=other.name) == other:
            return True
        if self.dtype != other.dtype or self.shape != other.shape:
            return False
        if not self.shape or not self.nbytes:  # no rows to go through
            return list(self.sample_pages(1)) == list(other.sample_pages(1))
        return all(torch.equal(self.map()[rows], other.map()[rows]) for rows in self.row_chunks())


Tensors = dict[str, StoredTensor]


class Arrangement(NamedTuple):
    """How a stored tensor is viewed in its canonical shape. Each step can be undone."""

    transposed: bool = False  # first, the two axes of a matrix change places
    split: tuple[int, ...] = ()  # then the first axis becomes axes of these sizes; one may be -1
    order: tuple[int, ...] = ()  # then those axes are put in this order

    def apply(self, tensor: Tensor) -> Tensor:
        return self.split_rows(tensor.t() if self.transposed else tensor)

    def split_rows(self, tensor: Tensor) -> Tensor:
        if self.split:
            tensor = tensor.unflatten(0, self.split)
        if self.order:
            tensor = tensor.permute(*self.order, *range(len(self.order), tensor.ndim))
        return tensor

    def undo(self, tensor: Tensor) -> Tensor:
        """The tensor as it is stored, given its canonical form."""
        joined = self.join_rows(tensor)
        return joined.t() if self.transposed else joined

    def join_rows(self, tensor: Tensor) -> Tensor:
        if self.order:
            tensor = tensor.movedim(tuple(range(len(self.order))), self.order)
        return tensor.flatten(0, len(self.split) - 1) if self.split else tensor

    def stored_shape(self, canonical_shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(self.undo(torch.empty(canonical_shape, device="meta")).shape)


def require(tensors: Tensors, name: str, source: Path) -> StoredTensor:
    if name not in tensors:
        raise InputError(f"{source} lacks the tensor {name}")
    return tensors[name]


def require_matrix(tensors: Tensors, name: str, source: Path) -> StoredTensor:
    tensor = require(tensors, name, source)
    if len(tensor.shape) != 2 or 0 in tensor.shape:
        raise InputError(f"{tensor.name} in {source} has the shape {list(tensor.shape)}")
    return tensor


def refuse_unused(unused: Iterable[StoredTensor], model: str) -> None:
    """A weight that the forward pass has no place for means that the model is another kind."""
    tensors = list(unused)
    if tensors:
        first = tensors[0]
        others = f" (and {len(tensors) - 1} more)" if len(tensors) > 1 else ""
        raise InputError(f"{first.path} has the tensor {first.name}{others}, unknown to {model}")
