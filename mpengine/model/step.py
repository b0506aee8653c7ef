"""One rank's execution of a plan: the forward pass over its cache, then its shortlists."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from mpengine.kernels.interface import BLOCK_TOKENS, Batch, Forward, Ids
from mpengine.model.config import ModelConfig
from mpengine.model.gpt2 import GPT2, Read
from mpengine.model.plan import Limits, Plan, Segment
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
        self._shortlist = Shortlister(
            ops, self._model.vocab, forbidden, group.size == 1, self._model.head.table
        )
        self._cache = ops.allocate_cache(
            config.layers, limits.cache_blocks, heads.stop - heads.start, config.head_size
        )
        # Inputs stay at fixed addresses, so that one recording serves every step of its shape.
        columns = 4 + -(-limits.window // BLOCK_TOKENS)
        self._staged = torch.zeros(limits.step_tokens * columns, dtype=torch.int64)
        self._inputs = self._staged.to(ops.device)
        self._rows, self._blocks = (part.numpy() for part in self._split(self._staged, limits))
        self._limits, self._vocab_size = limits, config.vocab_size
        self._captured = lru_cache(512)(self._capture)

    @staticmethod
    def _split(inputs: torch.Tensor, limits: Limits) -> tuple[torch.Tensor, torch.Tensor]:
        rows = limits.step_tokens
        return inputs[: 4 * rows].view(4, rows), inputs[4 * rows :].view(rows, -1)

    def _capture(self, rows: int, outputs: int, is_draft: bool) -> Forward:
        (tokens, positions, sequences, wanted), blocks = self._split(self._inputs, self._limits)
        batch = Batch(tokens[:rows], positions[:rows], sequences[:rows], blocks, wanted[:outputs])
        return self._group.ops.capture(lambda: self._model(batch, self._cache), is_draft)

    def calibrate(self) -> None:
        """Let a screened head find its outliers, on tokens that need no text to come from."""
        ops, head = self._group.ops, self._model.head.table
        count = min(BLOCK_TOKENS, self._limits.window)
        tokens = [(i + 1) * 7919 % self._vocab_size for i in range(count)]
        hidden, *_ = self._forward(Plan([], [Segment(tokens, 0, [0], [], False)]))
        ops.calibrate(head, hidden[1:])  # the first position is unlike all others

    def __call__(self, plan: Plan) -> Reply:
        hidden, logits, outputs = self._forward(plan)
        reply, first = Reply([], []), 0
        for segment in plan.segments:
            for query in segment.queries:
                row = logits[len(reply.parts)]
                self._shortlist.sharpen(row, hidden, outputs[len(reply.parts)], query)
                reply.parts.append(self._shortlist(row, query))
            if segment.wants_hidden and self._group.rank == 0:
                reply.hidden.append(
                    hidden[first : first + len(segment.tokens)].cpu().numpy().copy()
                )
            first += len(segment.tokens)
        return reply

    def _forward(self, plan: Plan) -> tuple[torch.Tensor, torch.Tensor, list[int]]:
        for source, target in plan.copies:
            self._cache[:, target] = self._cache[:, source]
        tokens: list[int] = []
        positions: list[int] = []
        sequences: list[int] = []
        outputs: list[int] = []
        for index, segment in enumerate(plan.segments):
            count = len(segment.tokens)
            tokens += segment.tokens
            positions += range(segment.start, segment.start + count)
            sequences += [index] * count
            outputs += range(len(tokens) - len(segment.queries), len(tokens))
            self._blocks[index, : len(segment.blocks)] = segment.blocks
        self._rows[:3, : len(tokens)] = tokens, positions, sequences
        self._rows[3, : len(outputs)] = outputs
        if self._inputs is not self._staged:
            self._inputs.copy_(self._staged)
        hidden, logits = self._captured(len(tokens), len(outputs), plan.is_draft)()
        return hidden, logits, outputs
