"""What one rank of an engine can be told to do."""

import ctypes
import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mpengine.checkpoint import open_checkpoint
from mpengine.errors import InputError
from mpengine.model.ahead import AheadStep
from mpengine.model.plan import Plan
from mpengine.model.shard import InputPowers, Shard
from mpengine.model.step import Reply, Step
from mpengine.mpu.shared_memory import SegmentName
from mpengine.runtime.link import Watchdog
from mpengine.runtime.member import Member
from mpengine.runtime.setup import Setup, operators_for

# glibc keeps the holes that a load's temporaries leave between its small, lasting tensors.
_trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)
_LARGEST_FP16 = torch.finfo(torch.float16).max


class Rank(Member):
    """Rank 0 calls the methods in the order in which they stand here."""

    def __init__(self, watchdog: Watchdog) -> None:
        super().__init__(watchdog)
        self.on_read: Callable[[], None] = lambda: None  # called for each weight
        self.loaded_step: Step | None = None

    def configure(self, world_rank: int, setup: Setup) -> SegmentName | None:
        self._setup = setup
        ops = operators_for(world_rank, setup)
        return self._join(ops, world_rank, setup.group_size, setup.options)

    def load(self, input_powers: InputPowers) -> None:
        """Read this rank's slice. No rank waits for another here, so each can fail on its own."""
        assert self._ops
        setup = self._setup
        checkpoint = open_checkpoint(setup.options)
        if checkpoint.config != setup.config:
            raise InputError(f"{checkpoint.folder} holds another model here than on rank 0's host")

        def read(name: str, part: slice) -> Tensor:
            self.on_read()
            _trim_heap(0)
            weight = checkpoint.read(name, part)
            check_values(weight, checkpoint.source_name(name), setup.options.precision)
            return weight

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

    def calibrate(self) -> None:
        assert self.loaded_step
        if self.loaded_step.ops.capabilities.screens_head:
            self.loaded_step.calibrate_head()

    def step(self, plan: Plan) -> Reply:
        assert self.loaded_step
        return self.loaded_step(plan)

    def logits(self, plan: Plan) -> NDArray[np.float32]:
        """Run a step, and give this rank's logits for each query instead of its answer."""
        assert self.loaded_step
        return self.loaded_step.run(plan).logits[: len(plan.queries())].cpu().numpy().copy()

    def unload(self) -> None:
        self.loaded_step = None
        super().unload()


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
