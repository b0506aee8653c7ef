"""What one rank of an engine can be told to do."""

import ctypes
import math
import timeit
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mpengine.checkpoint import open_checkpoint
from mpengine.checkpoint.weights import Checkpoint
from mpengine.errors import InputError
from mpengine.model.ahead import AheadStep
from mpengine.model.config import ModelConfig, Shapes
from mpengine.model.plan import Plan
from mpengine.model.shard import InputPowers, ReadWeight, Shard
from mpengine.model.step import Reply, Step
from mpengine.mpu.hosts import HostsCommunicator
from mpengine.options import EngineOptions
from mpengine.runtime.link import Link, Watchdog
from mpengine.runtime.member import Member
from mpengine.runtime.setup import Setup, operators_for
from mpengine.runtime.weight_cache import WeightCache

# glibc keeps the holes that a load's temporaries leave between its small, lasting tensors.
_trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)
_LARGEST_FP16 = torch.finfo(torch.float16).max
_SUM_TIMINGS = 6  # the fastest counts, as TCP takes a few to open its window


class Copy(NamedTuple):
    """What a host holds under the model's name."""

    config: ModelConfig | None = None
    checksum: str = ""
    problem: str = ""  # if it holds nothing that can be opened


class Rank(Member):
    """Rank 0 calls the methods in the order in which they stand here."""

    def __init__(self, watchdog: Watchdog, link: Link | None = None) -> None:
        super().__init__(watchdog, link)
        self._checkpoint: Checkpoint | None = None
        self.on_read: Callable[[], None] = lambda: None  # called for each weight
        self.loaded_step: Step | None = None
        self._weight_cache: WeightCache | None = None
        self._is_restored = False

    def configure(self, world_rank: int, setup: Setup) -> bool:
        self._setup = setup
        ops = operators_for(world_rank, setup)
        return self._join(ops, world_rank, setup.group_size, setup.options)

    def find_copy(self, options: EngineOptions) -> Copy:
        try:
            checkpoint = open_checkpoint(options)
            return Copy(checkpoint.config, checkpoint.checksum())
        except InputError as error:
            return Copy(problem=str(error))

    def restore(self, files_stamp: str) -> bool:
        """Whether this rank's slice was in the cache of packed weights."""
        assert self._ops
        self._weight_cache = WeightCache(self._ops, self._setup, self._rank, files_stamp)
        self._is_restored = self._weight_cache.restore()
        return self._is_restored

    def load(self, input_powers: InputPowers, ranks_without_model: set[int]) -> None:
        """Read this rank's slice. No rank waits for another here, so each can fail on its own."""
        assert self._ops
        setup = self._setup
        read = self._fetch
        if self._world_rank not in ranks_without_model:
            self._checkpoint = open_checkpoint(setup.options)
            if self._checkpoint.config != setup.config:
                raise InputError(f"{self._checkpoint.folder} holds another model than for rank 0")
            read = self._read
        if self._is_restored:
            read = partial(_read_only_vectors, read, setup.config.weight_shapes())

        group = self._group()
        runs_ahead = self._ops.capabilities.queues_work and self._size == 1
        kind = AheadStep if runs_ahead else Step
        shard = Shard(group, setup.config, read, input_powers)
        try:
            self.loaded_step = kind(group, setup.config, shard, setup.limits, setup.forbidden)
        except (MemoryError, OSError, torch.OutOfMemoryError) as error:
            raise InputError(
                f"cannot hold the model and its cache ({error}): try a lower cache_size"
            ) from None

    def _read(self, name: str, part: slice) -> Tensor:
        assert self._checkpoint
        self.on_read()
        _trim_heap(0)
        weight = self._checkpoint.read(name, part)
        check_values(weight, self._checkpoint.source_name(name), self._setup.options.precision)
        return weight

    def _fetch(self, name: str, part: slice) -> Tensor:
        """One weight at a time, so that this rank never holds more than if it read the files."""
        assert self._link
        _trim_heap(0)
        weight = self._link.ask("read_for_another", name, part)
        if isinstance(weight, Exception):
            raise weight
        return weight

    def read_for_another(self, name: str, part: slice) -> Tensor:
        return self._read(name, part).clone()  # pickle would send all that a view looks into

    def calibrate(self) -> None:
        assert self.loaded_step
        if self.loaded_step.ops.capabilities.screens_head:
            self.loaded_step.calibrate_head()

    def store(self) -> None:
        if self._weight_cache and not self._is_restored:
            self._weight_cache.save()

    def time_sum(self, rows: int, count: int) -> float:
        """The seconds that the group takes to sum these rows of the hidden state, once."""
        ops = self._group().ops
        x = ops.allocate_rows(rows, self._setup.config.hidden_size).zero_()

        def sums() -> tuple[Tensor]:
            for _ in range(count):
                self._communicator.all_reduce(x)
            return (x,)

        replay = ops.capture(sums)
        seconds = timeit.repeat(lambda: replay()[0].cpu(), number=1, repeat=_SUM_TIMINGS)
        return min(seconds) / count

    def overlap_sums(self) -> None:
        """Before any step of many rows has been recorded."""
        if isinstance(self._communicator, HostsCommunicator):
            self._communicator.overlaps = True

    def step(self, plan: Plan) -> Reply:
        assert self.loaded_step
        return self.loaded_step(plan)

    def logits(self, plan: Plan) -> NDArray[np.float32]:
        """Run a step, and give this rank's logits for each query instead of its answer."""
        assert self.loaded_step
        return self.loaded_step.run(plan).logits[: len(plan.queries())].cpu().numpy().copy()

    def unload(self) -> None:
        self.loaded_step = None
        self._weight_cache = None
        super().unload()


def _read_only_vectors(read: ReadWeight, shapes: Shapes, name: str, part: slice) -> Tensor:
    """For a matrix, which is already packed, just something of its shape."""
    if len(shapes[name]) == 1:
        return read(name, part)
    return torch.zeros(()).expand(shapes[name])[part]


def check_values(weight: Tensor, name: str, precision: str) -> None:
    """Rounding would hide a NaN, and turn a huge weight into infinity."""
    highest = weight.amax().item()  # NaN if any value is
    lowest = weight.amin().item()
    if not (math.isfinite(highest) and math.isfinite(lowest)):
        raise InputError(f"the weight {name} holds NaN or infinity: the checkpoint is damaged")
    largest = max(highest, -lowest)
    if precision != "fp32" and largest > _LARGEST_FP16:
        raise InputError(
            f"the weight {name} reaches {largest:.3g}, past the range of fp16: use precision fp32"
        )
