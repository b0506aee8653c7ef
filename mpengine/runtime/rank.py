"""What one rank can be told to do. Rank 0 calls its own directly, and the others by link."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from mpengine.checkpoint import open_checkpoint
from mpengine.errors import InputError
from mpengine.kernels.cpu.target import IS_SUPPORTED
from mpengine.kernels.interface import Ids, Operators
from mpengine.kernels.reference import TorchOperators
from mpengine.model.plan import Limits, Plan
from mpengine.model.step import Reply, Step
from mpengine.mpu.group import Group, SegmentName
from mpengine.mpu.link import Watchdog
from mpengine.options import EngineOptions


class Place(NamedTuple):
    host: str
    cores: frozenset[int]


class Setup(NamedTuple):
    options: EngineOptions
    limits: Limits
    forbidden: Ids
    group_size: int
    with_draft: bool
    places: list[Place]  # of all ranks


class Rank:
    group: Group

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._step: Step | None = None
        self.on_read: Callable[[], None] = lambda: None

    def describe(self) -> Place:
        has_affinity = hasattr(os, "sched_getaffinity")
        cores = os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1)
        return Place(socket.gethostname(), frozenset(cores))

    def load(self, rank: int, setup: Setup) -> SegmentName | None:
        """Read this rank's slice. No rank waits for another here, so each can fail on its own."""
        options, self._watchdog.timeout = setup.options, setup.options.timeout
        checkpoint = open_checkpoint(options.model, options.num_attention_heads)
        self.group = Group(_operators(rank, setup), rank % setup.group_size, setup.group_size)

        def read(name: str, part: slice) -> Tensor:
            self.on_read()
            return checkpoint.read(name, part)

        try:
            self._step = Step(self.group, checkpoint.config, read, setup.limits, setup.forbidden)
        except (MemoryError, OSError) as error:
            raise InputError(
                f"cannot hold the model and its cache ({error}): try a lower cache_size"
            ) from None
        offers = options.shared_memory and self.group.size > 1 and self.group.rank == 0
        return self.group.offer_segment() if offers else None

    def attach(self, name: SegmentName | None) -> bool:
        return name is not None and self.group.attach(name)

    def connect(self, store_at: tuple[str, int], backend: str, address: str) -> None:
        timeout = self._watchdog.timeout
        store = dist.TCPStore(*store_at, timeout=timedelta(seconds=max(timeout, 30)))
        self.group.connect(store, backend, address, timeout)

    def calibrate(self) -> None:
        assert self._step
        self._step.calibrate()

    def step(self, plan: Plan) -> Reply:
        assert self._step
        return self._step(plan)

    def unload(self) -> None:
        self._step = None
        if hasattr(self, "group"):
            self.group.close()
            del self.group


def _operators(rank: int, setup: Setup) -> Operators:
    options, place = setup.options, setup.places[rank]
    neighbours = [r for r, other in enumerate(setup.places) if other.host == place.host]
    rivals = sum(bool(setup.places[r].cores & place.cores) for r in neighbours)
    cores = min(len(place.cores) // rivals, _core_quota() // len(neighbours))
    threads = min(options.threads or max(1, cores), len(place.cores))
    torch.set_num_threads(threads)

    if options.device == "cuda":
        if not (gpus := torch.cuda.device_count()):
            raise InputError("device is cuda, but torch finds no GPU")
        if len(neighbours) > gpus and options.distributed_backend == "nccl":
            raise InputError(
                f"{len(neighbours)} ranks on a host with {gpus} GPU(s): "
                "NCCL needs one each, and --distributed-backend gloo lets them share"
            )
        return TorchOperators(
            options.precision, torch.device("cuda", neighbours.index(rank) % gpus)
        )
    if options.kernels == "torch" or not IS_SUPPORTED:
        return TorchOperators(options.precision, torch.device("cpu"))
    from mpengine.kernels.cpu.operators import CpuOperators

    return CpuOperators(options.precision, threads, setup.limits.step_tokens, setup.with_draft)


def _core_quota() -> int:
    """A container may see all of its host's cores, and be allowed the time of a few."""
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return -(-quota // period)
    return 1 << 16
