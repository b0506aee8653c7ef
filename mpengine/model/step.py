"""One rank's execution of a plan: the forward pass over its cache, then its shortlists."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mpengine.kernels.interface import BLOCK_TOKENS, Batch, Forward, Ids, Span
from mpengine.model.buckets import Shape, bucket, shape_of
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
        self._group, self._config, self._limits = group, config, limits
        self._model, self._most_rows = GPT2(group, config, read), bucket(limits.step_tokens)
        self._shortlister = Shortlister(
            ops.device, self._model.vocab, forbidden, self._most_rows, group.size == 1
        )
        # One more block and one more sequence than plans use, for padding rows to write to.
        self._cache = ops.allocate_cache(
            config.layers, limits.cache_blocks + 1, heads.stop - heads.start, config.head_size
        )
        # Inputs stay at fixed addresses, so that one recording serves every step of its shape.
        size = 4 * self._most_rows + (self._most_rows + 1) * -(-limits.window // BLOCK_TOKENS)
        self._staged = torch.zeros(size, dtype=torch.int64)
        self._rows, self._blocks = (part.numpy() for part in self._split(self._staged))
        self._blocks[-1] = limits.cache_blocks
        self._inputs = self._staged.to(ops.device)
        self._spans: list[Span] = []
        self._captured = lru_cache(512)(self._capture)

    def _split(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        rows = self._most_rows
        return inputs[: 4 * rows].view(4, rows), inputs[4 * rows :].view(rows + 1, -1)

    def _capture(self, shape: Shape) -> Forward:
        ops, model = self._group.ops, self._model
        (*by_row, outputs), blocks = self._split(self._inputs)
        tokens, positions, sequences = (values[: shape.rows] for values in by_row)
        batch = Batch(
            tokens,
            positions,
            sequences,
            blocks,
            outputs[: shape.outputs],
            self._spans,
            shape.length,
        )

        def forward() -> tuple[Tensor, Tensor, Tensor]:
            hidden = model(batch, self._cache, only_outputs=not shape.wants_hidden)
            asked = ops.take(hidden, batch.outputs) if shape.wants_hidden else hidden
            logits = model.head.logits(asked)
            return (
                hidden,
                logits,
                ops.shortlist(logits, self._shortlister.choices, (asked, model.head.table)),
            )

        return ops.capture(forward, shape.is_draft, is_static=bool(shape.length))

    def calibrate(self) -> None:
        """Let a screened head find its outliers, on tokens that need no text to come from."""
        count = min(BLOCK_TOKENS, self._limits.window)
        tokens = [(i + 1) * 7919 % self._config.vocab_size for i in range(count)]
        hidden, *_ = self.run(Plan([], [Segment(tokens, 0, [0], [], True)]))
        self._group.ops.calibrate(
            self._model.head.table, hidden[1:count]
        )  # the first is unlike all

    def __call__(self, plan: Plan) -> Reply:
        hidden, logits, lists = self.run(plan)
        wanted = zip(plan.segments, self._spans, strict=True) if self._group.rank == 0 else []
        return Reply(
            self._shortlister.collect(plan.queries(), logits, lists),
            [
                hidden[span.rows].cpu().numpy().copy()
                for segment, span in wanted
                if segment.wants_hidden
            ],
        )

    def run(self, plan: Plan) -> tuple[Tensor, ...]:
        """The hidden states, logits and shortlists. No value of theirs is read here."""
        if plan.copies:
            self._group.ops.copy_blocks(self._cache, plan.copies)
        shape = shape_of(plan, self._group.ops.wants_buckets)
        self._stage(plan.segments, shape)
        self._shortlister.stage(plan.queries(), shape.outputs)
        return self._captured(shape)()

    def _stage(self, segments: list[Segment], shape: Shape) -> None:
        tokens: list[int] = []
        positions: list[int] = []
        sequences: list[int] = []
        outputs: list[int] = []
        self._spans.clear()
        for index, segment in enumerate(segments):
            count = len(segment.tokens)
            self._spans.append(Span(slice(len(tokens), len(tokens) + count), segment.start + count))
            tokens += segment.tokens
            positions += range(segment.start, segment.start + count)
            sequences += [index] * count
            outputs += range(len(tokens) - len(segment.queries), len(tokens))
            self._blocks[index, : len(segment.blocks)] = segment.blocks
        self._rows[:3, : len(tokens)] = tokens, positions, sequences
        self._rows[3, : len(outputs)] = outputs
        if shape.length:
            self._rows[:3, len(tokens) : shape.rows] = [[0], [0], [self._most_rows]]
            self._rows[3, len(outputs) : shape.outputs] = 0
        if self._inputs is not self._staged:
            self._inputs.copy_(self._staged)
