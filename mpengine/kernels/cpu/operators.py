"""The operators of `kernels.interface`, as calls of the Numba kernels on a tape."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import IO, Any

import numba
import torch
from torch import Tensor

from mpengine.kernels.cpu import attention, head, linear, prepare, rowwise, sampling
from mpengine.kernels.cpu.archive import archive_size, read_archive, write_archive
from mpengine.kernels.cpu.elementary import ACTIVATIONS
from mpengine.kernels.cpu.formats import (
    BF16,
    FP16,
    FP32,
    HADAMARD_BLOCK,
    INT4,
    INT8,
    INT16,
    IS_INTEGER,
    LANES,
    PAIRED_INT8,
    PANEL,
    STEP_DEPTH,
    STEP_WORDS,
    TILE_ROWS,
    steps_for,
)
from mpengine.kernels.cpu.jit import Kernel
from mpengine.kernels.cpu.memory import ActivationPool, Arena, round_up
from mpengine.kernels.cpu.selection import BUCKETS, SCRATCH_ROWS
from mpengine.kernels.cpu.tape import Argument, Tape, load_replayer
from mpengine.kernels.cpu.target import PREFERS_BF16, PREFERS_INT16, SUMS_PAIRS
from mpengine.kernels.cpu.weights import (
    DTYPES,
    PackedMatrix,
    Table,
    gated_source,
    make_screen,
    pack,
    plain_source,
    smoothing_for,
    with_draft,
)
from mpengine.kernels.interface import (
    BLOCK_TOKENS,
    LIST_WIDTH,
    Activation,
    Affine,
    AttentionSettings,
    Batch,
    Capabilities,
    Forward,
    Heads,
    Norm,
    Operators,
    OperatorSettings,
    SamplerInputs,
)

SCREENED_WEIGHTS = 4_000_000  # a smaller head is read faster whole
_16_BITS = BF16 if PREFERS_BF16 else INT16 if PREFERS_INT16 else FP16
_8_BITS = PAIRED_INT8 if SUMS_PAIRS else INT8
_LAYER_FORMATS = {"fp32": FP32, "fp16": _16_BITS, "int8": _8_BITS, "int4": INT4}
_SCREEN_FORMATS = {"fp16": _8_BITS, "int8": INT4, "int4": INT4}
_EXACT_LOGITS = {_8_BITS: 64, INT4: 256}  # the least in each row, by the screen's format
_ROUNDED = torch.int32  # the dtype that marks rows as already in bf16, for a product
# Few rows are bound by memory, and want one long stream for each thread. Many want an even finish.
_FEW_ROWS = 4 * TILE_ROWS
_TASKS_FOR_MANY_ROWS = 3  # for each thread


@cache
def _kernel(make: Callable[..., Kernel], *variant: int) -> Kernel:
    return make(*variant)


def _row_words(format: int, width: int) -> int:
    """Of a row of activations, once it is prepared for a product."""
    return steps_for(format, width) * STEP_WORDS[format] + IS_INTEGER[format]


class CpuOperators(Operators):
    """A row's result never depends on the other rows, nor on the number of threads."""

    capabilities = Capabilities(
        speculation=True,
        draft_model=True,
        screens_head=True,
        uses_input_power=True,
        calls_kernels=True,
    )

    def __init__(self, settings: OperatorSettings) -> None:
        super().__init__(settings)
        self._draft_format = INT4 if settings.with_draft else None
        self._layer_format = _LAYER_FORMATS[settings.precision]
        # Logits need more digits than bf16 has. So do attention's scores, unless the model
        # was trained so, or integer products have already rounded the keys about as much.
        self._table_format = FP32 if settings.precision == "fp32" else FP16
        is_trained_so = settings.trained_in_bf16 and settings.precision == "fp16"
        has_coarse_keys = is_trained_so or IS_INTEGER[self._layer_format]
        is_cache_bf16 = PREFERS_BF16 and has_coarse_keys and not settings.large_keys
        self._cache_format = BF16 if is_cache_bf16 else self._table_format

        self._threads = min(settings.threads, numba.config.NUMBA_NUM_THREADS)
        self._arena = Arena()
        self._activations = ActivationPool(self._arena, settings.most_rows)
        self._scratch = cache(self._arena.zeros)  # one tensor for each shape
        self._attention_scratch = cache(self._arena.zeros)  # apart, since it holds rows of zeros
        self._zeros = self._arena.zeros(PANEL)
        self._tape = Tape(self._threads)
        self._is_draft = False
        self._packed: list[PackedMatrix | Table] = []  # in the order of packing
        self._restored: Iterator[Any] = iter(())  # those yet to be asked for

    def pack(
        self, affine: Affine, norm: Norm | None = None, gate: Affine | None = None
    ) -> PackedMatrix:
        def make() -> PackedMatrix:
            source = gated_source(gate, affine) if gate else plain_source(affine)
            smoothing = own_smoothing = smoothing_for(affine, norm)
            if self._layer_format == INT16:
                # At 16 bits the inputs are measured only for a draft, which must change no text.
                own_smoothing = smoothing_for(affine._replace(input_power=None), norm)
            matrix = pack(self._arena, source, self._layer_format, own_smoothing)
            return with_draft(self._arena, matrix, source, self._draft_format, smoothing)

        return self._restore_or(make)

    def pack_table(self, weight: Tensor, is_head: bool = False) -> PackedMatrix | Table:
        def make() -> PackedMatrix | Table:
            can_screen = self.settings.precision in _SCREEN_FORMATS
            if is_head and not (can_screen and weight.numel() >= SCREENED_WEIGHTS):
                return pack(self._arena, plain_source(Affine(weight)), self._table_format)
            exact = self._arena.zeros(*weight.shape, dtype=DTYPES[self._table_format])
            return Table(exact.copy_(weight))

        return self._restore_or(make)

    def _restore_or[Packed: PackedMatrix | Table](self, make: Callable[[], Packed]) -> Packed:
        packed = next(self._restored, None) or make()
        self._packed.append(packed)
        return packed

    @property
    def packing(self) -> str:
        screen_format = _SCREEN_FORMATS.get(self.settings.precision)
        return f"{self._layer_format} {self._draft_format} {screen_format}"

    def packed_size(self) -> int:
        return archive_size(self._packed)

    def save_packed(self, file: IO[bytes]) -> None:
        write_archive(file, self._packed)

    def restore_packed(self, file: IO[bytes]) -> None:
        # An arena of its own, so that the memory is freed if the file turns out to be damaged.
        with ThreadPoolExecutor(self._threads) as readers:
            packed, reads = read_archive(file, Arena(), readers)
            load_replayer()  # Numba takes about as long to start as the readers do to finish
        for read in reads:
            read.result()
        self._restored = iter(packed)

    def calibrate_head(self, table: PackedMatrix | Table, hidden: Tensor) -> None:
        if isinstance(table, Table) and not table.screen:
            format = _SCREEN_FORMATS[self.settings.precision]
            table.screen = make_screen(self._arena, table.exact, hidden, format, self._draft_format)

    def allocate_cache(self, layers: int, blocks: int, heads: Heads) -> Tensor:
        shape = (layers, blocks, heads.key_values, 2, BLOCK_TOKENS, round_up(heads.size, LANES))
        return self._arena.zeros(*shape, dtype=DTYPES[self._cache_format])

    def allocate_rows(self, rows: int, width: int) -> Tensor:
        return self._arena.zeros(rows, round_up(width, PANEL))[:, :width]

    def copy_blocks(self, cache: Tensor, copies: list[tuple[int, int]]) -> None:
        """Left to `attend`, which is about to read each source anyway."""

    def capture(self, forward: Forward, is_draft: bool = False, is_static: bool = False) -> Forward:
        self._tape = tape = Tape(self._threads)
        self._is_draft = is_draft
        # Aliases, so that the buffers go back to the pool for other recordings to share.
        results = tuple(result.detach() for result in forward())
        tape.seal()

        def replay() -> tuple[Tensor, ...]:
            tape.replay()
            return results

        return replay

    def _add_rowwise(self, kernel: Kernel, rows: int, width: int, **arguments: Argument) -> Tensor:
        out = self._activations.lend(rows, width)
        tasks = -(-rows // rowwise.ROWS_PER_TASK)
        self._tape.add(kernel, tasks, rows=rows, width=width, out=out, **arguments)
        return out

    def embed(
        self, ids: Tensor, table: PackedMatrix | Table, first_id: int, residual: Tensor | None
    ) -> Tensor:
        if isinstance(table, Table):
            id_count, width = table.exact.shape
        else:
            id_count, width = table.outputs, table.inputs
        return self._add_rowwise(
            rowwise.embed, len(ids), width, ids=ids,
            table=table.exact if isinstance(table, Table) else table.weights,
            format=self._table_format, panel=1 if isinstance(table, Table) else PANEL,
            first_id=first_id, id_count=id_count, residual=residual,
        )  # fmt: skip

    def take(self, x: Tensor, rows: Tensor) -> Tensor:
        return self._add_rowwise(rowwise.take, len(rows), x.shape[1], x=x, chosen=rows)

    def rotation(self, positions: Tensor, frequencies: Tensor, scale: float) -> Tensor:
        return self._add_rowwise(
            rowwise.rotation, len(positions), 2 * len(frequencies),
            positions=positions, frequencies=frequencies, scale=scale,
        )  # fmt: skip

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        return self._prepare(x, FP32, norm)

    def _prepare(
        self,
        x: Tensor,
        format: int,
        norm: Norm | None,
        smoothing: Tensor | None = None,
        copies: int = 0,
    ) -> Tensor:
        """With `copies`, each of that many tasks prepares all the rows for itself."""
        rows, width = x.shape
        out = self._activations.lend(rows * max(copies, 1), _row_words(format, width))
        kernel = _kernel(prepare.prepare, FP32 if format == FP16 else format)
        scratch = self._scratch(self.settings.most_rows, round_up(width, PANEL) + HADAMARD_BLOCK)
        self._tape.add(
            kernel, copies or -(-rows // rowwise.ROWS_PER_TASK),
            rows=rows, width=width, x=x, out=out, out_stride=out.stride(0), is_copied=bool(copies),
            gain=norm.gain if norm else None, bias=norm.bias if norm else None,
            epsilon=norm.epsilon if norm else 0, smoothing=smoothing, scratch=scratch,
        )  # fmt: skip
        return out

    def linear(
        self,
        x: Tensor,
        matrix: PackedMatrix,
        activation: Activation = "none",
        residual: Tensor | None = None,
        norm: Norm | None = None,
        outliers: Tensor | None = None,
        outlier_weights: Tensor | None = None,
    ) -> Tensor:
        """The last two are a screen's, whose product is added."""
        if self._is_draft and matrix.draft:
            matrix = matrix.draft
        rows = len(x)
        panels, steps, _ = matrix.weights.shape
        most_tasks = self._threads * (1 if rows <= _FEW_ROWS else _TASKS_FOR_MANY_ROWS)
        tasks = min(panels, most_tasks) if rows else 0

        is_x_copied = False
        prepared = x
        if norm or (STEP_DEPTH[matrix.format] > 1 and x.dtype != _ROUNDED):
            # With few rows, each task prepares its own copy sooner than it could wait for one.
            has_room = 0 < tasks * rows <= self.settings.most_rows
            is_x_copied = rows <= rowwise.ROWS_PER_TASK and has_room
            copies = tasks if is_x_copied else 0
            prepared = self._prepare(x, matrix.format, norm, matrix.smoothing, copies)

        is_out_rounded = matrix.format == BF16 and activation != "none" and residual is None
        if is_out_rounded:
            out = self._activations.lend(rows, _row_words(BF16, matrix.outputs), _ROUNDED)
        else:
            out = self._activations.lend(rows, matrix.outputs)
        panel_sums = self._scratch(
            _TASKS_FOR_MANY_ROWS * self._threads, self.settings.most_rows, PANEL
        )
        self._tape.add(
            _kernel(linear.linear, matrix.format, outliers is not None), tasks,
            rows=rows, x=prepared, x_stride=prepared.stride(0), is_x_copied=is_x_copied,
            weights=matrix.weights, panels=panels, steps=steps, scales=matrix.scales,
            bias=matrix.bias, activation=ACTIVATIONS.index(activation), is_gated=matrix.is_gated,
            residual=residual, out=out, out_stride=out.stride(0), outputs=matrix.outputs,
            is_out_rounded=is_out_rounded, panel_sums=panel_sums,
            outliers=outliers, outlier_weights=outlier_weights, zeros=self._zeros,
        )  # fmt: skip
        if is_x_copied:
            self._tape.chain_last_two()
        return out

    def logits(self, x: Tensor, table: PackedMatrix | Table) -> Tensor:
        if isinstance(table, PackedMatrix):
            return self.linear(x, table)
        rows, width = x.shape
        size = len(table.exact)
        if not rows:  # as in the pass that finds the hidden states for `calibrate_head`
            return self._activations.lend(0, size)
        assert table.screen
        screen = table.screen
        outliers = self._activations.lend(rows, screen.outliers.inputs)
        rest = self._add_rowwise(
            head.split_outliers, rows, width,
            x=x, channels=screen.channels, mean_weight=screen.mean_weight, outliers=outliers,
        )  # fmt: skip
        logits = self.linear(
            rest, screen.low_bit, outliers=outliers, outlier_weights=screen.outliers.weights
        )
        self._tape.add(
            head.refine_best, min(rows, self._threads),
            rows=rows, size=size, logits=logits, x=x, width=width, table=table.exact,
            count=_EXACT_LOGITS[screen.low_bit.format], scratch=self._selection_scratch(size),
        )  # fmt: skip
        return logits

    def _selection_scratch(self, size: int) -> Tensor:
        return self._scratch(self._threads, SCRATCH_ROWS, round_up(size, PANEL) + BUCKETS)

    def attend(
        self,
        qkv: Tensor,
        cache: Tensor,
        batch: Batch,
        settings: AttentionSettings,
        rotation: Tensor | None = None,
    ) -> Tensor:
        heads, scale, query_norm, key_norm = settings
        rows = len(qkv)
        tasks = min(self._threads, heads.key_values * rows)
        floats = attention.scratch_floats(heads.size, heads.group_size, batch.window)
        out = self._activations.lend(rows, heads.queries * heads.size)
        add = partial(
            self._tape.add, _kernel(attention.attend, self._cache_format), tasks,
            rows=rows, query_heads=heads.queries, kv_heads=heads.key_values, head_size=heads.size,
            group_size=heads.group_size, skipped=heads.skipped, qkv=qkv, cache=cache,
            positions=batch.positions, table_starts=batch.table_starts, origins=batch.origins,
            blocks=batch.blocks, query_gain=query_norm.gain if query_norm else None,
            key_gain=key_norm.gain if key_norm else None,
            epsilon=key_norm.epsilon if key_norm else 0, rotation=rotation, scale=scale, out=out,
            scratch=self._attention_scratch(self._threads, floats), scratch_stride=floats,
        )  # fmt: skip
        if attention.splits_heads(heads.key_values, rows, tasks):
            add(only_store=True)
        add(only_store=False)
        return out

    def call(self, update: Callable[[Tensor], None], x: Tensor) -> None:
        self._tape.add_python(partial(update, x.detach()))

    def call_kernel(self, kernel: Kernel, /, **arguments: Tensor | int) -> None:
        self._tape.add(kernel, 1, **arguments)

    def shortlist(
        self,
        logits: Tensor,
        inputs: SamplerInputs,
        head: tuple[Tensor, PackedMatrix | Table] | None = None,
    ) -> Tensor:
        rows, size = logits.shape
        screened_head: dict[str, Argument] = {"x": None, "width": 0, "table": None}
        exact_logits = 0
        if head:
            x, table = head
            if isinstance(table, Table) and table.screen:
                screened_head = {"x": x, "width": x.shape[1], "table": table.exact}
                exact_logits = _EXACT_LOGITS[table.screen.low_bit.format]
        lists = self._activations.lend(rows, LIST_WIDTH)
        self._tape.add(
            sampling.shortlist, min(rows, self._threads),
            rows=rows, size=size, all_logits=logits, first_id=inputs.first_id,
            all_settings=inputs.settings, all_allowed=inputs.allowed, all_repeated=inputs.repeated,
            mask_stride=inputs.allowed.stride(0), all_adjustments=inputs.adjustments, lists=lists,
            scratch=self._selection_scratch(size), exact_logits=exact_logits, **screened_head,
        )  # fmt: skip
        return lists
