"""The operators of `kernels.interface` on a GPU. What torch does as well is inherited."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right

from mpengine.errors import InputError
from mpengine.kernels.cuda import attention, linear, sampling
from mpengine.kernels.interface import (
    LIST_WIDTH,
    MOST_LISTED,
    Activation,
    Batch,
    Choices,
    Forward,
    Norm,
    Precision,
)
from mpengine.kernels.reference import ACTIVATIONS, Dense, TorchOperators

_FEW_ROWS = 32  # beyond these a product is bound by arithmetic, and cuBLAS is better at it
_WANTED_PROGRAMS = 256  # about two for each multiprocessor
_ATTENTION_CHUNK = 64


class TritonOperators(TorchOperators):
    wants_buckets = True

    def __init__(self, precision: Precision, device: torch.device, use_graphs: bool = True) -> None:
        if precision == "int4":
            raise InputError("the Triton kernels have no int4: use int8")
        super().__init__(precision, device)
        self._use_graphs = use_graphs and device.type == "cuda"
        self._pool: Any = None  # graphs share their memory, since only one runs at a time

    def capture(self, forward: Forward, is_draft: bool = False, is_static: bool = False) -> Forward:
        if self.device.type != "cuda":
            return forward

        def on_our_device() -> tuple[Tensor, ...]:  # the current device belongs to the thread
            with torch.cuda.device(self.device):
                return forward()

        if not (is_static and self._use_graphs):
            return on_our_device
        with torch.cuda.device(self.device):
            forward()  # compiles, and opens NCCL's connections; a step can safely run twice
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
                results = forward()
        self._pool = graph.pool()

        def replay() -> tuple[Tensor, ...]:
            graph.replay()
            return results

        return replay

    def linear(
        self,
        x: Tensor,
        matrix: Dense,
        activation: Activation = "none",
        residual: Tensor | None = None,
        norm: Norm | None = None,
    ) -> Tensor:
        (rows, inputs), outputs = x.shape, len(matrix.weight)
        if rows > _FEW_ROWS:
            y = ACTIVATIONS[activation](
                self._large_product(self.norm(x, norm) if norm else x, matrix)
            )
            return y if residual is None else y + residual
        out = x.new_empty(rows, outputs)
        tall, wide, deep = (1, 8, 512) if rows == 1 else (16, 16, 256)
        gain, shift, epsilon = norm or (None, None, 0.0)
        if rows:
            linear.linear[triton.cdiv(outputs, wide), triton.cdiv(rows, tall)](
                x, matrix.weight, matrix.scales, matrix.bias, gain, shift, residual, out, rows,
                epsilon, outputs, inputs, matrix.weight.stride(0), matrix.weight.shape[-1],
                activation, tall, wide, deep,
            )  # fmt: skip
        return out

    def _large_product(self, x: Tensor, matrix: Dense) -> Tensor:
        weight, bias, scales = matrix
        if scales is not None:
            weight = (weight * scales).flatten(1)[:, : x.shape[1]]
        if x.is_cuda and weight.dtype == torch.float16:
            y = torch.mm(x.half(), weight.T, out_dtype=torch.float32)
        else:
            y = x.to(weight.dtype).float() @ weight.float().T
        return y if bias is None else y + bias

    def logits(self, x: Tensor, table: Dense) -> Tensor:
        y = self.linear(x, table)
        if len(x) > _FEW_ROWS and self.dtype == torch.float16:  # add what rounding x lost
            y += self._large_product(x - x.half().float(), table)
        return y

    def attend(self, qkv: Tensor, cache: Tensor, batch: Batch, scale: float) -> Tensor:
        heads, _, size = cache.shape[2:]
        shape = (batch.blocks.shape[1], heads, size, triton.next_power_of_2(size))
        attention.store[len(qkv), heads](
            qkv, cache, batch.positions, batch.sequences, batch.blocks, *shape
        )

        def decode(rows: slice, length: int) -> Tensor:
            count = len(qkv[rows])
            most = min(length // _ATTENTION_CHUNK, _WANTED_PROGRAMS // (count * heads))
            splits = triton.next_power_of_2(max(most, 1))
            parts, log_totals = (
                qkv.new_empty(count, heads * splits * size),
                qkv.new_empty(count * heads * splits),
            )
            attention.attend[count, heads, splits](
                qkv[rows], cache, batch.positions[rows], batch.sequences[rows], batch.blocks,
                parts, log_totals, scale, *shape, splits, _ATTENTION_CHUNK,
            )  # fmt: skip
            if splits == 1:
                return parts
            out = qkv.new_empty(count, heads * size)
            attention.combine[(count * heads,)](parts, log_totals, out, size, shape[-1], splits)
            return out

        if batch.length:
            return decode(slice(None), batch.length)
        # The scheduler puts decoding rows first, so they take one launch.
        spans = batch.spans
        decoding = next((i for i, span in enumerate(spans) if span.rows.stop > i + 1), len(spans))
        pieces = [decode(slice(decoding), 0)] if decoding else []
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
        ).float()

    def shortlist(self, logits: Tensor, choices: Choices, head: Any = None) -> Tensor:
        rows, size = logits.shape
        lists = logits.new_empty(rows, LIST_WIDTH)
        if rows:
            scratch = (
                logits.new_empty(rows, 3 * size),
                logits.new_empty(rows, 2 * size, dtype=torch.int32),
            )
            block = max(MOST_LISTED, min(4096, triton.next_power_of_2(size)))
            sampling.shortlist[(rows,)](
                logits,
                choices.settings,
                choices.edits,
                lists,
                *scratch,
                choices.first_id,
                size,
                block,
                num_warps=16,
            )
        return lists
