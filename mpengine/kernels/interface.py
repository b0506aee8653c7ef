"""What a back end provides. Activations are fp32 tensors with one row for each token."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, get_type_hints

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from mpengine.kernels.cpu.jit import Kernel

BLOCK_TOKENS = 32  # tokens in one block of the KV cache

type Activation = Literal["none", "gelu_tanh", "gelu", "relu", "silu"]
type NormKind = Literal["layer", "rms"]
Precision = Literal["fp32", "fp16", "int8", "int4"]  # not `type`, so that `get_args` can read it
type Matrix = Any  # a weight in its back end's own layout
type Ids = NDArray[np.int64]
type Flags = NDArray[np.bool_]
type Forward = Callable[[], tuple[Tensor, ...]]


class Capabilities(NamedTuple):
    """What a back end can do beyond the operators, and how it likes its steps."""

    # A row's result has the same bits whatever shares its step, and `attend` makes the block
    # copies, so a step may hold a tree. Speculation needs both, to leave the text unchanged.
    speculation: bool = False
    draft_model: bool = False  # can hold a 4-bit copy of the weights, for `capture(is_draft=True)`
    screens_head: bool = False  # approximates unlikely logits, and needs `calibrate_head` first
    uses_input_power: bool = False  # `Affine.input_power` makes its integer weights more faithful
    calls_kernels: bool = False  # has `call_kernel`, so it can sum in shared memory and on a wire
    wants_buckets: bool = False  # recording is costly, so steps are padded to a few shapes
    queues_work: bool = False  # a step returns before it has run, so Python can work meanwhile
    gradients: bool = False  # is differentiable, honours `Affine.update`, and has `add_residual`


class OperatorSettings(NamedTuple):
    precision: Precision
    device: torch.device
    threads: int = 1
    most_rows: int = 1  # in one step
    with_draft: bool = False
    wide_activations: bool = False  # the MLP's activations may lie past fp16's range
    trained_in_bf16: bool = False  # so the model is used to keys and values with few digits
    large_keys: bool = False  # a bias dwarfs the differences between keys, which bf16 would lose
    can_record_calls: bool = True  # what `call` runs may be captured in a CUDA graph


class LowRank(NamedTuple):
    """LoRA's update to a weight: B A."""

    a: Tensor  # [rank, in]
    b: Tensor  # [out, rank]


class Affine(NamedTuple):
    """x ↦ x Wᵀ + b, before it is packed."""

    weight: Tensor  # [out, in]
    bias: Tensor | None = None
    input_power: Tensor | None = None  # [in], each input's mean square, if it has been measured
    update: LowRank | None = None  # while it is being trained; otherwise it is merged into W


class Norm(NamedTuple):
    """LayerNorm, or RMSNorm, which neither subtracts the mean nor has a bias."""

    gain: Tensor
    bias: Tensor | None
    epsilon: float
    kind: NormKind = "layer"


class Heads(NamedTuple):
    """One rank's attention heads.

    A row of qkv holds, for each key-value head: its queries, then its key, then its value. Ranks
    split the queries, so a rank may hold only part of its first group and of its last.
    """

    queries: int
    key_values: int
    size: int
    group_size: int = 1  # queries for each key-value head, in the whole model
    skipped: int = 0  # queries of the first group that earlier ranks hold

    def queries_of(self, kv_head: int) -> range:
        first = kv_head * self.group_size - self.skipped
        return range(max(first, 0), min(first + self.group_size, self.queries))


class AttentionSettings(NamedTuple):
    """Of one layer."""

    heads: Heads
    scale: float  # of the scores
    query_norm: Norm | None = None  # an RMSNorm over each head, before the rotation
    key_norm: Norm | None = None


class Span(NamedTuple):
    """One sequence's part of a batch."""

    rows: slice
    length: int  # of the sequence, these rows included
    table_start: int  # of its block table, in `Batch.blocks`


class Batch(NamedTuple):
    """A ragged batch. The rows of one sequence are adjacent, and in order of position."""

    tokens: Tensor  # [rows]
    positions: Tensor  # [rows]
    table_starts: Tensor  # [rows], where in `blocks` the block table of the row's sequence starts
    origins: Tensor  # [rows], the block that the row's own block starts as a copy of, or -1
    blocks: Tensor  # the sequences' block tables, one after another
    outputs: Tensor  # [outputs], the rows whose logits are wanted
    spans: list[Span]  # the same layout on the host, refilled for each step; not for recordings
    window: int  # no sequence is longer
    decode_length: int = 0  # if padded, and each row is of another sequence: none is longer

    def of_rows(self, rows: slice) -> Batch:
        """For `attend` alone, on a back end that does not read the spans."""
        return self._replace(
            tokens=self.tokens[rows],
            positions=self.positions[rows],
            table_starts=self.table_starts[rows],
            origins=self.origins[rows],
        )


class SamplerSettings(NamedTuple):
    """How `Operators.shortlist` treats one row of logits."""

    mask_row: int = 0  # of `SamplerInputs.allowed` and `repeated`; row 0 is for unedited queries
    repetition_penalty: float = 1.0
    first_adjustment: int = 0  # of `SamplerInputs.adjustments`
    adjustment_count: int = 0  # each is for another token, and one that the row has
    penalize_logprobs: bool = False  # take the log-softmax before the penalty, as beam search does
    top_k: int = 0  # 0 keeps every token
    inverse_temperature: float = 0.0  # 0: list the tokens that are kept, and draw none
    top_p: float = 1.0
    min_p: float = 0.0
    noise_key: int = 0
    wants_totals: bool = False
    wants_runner_up: bool = False  # of the draw. Only a back end with a draft model is asked


# SamplerSettings in memory: a word of 8 bytes for each field.
SAMPLER_RECORD = np.dtype(
    [
        (name, np.float64 if kind is float else np.int64)
        for name, kind in get_type_hints(SamplerSettings).items()
    ]
)


class SamplerInputs(NamedTuple):
    """The masks have a bit for each id of the whole vocabulary, then MASK_PADDING spare bytes."""

    settings: Tensor  # [outputs, fields] in int64: each row is a SAMPLER_RECORD
    allowed: Tensor  # [mask rows, bytes]
    repeated: Tensor  # [mask rows, bytes], the tokens that the repetition penalty lowers
    adjustments: Tensor  # [adjustments, ADJUSTMENT_WIDTH], those of one row after another's
    first_id: int  # of the logits' first column


# An adjustment is a row of floats that moves one token's score. As in vLLM, its bias is added
# before the repetition penalty, and its presence and frequency penalty is subtracted after.
ADJUSTED_ID, ADJUSTED_BIAS, ADJUSTED_PENALTY = range(3)
ADJUSTMENT_WIDTH = 3
MOST_BIASED = 1024  # tokens in one row
MOST_PENALIZED = 4096

MASK_PADDING = 4  # so that a kernel can read a whole word at any byte of a mask

# A shortlist is a row of floats: a header, then (id, score, logit) for each token that is listed.
LIST_COUNT, LIST_LOGIT_TOTAL, LIST_SCORE_TOTAL = range(3)
LIST_HEADER = 3
LIST_ENTRY = 3
MOST_LISTED = 1024
LIST_WIDTH = LIST_HEADER + LIST_ENTRY * MOST_LISTED


class Operators(ABC):
    capabilities: ClassVar[Capabilities]

    def __init__(self, settings: OperatorSettings) -> None:
        self.settings = settings
        self.device = settings.device

    # Loading

    @abstractmethod
    def pack(self, affine: Affine, norm: Norm | None = None, gate: Affine | None = None) -> Matrix:
        """Store weights for `linear`, at the set precision. `norm` hints at the inputs' sizes."""

    @abstractmethod
    def pack_table(self, weight: Tensor, is_head: bool = False) -> Matrix:
        """Store a table [ids, hidden] for `embed`, and if it is the head, for `logits`."""

    def calibrate_head(self, table: Matrix, hidden: Tensor) -> None:
        """Show the head some final hidden states, before any logits are asked of it."""
        raise NotImplementedError

    # A back end whose packing is slow can store its results.

    @property
    def packing(self) -> str:
        """Names the formats that it packs to. Empty, if they are not worth storing."""
        return ""

    def packed_size(self) -> int:
        """In bytes, of all that has been packed and calibrated."""
        raise NotImplementedError

    def save_packed(self, file: IO[bytes]) -> None:
        raise NotImplementedError

    def restore_packed(self, file: IO[bytes]) -> None:
        """The same calls of `pack` and `pack_table` then give what they gave, and read nothing."""
        raise NotImplementedError

    @abstractmethod
    def allocate_cache(self, layers: int, blocks: int, heads: Heads) -> Tensor:
        """Room for keys and values: [layers, blocks, ...], the rest laid out as `attend` likes."""

    @abstractmethod
    def allocate_rows(self, rows: int, width: int) -> Tensor:
        """An activation for the caller to fill."""

    # Running

    @abstractmethod
    def copy_blocks(self, cache: Tensor, copies: list[tuple[int, int]]) -> None:
        """Copy each (from, to) in every layer, unless `attend` does so from `Batch.origins`.

        If it does, a copy includes what the batch's earlier rows wrote.
        """

    @abstractmethod
    def capture(self, forward: Forward, is_draft: bool = False, is_static: bool = False) -> Forward:
        """Prepare to run `forward` many times, on new values in the same input tensors.

        Its results are good until the next run of anything captured. A draft may use coarser
        weights. A static batch is padded to a bucket.
        """

    # Inside `forward`

    @abstractmethod
    def embed(self, ids: Tensor, table: Matrix, first_id: int, residual: Tensor | None) -> Tensor:
        """table[ids - first_id] + residual, with zeros for the ids that the table lacks."""

    @abstractmethod
    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        """Each row, normalised."""

    @abstractmethod
    def linear(
        self,
        x: Tensor,
        matrix: Matrix,
        activation: Activation = "none",
        residual: Tensor | None = None,
        norm: Norm | None = None,
    ) -> Tensor:
        """activation(h Wᵀ + b) + residual, with h = norm(x).

        A matrix with a gate (G, c) takes no residual, and gives activation(h Gᵀ + c) ⊙ (h Wᵀ + b).
        With an activation and no residual, the result may be rounded and laid out for `linear`.
        """

    def add_residual(self, x: Tensor, bias: Tensor | None, residual: Tensor | None) -> Tensor:
        """dropout(x + bias) + residual."""
        raise NotImplementedError

    @abstractmethod
    def logits(self, x: Tensor, table: Matrix) -> Tensor:
        """x tableᵀ."""

    @abstractmethod
    def rotation(self, positions: Tensor, frequencies: Tensor, scale: float) -> Tensor:
        """[rows, head size]: scale × cos(position × frequencies), then the same with sin."""

    @abstractmethod
    def attend(
        self,
        qkv: Tensor,
        cache: Tensor,
        batch: Batch,
        settings: AttentionSettings,
        rotation: Tensor | None = None,
    ) -> Tensor:
        """Normalise and rotate the queries and keys, cache the keys and values, attend causally.

        The rotation turns a head's halves (a, b) into (a cos - b sin, b cos + a sin). The result is
        [rows, queries × head size].
        """

    @abstractmethod
    def take(self, x: Tensor, rows: Tensor) -> Tensor:
        """x[rows]."""

    @abstractmethod
    def call(self, update: Callable[[Tensor], None], x: Tensor) -> None:
        """Run Python code that changes x in place, at this point of every run."""

    def call_kernel(self, kernel: Kernel, /, **arguments: Tensor | int) -> None:
        """Run one task of a Numba kernel, at this point of every run."""
        raise NotImplementedError

    @abstractmethod
    def shortlist(
        self, logits: Tensor, inputs: SamplerInputs, head: tuple[Tensor, Matrix] | None = None
    ) -> Tensor:
        """For each row: edit the logits into scores, keep the top k, and perhaps draw one.

        Ties go to the lowest id. The draw is `noise.draw`, so a draw among the winners of a row's
        parts is a draw from the row. The totals are logsumexp of the logits and of the scores. A
        row of NaN has the count -1. `head` is the (x, table) that the logits came from, for a back
        end that screens it.
        """
