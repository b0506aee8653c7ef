"""Dividing a world's ranks into model-parallel groups, and connecting the ranks of each."""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist

from mpengine.errors import EngineError, InputError
from mpengine.model.config import ModelConfig
from mpengine.runtime.launch import LOOPBACK
from mpengine.runtime.member import Meeting, Member
from mpengine.runtime.worker import BECOME
from mpengine.runtime.worker_group import WorkerGroup
from mpengine.runtime.world import World


class Groups:
    """Every rank becomes the same kind of `Member` as `local`, until this is closed."""

    def __init__(self, world: World, local: Member, group_size: int) -> None:
        self.everyone = WorkerGroup(world, local, range(world.size))
        self.replicas = [
            WorkerGroup(world, local, range(first, first + group_size))
            for first in range(0, world.size, group_size)
        ]
        self._world = world
        self._local = local
        self._stores: list[dist.Store] = []
        self._torch_threads = torch.get_num_threads()  # the program's own, to restore
        world.on_failure.append(local.abort)
        world.send(range(1, world.size), (BECOME, type(local)))

    def configure(self, arguments_for: Callable[[int], tuple[Any, ...]]) -> None:
        """A group sums through shared memory if all its ranks can, else by torch.distributed."""
        segments = self.everyone.call_each("configure", arguments_for)
        for workers in self.replicas:
            segment = segments[workers.ranks[0]]
            if len(workers.ranks) > 1 and not (segment and all(workers.call("attach", segment))):
                self.convene(workers, "connect")

    def convene(self, workers: WorkerGroup, method: str) -> None:
        """Open a store, and call a method of each of the ranks with its `Meeting` there."""
        addresses = self._world.addresses
        host = addresses[0]
        # Our own socket for the store that the ranks meet at. Its own would take every interface.
        server = socket.create_server((LOOPBACK if host == LOOPBACK else "", 0))
        port = server.getsockname()[1]
        store = dist.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=server.detach()
        )
        self._stores.append(store)
        workers.call_each(method, lambda rank: (Meeting(host, port, addresses[rank]),))

    def close(self) -> None:
        self._world.watchdog.hurry()  # or a stopped rank would hold this up for the whole timeout
        with suppress(EngineError):
            self.everyone.call("unload")
        self._world.on_failure.remove(self._local.abort)
        self._local.unload()  # the call above skips it once a rank is lost
        self._stores.clear()
        torch.set_num_threads(self._torch_threads)


def choose_group_size(processes: int, model_parallel: int | None, config: ModelConfig) -> int:
    size = model_parallel or processes
    if processes % size:
        raise InputError(f"{processes} processes cannot form groups of model_parallel {size}")
    if size > config.num_heads:
        raise InputError(
            f"{size} ranks are more than the model's {config.num_heads} attention heads"
        )
    return size
