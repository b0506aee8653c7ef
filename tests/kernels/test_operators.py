"""Each kernel against the torch operator of the same name.

MPENGINE_TEST_KERNELS=triton runs these on the Triton kernels: on a GPU, or else interpreted.
"""

import functools
import os
import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from mpengine.kernels.cpu.operators import CpuOperators
from mpengine.kernels.interface import BLOCK_TOKENS, LIST_HEAD, Batch, Choices, Norm, Span
from mpengine.kernels.reference import ACTIVATIONS, TorchOperators

IS_TRITON = os.environ.get("MPENGINE_TEST_KERNELS") == "triton"
DEVICE = torch.device("cuda" if IS_TRITON and torch.cuda.is_available() else "cpu")
TOLERANCE = {"fp32": 2e-5, "fp16": 2e-2, "int8": 5e-2} | ({} if IS_TRITON else {"int4": 5e-2})
precisions = pytest.mark.parametrize("precision", TOLERANCE)
numba_only = pytest.mark.skipif(IS_TRITON, reason="a promise of the CPU's kernels")


@pytest.fixture(autouse=True)
def tensors_on_the_device():
    with DEVICE if DEVICE.type == "cuda" else nullcontext():
        yield


def back_ends(precision, threads=2):
    if IS_TRITON:
        from mpengine.kernels.cuda.operators import TritonOperators

        return TritonOperators(precision, DEVICE), TorchOperators(precision, DEVICE)
    return CpuOperators(precision, threads, 128), TorchOperators(precision, DEVICE)


def rows_of(ops, x):
    """x in the back end's own layout."""
    rows = ops.allocate_rows(*x.shape).copy_(x)
    return lambda: rows


def compute(ops, forward):
    [result] = ops.capture(lambda: (forward(),))()
    return result.to("cpu", torch.float32, copy=True)


def assert_agree(build, precision):
    # The two back ends round to 4 bits in different ways.
    pair = back_ends(precision)[0], back_ends("fp32" if precision == "int4" else precision)[1]
    tuned, reference = (compute(ops, build(ops)) for ops in pair)
    torch.testing.assert_close(
        tuned, reference, atol=TOLERANCE[precision], rtol=TOLERANCE[precision]
    )


def on_a_4_bit_grid(outputs, inputs):
    """Weights that the kernels hold exactly, since they are whole levels once turned."""
    turn = functools.reduce(torch.kron, [torch.tensor([[1.0, 1], [1, -1]])] * 6) / 8
    levels = torch.randint(-7, 8, (outputs, inputs)).index_fill(1, torch.arange(0, inputs, 32), -8)
    return (levels.float().unflatten(1, (-1, 64)) @ turn).flatten(1) / 4 / inputs**0.5


@precisions
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear_agrees_at_ragged_shapes(precision, activation):
    rng = random.Random(activation)
    torch.manual_seed(0)
    for rows in (1, 2, 3, 4, 5, 6, 7, 13, 50, 1, 70):
        k, n = rng.choice([1, 7, 64, 129, 700]), rng.choice([1, 63, 64, 65, 300])
        k = -(-k // 64) * 64 if precision == "int4" else k
        x, weight, bias = torch.randn(rows, k), torch.randn(n, k) / k**0.5, torch.randn(n)
        residual = torch.randn(rows, n)
        if precision == "int4":
            weight = on_a_4_bit_grid(n, k)
        norm = Norm(torch.rand(k), torch.randn(k) / 4, 1e-5) if rows % 2 else None

        def build(ops, x=x, weight=weight, bias=bias, residual=residual, norm=norm):
            inputs, added, matrix = rows_of(ops, x), rows_of(ops, residual), ops.pack(weight, bias)
            return lambda: ops.linear(inputs(), matrix, activation, added(), norm)

        assert_agree(build, precision)


@precisions
def test_products_hold_when_every_integer_is_at_an_extreme(precision):
    x = torch.eye(128)  # each row turns into values of one size

    def build(ops):
        inputs, matrix = rows_of(ops, x), ops.pack(torch.cat([x, -x]), None)
        return lambda: ops.linear(inputs(), matrix)

    tuned, reference = (compute(ops, build(ops)) for ops in back_ends(precision))
    torch.testing.assert_close(tuned, reference, atol=0.1 if precision == "int4" else 0.01, rtol=0)


@numba_only
@pytest.mark.parametrize(("precision", "bound"), [("int8", 0.011), ("int4", 0.065)])
def test_integer_products_withstand_outliers_and_uneven_columns(precision, bound):
    torch.manual_seed(0)
    x, weight, gain = torch.randn(20, 1000), torch.randn(130, 1000), torch.ones(1000)
    gain[[5, 700]] = 40
    weight[torch.rand_like(weight) < 0.01] *= 8
    weight *= torch.logspace(-6, 3, 130)[:, None]
    norm, (ops, _) = Norm(gain, torch.zeros(1000), 1e-5), back_ends(precision)
    inputs, matrix = rows_of(ops, x), ops.pack(weight, None, norm)
    exact = torch.nn.functional.layer_norm(x, [1000], *norm) @ weight.T
    errors = compute(ops, lambda: ops.linear(inputs(), matrix, norm=norm)) - exact
    assert (errors.norm(dim=0) / exact.norm(dim=0)).mean() < bound


@precisions
@pytest.mark.parametrize(("rows", "inner"), [(1, 1), (1, 257), (5, 64), (13, 95), (70, 700)])
def test_an_activation_feeds_the_next_product_as_if_it_had_been_stored(precision, rows, inner):
    torch.manual_seed(0)
    x, weights = torch.randn(rows, 40), (torch.randn(inner, 40) / 6, torch.randn(30, inner) / 26)
    ops, _ = back_ends(precision)
    expand, contract = (ops.pack(weight, None) for weight in weights)
    inputs, zeros = rows_of(ops, x), rows_of(ops, torch.zeros(rows, inner))
    direct, stored = (
        compute(ops, lambda: ops.linear(ops.linear(inputs(), expand, "gelu", added), contract))  # noqa: B023
        for added in (None, zeros())
    )
    assert direct.any()
    assert torch.equal(direct, stored)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_hold_at_extremes(activation):
    x = torch.tensor([[-1e4, -90, -20, -3, -1e-8, 0, 1e-8, 3, 20, 90, 1e4]])

    def build(ops):
        inputs, identity = rows_of(ops, x), ops.pack(torch.eye(x.shape[1]), None)
        return lambda: ops.linear(inputs(), identity, activation)

    assert_agree(build, "fp32")


@numba_only
@precisions
def test_a_rows_product_does_not_depend_on_other_rows_or_threads(precision):
    torch.manual_seed(0)
    x, weight = torch.randn(29, 600), torch.randn(200, 600)

    def product(rows, threads):
        ops, _ = back_ends(precision, threads)
        inputs, matrix = rows_of(ops, rows), ops.pack(weight, None)
        return compute(ops, lambda: ops.linear(inputs(), matrix, "gelu_tanh"))

    together = product(x, 2)
    for count in (1, 2, 5, 7):
        assert torch.equal(product(x[-count:], 1), together[-count:])


@precisions
def test_embed_norm_and_take_agree(precision):
    torch.manual_seed(0)
    table, gain, bias = torch.randn(70, 37) + 5, torch.randn(37), torch.randn(37)
    ids, chosen = torch.randint(0, 120, (19,)), torch.tensor([18, 0, 7, 7])

    def build(ops):
        packed, added = ops.pack_table(table), rows_of(ops, table[:19])
        return lambda: ops.take(
            ops.norm(ops.embed(ids, packed, 20, added()), Norm(gain, bias, 1e-5)), chosen
        )

    assert_agree(build, precision)


@precisions
@pytest.mark.parametrize(("heads", "head_size"), [(1, 5), (3, 16), (2, 64), (2, 80), (1, 112)])
def test_attention_agrees_over_scattered_blocks_and_chunks(precision, heads, head_size):
    torch.manual_seed(0)
    blocks, lengths = torch.randperm(9).view(3, 3), [0, 0, 0]
    caches = {ops: ops.allocate_cache(1, 9, heads, head_size)[0] for ops in back_ends(precision)}
    for counts in [(1, 40, 7), (1, 1, 25), (BLOCK_TOKENS, 3, 1), (1, 45, 1), (1, 1, 1), (3, 2, 1)]:
        positions = torch.cat(
            [torch.arange(n, n + c) for n, c in zip(lengths, counts, strict=True)]
        )
        sequences = torch.arange(3).repeat_interleave(torch.tensor(counts))
        lengths = [n + c for n, c in zip(lengths, counts, strict=True)]
        spans = [Span(slice(sum(counts[:i]), sum(counts[: i + 1])), lengths[i]) for i in range(3)]
        padding = (sum(counts) < 9, 256 * (max(counts) == 1))
        origins = torch.full_like(positions, -1)
        batch = Batch(
            positions, positions, sequences, origins, blocks, positions[:0], spans, *padding
        )
        qkv, results = torch.randn(len(positions), 3 * heads * head_size), []
        if is_bfloat := any(cache.dtype == torch.bfloat16 for cache in caches.values()):
            qkv = qkv.bfloat16().half().float()  # so that only the softmax's weights are rounded
        for ops, cache in caches.items():
            inputs = rows_of(ops, qkv)
            results.append(compute(ops, lambda: ops.attend(inputs(), cache, batch, 0.3)))  # noqa: B023
        # The Triton kernels hand a product its operand in 16 bits.
        bound = 5e-3 if IS_TRITON and precision != "fp32" else 6e-3 if is_bfloat else 2e-5
        torch.testing.assert_close(*results, atol=bound, rtol=1e-4)


@numba_only
@precisions
@pytest.mark.parametrize("start", [1, 16, 30, 31, 32])
@pytest.mark.parametrize("heads", [1, 3])
def test_a_tree_attends_in_one_batch_as_its_paths_do_alone(precision, start, heads):
    torch.manual_seed(0)
    ops, parents = back_ends(precision)[0], [-1, -1, 0, 0, 1, 3, 5, 5]
    prefix, qkv = torch.randn(start, 3 * heads * 24), torch.randn(len(parents), 3 * heads * 24)

    def attend(cache, x, *layout):
        batch, inputs = Batch(None, *map(torch.tensor, layout), None, []), rows_of(ops, x)
        return compute(ops, lambda: ops.attend(inputs(), cache, batch, 0.3))

    def prefill(x):
        cache = ops.allocate_cache(1, 2 + len(parents), heads, 24)[0].fill_(torch.nan)
        return cache, attend(cache, x, range(len(x)), [0] * len(x), [-1] * len(x), [[0, 1]])

    paths, tables, origins = {-1: []}, {-1: [0, 1]}, []
    for row, parent in enumerate(parents):
        index = (start + len(paths[parent])) // BLOCK_TOKENS
        paths[row], tables[row] = [*paths[parent], row], tables[parent].copy()
        tables[row][index] = 2 + row
        origins.append(tables[parent][index])
    rows = range(len(parents))
    positions = [start + len(paths[row]) - 1 for row in rows]
    together = attend(prefill(prefix)[0], qkv, positions, rows, origins, [tables[r] for r in rows])
    alone = [prefill(torch.cat([prefix, qkv[paths[row]]]))[1][-1] for row in rows]
    assert torch.equal(together, torch.stack(alone))


@numba_only
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_screened_head_finds_the_outliers_and_is_exact_at_the_top(precision):
    torch.manual_seed(0)
    table, x = torch.randn(20_000, 200) / 8 + torch.randn(200) / 4, torch.randn(40, 200)
    x[:, [3, 150]] = x[:, [3, 150]] * 5 + 200
    table[:, [3, 150]] /= 50
    ops, _ = back_ends(precision)
    head, inputs = ops.pack_table(table, is_head=True), rows_of(ops, x[:7])
    ops.calibrate(head, x[7:])
    logits, exact = (
        compute(ops, lambda: ops.logits(inputs(), head)),
        x[:7] @ table.half().float().T,
    )
    best = exact.topk(40).indices
    torch.testing.assert_close(logits.gather(1, best), exact.gather(1, best), atol=1e-3, rtol=0)
    assert 0 < (logits - exact).std() < {"fp16": 0.03, "int8": 0.2}[precision]


@pytest.mark.parametrize("size", [1, 2, 63, 200, 5000])
def test_shortlists_agree(size):
    rng, rows = np.random.default_rng(size), 30 if IS_TRITON else 120
    logits = rng.normal(-100, rng.choice([0.1, 3, 30], (rows, 1)), (rows, size))
    logits[::5] = logits[::5].round()  # many ties
    logits[7] = np.nan
    edits = rng.choice(3, (4, size), p=[0.6, 0.1, 0.3]) * [[0], [1], [1], [0]] + [
        [0],
        [0],
        [0],
        [2],
    ]
    settings = []
    for row in range(rows):
        sharpness, totals = rng.choice([0, 0.25, 1, 20]), row % 2
        top_k = rng.choice([0, 0, 3, 40, 3000] if sharpness else [1, 3, 40, 1024])
        top_p = rng.choice([1e-4, 0.49, 0.9, 1])
        settings.append(
            [
                row % 4,
                top_k,
                rng.integers(2**53),
                1.3,
                sharpness,
                top_p,
                totals,
                row % 8 == 1 and row % 5 > 0,
            ]
        )
    choices, results = (
        Choices(torch.tensor(np.array(settings, float)), torch.tensor(edits, dtype=torch.uint8), 7),
        [],
    )
    for ops in back_ends("fp32"):
        inputs = rows_of(ops, torch.tensor(logits))
        results.append(compute(ops, lambda: ops.shortlist(inputs(), choices)))  # noqa: B023
    for lists in zip(*results, strict=True):
        count = int(lists[0][0])
        assert count == lists[1][0]
        entries = [
            torch.tensor(sorted(row[LIST_HEAD:][: 3 * count].view(-1, 3).tolist()))
            for row in lists
            if count > 0
        ]
        if count >= 0:
            torch.testing.assert_close(
                lists[0][:LIST_HEAD], lists[1][:LIST_HEAD], atol=1e-4, rtol=1e-6
            )
        if count > 0:
            torch.testing.assert_close(*entries, atol=1e-4, rtol=1e-6)
