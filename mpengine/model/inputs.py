"""A plan's segments as tensors, at fixed addresses so that one recording serves many steps."""

import torch
from torch import Tensor

from mpengine.kernels.interface import BLOCK_TOKENS, Batch, Span
from mpengine.model.buckets import Shape, bucket
from mpengine.model.plan import Limits, Segment
from mpengine.model.transfer import upload

_COLUMNS = 5  # tokens, positions, table starts, origins and outputs, in that order


class Inputs:
    """All in one buffer, so that one copy takes them to a GPU: the columns, then the tables."""

    def __init__(self, limits: Limits, device: torch.device) -> None:
        self._window = limits.window
        self._most_rows = bucket(limits.step_tokens)
        # Padding rows are a sequence of their own, in the block that follows the plans' blocks.
        self._padding_block = limits.cache_blocks
        most_table_entries = self._most_rows * -(-limits.window // BLOCK_TOKENS) + 1
        size = _COLUMNS * self._most_rows + most_table_entries
        self._on_host = torch.empty(size, dtype=torch.int64)
        self._on_device = self._on_host.to(device)
        self._columns, self._tables = (part.numpy() for part in self._split(self._on_host))
        self.spans: list[Span] = []

    def _split(self, buffer: Tensor) -> tuple[Tensor, Tensor]:
        boundary = _COLUMNS * self._most_rows
        return buffer[:boundary].view(_COLUMNS, -1), buffer[boundary:]

    def batch(self, shape: Shape) -> Batch:
        """Views of the buffer, which show whatever was staged last."""
        columns, tables = self._split(self._on_device)
        tokens, positions, table_starts, origins, outputs = columns
        return Batch(
            tokens=tokens[: shape.rows],
            positions=positions[: shape.rows],
            table_starts=table_starts[: shape.rows],
            origins=origins[: shape.rows],
            blocks=tables,
            outputs=outputs[: shape.outputs],
            spans=self.spans,
            window=self._window,
            decode_length=shape.decode_length,
        )

    def stage(self, segments: list[Segment], shape: Shape) -> None:
        tokens: list[int] = []
        positions: list[int] = []
        table_starts: list[int] = []
        origins: list[int] = []
        outputs: list[int] = []
        tables: list[int] = []
        self.spans.clear()
        for segment in segments:
            count = len(segment.tokens)
            end_row = len(tokens) + count
            length = segment.start + count
            self.spans.append(Span(slice(len(tokens), end_row), length, len(tables)))
            tokens += segment.tokens
            positions += range(segment.start, length)
            table_starts += [len(tables)] * count
            origins += [segment.origin] + [-1] * (count - 1)
            outputs += range(end_row - len(segment.queries), end_row)
            tables += segment.blocks
        if shape.is_padded:
            padding = shape.rows - len(tokens)
            tokens += [0] * padding
            positions += [0] * padding
            table_starts += [len(tables)] * padding
            origins += [-1] * padding
            outputs += [0] * (shape.outputs - len(outputs))
            tables.append(self._padding_block)

        self._columns[:-1, : len(tokens)] = tokens, positions, table_starts, origins
        self._columns[-1, : len(outputs)] = outputs
        self._tables[: len(tables)] = tables
        if self._on_device is not self._on_host:
            used = self._columns.size + len(tables)
            upload(self._on_device[:used], self._on_host[:used])

    def replace_tokens(self, tokens: Tensor) -> None:
        """Overwrite the first few staged tokens with values that are already on the device."""
        self._on_device[: len(tokens)].copy_(tokens)
