"""The operators of `kernels.interface`, as calls of the Numba kernels."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from mpengine.kernels.cpu import attention, linear, rowwise, sampling
from mpengine.kernels.cpu.elementary import ACTIVATIONS
from mpengine.kernels.cpu.jit import Kernel
from mpengine.kernels.cpu.memory import Arena, Scratch, round_up
from mpengine.kernels.cpu.shared_sum import shared_sum
from mpengine.kernels.cpu.tape import Tape
from mpengine.kernels.cpu.target import PREFERS_BF16
from mpengine.kernels.cpu.tile import BF16, FP16, FP32, LANES, PANEL, TILE_ROWS
from mpengine.kernels.interface import BLOCK_TOKENS, Activation, Batch, Forward, Ids, Precision

_FORMATS = {torch.float32: FP32, torch.float16: FP16, torch.bfloat16: BF16}


class Panels(NamedTuple):
    weights: Tensor  # [panels, steps along k, PANEL, weights in a step]
    bias: Tensor
    outputs: int


class CpuOperators:
    """A row's result never depends on the other rows, nor on the number of threads."""

    device = torch.device("cpu")

    def __init__(self, precision: Precision, threads: int, most_rows: int) -> None:
        self._dtype = torch.float32 if precision == "fp32" else torch.float16
        self._threads = min(threads, numba.config.NUMBA_NUM_THREADS)
        self._arena = Arena()
        self._scratch = Scratch(self._arena, most_rows)
        self._tape = Tape(self._threads)
        self._attention_scratch = cache(self._arena.zeros)  # one tensor for each shape

    def pack(self, weight: Tensor, bias: Tensor | None) -> Panels:
        use_bf16 = self._dtype == torch.float16 and PREFERS_BF16
        return self._pack(weight, bias, torch.bfloat16 if use_bf16 else self._dtype)

    def pack_table(self, weight: Tensor) -> Panels:
        # Never bf16: GPT-2's last hidden state has a few huge channels, and logits need their bits.
        return self._pack(weight, None, self._dtype)

    def _pack(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Panels:
        outputs, depth = len(weight), 2 if dtype == torch.bfloat16 else 1
        if weight.shape[1] % depth:
            weight = torch.nn.functional.pad(weight, (0, 1))
        weight = weight.unflatten(1, (-1, depth))
        whole, rest = divmod(outputs, PANEL)
        packed = self._arena.zeros(whole + bool(rest), weight.shape[1], PANEL, depth, dtype=dtype)
        packed[:whole] = weight[: outputs - rest].unflatten(0, (whole, PANEL)).transpose(1, 2)
        packed[whole:, :, :rest] = weight[outputs - rest :].transpose(0, 1)
        padded_bias = self._arena.zeros(len(packed) * PANEL)
        if bias is not None:
            padded_bias[:outputs] = bias
        return Panels(packed, padded_bias, outputs)

    def allocate_cache(self, layers: int, blocks: int, heads: int, head_size: int) -> Tensor:
        width = round_up(head_size, LANES)
        return self._arena.zeros(layers, blocks, heads, 2, BLOCK_TOKENS, width, dtype=self._dtype)

    def capture(self, forward: Forward) -> Forward:
        self._tape = tape = Tape(self._threads)
        # Aliases, so that the buffers go back to the scratch for other recordings to share.
        results = tuple(result.detach() for result in forward())
        tape.seal()

        def replay() -> tuple[Tensor, ...]:
            tape.replay()
            return results

        return replay

    def _by_rows(
        self, kernel: Kernel, count: int, width: int, *arguments: Tensor | float | None
    ) -> Tensor:
        out = self._scratch.lend(count, width)
        self._tape.add(kernel, -(-count // rowwise.ROWS_PER_TASK), count, width, out, *arguments)
        return out

    def embed(self, ids: Tensor, table: Panels, first_id: int, residual: Tensor | None) -> Tensor:
        weights = table.weights
        source = (_FORMATS[weights.dtype], weights, first_id, table.outputs)
        added = (residual, residual is not None)
        return self._by_rows(rowwise.embed, len(ids), weights.shape[1], ids, *source, *added)

    def norm(self, x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        return self._by_rows(rowwise.norm, len(x), x.shape[1], x, gain, bias, float(epsilon))

    def take(self, x: Tensor, rows: Tensor) -> Tensor:
        return self._by_rows(rowwise.take, len(rows), x.shape[1], x, rows)

    def linear(
        self,
        x: Tensor,
        matrix: Panels,
        activation: Activation = "none",
        residual: Tensor | None = None,
    ) -> Tensor:
        (count, width), (panels, steps, *_) = x.shape, matrix.weights.shape
        if matrix.weights.dtype == torch.bfloat16:
            x = self._by_rows(rowwise.round_to_bfloat, count, steps, x, width)
        out = self._scratch.lend(count, matrix.outputs)
        # Few rows are bound by memory and want long streams; many want an even finish.
        tasks = min(panels, self._threads * (1 if count <= TILE_ROWS else 3))
        self._tape.add(
            linear.linear, tasks, tasks, count, steps, panels, out, x,
            _FORMATS[matrix.weights.dtype], matrix.weights, matrix.bias,
            ACTIVATIONS.index(activation), residual, residual is not None,
        )  # fmt: skip
        return out

    def attend(self, qkv: Tensor, cache: Tensor, batch: Batch, scale: float) -> Tensor:
        count, heads, window_blocks = len(qkv), cache.shape[1], batch.blocks.shape[1]
        head_size = qkv.shape[1] // (3 * heads)
        inputs = (count, heads, head_size, qkv, _FORMATS[cache.dtype], cache)
        places = (batch.positions, batch.sequences, batch.blocks, window_blocks)
        self._tape.add(attention.store, heads, *inputs, *places)
        parts = min(count, -(-4 * self._threads // heads))
        stride = window_blocks * BLOCK_TOKENS + cache.shape[-1] + LANES
        scratch = self._attention_scratch(heads * parts, TILE_ROWS + 1, stride)
        out = self._scratch.lend(count, heads * head_size)
        self._tape.add(
            attention.attend, heads * parts, *inputs, *places, parts, scale, out, scratch
        )
        return out

    def call(self, update: Callable[[Tensor], None], x: Tensor) -> None:
        self._tape.add_python(partial(update, x.detach()))

    def shared_sum(self, x: Tensor, segment: Tensor, rank: int, ranks: int) -> None:
        """Sum x in place over the ranks that share `segment`."""
        self._tape.add(shared_sum, 1, x, len(x) * x.stride(0), segment, rank, ranks)

    def penalize(self, logits: Tensor, repeated: Ids, penalty: float, banned: Ids) -> Tensor:
        scores = np.empty(len(logits), np.float32)
        sampling.penalize(logits.numpy(), repeated, float(penalty), banned, scores)
        return torch.from_numpy(scores)

    def logsumexp(self, scores: Tensor) -> float:
        return sampling.logsumexp(scores.numpy(), np.empty(len(scores), np.float32))

    def top_k(self, scores: Tensor, k: int) -> Ids:
        best = np.empty(min(k, len(scores)), np.int64)
        return best[: sampling.top_k(scores.numpy(), best)]

    def draw(self, scores: Tensor, ids: Ids, temperature: float, top_p: float, key: int) -> int:
        weights = np.empty(len(scores), np.float32)
        return sampling.draw(scores.numpy(), ids, 1 / temperature, float(top_p), key, weights)
