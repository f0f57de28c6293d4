"""8 ULP for any finite logits, from one class to a million."""

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_ulp, widen
from support.losses import exactly, target_and_options
from support.rows import (
    DTYPES,
    KINDS,
    LONG,
    MIDDLE,
    NARROW,
    check_row_operations,
    hard_rows,
    mixed_labels,
    mixed_rows,
)

pytestmark = pytest.mark.parametrize("dtype", DTYPES)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_at_each_width(kind, dtype, rng):
    for width in NARROW + MIDDLE:
        x = hard_rows(kind, rng, (101 if width < 100 else 11, width), dtype)
        check_row_operations(x, mixed_labels(rng, x))


@pytest.mark.parametrize("kind", KINDS)
def test_long_rows(kind, dtype, rng):
    for width in LONG:
        x = hard_rows(kind, rng, (2, width), dtype)
        check_row_operations(x, np.array([x[0].argmax(), width - 1]), alone=True)


@pytest.mark.parametrize("kind", ["flat", "confident", "rising"])
def test_a_million_classes(kind, dtype, rng):
    x = hard_rows(kind, rng, (1, 1_000_003), dtype)
    check_row_operations(x, x.argmax(1))


@pytest.mark.parametrize("width", [2, 3, 10, 16, 19, 33, 130])
def test_each_count_of_rows(width, dtype, rng):
    x = mixed_rows(rng, 7, width, dtype)
    for n_rows in [*range(1, 35), 63, 64, 65]:
        check_row_operations(x[:n_rows], mixed_labels(rng, x[:n_rows]))


@pytest.mark.parametrize("width", [2, 7, 21, 100, 3001])
def test_enough_rows_for_threads(width, dtype, rng):
    x = mixed_rows(rng, 20_011 // width, width, dtype)[1:]
    check_row_operations(x, mixed_labels(rng, x))


@pytest.mark.parametrize("kind", ["ordinary", "flat", "confident", "offset"])
@pytest.mark.parametrize("options", ["one-hot", "soft", "labels+smoothing"])
def test_losses_of_distributions(options, kind, dtype, rng):
    for shape in [(67, 2), (67, 10), (19, 37), (5, 1001), (1, 100_003)]:
        x = hard_rows(kind, rng, shape, dtype)
        target, keywords = target_and_options(options, rng, *shape, dtype)
        if options == "one-hot":
            target = reference.one_hot(x.argmax(1), shape[1], dtype=dtype)
        exact = exactly(reference.cross_entropy, x, target, reduction="none", **keywords)
        assert_ulp(softmaxkit.cross_entropy(x, target, reduction="none", **keywords), exact)
        assert_ulp(softmaxkit.cross_entropy_grad(x, target, reduction="none", **keywords)[0], exact)


@pytest.mark.parametrize("width", [3, 40])
def test_one_hot_gradient_of_confident_rows_matches_labels(width, dtype, rng):
    x = hard_rows("confident", rng, (37, width), dtype)
    _, exact = exactly(reference.cross_entropy_grad, x, x.argmax(1), reduction="sum")
    target = reference.one_hot(x.argmax(1), width, dtype=dtype)
    assert_ulp(softmaxkit.cross_entropy_grad(x, target, reduction="sum")[1], exact)


def test_a_single_class_is_certain(dtype):
    x = np.array([[-12.5], [90], [0], [np.finfo(dtype).max], [np.finfo(dtype).min]], dtype).repeat(9, 0)
    loss, grad = softmaxkit.cross_entropy_grad(x, np.zeros(len(x), int))
    assert (softmaxkit.softmax(x) == 1).all()
    assert not softmaxkit.log_softmax(x).any()
    assert (softmaxkit.logsumexp(x) == x[:, 0]).all()
    assert loss == 0
    assert not grad.any()


def test_logsumexp_that_cancels(dtype):
    x = np.full(2, -np.log(2), dtype)
    assert_ulp(softmaxkit.logsumexp(x), reference.logsumexp(widen(x)), 2, scale=x[0])


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_error_does_not_grow_with_the_rows(reduction, dtype):
    row, n_rows = np.array([0.3, -0.4, 1.1], dtype), 4_000_000 if dtype is np.float32 else 100
    exact = reference.cross_entropy(widen(row), 1) * (n_rows if reduction == "sum" else 1)
    x, labels = np.tile(row, (n_rows, 1)), np.ones(n_rows, int)
    assert_ulp(softmaxkit.cross_entropy(x, labels, reduction=reduction), exact, 16)
    assert_ulp(softmaxkit.cross_entropy_grad(x, labels, out=x, reduction=reduction)[0], exact, 16)


def test_a_mean_does_not_overflow_where_its_terms_do_not(dtype):
    x = np.tile(np.array([0, -3e38], dtype), (64, 1))
    assert_ulp(softmaxkit.cross_entropy(x, np.ones(64, int)), -widen(x[0, 1]))


@pytest.mark.parametrize("width", [47, 100, 1000])
def test_a_wide_row_has_the_same_bits_alone_and_in_a_block(width, dtype, rng):
    """Conversions and threads cut the rows at other places, and must not change a result."""
    x = rng.normal(0, 3, (40, width)).astype(dtype)
    for function in (softmaxkit.softmax, softmaxkit.log_softmax, softmaxkit.logsumexp):
        np.testing.assert_array_equal([function(row) for row in x], function(x))
