"""The first ranks of a group's hosts, each joined to every other by TCP or by MPI.

gloo hands each message from thread to thread, which takes fifty times as long as a good network
does. These sums are kernels of the recorded step, on the thread that has just made the term.
"""

import ctypes
import socket
import sys
import weakref
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from mpengine.kernels.cpu import wire_sum
from mpengine.kernels.cpu.jit import Kernel
from mpengine.kernels.interface import Operators
from mpengine.mpu.communicator import LostLink, stored_floats

LANES = 2  # sums that can be under way at once
# After the timeout, rank 0's watchdog names a silent rank. A little later, TCP tells both ends of a
# cut link. Only if neither did, a rank gives up on whichever host it is waiting for.
_TCP_GRACE_SECONDS = 2
_WAITING_GRACE_SECONDS = 7


class Ends(NamedTuple):
    """The ranks of a wire, as the world numbers them."""

    ranks: list[int]
    own: int
    timeout: float


class Wire:
    """A subclass gives the two kernels, and for each lane the arguments that only they have."""

    _start_kernel: Kernel
    _finish_kernel: Kernel

    def __init__(self, ops: Operators, ends: Ends, lanes: list[dict[str, Tensor | int]]) -> None:
        self._ops = weakref.proxy(ops)
        self._ends = ends
        self._hosts = hosts = len(ends.ranks)
        self._lanes = lanes
        self._transfers = torch.zeros(LANES, hosts, 2, dtype=torch.int64)
        status = torch.zeros(wire_sum.STATUS_WORDS, dtype=torch.int64)
        self._status_tensor = status
        self._status = status.numpy()
        self._status[wire_sum.LOST_HOST] = -1
        patience = ends.timeout + _WAITING_GRACE_SECONDS
        self._status[wire_sum.PATIENCE_MILLISECONDS] = 1000 * patience
        # Recordings hold their addresses, so these are kept: one for each power of two.
        self._terms = cache(lambda _lane, bits: torch.empty(hosts << bits))

    def start(self, x: Tensor, lane: int) -> None:
        self._call(self._start_kernel, x, lane)

    def finish(self, x: Tensor, lane: int, out: Tensor) -> None:
        self._call(self._finish_kernel, x, lane, out=out)

    def _call(self, kernel: Kernel, x: Tensor, lane: int, **more: Tensor) -> None:
        if count := stored_floats(x):
            self._ops.call_kernel(
                kernel, x=x, count=count, terms=self._terms(lane, (count - 1).bit_length()),
                hosts=self._hosts, own=self._ends.ranks.index(self._ends.own),
                transfers=self._transfers[lane], status=self._status_tensor,
                **self._lanes[lane], **more,
            )  # fmt: skip

    def abort(self) -> None:
        self._status[wire_sum.IS_BROKEN] = 1

    def raise_if_lost(self) -> None:
        host = self._status[wire_sum.LOST_HOST]
        if host >= 0:
            raise LostLink(f"rank {self._ends.own} lost its link to rank {self._ends.ranks[host]}")

    def close(self) -> None:
        """Only once no recording that has its sums can run."""


class TcpWire(Wire):
    _start_kernel = wire_sum.start_over_sockets
    _finish_kernel = wire_sum.finish_over_sockets

    def __init__(
        self, ops: Operators, ends: Ends, streams: dict[tuple[int, int], socket.socket]
    ) -> None:
        """`streams` has a connected socket for each other rank and lane."""
        self._streams = list(streams.values())
        descriptors = torch.zeros(LANES, len(ends.ranks), dtype=torch.int64)
        for (rank, lane), stream in streams.items():
            stream.setblocking(False)
            if sys.platform == "linux":
                _tune(stream, ends.timeout)
            descriptors[lane, ends.ranks.index(rank)] = stream.fileno()
        super().__init__(ops, ends, [{"peers": peers} for peers in descriptors])

    def close(self) -> None:
        for stream in self._streams:
            stream.close()


def _tune(stream: socket.socket, timeout: float) -> None:
    milliseconds = int(1000 * (timeout + _TCP_GRACE_SECONDS))
    with suppress(OSError):  # sandboxes may lack these options
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        # BBR, which is some systems' default, would pace each burst at the link's average rate.
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")


class MpiWire(Wire):
    """Over whatever the MPI library has, such as InfiniBand."""

    _start_kernel = wire_sum.start_over_mpi
    _finish_kernel = wire_sum.finish_over_mpi

    def __init__(self, ops: Operators, ends: Ends, mpi: ModuleType) -> None:
        """`mpi` is mpi4py's MPI, whose own world numbers the ranks as ours does."""
        linked = ctypes.CDLL(mpi.__file__)  # also finds the symbols of the library that it uses

        def address_of(function: str) -> int:
            return ctypes.cast(linked[function], ctypes.c_void_p).value or 0

        library = torch.zeros(wire_sum.LIBRARY_WORDS, dtype=torch.int64)
        library[wire_sum.MPI_ISEND] = address_of("MPI_Isend")
        library[wire_sum.MPI_IRECV] = address_of("MPI_Irecv")
        library[wire_sum.MPI_TEST] = address_of("MPI_Test")
        library[wire_sum.MPI_FLOAT] = mpi.FLOAT.handle
        library[wire_sum.MPI_COMM] = mpi.COMM_WORLD.handle
        common = {"peers": torch.tensor(ends.ranks), "library": library}
        super().__init__(ops, ends, [{"tag": lane, **common} for lane in range(LANES)])
