import functools
import random

import pytest
import torch

from mpengine.kernels.interface import Affine, Norm
from mpengine.kernels.reference import ACTIVATIONS
from tests.kernels.support import (
    assert_agree,
    compute,
    numba_only,
    precisions,
    reference,
    rows_of,
    tuned,
)


def random_affine(outputs, inputs, precision, has_bias=True):
    bias = torch.randn(outputs) if has_bias else None
    if precision != "int4":
        return Affine(torch.randn(outputs, inputs) / inputs**0.5, bias)
    # Weights that the kernels hold exactly, since they are whole levels once rotated.
    hadamard = functools.reduce(torch.kron, [torch.tensor([[1.0, 1], [1, -1]])] * 6) / 8
    levels = torch.randint(-7, 8, (outputs, inputs)).index_fill(1, torch.arange(0, inputs, 32), -8)
    weight = (levels.float().unflatten(1, (-1, 64)) @ hadamard).flatten(1)
    return Affine(weight / 4 / inputs**0.5, bias)


def random_shape(rng, precision):
    inputs = rng.choice([64, 192, 704] if precision == "int4" else [1, 7, 64, 129, 700])
    return rng.choice([1, 31, 33, 63, 64, 65, 300]), inputs


def random_norm(rng, size):
    layer_norm = Norm(torch.rand(size), torch.randn(size) / 4, 1e-5)
    return rng.choice([None, layer_norm, Norm(torch.rand(size), None, 1e-5, "rms")])


@precisions
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear_agrees_at_ragged_shapes(precision, activation):
    rng = random.Random(activation)

    def check(rows):
        outputs, inputs = random_shape(rng, precision)
        affine = random_affine(outputs, inputs, precision, has_bias=rng.random() < 0.7)
        x, residual = torch.randn(rows, inputs), torch.randn(rows, outputs)
        norm = random_norm(rng, inputs)

        def build(ops):
            given, added, matrix = rows_of(ops, x), rows_of(ops, residual), ops.pack(affine)
            return lambda: ops.linear(given, matrix, activation, added, norm)

        assert_agree(build, precision)

    for rows in (1, 2, 3, 4, 5, 6, 7, 13, 50, 1, 70):
        check(rows)


@precisions
@pytest.mark.parametrize("rows", [1, 2, 6, 13, 70])
def test_a_gated_product_agrees_and_feeds_the_next(precision, rows):
    rng = random.Random(rows)

    def check(has_bias):
        inner, inputs = random_shape(rng, precision)
        inner = -(-inner // 64) * 64 if precision == "int4" else inner
        gate, up = (random_affine(inner, inputs, precision, has_bias) for _ in range(2))
        down = random_affine(20, inner, precision)
        x, norm = torch.randn(rows, inputs) / 2, random_norm(rng, inputs)

        def build(ops):
            given = rows_of(ops, x)
            gated, second = ops.pack(up, gate=gate), ops.pack(down)
            return lambda: ops.linear(ops.linear(given, gated, "silu", norm=norm), second)

        assert_agree(build, precision, wide_activations=True)

    for has_bias in (False, True, False):
        check(has_bias)


@precisions
@pytest.mark.parametrize("rows", [1, 5, 70])
def test_a_gated_mlp_holds_activations_past_the_range_of_fp16(precision, rows):
    x, norm = torch.randn(rows, 64) * 1e6, Norm(torch.full([64], 900.0), None, 1e-5, "rms")
    gate, up, down = (random_affine(64, 64, precision, has_bias=False) for _ in range(3))

    def run(ops):
        given, gated, second = rows_of(ops, x), ops.pack(up, gate=gate), ops.pack(down)
        inner = lambda: ops.linear(given, gated, "silu", norm=norm)  # noqa: E731
        return compute(ops, lambda: ops.linear(inner(), second, residual=given)) - x.cpu()

    expected = run(reference("fp32"))
    assert expected.abs().max() > 3 * torch.finfo(torch.float16).max
    error = run(tuned(precision, wide_activations=True)) - expected
    assert error.norm() < {"fp32": 1e-5}.get(precision, 0.03) * expected.norm()


@precisions
def test_products_hold_when_every_integer_is_at_an_extreme(precision):
    x = torch.eye(128)  # each row rotates into values of one size

    def run(ops):
        given, matrix = rows_of(ops, x), ops.pack(Affine(torch.cat([x, -x])))
        return compute(ops, lambda: ops.linear(given, matrix))

    bound = 0.1 if precision == "int4" else 0.01
    torch.testing.assert_close(run(tuned(precision)), run(reference(precision)), atol=bound, rtol=0)


@numba_only
@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("used", [1, 2, 4, 16, 32, 128])
def test_sums_do_not_overflow_where_a_row_lies_along_its_weights(precision, used):
    """Once rotated, each row has only its first few inputs, all of one size."""
    hadamard = functools.reduce(torch.kron, [torch.tensor([[1.0, 1], [1, -1]])] * 6) / 8
    signs = torch.cat([torch.ones(1, 128), -torch.ones(1, 128), torch.randn(20, 128).sign()])
    signs[:, used:] = 0
    x = (signs.unflatten(1, (-1, 64)) @ hadamard).flatten(1) / used**0.5
    ops = tuned(precision)
    given, matrix = rows_of(ops, x), ops.pack(Affine(x))
    products = compute(ops, lambda: ops.linear(given, matrix))
    torch.testing.assert_close(products, x @ x.T, atol=0.04, rtol=0)


@numba_only
@pytest.mark.parametrize(("precision", "bound"), [("int8", 0.011), ("int4", 0.065)])
def test_integer_products_withstand_outliers_and_uneven_columns(precision, bound):
    x, weight, gain = torch.randn(20, 1000), torch.randn(130, 1000), torch.ones(1000)
    gain[[5, 700]] = 40
    weight[torch.rand_like(weight) < 0.01] *= 8
    weight *= torch.logspace(-6, 3, 130)[:, None]
    norm, ops = Norm(gain, torch.zeros(1000), 1e-5), tuned(precision)
    given, matrix = rows_of(ops, x), ops.pack(Affine(weight), norm)
    exact = torch.nn.functional.layer_norm(x, [1000], gain) @ weight.T
    errors = compute(ops, lambda: ops.linear(given, matrix, norm=norm)) - exact
    assert (errors.norm(dim=0) / exact.norm(dim=0)).mean() < bound


@precisions
@pytest.mark.parametrize(("rows", "inner"), [(1, 1), (1, 257), (5, 64), (13, 95), (70, 700)])
def test_an_activation_feeds_the_next_product_as_if_it_had_been_stored(precision, rows, inner):
    ops = tuned(precision)
    up = ops.pack(Affine(torch.randn(inner, 40) / 6))
    down = ops.pack(Affine(torch.randn(30, inner) / 26))
    x = rows_of(ops, torch.randn(rows, 40))

    def run(residual):
        return compute(ops, lambda: ops.linear(ops.linear(x, up, "gelu", residual), down))

    direct = run(None)
    assert direct.any()
    assert torch.equal(direct, run(rows_of(ops, torch.zeros(rows, inner))))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_hold_at_extremes(activation):
    x = torch.tensor([[-1e4, -90, -20, -3, -1e-8, 0, 1e-8, 3, 20, 90, 1e4]])

    def build(ops):
        given, identity = rows_of(ops, x), ops.pack(Affine(torch.eye(x.shape[1])))
        return lambda: ops.linear(given, identity, activation)

    assert_agree(build, "fp32")


@numba_only
@precisions
def test_a_rows_product_does_not_depend_on_other_rows_or_threads(precision):
    x, affine = torch.randn(29, 600), Affine(torch.randn(200, 600))

    def product(rows, threads):
        ops = tuned(precision, threads)
        given, matrix = rows_of(ops, rows), ops.pack(affine)
        return compute(ops, lambda: ops.linear(given, matrix, "gelu_tanh"))

    together = product(x, 2)
    for count in (1, 2, 5, 7):
        assert torch.equal(product(x[-count:], 1), together[-count:])


@precisions
@pytest.mark.parametrize("kind", ["layer", "rms"])
def test_embed_norm_and_take_agree(precision, kind):
    table = torch.randn(70, 37) + 5
    norm = Norm(torch.randn(37), torch.randn(37) if kind == "layer" else None, 1e-5, kind)
    ids, chosen = torch.randint(0, 120, (19,)), torch.tensor([18, 0, 7, 7])

    def build(ops):
        packed, added = ops.pack_table(table), rows_of(ops, table[:19])
        return lambda: ops.take(ops.norm(ops.embed(ids, packed, 20, added), norm), chosen)

    assert_agree(build, precision)


@numba_only
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_screened_head_finds_the_outliers_and_is_exact_at_the_top(precision):
    table, x = torch.randn(20_000, 200) / 8 + torch.randn(200) / 4, torch.randn(40, 200)
    x[:, [3, 150]] = x[:, [3, 150]] * 5 + 200
    table[:, [3, 150]] /= 50
    ops = tuned(precision)
    head, given = ops.pack_table(table, is_head=True), rows_of(ops, x[:7])
    ops.calibrate_head(head, x[7:])
    logits = compute(ops, lambda: ops.logits(given, head))
    exact = x[:7] @ table.half().float().T
    best = exact.topk(40).indices
    torch.testing.assert_close(logits.gather(1, best), exact.gather(1, best), atol=1e-3, rtol=0)
    assert 0 < (logits - exact).std() < {"fp16": 0.03, "int8": 0.2}[precision]
