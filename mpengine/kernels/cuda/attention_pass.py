"""One layer's attention over one batch: which kernel takes which rows."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from mpengine.kernels.cuda import attention, grouped_attention, prefill_attention, tiles
from mpengine.kernels.cuda.launcher import Launcher
from mpengine.kernels.interface import AttentionSettings, Batch, Heads

# Only a decode step is recorded for a length. In any other, a row's past may be as long as the
# window, and up to this window, splitting it is not worth the launch that combines the splits.
_LONGEST_UNSPLIT_WINDOW = 2048


class AttentionPass:
    """Takes the arguments of `Operators.attend`."""

    def __init__(
        self,
        launch: Launcher,
        qkv: Tensor,
        cache: Tensor,
        batch: Batch,
        settings: AttentionSettings,
        rotation: Tensor | None,
    ) -> None:
        self._launch = launch
        self._qkv = qkv
        self._cache = cache
        self._batch = batch
        self._heads = heads = settings.heads
        self._scale = settings.scale
        has_norm = settings.query_norm or settings.key_norm
        # Whether the heads are GPT-2's, for `attention`, or need `grouped_attention`.
        self._is_plain = heads.group_size == 1 and rotation is None and not has_norm
        self._arguments = {
            "qkv": qkv,
            "cache": cache,
            "positions": batch.positions,
            "table_starts": batch.table_starts,
            "blocks": batch.blocks,
            **(_plain_arguments(heads) if self._is_plain else _group_arguments(settings, rotation)),
        }

    def run(self, out_dtype: torch.dtype) -> Tensor:
        if self._batch.decode_length:
            return self._attend_each_row(out_dtype)
        if len(self._qkv) <= tiles.MOST_FEW_ROWS:
            self._store(queries_out=None)
            return self._attend_each_row(out_dtype)
        return self._attend_in_tiles(self._store_and_get_queries(), out_dtype)

    def _store(self, queries_out: Tensor | None) -> None:
        rows = len(self._qkv)
        heads = self._heads
        if self._is_plain:
            self._launch(attention.store, (rows, heads.queries), **self._arguments, num_warps=1)
            return
        members = 1 if queries_out is None else 1 + _largest_group(heads)
        grid = (cdiv(rows, tiles.ROTATED_ROWS), heads.key_values, members)
        self._launch(
            grouped_attention.rotate_and_store, grid, **self._arguments, queries_out=queries_out,
            row_count=rows, ROWS=tiles.ROTATED_ROWS,
        )  # fmt: skip

    def _store_and_get_queries(self) -> Tensor:
        """[rows, queries, head size], normalised and rotated."""
        heads = self._heads
        if self._is_plain:
            self._store(queries_out=None)
            return self._qkv.unflatten(1, (heads.queries, 3, heads.size))[:, :, 0]
        queries = self._cache.new_empty(len(self._qkv), heads.queries, heads.size)
        self._store(queries_out=queries)
        return queries

    def _attend_each_row(self, out_dtype: torch.dtype) -> Tensor:
        rows = len(self._qkv)
        batch = self._batch
        heads = self._heads
        length = batch.decode_length
        if not length and batch.window > _LONGEST_UNSPLIT_WINDOW:
            length = batch.window
        tile = tiles.for_attention(rows * heads.key_values, length, heads.size)
        out = self._qkv.new_empty(rows, heads.queries * heads.size, dtype=out_dtype)
        parts = out
        log_totals = None
        if tile.splits > 1:
            parts = self._qkv.new_empty(rows, heads.queries, tile.splits, heads.size)
            log_totals = self._qkv.new_empty(rows, heads.queries, tile.splits)
        kernel = attention.attend
        arguments = self._arguments
        if not self._is_plain:
            kernel = grouped_attention.attend_groups
            tile = tiles.for_grouped_attention(tile, self._cache.itemsize)
            arguments = arguments | {"GROUP_WIDTH": tiles.dot_side(_largest_group(heads))}
        self._launch(
            kernel, (rows, heads.key_values, tile.splits), **arguments,
            out=parts, log_totals=log_totals, scale=self._scale, SPLITS=tile.splits,
            CHUNK=tile.chunk_tokens, STORES=bool(batch.decode_length), num_warps=tile.warps,
        )  # fmt: skip
        if tile.splits > 1:
            self._launch(
                attention.combine, (rows * heads.queries,), parts=parts, log_totals=log_totals,
                out=out, SIZE=heads.size, WIDTH=next_power_of_2(heads.size), SPLITS=tile.splits,
                num_warps=tile.combine_warps,
            )  # fmt: skip
        return out

    def _attend_in_tiles(self, queries: Tensor, out_dtype: torch.dtype) -> Tensor:
        batch = self._batch
        heads = self._heads
        rows = len(queries)
        tile = tiles.for_prefill_attention(self._cache.itemsize)
        out = self._qkv.new_empty(rows, heads.queries * heads.size, dtype=out_dtype)
        self._launch(
            prefill_attention.attend_tiles, (heads.queries, cdiv(rows, tile.rows), tile.lanes),
            queries=queries, cache=self._cache, positions=batch.positions,
            table_starts=batch.table_starts, blocks=batch.blocks, out=out, scale=self._scale,
            row_count=rows, ROW_STRIDE=queries.stride(0), HEAD_STRIDE=queries.stride(1),
            **_head_arguments(heads), ROWS=tile.rows, CHUNK=tile.chunk_tokens, LANES=tile.lanes,
            num_stages=tile.stages,
        )  # fmt: skip
        return out


def _plain_arguments(heads: Heads) -> dict[str, Any]:
    return {"HEADS": heads.queries, "SIZE": heads.size, "WIDTH": next_power_of_2(heads.size)}


def _group_arguments(settings: AttentionSettings, rotation: Tensor | None) -> dict[str, Any]:
    query_norm = settings.query_norm
    key_norm = settings.key_norm
    return {
        "rotation": rotation,
        "query_gain": query_norm.gain if query_norm else None,
        "query_epsilon": query_norm.epsilon if query_norm else 0.0,
        "key_gain": key_norm.gain if key_norm else None,
        "key_epsilon": key_norm.epsilon if key_norm else 0.0,
        **_head_arguments(settings.heads),
    }


def _head_arguments(heads: Heads) -> dict[str, int]:
    return {
        "QUERIES": heads.queries,
        "KV_HEADS": heads.key_values,
        "SIZE": heads.size,
        "GROUP_SIZE": heads.group_size,
        "SKIPPED": heads.skipped,
        "WIDTH": tiles.dot_side(heads.size),
    }


def _largest_group(heads: Heads) -> int:
    return max(len(heads.queries_of(kv_head)) for kv_head in range(heads.key_values))
