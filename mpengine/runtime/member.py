"""A rank as a member of its group, whether the group generates or trains."""

import gc
import socket
import sys
import threading
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from mpengine.kernels.interface import Operators
from mpengine.mpu.communicator import Communicator, SingleRank
from mpengine.mpu.distributed import GlooCommunicator, Membership, NcclCommunicator
from mpengine.mpu.group import ModelParallelGroup
from mpengine.mpu.hosts import HostsCommunicator
from mpengine.mpu.shared_memory import Segment, SegmentName, SharedMemoryCommunicator
from mpengine.mpu.wire import LANES, Ends, MpiWire, TcpWire
from mpengine.options import EngineOptions
from mpengine.runtime import handshake, mpi
from mpengine.runtime.handshake import Caller, Door
from mpengine.runtime.link import Link, Watchdog
from mpengine.runtime.setup import Host, describe_host, uses_nccl

_LEAST_JOIN_SECONDS = 30  # to reach another rank, however short the timeout for a silent one is


class Meeting(NamedTuple):
    """Where some ranks meet to form a process group, as one of them is told."""

    store_host: str
    store_port: int
    own_address: str  # at which the other ranks reach this one

    def open_store(self, timeout: float) -> dist.Store:
        patience = timedelta(seconds=max(timeout, _LEAST_JOIN_SECONDS))
        return dist.TCPStore(self.store_host, self.store_port, timeout=patience)


class Member:
    """Rank 0 calls its own member's methods directly, and those of the others by link.

    `Groups.configure` calls those that connect it, in the order in which they stand here.
    """

    def __init__(self, watchdog: Watchdog, link: Link | None = None) -> None:
        self._watchdog = watchdog
        self._link = link  # to rank 0
        self._ops: Operators | None = None
        self._segment: Segment | None = None
        self._local: SharedMemoryCommunicator | None = None  # between the ranks of this host
        self._server: socket.socket | None = None
        self._communicator: Communicator = SingleRank()
        self._is_aborted = threading.Event()

    def answer(self, method: str, *arguments: Any) -> Any:
        """No result leaves a rank, nor any other error, if one of its sums was given up."""
        try:
            return getattr(self, method)(*arguments)
        finally:
            self._communicator.raise_if_lost()

    def describe(self) -> Host:
        return describe_host()

    def _join(
        self, ops: Operators, world_rank: int, group_size: int, options: EngineOptions
    ) -> bool:
        """Returns whether these operators can sum in shared memory and over our own wires."""
        self._ops = ops
        self._options = options
        self._world_rank = world_rank
        self._size = group_size
        self._rank = world_rank % group_size
        self._watchdog.timeout = options.timeout
        return ops.capabilities.calls_kernels

    def start_mpi(self, world_size: int) -> None:
        mpi.start_mpi(self._world_rank, world_size)

    def end_mpi(self) -> None:
        mpi.end_mpi()

    def offer_segment(self, ranks: int) -> SegmentName | None:
        if ranks == 1 or sys.platform != "linux":
            return None
        self._segment = Segment(ranks)
        return self._segment.name

    def attach(self, name: SegmentName, world_ranks: list[int]) -> bool:
        """Sum with these ranks through shared memory, if this one can reach it."""
        assert self._ops
        place = world_ranks.index(self._world_rank)
        self._local = SharedMemoryCommunicator.attach(self._ops, name, place, len(world_ranks))
        self._communicator = self._local or SingleRank()
        return self._local is not None

    def detach(self) -> None:
        self._local = None

    def span_hosts(self) -> None:
        """The first rank of each host is given a wire next."""
        self._communicator = HostsCommunicator(self._local, wire=None)

    def wire_by_mpi(self, world_ranks: list[int]) -> None:
        assert self._ops
        ends = Ends(world_ranks, self._world_rank, self._options.timeout)
        wire = MpiWire(self._ops, ends, mpi.load_mpi())
        self._communicator = HostsCommunicator(self._local, wire)

    def open_door(self, own_address: str, key: str) -> Door:
        self._server = handshake.open_server(own_address)
        return Door(self._world_rank, own_address, self._server.getsockname()[1], key)

    def wire_by_tcp(self, doors: list[Door]) -> None:
        """Call on the earlier ranks, then let the later ones in. No port stays open after that."""
        assert self._ops
        assert self._server
        own = self._world_rank
        seconds = max(self._options.timeout, _LEAST_JOIN_SECONDS)
        routes = [(door, lane) for door in doors for lane in range(LANES)]
        with self._server as server:
            streams = {
                (door.rank, lane): handshake.connect(door, Caller(own, lane), seconds)
                for door, lane in routes
                if door.rank < own
            }
            expected = [(door.rank, lane) for door, lane in routes if door.rank > own]
            key = doors[0].key
            arrivals = handshake.accept_all(server, key, expected, seconds, self._is_aborted.is_set)
        streams |= {route: arrival.stream for route, arrival in arrivals.items()}
        ends = Ends([door.rank for door in doors], own, self._options.timeout)
        self._communicator = HostsCommunicator(self._local, TcpWire(self._ops, ends, streams))

    def connect(self, meeting: Meeting) -> None:
        """Sum through torch.distributed instead."""
        assert self._ops
        options = self._options
        store = meeting.open_store(options.timeout)
        timeout = timedelta(seconds=options.timeout)
        membership = Membership(store, self._rank, self._size, meeting.own_address, timeout)
        if uses_nccl(options):
            self._communicator = NcclCommunicator(self._ops, membership)
        else:
            self._communicator = GlooCommunicator(self._ops, membership)

    def _group(self) -> ModelParallelGroup:
        assert self._ops
        return ModelParallelGroup(self._rank, self._size, self._ops, self._communicator)

    def abort(self) -> None:
        """From any thread."""
        self._is_aborted.set()
        self._communicator.abort()

    def unload(self) -> None:
        """A subclass lets go of its model first."""
        if self._ops is None:
            return
        if self._segment:
            self._segment.close()
        self._ops = self._segment = self._local = None
        gc.collect()  # recordings refer to their model, which would otherwise linger
        self._communicator.close()  # only now: NCCL's group must outlive its graphs
        self._communicator = SingleRank()
        torch.cuda.empty_cache()
