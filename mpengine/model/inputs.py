"""A plan's segments as tensors, at fixed addresses so that one recording serves many steps."""

import torch
from torch import Tensor

from mpengine.kernels.interface import BLOCK_TOKENS, Batch, Span
from mpengine.model.buckets import Shape, bucket
from mpengine.model.plan import Limits, Segment
from mpengine.model.transfer import upload


class Inputs:
    def __init__(self, limits: Limits, device: torch.device) -> None:
        self._most_rows = bucket(limits.step_tokens)
        # Padding rows have a sequence of their own, in the block that follows the plans' blocks.
        self._padding_block = limits.cache_blocks
        size = 5 * self._most_rows + (self._most_rows + 1) * -(-limits.window // BLOCK_TOKENS)
        self._staged = torch.zeros(size, dtype=torch.int64)
        self._rows, self._blocks = (part.numpy() for part in self._split(self._staged))
        self._on_device = self._staged.to(device)
        self.spans: list[Span] = []

    def _split(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        rows = self._most_rows
        return inputs[: 5 * rows].view(5, rows), inputs[5 * rows :].view(rows + 1, -1)

    def batch(self, shape: Shape) -> Batch:
        (*by_row, outputs), blocks = self._split(self._on_device)
        tokens, positions, sequences, origins = (values[: shape.rows] for values in by_row)
        return Batch(
            tokens, positions, sequences, origins, blocks, outputs[: shape.outputs], self.spans,
            shape.is_padded, shape.decode_length,
        )  # fmt: skip

    def stage(self, segments: list[Segment], shape: Shape) -> None:
        tokens: list[int] = []
        positions: list[int] = []
        sequences: list[int] = []
        origins: list[int] = []
        outputs: list[int] = []
        self.spans.clear()
        for index, segment in enumerate(segments):
            count = len(segment.tokens)
            self.spans.append(Span(slice(len(tokens), len(tokens) + count), segment.start + count))
            tokens += segment.tokens
            positions += range(segment.start, segment.start + count)
            sequences += [index] * count
            origins += [segment.origin] + [-1] * (count - 1)
            outputs += range(len(tokens) - len(segment.queries), len(tokens))
            self._blocks[index, : len(segment.blocks)] = segment.blocks
        if shape.is_padded:
            padding = [0] * (shape.rows - len(tokens))
            tokens, positions = tokens + padding, positions + padding
            sequences += [len(segments)] * len(padding)
            origins += [-1] * len(padding)
            outputs += [0] * (shape.outputs - len(outputs))
            self._blocks[len(segments), 0] = self._padding_block
        self._rows[:4, : len(tokens)] = tokens, positions, sequences, origins
        self._rows[4, : len(outputs)] = outputs
        if self._on_device is not self._staged:
            used = self._rows.size + self._blocks[: len(segments) + 1].size
            upload(self._on_device[:used], self._staged[:used])

    def replace_tokens(self, tokens: Tensor) -> None:
        """The first few, by values that are on the device."""
        self._on_device[: len(tokens)].copy_(tokens)
