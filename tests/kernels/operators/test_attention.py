from itertools import accumulate

import pytest
import torch

from mpengine.kernels.interface import BLOCK_TOKENS, AttentionSettings, Batch, Heads, Norm, Span
from tests.kernels.support import (
    IS_TRITON,
    assert_agree,
    compute,
    numba_only,
    precisions,
    reference,
    rows_of,
    tuned,
)

WINDOW_BLOCKS = 3
# New rows of each of three sequences, step by step.
STEPS = [(30, 40, 1), (3, 2, 1), (1, 1, 1), (1, 45, BLOCK_TOKENS), (1, 1, 1), (1, 5, 2)]
PLAIN = [Heads(count, count, size) for count, size in [(1, 5), (3, 16), (2, 64), (2, 80), (1, 112)]]
GROUPED = [
    Heads(queries=7, key_values=1, size=64, group_size=7),
    Heads(queries=4, key_values=2, size=128, group_size=2),
    Heads(queries=8, key_values=3, size=6, group_size=3, skipped=1),
    Heads(queries=3, key_values=2, size=40, group_size=4, skipped=2),
    Heads(queries=1, key_values=1, size=16, group_size=32, skipped=9),
]


def random_qkv(rows, heads):
    return torch.randn(rows, (heads.queries + 2 * heads.key_values) * heads.size)


def batches():
    blocks, lengths = torch.randperm(3 * WINDOW_BLOCKS), [0, 0, 0]
    for counts in STEPS:
        ranges = [torch.arange(n, n + count) for n, count in zip(lengths, counts, strict=True)]
        lengths = [int(positions[-1]) + 1 for positions in ranges]
        positions = torch.cat(ranges)
        yield Batch(
            tokens=positions,
            positions=positions,
            table_starts=torch.arange(3).repeat_interleave(torch.tensor(counts)) * WINDOW_BLOCKS,
            origins=torch.full_like(positions, -1),
            blocks=blocks,
            outputs=positions[:0],
            spans=[
                Span(slice(end - counts[i], end), lengths[i], i * WINDOW_BLOCKS)
                for i, end in enumerate(accumulate(counts))
            ],
            window=WINDOW_BLOCKS * BLOCK_TOKENS,
            decode_length=256 if max(counts) == 1 else 0,
        )


def attend(ops, qkv, cache, batch, settings, frequencies=None):
    given = rows_of(ops, qkv)

    def forward():
        rotation = None if frequencies is None else ops.rotation(batch.positions, frequencies, 1.1)
        return ops.attend(given, cache, batch, settings, rotation)

    return compute(ops, forward)


def assert_attention_agrees(precision, settings, frequencies, bounds):
    back_ends = tuned(precision), reference(precision)
    caches = [ops.allocate_cache(1, 3 * WINDOW_BLOCKS, settings.heads)[0] for ops in back_ends]
    for batch in batches():
        qkv = random_qkv(len(batch.positions), settings.heads)
        if caches[0].dtype == torch.bfloat16:
            qkv = qkv.bfloat16().half().float()  # so that both caches can hold it exactly
        ours, expected = (
            attend(ops, qkv, cache, batch, settings, frequencies)
            for ops, cache in zip(back_ends, caches, strict=True)
        )
        bound = bounds[caches[0].dtype]
        if IS_TRITON and precision != "fp32":  # it hands a product its operand in 16 bits
            bound = max(bound, 5e-3)
        torch.testing.assert_close(ours, expected, atol=bound, rtol=1e-4)


@precisions
@pytest.mark.parametrize("heads", PLAIN + GROUPED[::2], ids=str)
def test_attention_agrees_over_scattered_blocks_and_chunks(precision, heads):
    bounds = {torch.float32: 2e-5, torch.float16: 2e-5, torch.bfloat16: 6e-3}
    assert_attention_agrees(precision, AttentionSettings(heads, 0.3), None, bounds)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("has_norms", [False, True])
@pytest.mark.parametrize("heads", GROUPED, ids=str)
def test_attention_agrees_with_rotation_and_norms(precision, heads, has_norms):
    norms = [Norm(torch.rand(heads.size) + 0.5, None, 1e-3, "rms") for _ in range(2 * has_norms)]
    settings = AttentionSettings(heads, heads.size**-0.5, *norms)
    # A rotated key is rounded as it is cached, and the back ends may round it either way.
    bounds = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 3e-2}
    assert_attention_agrees(precision, settings, torch.rand(heads.size // 2), bounds)


def test_the_rotation_is_accurate_at_long_range():
    positions, frequencies = torch.tensor([0, 1, 77, 4095, 262_143]), 1e6 ** -torch.rand(20)
    assert_agree(lambda ops: lambda: ops.rotation(positions, frequencies, 1.2), "fp32")


@numba_only
def test_keys_under_a_large_bias_keep_their_differences():
    heads, batch = GROUPED[0], next(batches())
    qkv = random_qkv(len(batch.positions), heads)
    qkv[:, 7 * 64 : 8 * 64 : 16] += 150
    ours, expected = (
        attend(ops, qkv, ops.allocate_cache(1, 9, heads)[0], batch, AttentionSettings(heads, 0.125))
        for ops in (tuned("int8", large_keys=True), reference("fp32"))
    )
    torch.testing.assert_close(ours, expected, atol=0.04, rtol=0)


@numba_only
@precisions
@pytest.mark.parametrize("start", [1, 16, 30, 31, 32])
@pytest.mark.parametrize("heads", [Heads(1, 1, 24), Heads(3, 3, 24), GROUPED[2]], ids=str)
def test_a_tree_attends_in_one_batch_as_its_paths_do_alone(precision, start, heads):
    parents = [-1, -1, 0, 0, 1, 3, 5, 5]
    prefix, qkv = random_qkv(start, heads), random_qkv(len(parents), heads)
    frequencies = torch.rand(heads.size // 2) if heads.group_size > 1 else None

    def run(ops, cache, x, *layout):
        batch = Batch(None, *map(torch.tensor, layout), None, [], 2 * BLOCK_TOKENS)
        return attend(ops, x, cache, batch, AttentionSettings(heads, 0.3), frequencies)

    def prefill(ops, x):
        cache = ops.allocate_cache(1, 2 + len(parents), heads)[0].fill_(torch.nan)
        return cache, run(ops, cache, x, range(len(x)), [0] * len(x), [-1] * len(x), [0, 1])

    paths, tables, origins = {-1: []}, {-1: [0, 1]}, []
    for row, parent in enumerate(parents):
        index = (start + len(paths[parent])) // BLOCK_TOKENS
        paths[row], tables[row] = [*paths[parent], row], tables[parent].copy()
        tables[row][index] = 2 + row
        origins.append(tables[parent][index])
    rows = range(len(parents))
    positions = [start + len(paths[row]) - 1 for row in rows]
    blocks = [block for row in rows for block in tables[row]]
    two_threads, one_thread = tuned(precision, threads=2), tuned(precision, threads=1)
    cache, _ = prefill(two_threads, prefix)
    together = run(two_threads, cache, qkv, positions, [2 * row for row in rows], origins, blocks)
    alone = [prefill(one_thread, torch.cat([prefix, qkv[paths[row]]]))[1][-1] for row in rows]
    assert torch.equal(together, torch.stack(alone))
