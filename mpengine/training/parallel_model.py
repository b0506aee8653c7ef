"""A model in training on all the ranks of a world, as rank 0 drives it."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mpengine.runtime.groups import Groups
from mpengine.training.batches import NO_TARGET, Example, MicroBatch, join, pack
from mpengine.training.rank import StepOrder, StepOutcome, TrainingSetup
from mpengine.training.slices import slice_of

_log = logging.getLogger(__name__)


class StepSummary(NamedTuple):
    loss: float  # for each target
    gradient_norm: float
    tokens: int

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.loss) and math.isfinite(self.gradient_norm)


class ParallelModel:
    """Whole tensors go in and come out, so its callers never know the number of ranks."""

    def __init__(
        self,
        groups: Groups,
        setup: TrainingSetup,
        micro_batch_tokens: int,
        read: Callable[[str], Tensor],
    ) -> None:
        self.setup = setup
        self._groups = groups
        self._everyone = groups.everyone
        self._micro_batch_tokens = micro_batch_tokens
        groups.configure(setup)
        for name in setup.shapes:
            self._send(name, read(name))
        self._everyone.call("build")
        if setup.zero_stage:
            _log.info("starting DeepSpeed, for ZeRO stage %d", setup.zero_stage)
            groups.convene(self._everyone, "join_world")
        self._everyone.call("start_optimizer")

    def _send(self, name: str, whole: Tensor) -> None:
        self._everyone.call_each("receive", lambda rank: (name, self._rows(name, whole, rank)))

    def _rows(self, name: str, whole: Tensor, world_rank: int) -> Tensor:
        size = self.setup.group_size
        rows = whole[slice_of(name, len(whole), self.setup.config, world_rank % size, size).rows]
        return rows.clone() if world_rank else rows  # pickle would send all that a view looks into

    def restore(self, name: str, moments: dict[str, Tensor], steps: int) -> None:
        def arguments_for(rank: int) -> tuple[object, ...]:
            return name, {kind: self._rows(name, x, rank) for kind, x in moments.items()}, steps

        self._everyone.call_each("restore", arguments_for)

    def state(self, name: str) -> dict[str, Tensor]:
        """A trained weight and its moments."""
        parts = self._everyone.call("state", name)[: self.setup.group_size]
        return {kind: torch.cat([part[kind] for part in parts]) for kind in parts[0]}

    def _share_out(self, examples: Sequence[Example]) -> tuple[list[list[MicroBatch]], int]:
        """Each replica's micro-batches, and the count of targets in them all."""
        shares = pack(examples, self._micro_batch_tokens, len(self._groups.replicas))
        return shares, sum(micro_batch.target_count for share in shares for micro_batch in share)

    def step(self, examples: Sequence[Example], learning_rate: float, seed: str) -> StepSummary:
        size = self.setup.group_size
        shares, target_count = self._share_out(examples)
        orders = [
            StepOrder(share, target_count, learning_rate, f"{seed} {replica}")
            for replica, share in enumerate(shares)
        ]
        replies: list[StepOutcome] = self._everyone.call_each(
            "step", lambda rank: (orders[rank // size],)
        )
        loss = sum(outcome.loss for outcome in replies[::size]) / max(target_count, 1)
        tokens = sum(len(example.tokens) for example in examples)
        return StepSummary(loss, replies[0].gradient_norm, tokens)

    def mean_loss(self, examples: Sequence[Example]) -> float:
        size = self.setup.group_size
        shares, target_count = self._share_out(examples)
        losses = self._everyone.call_each("evaluate", lambda rank: (shares[rank // size],))
        return sum(losses[::size]) / target_count

    def next_logits(self, ids: list[int]) -> Tensor:
        only_last = [NO_TARGET] * (len(ids) - 1) + [0]
        parts = self._groups.replicas[0].call("logits", join([Example(ids, only_last)]))
        return torch.cat(parts, dim=1)[0]
