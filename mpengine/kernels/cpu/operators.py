"""The operators of `kernels.interface`, as calls of the Numba kernels."""

from collections.abc import Callable
from functools import cache, partial

import numba
import torch
from torch import Tensor

from mpengine.kernels.cpu import attention, head, linear, prepare, rowwise, sampling
from mpengine.kernels.cpu.elementary import ACTIVATIONS
from mpengine.kernels.cpu.formats import (
    BF16,
    DEPTH,
    FP16,
    FP32,
    INT4,
    INT8,
    LANES,
    OFFSET,
    PANEL,
    STEP_WORDS,
    TILE_ROWS,
    TURN,
    steps_for,
)
from mpengine.kernels.cpu.jit import Kernel
from mpengine.kernels.cpu.memory import Arena, Scratch, round_up
from mpengine.kernels.cpu.selection import BUCKETS
from mpengine.kernels.cpu.shared_sum import shared_sum
from mpengine.kernels.cpu.tape import Tape
from mpengine.kernels.cpu.target import PREFERS_BF16
from mpengine.kernels.cpu.weights import DTYPES, Panels, Table, make_screen, pack, power_after
from mpengine.kernels.interface import (
    BLOCK_TOKENS,
    LIST_WIDTH,
    Activation,
    Batch,
    Choices,
    Forward,
    Norm,
    Precision,
)

_LAYER_FORMATS = {"fp32": FP32, "fp16": BF16 if PREFERS_BF16 else FP16, "int8": INT8, "int4": INT4}
_SCREEN_FORMATS = {"fp16": INT8, "int8": INT4, "int4": INT4}
_EXACT_LOGITS = {INT8: 64, INT4: 256}  # the least in each row, by the screen's format
_ROUNDED = torch.int32  # marks activations that are already in bf16, for a product
_FEW_ROWS = 4 * TILE_ROWS
SCREENED_WEIGHTS = 4_000_000  # a smaller head is read faster whole


@cache
def _kernel(make: Callable[..., Kernel], *variant: int) -> Kernel:
    return make(*variant)


def _words(format: int, width: int) -> int:
    """In a row of activations."""
    return steps_for(format, width) * STEP_WORDS[format] + bool(OFFSET[format])


class CpuOperators:
    """A row's result never depends on the other rows, nor on the number of threads."""

    device, wants_buckets = torch.device("cpu"), False

    def __init__(
        self, precision: Precision, threads: int, most_rows: int, with_draft: bool = False
    ) -> None:
        self._precision, self._draft_format = precision, INT4 if with_draft else None
        self._format = FP32 if precision == "fp32" else FP16  # of tables: logits need the bits
        # So do attention's scores, unless integer products have already rounded them further.
        is_coarse = PREFERS_BF16 and precision in ("int8", "int4")
        self._cache_format = BF16 if is_coarse else self._format
        self._threads = min(threads, numba.config.NUMBA_NUM_THREADS)
        self._arena = Arena()
        self._scratch = Scratch(self._arena, most_rows)
        self._tape, self._is_draft = Tape(self._threads), False
        self._workspace = cache(self._arena.zeros)  # one tensor for each shape

    def pack(self, weight: Tensor, bias: Tensor | None, norm: Norm | None = None) -> Panels:
        formats = _LAYER_FORMATS[self._precision], self._draft_format
        return pack(self._arena, weight, bias, *formats, power_after(norm) if norm else None)

    def pack_table(self, weight: Tensor, is_head: bool = False) -> Panels | Table:
        is_screened = self._precision in _SCREEN_FORMATS and weight.numel() >= SCREENED_WEIGHTS
        if is_head and not is_screened:
            return pack(self._arena, weight, None, self._format)
        return Table(self._arena.zeros(*weight.shape, dtype=DTYPES[self._format]).copy_(weight))

    def calibrate(self, table: Panels | Table, hidden: Tensor) -> None:
        if isinstance(table, Table):
            formats = _SCREEN_FORMATS[self._precision], self._draft_format
            table.screen = make_screen(self._arena, table.exact, hidden, *formats)

    def allocate_cache(self, layers: int, blocks: int, heads: int, head_size: int) -> Tensor:
        shape = (layers, blocks, heads, 2, BLOCK_TOKENS, round_up(head_size, LANES))
        return self._arena.zeros(*shape, dtype=DTYPES[self._cache_format])

    def copy_blocks(self, cache: Tensor, copies: list[tuple[int, int]]) -> None:
        """Left to `attend`, which has each source at hand."""

    def allocate_rows(self, rows: int, width: int) -> Tensor:
        return self._arena.zeros(rows, round_up(width, PANEL))[:, :width]

    def capture(self, forward: Forward, is_draft: bool = False, is_static: bool = False) -> Forward:
        tape = Tape(self._threads)
        self._tape, self._is_draft = tape, is_draft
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

    def embed(
        self, ids: Tensor, table: Panels | Table, first_id: int, residual: Tensor | None
    ) -> Tensor:
        if isinstance(table, Table):
            (count, width), source = table.exact.shape, (self._format, table.exact, 1)
        else:
            count, width, source = table.outputs, table.inputs, (table.format, table.weights, PANEL)
        added = (residual, residual is not None)
        return self._by_rows(rowwise.embed, len(ids), width, ids, *source, first_id, count, *added)

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        return self._prepare(x, FP32, norm)

    def _prepare(
        self,
        x: Tensor,
        format: int,
        norm: Norm | None,
        balance: Tensor | None = None,
        copies: int = 0,
    ) -> Tensor:
        count, width = x.shape
        out = self._scratch.lend(count * max(copies, 1), _words(format, width))
        tasks, (gain, bias, epsilon) = (
            copies or -(-count // rowwise.ROWS_PER_TASK),
            norm or (None, None, 0),
        )
        self._tape.add(
            _kernel(prepare.prepare, FP32 if format == FP16 else format), tasks, count,
            out.shape[1], out, x, width, bool(norm), gain, bias, float(epsilon), balance,
            self._workspace(self._scratch.most_rows, round_up(width, PANEL) + TURN),
            count if copies else 0,
        )  # fmt: skip
        return out

    def take(self, x: Tensor, rows: Tensor) -> Tensor:
        return self._by_rows(rowwise.take, len(rows), x.shape[1], x, rows)

    def linear(
        self,
        x: Tensor,
        matrix: Panels,
        activation: Activation = "none",
        residual: Tensor | None = None,
        norm: Norm | None = None,
    ) -> Tensor:
        return self._product(x, matrix, norm, ACTIVATIONS.index(activation), residual)

    def _product(
        self,
        x: Tensor,
        matrix: Panels,
        norm: Norm | None = None,
        activation: int = 0,
        residual: Tensor | None = None,
        screen: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        matrix = (self._is_draft and matrix.draft) or matrix
        count, (panels, steps, _), format = len(x), matrix.weights.shape, matrix.format
        # Few rows are bound by memory and want long streams; many want an even finish.
        tasks = min(panels, self._threads * (1 if count <= _FEW_ROWS else 3)) if count else 0
        copies = 0
        if norm or (DEPTH[format] > 1 and x.dtype != _ROUNDED):
            # Of a task's worth of rows, each prepares its own copy sooner than it could wait.
            is_one_task = count <= rowwise.ROWS_PER_TASK
            copies = tasks if is_one_task and tasks * count <= self._scratch.most_rows else 0
            prepared = self._prepare(x, format, norm, matrix.balance, copies)
        else:
            prepared = x
        if activation and residual is None and format == BF16:
            out = self._scratch.lend(count, _words(format, matrix.outputs), _ROUNDED)
            sums = self._workspace(3 * self._threads, self._scratch.most_rows, PANEL)
            rounding: tuple[Tensor | None, int] = out, matrix.outputs
        else:
            out = sums = self._scratch.lend(count, matrix.outputs)
            rounding = None, 0
        self._tape.add(
            _kernel(linear.linear, format, bool(screen)), tasks, tasks, count, steps, panels, sums,
            prepared, matrix.weights, matrix.bias, activation, residual, residual is not None,
            *screen or (None, None), count if copies else 0, *rounding, matrix.scales,
            self._workspace(PANEL),
        )  # fmt: skip
        if copies:
            self._tape.chain_last_two()
        return out

    def logits(self, x: Tensor, table: Panels | Table) -> Tensor:
        if isinstance(table, Panels):
            return self.linear(x, table)
        (count, width), size = x.shape, len(table.exact)
        if not count:  # as while calibrating
            return self._scratch.lend(0, size)
        assert table.screen
        channels, mean, kept, rest = table.screen
        features = self._scratch.lend(count, kept.inputs)
        small = self._by_rows(head.split_channels, count, width, x, channels, mean, features)
        logits = self._product(small, rest, screen=(features, kept.weights))
        tasks, scratch = self._row_tasks(count, size)
        exact = (table.exact, _EXACT_LOGITS[rest.format])
        self._tape.add(
            head.refine_best, tasks, tasks, count, logits, size, x, width, *exact, scratch
        )
        return logits

    def _row_tasks(self, rows: int, size: int) -> tuple[int, Tensor]:
        """For work on whole rows of logits: how many tasks, and three spare rows for each."""
        return min(rows, self._threads), self._workspace(
            self._threads, 3, round_up(size, PANEL) + BUCKETS
        )

    def attend(self, qkv: Tensor, cache: Tensor, batch: Batch, scale: float) -> Tensor:
        count, heads, window_blocks = len(qkv), cache.shape[1], batch.blocks.shape[1]
        head_size = qkv.shape[1] // (3 * heads)
        # Threads take even runs of heads, and share out the sequences too if that leaves some idle.
        head_tasks = min(heads, self._threads)
        parts = min(count, self._threads // head_tasks)
        stride = window_blocks * BLOCK_TOKENS + cache.shape[-1] + LANES
        scratch = self._workspace(head_tasks * parts, TILE_ROWS + 1, stride)
        out = self._scratch.lend(count, heads * head_size)
        self._tape.add(
            _kernel(attention.attend, self._cache_format), head_tasks * parts, head_tasks, parts,
            count, heads, head_size, qkv, cache, batch.positions, batch.sequences, batch.origins,
            batch.blocks, window_blocks, scale, out, scratch,
        )  # fmt: skip
        return out

    def call(self, update: Callable[[Tensor], None], x: Tensor) -> None:
        self._tape.add_python(partial(update, x.detach()))

    def shared_sum(self, x: Tensor, segment: Tensor, rank: int, ranks: int) -> None:
        """Sum x in place over the ranks that share `segment`."""
        self._tape.add(shared_sum, 1, x, len(x) * x.stride(0), segment, rank, ranks)

    def shortlist(
        self,
        logits: Tensor,
        choices: Choices,
        head: tuple[Tensor, Panels | Table] | None = None,
    ) -> Tensor:
        (count, size), (x, table) = logits.shape, head or (logits, None)
        lists, (tasks, scratch) = (
            self._scratch.lend(count, LIST_WIDTH),
            self._row_tasks(count, size),
        )
        exact: tuple[Tensor | None, int] = None, 0
        if isinstance(table, Table) and table.screen:
            exact = table.exact, _EXACT_LOGITS[table.screen.rest.format]
        self._tape.add(
            sampling.shortlist, tasks, tasks, count, size, logits, choices.first_id,
            choices.settings, choices.edits, lists, scratch, x, x.shape[1], *exact,
        )  # fmt: skip
        return lists
