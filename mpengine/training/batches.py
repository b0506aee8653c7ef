"""Packing a step's examples into micro-batches, each of which is one forward and backward pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpengine.kernels.interface import Ids

NO_TARGET = -1
# Rows come in multiples of this, since a CPU prepares its products anew for each new shape.
_ROW_STEP = 32


class Example(NamedTuple):
    """One song as the model is shown it."""

    tokens: list[int]
    targets: list[int]  # the token after each, or NO_TARGET where the model is not taught it


class MicroBatch(NamedTuple):
    """Examples one after another. None attends to another, and each starts at position 0."""

    tokens: Ids
    targets: Ids
    lengths: list[int]

    @property
    def target_count(self) -> int:
        return int(np.count_nonzero(self.targets != NO_TARGET))


def positions_in(lengths: Sequence[int]) -> Ids:
    """Of each row within its example."""
    starts = np.cumsum(lengths) - lengths
    return np.arange(sum(lengths)) - np.repeat(starts, lengths)


def pack(examples: Sequence[Example], most_rows: int, replicas: int = 1) -> list[list[MicroBatch]]:
    """For each replica, the same number of micro-batches, of about the same size.

    Examples are sorted by length, so that those which share a micro-batch need little padding in
    attention. A micro-batch exceeds `most_rows` by at most one example.
    """
    longest_first = sorted(examples, key=lambda example: len(example.tokens), reverse=True)
    total = sum(len(example.tokens) for example in examples)
    count = -(-total // (most_rows * replicas)) * replicas
    parts: list[list[Example]] = [[] for _ in range(count)]
    start = 0
    for example in longest_first:
        middle = start + len(example.tokens) // 2
        parts[middle * count // total].append(example)
        start += len(example.tokens)
    return [[join(part) for part in parts[replica::replicas]] for replica in range(replicas)]


def join(examples: list[Example]) -> MicroBatch:
    tokens = [token for example in examples for token in example.tokens]
    targets = [target for example in examples for target in example.targets]
    lengths = [len(example.tokens) for example in examples]
    # A replica that has no example must still take part in the pass.
    padding = -len(tokens) % _ROW_STEP if tokens else 1
    if padding:
        tokens += [0] * padding
        targets += [NO_TARGET] * padding
        lengths.append(padding)
    return MicroBatch(np.array(tokens, np.int64), np.array(targets, np.int64), lengths)
