"""Dividing a world's ranks into model-parallel groups, and connecting the ranks of each."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple, Protocol

import torch
import torch.distributed as dist

from mpengine.errors import EngineError, InputError
from mpengine.model.config import ModelConfig
from mpengine.options import EngineOptions
from mpengine.runtime.handshake import new_key, open_server
from mpengine.runtime.member import Meeting, Member
from mpengine.runtime.setup import Host, choose_transport
from mpengine.runtime.worker import BECOME
from mpengine.runtime.worker_group import WorkerGroup
from mpengine.runtime.world import World


class _AnySetup(Protocol):
    """What generation's setup and training's have in common."""

    @property
    def options(self) -> EngineOptions: ...

    @property
    def hosts(self) -> list[Host]: ...


class Place(NamedTuple):
    """Tells hosts apart. Containers can have one name, and hosts behind a gateway one address."""

    name: str
    address: str


class Groups:
    """Every rank becomes the same kind of `Member` as `local`, until this is closed."""

    def __init__(self, world: World, local: Member, group_size: int) -> None:
        self._world = world
        self._local = local
        self.everyone = self.of(range(world.size))
        firsts = range(0, world.size, group_size)
        self.replicas = [self.of(range(first, first + group_size)) for first in firsts]
        self.places: list[Place] = []  # by rank, once configured
        self._stores: list[dist.Store] = []
        self._torch_threads = torch.get_num_threads()  # the program's own, to restore
        world.on_failure.append(local.abort)
        world.send(range(1, world.size), (BECOME, type(local)))

    def of(self, ranks: Sequence[int]) -> WorkerGroup:
        return WorkerGroup(self._world, self._local, ranks)

    def configure(self, setup: _AnySetup) -> None:
        """Give each rank its operators, and each group the fastest way that it has to sum."""
        world = self._world
        names = [host.name for host in setup.hosts]
        self.places = list(map(Place, names, world.addresses))
        calls_kernels = all(self.everyone.call_each("configure", lambda rank: (rank, setup)))
        transport = choose_transport(setup.options, setup.hosts, calls_kernels, world.is_mpi)
        if transport == "mpi" and world.size > 1:
            self.everyone.call("start_mpi", world.size)
        elif world.is_mpi:  # left running, it would leave files in /dev/shm if a signal ended us
            self.everyone.call("end_mpi")
            world.is_mpi = False
        for workers in self.replicas:
            firsts = list(workers.ranks)
            if calls_kernels and setup.options.shared_memory:
                firsts = self._share_memory(workers)
            if len(firsts) > 1:
                self._connect(workers, firsts, transport)

    def _share_memory(self, workers: WorkerGroup) -> list[int]:
        """Between neighbouring ranks on one host. Returns the first rank of each such set."""
        firsts = []
        for _, on_one_host in groupby(workers.ranks, self.places.__getitem__):
            ranks = list(on_one_host)
            [segment] = self.of(ranks[:1]).call("offer_segment", len(ranks))
            if segment and all(self.of(ranks).call("attach", segment, ranks)):
                firsts.append(ranks[0])
            else:
                self.of(ranks).call("detach")
                firsts += ranks
        return firsts

    def _connect(self, workers: WorkerGroup, firsts: list[int], transport: str) -> None:
        if transport in ("gloo", "nccl"):
            self.convene(workers, "connect")
            return
        workers.call("span_hosts")
        ends = self.of(firsts)
        if transport == "mpi":
            ends.call("wire_by_mpi", firsts)
            return
        key = new_key()
        doors = ends.call_each("open_door", lambda rank: (self._world.addresses[rank], key))
        ends.call("wire_by_tcp", doors)

    def convene(self, workers: WorkerGroup, method: str) -> None:
        """Open a store, and call a method of each of the ranks with its `Meeting` there."""
        addresses = self._world.addresses
        host = addresses[0]
        # Our own socket for the store that the ranks meet at. Its own would take every interface.
        server = open_server(host)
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
