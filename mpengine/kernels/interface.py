"""What a back end provides. Activations are fp32 tensors of one row per token."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor, device

BLOCK_TOKENS = 32  # tokens in one block of the KV cache

Activation: TypeAlias = Literal["none", "gelu_tanh", "gelu", "relu", "silu"]
Precision: TypeAlias = Literal["fp32", "fp16", "int8", "int4"]
Matrix: TypeAlias = Any  # a weight in its back end's own layout
Ids: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Forward: TypeAlias = Callable[[], tuple["Tensor", ...]]


class Batch(NamedTuple):
    """A ragged batch. The rows of one sequence are adjacent, and in order of position."""

    tokens: Tensor  # [rows]
    positions: Tensor  # [rows]
    sequences: Tensor  # [rows], the row of `blocks` for each token
    blocks: Tensor  # [sequences, blocks in a window], the cache blocks of each sequence
    outputs: Tensor  # [outputs], the rows whose logits are wanted


class Operators(Protocol):
    device: device

    def pack(self, weight: Tensor, bias: Tensor | None) -> Matrix:
        """Store a layer's weight [out, in] at the engine's precision."""

    def pack_table(self, weight: Tensor, is_head: bool = False) -> Matrix:
        """Store a table [ids, hidden] for `embed`, and if it is the head, for `logits`."""

    def exact_logits(self, table: Matrix) -> int:
        """How many of a row's best logits are exact, if the rest are only close. 0 if all are."""

    def calibrate(self, table: Matrix, hidden: Tensor) -> None:
        """Show such a head some final hidden states. This comes before any logits."""

    def allocate_cache(self, layers: int, blocks: int, heads: int, head_size: int) -> Tensor:
        """Room for keys and values: [layers, blocks, ...], the rest laid out as `attend` likes."""

    def capture(self, forward: Forward, is_draft: bool = False) -> Forward:
        """Prepare to run `forward` many times, on new values in the same input tensors.

        The operators from here to `call` are for use inside `forward`. Its results are good until
        the next run of anything captured. A draft may use coarser weights.
        """

    def embed(self, ids: Tensor, table: Matrix, first_id: int, residual: Tensor | None) -> Tensor:
        """table[ids - first_id] + residual, with zeros for the ids that the table lacks."""

    def norm(self, x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        """Layer normalisation."""

    def linear(
        self,
        x: Tensor,
        matrix: Matrix,
        activation: Activation = "none",
        residual: Tensor | None = None,
    ) -> Tensor:
        """activation(x Wᵀ + b) + residual."""

    def logits(self, x: Tensor, table: Matrix) -> Tensor:
        """x tableᵀ."""

    def attend(self, qkv: Tensor, cache: Tensor, batch: Batch, scale: float) -> Tensor:
        """Cache the keys and values of qkv [rows, heads * 3 * head size], then attend causally."""

    def take(self, x: Tensor, rows: Tensor) -> Tensor:
        """x[rows]."""

    def call(self, update: Callable[[Tensor], None], x: Tensor) -> None:
        """Run Python code that changes x in place, at this point of every run."""

    def refine(self, logits: Tensor, x: Tensor, table: Matrix, ids: Ids) -> None:
        """Make these of one row's logits exact."""

    def penalize(
        self,
        logits: Tensor,
        repeated: Ids,
        penalty: float,
        banned: Ids,
        allowed: Flags | None = None,
    ) -> Tensor:
        """A copy of one row, with `repeated` moved down, and -inf where banned or not allowed."""

    def logsumexp(self, scores: Tensor) -> float:
        """The log of one row's normaliser."""

    def top_k(self, scores: Tensor, k: int) -> Ids:
        """The indices of the k best scores above -inf, in any order. Ties go to the lowest."""

    def draw(self, scores: Tensor, ids: Ids, temperature: float, top_p: float, key: int) -> int:
        """The index of a sample from softmax(scores / temperature) cut to top_p, or -1 if empty.

        This is Gumbel-max with the noise `uniform(key, id)`, so a draw among the winners of the
        parts of a row is a draw from the row.
        """
