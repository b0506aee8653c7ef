"""The ranks that share one copy of the model, and the sum over them."""

import mmap
import os
import secrets
from datetime import timedelta
from typing import Any, BinaryIO, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from mpengine.kernels.interface import Operators


class SegmentName(NamedTuple):
    """Where another process on this host finds a segment, and how it knows it for the right one."""

    path: str
    label: str


class Group:
    """Sums go through torch.distributed, or through shared memory when all ranks can map it."""

    def __init__(self, ops: Operators, rank: int = 0, size: int = 1) -> None:
        self.ops, self.rank, self.size = ops, rank, size
        self._segment: Tensor | None = None
        self._offered: BinaryIO | None = None
        self._backend: Any = None

    def share(self, count: int) -> slice:
        """This rank's part of `count` things. Parts differ by at most one."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def all_reduce(self, x: Tensor) -> Tensor:
        if self._segment is not None:
            self.ops.shared_sum(x, self._segment, self.rank, self.size)  # type: ignore[attr-defined]
        elif self.size > 1 and len(x):
            self.ops.call(self._distributed_sum, x)
        return x

    def _distributed_sum(self, x: Tensor) -> None:
        if x.is_cuda:
            self._backend.allreduce([x]).wait()
            return
        # gloo's own order of addition depends on the tensor's size, and so on a row's batch mates.
        terms = [x.new_empty(x.shape) for _ in range(self.size)]
        self._backend.allgather([terms], [x.contiguous()]).wait()
        x.copy_(sum(terms[1:], terms[0]))

    def offer_segment(self) -> SegmentName | None:
        """Make a segment with no file behind it, so that no way of dying can leave one."""
        if not (hasattr(self.ops, "shared_sum") and hasattr(os, "memfd_create")):
            return None
        from mpengine.kernels.cpu.shared_sum import segment_bytes

        label = f"mpengine-{secrets.token_hex(16)}"
        self._offered = os.fdopen(os.memfd_create(label), "wb")
        self._offered.truncate(segment_bytes(self.size))
        return SegmentName(f"/proc/{os.getpid()}/fd/{self._offered.fileno()}", label)

    def attach(self, name: SegmentName) -> bool:
        try:
            if name.label in os.readlink(name.path) and hasattr(self.ops, "shared_sum"):
                with open(name.path, "r+b") as file:
                    self._segment = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.uint8)
        except OSError:  # another host, or another container
            pass
        return self._segment is not None

    def connect(self, store: dist.Store, backend: str, address: str, timeout: float) -> None:
        """Use torch.distributed. The group is private: the program's default group stays free."""
        self._segment = None
        options: Any
        if backend == "nccl":
            options = dist.ProcessGroupNCCL.Options()
        else:
            options = dist.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
            interface = os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")[0]
            place = {"interface": interface} if interface else {"hostname": address}
            options._devices = [dist.ProcessGroupGloo.create_device(**place)]
        options._timeout = timedelta(seconds=timeout)
        kind = dist.ProcessGroupNCCL if backend == "nccl" else dist.ProcessGroupGloo
        self._backend = kind(store, self.rank, self.size, options)

    def abort(self) -> None:
        """From any thread: stop waiting for a rank that is lost."""
        if self._segment is not None:
            self._segment[0] = 1  # the abort flag

    def close(self) -> None:
        if self._offered:
            self._offered.close()
        self._backend = None
