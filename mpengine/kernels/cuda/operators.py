"""The operators of `kernels.interface` on a GPU. What plain torch does as well is inherited."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from mpengine.kernels.cuda import linear, rowwise, sampling, tiles
from mpengine.kernels.cuda.attention_pass import AttentionPass
from mpengine.kernels.cuda.graphs import GraphRecorder
from mpengine.kernels.cuda.launcher import Launcher
from mpengine.kernels.interface import (
    LIST_WIDTH,
    Activation,
    Affine,
    AttentionSettings,
    Batch,
    Capabilities,
    Forward,
    Norm,
    OperatorSettings,
    SamplerInputs,
)
from mpengine.kernels.reference import Dense, TorchOperators


class GatedDense(Dense):
    """Two matrices as one, whose rows alternate: an output's gate, and then what it gates."""


class _Operand(NamedTuple):
    """The input of a product of several rows: values × row_scales, if there are any."""

    values: Tensor
    row_scales: Tensor | None = None  # [rows, 1]


class TritonOperators(TorchOperators):
    capabilities = Capabilities(wants_buckets=True, queues_work=True)

    def __init__(self, settings: OperatorSettings) -> None:
        super().__init__(settings)
        self.launch = Launcher(self.device)
        self._graphs = GraphRecorder()
        # For `linear.few_rows`, which leaves them at zero.
        self._arrivals = torch.zeros(tiles.PROGRAMS, dtype=torch.int32, device=self.device)

    def pack(self, affine: Affine, norm: Norm | None = None, gate: Affine | None = None) -> Dense:
        if gate is None:
            return super().pack(affine)
        weight = _interleave(gate.weight, affine.weight)
        bias = None
        if gate.bias is not None and affine.bias is not None:
            bias = _interleave(gate.bias, affine.bias)
        return GatedDense(*super().pack(Affine(weight, bias)))

    def capture(self, forward: Forward, is_draft: bool = False, is_static: bool = False) -> Forward:
        if self.device.type != "cuda":
            return forward
        # Triton launches on the current device, and each thread has its own.
        if is_static and self.settings.can_record_calls:
            with torch.cuda.device(self.device):
                return self._graphs.record(forward)

        def on_our_device() -> tuple[Tensor, ...]:
            with torch.cuda.device(self.device):
                return forward()

        return on_our_device

    def embed(self, ids: Tensor, table: Dense, first_id: int, residual: Tensor | None) -> Tensor:
        id_count, size = table.weight.shape
        out = self.allocate_rows(len(ids), size)
        self._launch_rowwise(
            rowwise.embed, out, ids=ids, table=table.weight, residual=residual, first_id=first_id,
            id_count=id_count,
        )  # fmt: skip
        return out

    def norm(self, x: Tensor, norm: Norm, dtype: torch.dtype = torch.float32) -> Tensor:
        out = torch.empty_like(x, dtype=dtype)
        self._launch_rowwise(rowwise.normalize, out, x=x, **_norm_arguments(norm))
        return out

    def _launch_rowwise(self, kernel: Any, out: Tensor, **arguments: Any) -> None:
        rows, size = out.shape
        self.launch(
            kernel, (rows,), out=out, SIZE=size, WIDTH=next_power_of_2(size),
            num_warps=tiles.warps_for_row(size), **arguments,
        )  # fmt: skip

    def linear(
        self,
        x: Tensor,
        matrix: Dense,
        activation: Activation = "none",
        residual: Tensor | None = None,
        norm: Norm | None = None,
    ) -> Tensor:
        if len(x) == 1:
            return self._one_row(x, matrix, activation, residual, norm)
        operand = self._operand(x, norm)
        if len(x) <= tiles.MOST_FEW_ROWS and self.dtype == torch.float16:
            return self._few_rows(operand, matrix, activation, residual)
        return self._many_rows(operand, matrix, activation, residual)

    def _operand_dtype(self, rows: int) -> torch.dtype:
        """Of what only a product reads. Tensor cores take 16 bits; one row does not use them."""
        return self.dtype if rows > 1 else torch.float32

    def _operand(self, x: Tensor, norm: Norm | None) -> _Operand:
        if norm:
            return _Operand(self.norm(x, norm, self.dtype))
        if x.dtype == self.dtype or not self.settings.wide_activations:
            return _Operand(x.to(self.dtype))
        # bf16 would hold these too, but with three bits fewer, in every row and every weight.
        values = torch.empty_like(x, dtype=self.dtype)
        row_scales = self.allocate_rows(len(x), 1)
        self._launch_rowwise(rowwise.scale_into_fp16, values, x=x, row_scales=row_scales)
        return _Operand(values, row_scales)

    def _one_row(
        self,
        x: Tensor,
        matrix: Dense,
        activation: Activation,
        residual: Tensor | None,
        norm: Norm | None,
    ) -> Tensor:
        inputs = x.shape[1]
        tile = tiles.for_one_row(inputs)
        out = self.allocate_rows(1, _output_count(matrix))
        self.launch(
            linear.one_row, (cdiv(len(matrix.weight), tile.outputs),),
            x=x.float(), residual=residual, out=out, K=inputs, ACTIVATION=activation,
            **_matrix_arguments(matrix), **_norm_arguments(norm),
            BLOCK_N=tile.outputs, THREADS=tile.warps * tiles.WARP_THREADS, num_warps=tile.warps,
        )  # fmt: skip
        return out

    def _few_rows(
        self, operand: _Operand, matrix: Dense, activation: Activation, residual: Tensor | None
    ) -> Tensor:
        rows, inputs = operand.values.shape
        matrix_rows = len(matrix.weight)
        tile = tiles.for_few_rows(rows, matrix_rows, inputs)
        out = self._allocate_outputs(rows, matrix, activation, residual)
        if rows == 0:
            return out
        partial_sums = None
        if tile.splits > 1:
            partial_sums = self.allocate_rows(tile.splits * rows, matrix_rows)
        self.launch(
            linear.few_rows, (cdiv(matrix_rows, tile.outputs), tile.splits),
            x=operand.values, row_scales=operand.row_scales, residual=residual, out=out,
            partial_sums=partial_sums, arrivals=self._arrivals, row_count=rows, K=inputs,
            ACTIVATION=activation, **_matrix_arguments(matrix),
            BLOCK_M=tile.rows, BLOCK_N=tile.outputs, BLOCK_K=tile.inputs, SPLITS=tile.splits,
            PREFETCHED_K=tile.prefetched_inputs, num_stages=tile.stages,
        )  # fmt: skip
        return out

    def _many_rows(
        self, operand: _Operand, matrix: Dense, activation: Activation, residual: Tensor | None
    ) -> Tensor:
        y = _cublas_product(operand.values, matrix)
        rows, matrix_rows = y.shape
        terms = (operand.row_scales, matrix.bias, residual)
        if activation == "none" and all(term is None for term in terms):
            return y
        out = self._allocate_outputs(rows, matrix, activation, residual)
        self.launch(
            linear.finish_product, (cdiv(matrix_rows, tiles.FINISHED_OUTPUTS), rows),
            y=y, row_scales=operand.row_scales, bias=matrix.bias, residual=residual, out=out,
            N=matrix_rows, ACTIVATION=activation, GATED=isinstance(matrix, GatedDense),
            BLOCK=tiles.FINISHED_OUTPUTS,
        )  # fmt: skip
        return out

    def _allocate_outputs(
        self, rows: int, matrix: Dense, activation: Activation, residual: Tensor | None
    ) -> Tensor:
        feeds_a_product = activation != "none" and residual is None
        is_rounded = feeds_a_product and not self.settings.wide_activations
        dtype = self.dtype if is_rounded else torch.float32
        return torch.empty(rows, _output_count(matrix), dtype=dtype, device=self.device)

    def logits(self, x: Tensor, table: Dense) -> Tensor:
        if self._operand_dtype(len(x)) == torch.float32:
            return self.linear(x, table)
        out = self.allocate_rows(len(x), len(table.weight))
        for rows in _head_slices(len(x)):
            # Two fp16 terms carry nearly all of fp32's digits, which GPT-2's huge channels need.
            leading = x[rows].half()
            remainder = (x[rows] - leading).half()
            terms = self.linear(torch.cat([leading, remainder]), table)
            torch.add(*terms.chunk(2), out=out[rows])
        return out

    def attend(
        self,
        qkv: Tensor,
        cache: Tensor,
        batch: Batch,
        settings: AttentionSettings,
        rotation: Tensor | None = None,
    ) -> Tensor:
        attention = AttentionPass(self.launch, qkv, cache, batch, settings, rotation)
        return attention.run(self._operand_dtype(len(qkv)))

    def shortlist(self, logits: Tensor, inputs: SamplerInputs, head: Any = None) -> Tensor:
        row_count, size = logits.shape
        tile = tiles.for_shortlist(size)
        lists = self.allocate_rows(row_count, LIST_WIDTH)
        scores = self.allocate_rows(min(row_count, tiles.MOST_HEAD_ROWS), size)
        columns = torch.empty_like(scores, dtype=torch.int32)
        for rows in _head_slices(row_count):
            self.launch(
                sampling.shortlist, (rows.stop - rows.start,),
                logits=logits[rows], records=inputs.settings[rows], allowed=inputs.allowed,
                repeated=inputs.repeated, adjustments=inputs.adjustments, lists=lists[rows],
                scores=scores, columns=columns, first_id=inputs.first_id, SIZE=size,
                MASK_BYTES=inputs.allowed.stride(0), BLOCK=tile.ids, num_warps=tile.warps,
            )  # fmt: skip
        return lists


def _interleave(even_rows: Tensor, odd_rows: Tensor) -> Tensor:
    return torch.stack([even_rows, odd_rows], dim=1).flatten(0, 1)


def _output_count(matrix: Dense) -> int:
    return len(matrix.weight) // 2 if isinstance(matrix, GatedDense) else len(matrix.weight)


def _matrix_arguments(matrix: Dense) -> dict[str, Any]:
    return {
        "weights": matrix.weight,
        "scales": matrix.scales,
        "bias": matrix.bias,
        "N": len(matrix.weight),
        "STORED_K": matrix.weight.stride(0),
        "GROUP": matrix.weight.shape[-1],
        "GATED": isinstance(matrix, GatedDense),
    }


def _norm_arguments(norm: Norm | None) -> dict[str, Any]:
    if norm is None:
        return {"gain": None, "shift": None, "epsilon": 0.0, "SUBTRACTS_MEAN": False}
    return {
        "gain": norm.gain,
        "shift": norm.bias,
        "epsilon": norm.epsilon,
        "SUBTRACTS_MEAN": norm.kind == "layer",
    }


def _cublas_product(x: Tensor, matrix: Dense) -> Tensor:
    """x Wᵀ, in fp32."""
    weight = matrix.weight
    if matrix.scales is not None:
        weight = (weight * matrix.scales).flatten(1)[:, : x.shape[1]]
    if x.is_cuda and x.dtype == torch.float16:
        return torch.mm(x, weight.T, out_dtype=torch.float32)
    return x.float() @ weight.float().T


def _head_slices(rows: int) -> list[slice]:
    starts = range(0, rows, tiles.MOST_HEAD_ROWS)
    return [slice(start, min(start + tiles.MOST_HEAD_ROWS, rows)) for start in starts]
