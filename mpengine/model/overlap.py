"""Hiding the sums between hosts behind arithmetic, in a step of many rows.

The rows are split in two. While one half's terms cross the network, the other half computes.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from mpengine.kernels.interface import Batch
from mpengine.mpu.group import ModelParallelGroup
from mpengine.mpu.hosts import HostsCommunicator

# Each half reads all the weights. That costs little only while it is still bound by arithmetic.
_LEAST_ROWS = 192


def pays_to_overlap(group: ModelParallelGroup, rows: int) -> bool:
    return group.communicator.overlaps and rows >= _LEAST_ROWS


class _Half:
    """Its rows of the hidden state are overwritten by each sum."""

    def __init__(
        self, communicator: HostsCommunicator, lane: int, rows: slice, hidden: Tensor,
        batch: Batch, rotation: Tensor | None,
    ) -> None:  # fmt: skip
        self.batch = batch.of_rows(rows)
        self.rotation = None if rotation is None else rotation[rows]
        self._communicator = communicator
        self._lane = lane
        self._hidden = hidden[rows]
        self._term: Tensor | None = None  # while it is being summed

    def start_sum(self, term: Tensor) -> None:
        self._communicator.start_all_reduce(term, self._lane)
        self._term = term

    def await_hidden(self) -> Tensor:
        if self._term is not None:
            self._communicator.finish_all_reduce(self._term, self._lane, out=self._hidden)
            self._term = None
        return self._hidden


def run_in_halves(
    group: ModelParallelGroup,
    layers: Sequence[tuple[Any, Tensor]],  # each `DecoderLayer` with its cache
    hidden: Tensor,  # updated in place
    batch: Batch,
    rotation: Tensor | None,
) -> None:
    communicator = group.communicator
    assert isinstance(communicator, HostsCommunicator)
    middle = len(hidden) // 2
    halves = [
        _Half(communicator, lane, rows, hidden, batch, rotation)
        for lane, rows in enumerate([slice(0, middle), slice(middle, None)])
    ]
    for layer, cache in layers:
        for half in halves:  # in order, since the second may attend to the first's keys
            x = half.await_hidden()
            attended = layer.attend(x, cache, half.batch, half.rotation)
            half.start_sum(layer.out_proj.own_term(attended, residual=x))
        for half in halves:
            x = half.await_hidden()
            half.start_sum(layer.down_proj.own_term(layer.up_proj(x), residual=x))
    for half in halves:
        half.await_hidden()
