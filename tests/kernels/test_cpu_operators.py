"""Each Numba kernel against the torch operator of the same name."""

import random
import sys

import numpy as np
import pytest
import torch

from mpengine.kernels.cpu.operators import CpuOperators
from mpengine.kernels.cpu.target import HAS_AVX512
from mpengine.kernels.interface import BLOCK_TOKENS, Batch
from mpengine.kernels.reference import ACTIVATIONS, TorchOperators
from tests.support import ROOT, environment, run

TOLERANCE = {"fp32": 2e-5, "fp16": 2e-2, "int8": 5e-2, "int4": 5e-2}
precisions = pytest.mark.parametrize("precision", TOLERANCE)


def back_ends(precision, threads=2):
    return CpuOperators(precision, threads, 128), TorchOperators(precision, torch.device("cpu"))


def rows_of(ops, x):
    """x as an activation, by way of a table, since each back end has its own layout."""
    table, ids = ops.pack_table(x), torch.arange(len(x))
    return lambda: ops.embed(ids, table, 0, None)


def compute(ops, forward):
    [result] = ops.capture(lambda: (forward(),))()
    return result.clone()


def assert_agree(build, precision):
    tuned, reference = (compute(ops, build(ops)) for ops in back_ends(precision))
    torch.testing.assert_close(
        tuned, reference, atol=TOLERANCE[precision], rtol=TOLERANCE[precision]
    )


@precisions
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear_agrees_at_ragged_shapes(precision, activation):
    rng = random.Random(activation)
    torch.manual_seed(0)
    for rows in (1, 2, 3, 4, 5, 6, 7, 13, 50):
        k, n = rng.choice([1, 7, 64, 129, 700]), rng.choice([1, 63, 64, 65, 300])
        x, weight, bias = torch.randn(rows, k), torch.randn(n, k) / k**0.5, torch.randn(n)
        residual = torch.randn(rows, n)
        if precision == "int4":  # weights that any 4-bit quantizer holds exactly
            weight = (
                torch.randint(-7, 8, (n, k)).index_fill(1, torch.arange(0, k, 32), -8) / 4 / k**0.5
            )

        def build(ops, x=x, weight=weight, bias=bias, residual=residual):
            inputs, added, matrix = rows_of(ops, x), rows_of(ops, residual), ops.pack(weight, bias)
            return lambda: ops.linear(inputs(), matrix, activation, added())

        assert_agree(build, precision)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_hold_at_extremes(activation):
    x = torch.tensor([[-1e4, -90, -20, -3, -1e-8, 0, 1e-8, 3, 20, 90, 1e4]])

    def build(ops):
        inputs, identity = rows_of(ops, x), ops.pack(torch.eye(x.shape[1]), None)
        return lambda: ops.linear(inputs(), identity, activation)

    assert_agree(build, "fp32")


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
            ops.norm(ops.embed(ids, packed, 20, added()), gain, bias, 1e-5), chosen
        )

    assert_agree(build, precision)


@precisions
@pytest.mark.parametrize(("heads", "head_size"), [(1, 5), (3, 16), (2, 64), (2, 80), (1, 112)])
def test_attention_agrees_over_scattered_blocks_and_chunks(precision, heads, head_size):
    torch.manual_seed(0)
    blocks, lengths = torch.randperm(9).view(3, 3), [0, 0, 0]
    caches = {ops: ops.allocate_cache(1, 9, heads, head_size)[0] for ops in back_ends(precision)}
    for counts in [(1, 40, 7), (1, 1, 25), (BLOCK_TOKENS, 3, 1), (1, 52, 1)]:
        positions = torch.cat(
            [torch.arange(n, n + c) for n, c in zip(lengths, counts, strict=True)]
        )
        sequences = torch.arange(3).repeat_interleave(torch.tensor(counts))
        batch = Batch(positions, positions, sequences, blocks, positions[:0])
        lengths = [n + c for n, c in zip(lengths, counts, strict=True)]
        qkv, results = torch.randn(len(positions), 3 * heads * head_size), []
        for ops, cache in caches.items():
            inputs = rows_of(ops, qkv)
            results.append(compute(ops, lambda: ops.attend(inputs(), cache, batch, 0.3)))  # noqa: B023
        torch.testing.assert_close(*results, atol=2e-5, rtol=1e-4)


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
        x[:7].half().float() @ table.half().float().T,
    )
    best = exact.topk(40).indices
    torch.testing.assert_close(logits.gather(1, best), exact.gather(1, best), atol=1e-3, rtol=0)
    assert 0 < (logits - exact).std() < {"fp16": 0.03, "int8": 0.2}[precision]


def test_sampling_operators_agree():
    tuned, reference = back_ends("fp32")
    rng = np.random.default_rng(0)
    for case in range(300):
        size = int(rng.choice([1, 2, 63, 64, 200, 5000]))
        logits = torch.from_numpy(
            rng.normal(-100, rng.choice([0.1, 3, 30]), size).astype(np.float32)
        )
        logits = logits.round() if case % 5 == 0 else logits  # many ties
        edits = (
            rng.integers(0, size, 9),
            1.3,
            rng.integers(0, size, case % 4),
            rng.random(size) < 0.7 if case % 3 else None,
        )
        scores = reference.penalize(logits, *edits)
        torch.testing.assert_close(tuned.penalize(logits, *edits), scores)
        assert tuned.logsumexp(scores) == pytest.approx(reference.logsumexp(scores), abs=1e-4)
        k = int(rng.choice([1, 3, 40, 9999]))
        assert sorted(tuned.top_k(scores, k)) == sorted(reference.top_k(scores, k))
        draw = (
            scores,
            np.arange(size) + 7,
            rng.choice([0.05, 1, 4]),
            rng.choice([1e-4, 0.49, 0.9, 1]),
            case,
        )
        assert tuned.draw(*draw) == reference.draw(*draw)


@pytest.mark.skipif(not HAS_AVX512, reason="the other tests already run without AVX-512")
def test_the_kernels_agree_when_compiled_for_avx2():
    avx2 = environment(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx,+avx2,+f16c,+fma")
    done = run([sys.executable, "-m", "pytest", "-q", __file__], env=avx2, cwd=ROOT)
    assert done.returncode == 0, done.stdout
    assert "1 skipped" in done.stdout
