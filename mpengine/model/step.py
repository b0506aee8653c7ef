"""One rank's execution of a plan: the forward pass over its cache, then its shortlists."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from mpengine.kernels.interface import BLOCK_TOKENS, Batch, Forward, Ids
from mpengine.model.config import ModelConfig
from mpengine.model.gpt2 import GPT2, Read
from mpengine.model.plan import Limits, Plan
from mpengine.model.shortlist import Part, Shortlister
from mpengine.mpu.group import Group


class Reply(NamedTuple):
    parts: list[Part]  # for each query
    hidden: list[NDArray[np.float32]]  # for each segment that wants it, from a group's first rank


class Step:
    def __init__(
        self, group: Group, config: ModelConfig, read: Read, limits: Limits, forbidden: Ids
    ) -> None:
        ops, heads = group.ops, group.share(config.heads)
        self._group, self._model = group, GPT2(group, config, read)
        self._shortlist = Shortlister(ops, self._model.vocab, forbidden, is_whole=group.size == 1)
        self._cache = ops.allocate_cache(
            config.layers, limits.cache_blocks, heads.stop - heads.start, config.head_size
        )
        # Inputs stay at fixed addresses, so that one recording serves every step of its shape.
        columns = 4 + -(-limits.window // BLOCK_TOKENS)
        self._staged = torch.zeros(limits.step_tokens * columns, dtype=torch.int64)
        self._inputs = self._staged.to(ops.device)
        self._rows, self._blocks = (part.numpy() for part in self._split(self._staged, limits))
        self._limits = limits
        self._captured = lru_cache(512)(self._capture)

    @staticmethod
    def _split(inputs: torch.Tensor, limits: Limits) -> tuple[torch.Tensor, torch.Tensor]:
        rows = limits.step_tokens
        return inputs[: 4 * rows].view(4, rows), inputs[4 * rows :].view(rows, -1)

    def _capture(self, rows: int, outputs: int) -> Forward:
        (tokens, positions, sequences, wanted), blocks = self._split(self._inputs, self._limits)
        batch = Batch(tokens[:rows], positions[:rows], sequences[:rows], blocks, wanted[:outputs])
        return self._group.ops.capture(lambda: self._model(batch, self._cache))

    def __call__(self, plan: Plan) -> Reply:
        for source, target in plan.copies:
            self._cache[:, target] = self._cache[:, source]
        tokens: list[int] = []
        positions: list[int] = []
        sequences: list[int] = []
        outputs: list[int] = []
        hidden_rows = []
        for index, segment in enumerate(plan.segments):
            first, count = len(tokens), len(segment.tokens)
            tokens += segment.tokens
            positions += range(segment.start, segment.start + count)
            sequences += [index] * count
            outputs += range(len(tokens) - len(segment.queries), len(tokens))
            self._blocks[index, : len(segment.blocks)] = segment.blocks
            if segment.wants_hidden and self._group.rank == 0:
                hidden_rows.append(slice(first, len(tokens)))
        self._rows[:3, : len(tokens)] = tokens, positions, sequences
        self._rows[3, : len(outputs)] = outputs
        if self._inputs is not self._staged:
            self._inputs.copy_(self._staged)

        hidden, logits = self._captured(len(tokens), len(outputs))()

        queries = (query for segment in plan.segments for query in segment.queries)
        return Reply(
            [self._shortlist(logits[row], query) for row, query in enumerate(queries)],
            [hidden[rows].cpu().numpy().copy() for rows in hidden_rows],
        )
