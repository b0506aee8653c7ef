"""The operators of `kernels.interface` on a GPU. What torch does as well is inherited."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right

from mpengine.errors import InputError
from mpengine.kernels.cuda import attention, linear, rowwise, sampling, tiles
from mpengine.kernels.cuda.graphs import Graphs
from mpengine.kernels.interface import (
    LIST_WIDTH,
    Activation,
    Batch,
    Choices,
    Forward,
    Norm,
    Precision,
)
from mpengine.kernels.reference import ACTIVATIONS, Dense, TorchOperators

_FEW_ROWS = 64  # beyond these a product is bound by arithmetic, and cuBLAS is better at it


class TritonOperators(TorchOperators):
    wants_buckets = True

    def __init__(self, precision: Precision, device: torch.device, use_graphs: bool = True) -> None:
        if precision == "int4":
            raise InputError("the Triton kernels have no int4: use int8")
        super().__init__(precision, device)
        self._use_graphs = use_graphs and device.type == "cuda"
        self._graphs = Graphs()
        self._overlaps = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 9
        self._arrivals = torch.zeros(tiles.PROGRAMS, dtype=torch.int32, device=device)

    def capture(self, forward: Forward, is_draft: bool = False, is_static: bool = False) -> Forward:
        if self.device.type != "cuda":
            return forward

        def on_our_device() -> tuple[Tensor, ...]:  # the current device belongs to the thread
            with torch.cuda.device(self.device):
                return forward()

        if not (is_static and self._use_graphs):
            return on_our_device
        with torch.cuda.device(self.device):
            return self._graphs.record(forward)

    def _launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: int) -> None:
        if all(grid):
            options |= {"launch_pdl": self._overlaps, "enable_fp_fusion": True}
            kernel[grid](*arguments, self._overlaps, **options)

    def embed(self, ids: Tensor, table: Dense, first_id: int, residual: Tensor | None) -> Tensor:
        count, size = table.weight.shape
        out = self.allocate_rows(len(ids), size)
        self._launch(
            rowwise.embed, (len(ids),), ids, table.weight, residual, out, first_id, count, size,
            triton.next_power_of_2(size), num_warps=8,
        )  # fmt: skip
        return out

    def norm(self, x: Tensor, norm: Norm, dtype: torch.dtype = torch.float32) -> Tensor:
        (rows, size), out = x.shape, torch.empty_like(x, dtype=dtype)
        self._launch(
            rowwise.normalize, (rows,), x, norm.gain, norm.bias, out, norm.epsilon, size,
            triton.next_power_of_2(size), num_warps=8,
        )  # fmt: skip
        return out

    def _operand_dtype(self, rows: int) -> torch.dtype:
        """Of what only a product reads. Tensor cores take 16 bits; one row does not use them."""
        return self.dtype if rows > 1 else torch.float32

    def linear(
        self,
        x: Tensor,
        matrix: Dense,
        activation: Activation = "none",
        residual: Tensor | None = None,
        norm: Norm | None = None,
    ) -> Tensor:
        (rows, inputs), (weight, bias, scales) = x.shape, matrix
        shape = (outputs := len(weight), inputs, weight.stride(0), weight.shape[-1], activation)
        if rows == 1:
            out, (gain, shift, epsilon) = self.allocate_rows(1, outputs), norm or (None, None, 0.0)
            wide, warps = tiles.for_one_row(outputs, inputs, weight.itemsize)
            self._launch(
                linear.one_row, (triton.cdiv(outputs, wide),), x.float(), weight, scales, bias,
                gain, shift, residual, out, epsilon, *shape, wide, 32 * warps, num_warps=warps,
            )  # fmt: skip
            return out
        x = self.norm(x, norm, self.dtype) if norm else x.to(self.dtype)
        if rows > _FEW_ROWS or self.dtype == torch.float32:
            y = ACTIVATIONS[activation](self._large_product(x, matrix))
            return y if residual is None else y + residual
        is_operand = activation != "none" and residual is None
        out = x.new_empty(rows, outputs, dtype=self.dtype if is_operand else torch.float32)
        tall, wide, deep, splits, ahead, stages = tiles.for_few_rows(rows, outputs, inputs)
        parts = self.allocate_rows(splits * rows, outputs) if splits > 1 else None
        self._launch(
            linear.few_rows, (triton.cdiv(outputs, wide) if rows else 0, splits), x, weight, scales,
            bias, residual, out, parts, self._arrivals, rows, *shape, tall, wide, deep, splits,
            ahead, num_stages=stages,
        )  # fmt: skip
        return out

    def _large_product(self, x: Tensor, matrix: Dense) -> Tensor:
        weight, bias, scales = matrix
        if scales is not None:
            weight = (weight * scales).flatten(1)[:, : x.shape[1]]
        if x.is_cuda and x.dtype == torch.float16:
            y = torch.mm(x, weight.T, out_dtype=torch.float32)
        else:
            y = x.float() @ weight.float().T
        return y if bias is None else y + bias

    def logits(self, x: Tensor, table: Dense) -> Tensor:
        if self._operand_dtype(len(x)) == torch.float32:
            return self.linear(x, table)
        high = x.half()  # two halves carry fp32's digits, which GPT-2's huge channels need
        both = self.linear(torch.cat([high, (x - high).half()]), table)
        return both[: len(x)] + both[len(x) :]

    def attend(self, qkv: Tensor, cache: Tensor, batch: Batch, scale: float) -> Tensor:
        heads, _, size = cache.shape[2:]
        shape = (batch.blocks.shape[1], heads, size, triton.next_power_of_2(size))
        places = cache, batch.positions, batch.sequences, batch.blocks
        if not batch.decode_length:
            self._launch(attention.store, (len(qkv), heads), qkv, *places, *shape, num_warps=1)

        def each_row(rows: int) -> Tensor:
            out = qkv.new_empty(rows, heads * size, dtype=self._operand_dtype(len(qkv)))
            splits, chunk, warps = tiles.for_attention(rows * heads, batch.decode_length)
            parts = self.allocate_rows(rows, heads * splits * size) if splits > 1 else out
            log_totals = self.allocate_rows(rows, heads * splits) if splits > 1 else None
            self._launch(
                attention.attend, (rows, heads, splits), qkv, *places, parts, log_totals, scale,
                *shape, splits, chunk, bool(batch.decode_length), num_warps=warps,
            )  # fmt: skip
            if splits > 1:
                self._launch(
                    attention.combine, (rows * heads,), parts, log_totals, out, *shape[2:], splits,
                    num_warps=1,
                )  # fmt: skip
            return out

        if batch.is_padded:
            return each_row(len(qkv))
        # The scheduler puts decoding rows first, so they take one launch.
        spans = batch.spans
        decoding = next((i for i, span in enumerate(spans) if span.rows.stop > i + 1), len(spans))
        pieces = [each_row(decoding)] if decoding else []
        pieces += [
            self._attend_span(qkv, cache, batch, index, scale)
            for index in range(decoding, len(spans))
        ]
        return torch.cat(pieces)

    def _mix(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """In 16 bits and with this kind of mask, torch picks flash attention."""
        if not queries.is_cuda:
            return super()._mix(queries, keys, values, scale)
        mask = causal_lower_right(queries.shape[2], keys.shape[2])
        return functional.scaled_dot_product_attention(
            queries.to(keys.dtype), keys, values, mask, scale=scale
        )

    def shortlist(self, logits: Tensor, choices: Choices, head: Any = None) -> Tensor:
        rows, size = logits.shape
        lists, floats = self.allocate_rows(rows, LIST_WIDTH), self.allocate_rows(rows, 3 * size)
        integers = logits.new_empty(rows, 2 * size, dtype=torch.int32)
        block, warps = tiles.for_shortlist(size)
        self._launch(
            sampling.shortlist, (rows,), logits, choices.settings, choices.edits, lists, floats,
            integers, choices.first_id, size, block, num_warps=warps,
        )  # fmt: skip
        return lists
