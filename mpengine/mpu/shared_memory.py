"""Sums between the ranks of one Linux host, through a segment of memory that they all map."""

import ctypes
import mmap
import os
import secrets
from typing import NamedTuple, Self

import torch
from torch import Tensor

from mpengine.kernels.cpu.shared_sum import SLOT_FLOATS, segment_bytes, shared_sum
from mpengine.kernels.interface import Operators
from mpengine.mpu.communicator import Communicator, stored_floats

_MFD_CLOEXEC = 1


class SegmentName(NamedTuple):
    """Where another process on this host finds a segment, and how it knows it for the right one."""

    path: str
    label: str


def _create_memory_file(label: str) -> int:
    """As `os.memfd_create`, which a Python that was built against an old glibc lacks."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(label.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return descriptor


class Segment:
    """Memory with no file behind it, so that no way of dying can leave one.

    Other ranks can attach to it until it is closed. Their mappings outlast that.
    """

    def __init__(self, ranks: int) -> None:
        label = f"mpengine-{secrets.token_hex(16)}"
        self._file = os.fdopen(_create_memory_file(label), "wb")
        self._file.truncate(segment_bytes(ranks))
        self.name = SegmentName(f"/proc/{os.getpid()}/fd/{self._file.fileno()}", label)

    def close(self) -> None:
        self._file.close()


class SharedMemoryCommunicator(Communicator):
    def __init__(self, ops: Operators, segment: Tensor, rank: int, size: int) -> None:
        self._ops = ops
        self._segment = segment
        self._rank = rank
        self._size = size
        self._scratch = torch.empty(size, SLOT_FLOATS)

    @classmethod
    def attach(cls, ops: Operators, name: SegmentName, rank: int, size: int) -> Self | None:
        """None if the segment is on another host, or in another container."""
        try:
            if name.label not in os.readlink(name.path):
                return None
            with open(name.path, "r+b") as file:
                pages = mmap.mmap(file.fileno(), 0)
        except OSError:
            return None
        return cls(ops, torch.frombuffer(pages, dtype=torch.uint8), rank, size)

    def all_reduce(self, x: Tensor) -> None:
        self._sum(x, terms=self._size)

    def broadcast(self, x: Tensor) -> None:
        """Replace x by the first rank's."""
        self._sum(x, terms=1)

    def _sum(self, x: Tensor, terms: int) -> None:
        self._ops.call_kernel(
            shared_sum, x=x, count=stored_floats(x), segment=self._segment, rank=self._rank,
            ranks=self._size, terms=terms, scratch=self._scratch,
        )  # fmt: skip

    def abort(self) -> None:
        self._segment[0] = 1
