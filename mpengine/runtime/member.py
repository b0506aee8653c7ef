"""A rank as a member of its group, whether the group generates or trains."""

import gc
import sys
from datetime import timedelta
from typing import NamedTuple

import torch
import torch.distributed as dist

from mpengine.kernels.interface import Operators
from mpengine.mpu.communicator import Communicator, SingleRank
from mpengine.mpu.distributed import GlooCommunicator, Membership, NcclCommunicator
from mpengine.mpu.group import ModelParallelGroup
from mpengine.mpu.shared_memory import Segment, SegmentName, SharedMemoryCommunicator
from mpengine.options import EngineOptions
from mpengine.runtime.link import Watchdog
from mpengine.runtime.setup import Host, describe_host

_LEAST_STORE_SECONDS = 30  # to reach the store, however short the timeout for a silent rank is


class Meeting(NamedTuple):
    """Where some ranks meet to form a process group, as one of them is told."""

    store_host: str
    store_port: int
    own_address: str  # at which the other ranks reach this one

    def open_store(self, timeout: float) -> dist.Store:
        patience = timedelta(seconds=max(timeout, _LEAST_STORE_SECONDS))
        return dist.TCPStore(self.store_host, self.store_port, timeout=patience)


class Member:
    """Rank 0 calls its own member's methods directly, and those of the others by link."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._ops: Operators | None = None
        self._segment: Segment | None = None
        self._communicator: Communicator = SingleRank()

    def describe(self) -> Host:
        return describe_host()

    def _join(
        self, ops: Operators, world_rank: int, group_size: int, options: EngineOptions
    ) -> SegmentName | None:
        """A group's first rank returns a segment for the others to attach to, if that can work."""
        self._ops = ops
        self._options = options
        self._size = group_size
        self._rank = world_rank % group_size
        self._watchdog.timeout = options.timeout
        can_share = ops.capabilities.shared_memory_sum and sys.platform == "linux"
        if can_share and options.shared_memory and self._size > 1 and self._rank == 0:
            self._segment = Segment(ops.shared_segment_bytes(self._size))
            return self._segment.name
        return None

    def attach(self, name: SegmentName) -> bool:
        """Sum through shared memory, if this rank can reach it."""
        assert self._ops
        communicator = SharedMemoryCommunicator.attach(self._ops, name, self._rank, self._size)
        self._communicator = communicator or SingleRank()
        return communicator is not None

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
        self._communicator.abort()

    def unload(self) -> None:
        """A subclass lets go of its model first."""
        if self._ops is None:
            return
        if self._segment:
            self._segment.close()
        self._ops = self._segment = None
        gc.collect()  # recordings refer to their model, which would otherwise linger
        self._communicator = SingleRank()  # only now: NCCL's group must outlive its graphs
        torch.cuda.empty_cache()


def uses_nccl(options: EngineOptions) -> bool:
    return options.device == "cuda" and options.distributed_backend == "nccl"
