"""Where a result is in range, nothing on the way to it overflows or underflows. The right values are mpmath's."""

# Each closure is called in the turn of the loop that makes it.
# ruff: noqa: B023

import mpmath
import numpy as np
import pytest

import softmaxkit
from support.accuracy import assert_ulp
from support.rows import DTYPES

pytestmark = pytest.mark.parametrize("dtype", DTYPES)


def layouts(row, dtype):
    """The row alone, in a tile, and padded with masked classes to a wide row."""
    row = np.array([row], dtype)
    return row, row.repeat(9, 0), np.pad(row, ((0, 0), (0, 150)), constant_values=-np.inf).repeat(3, 0)


def exact(formula):
    with mpmath.workdps(400):
        values = formula()
        return np.array([mpmath.nstr(each, 25) for each in np.ravel(values)]).astype(np.longdouble)


def log_p(row, temperature=1):
    z = [mpmath.mpf(float(x)) / temperature for x in row]
    log_total = mpmath.log(sum(mpmath.exp(each - max(z)) for each in z if each - max(z) > -5000))
    return np.array([each - max(z) - log_total for each in z])


def p_of(logs):
    return np.array([mpmath.exp(each) if each > -5000 else mpmath.mpf(0) for each in logs])


def check(actual, wanted, ulps=8):
    with np.errstate(over="ignore"):
        wanted = np.where(np.isinf(wanted.astype(actual.dtype)), wanted.astype(actual.dtype), wanted)
    actual = actual[:, : len(wanted)] if actual.ndim == 2 else actual
    assert_ulp(actual, np.broadcast_to(wanted, actual.shape), ulps)


def extreme_rows(dtype):
    top = float(np.finfo(dtype).max)
    return [[-top] * 3, [top, top, top * 0.875], [-top / 2, -top * 0.625, -top], [0, -1, -top], [top, -top, 0]]


@pytest.mark.parametrize("temperature", [0.5, 2.0**-100, 4.0])
def test_rows_under_a_temperature(dtype, temperature):
    for row in extreme_rows(dtype):
        for x in layouts(row, dtype):
            logs = lambda x=x: log_p(x[0, :3], temperature)  # noqa: E731
            check(softmaxkit.softmax(x, temperature=temperature), exact(lambda: p_of(logs())))
            check(softmaxkit.log_softmax(x, temperature=temperature), exact(logs))
            check(softmaxkit.entropy(x, temperature=temperature), exact(lambda: -(p_of(logs()) @ logs())))


@pytest.mark.parametrize("weight", [1.0, 2.0**-8])
def test_losses_under_a_temperature(dtype, weight):
    for row in extreme_rows(dtype):
        for x in layouts(row, dtype):
            options = {"temperature": 0.5, "reduction": "none", "sample_weight": np.full(len(x), weight)}
            logs = lambda x=x: log_p(x[0, :3], 0.5)  # noqa: E731
            labels = np.full(len(x), 2)
            for target in (labels, softmaxkit.one_hot(labels, x.shape[1])):
                loss, gradient = softmaxkit.cross_entropy_grad(x, target, **options)
                check(loss, exact(lambda: -weight * logs()[2]))
                check(gradient, exact(lambda: 2 * weight * (p_of(logs()) - [0, 0, 1])))
            assert not softmaxkit.kl_divergence(x, x, **options).any()


def test_a_mean_of_losses_whose_sum_overflows(dtype):
    top = np.finfo(dtype).max
    x, labels = np.array([[0, -top]] * 8, dtype), np.array([1, 1, 1, 0, 0, 0, 0, 0])
    assert softmaxkit.cross_entropy(x, labels, temperature=0.5) == pytest.approx(0.75 * top)
    assert softmaxkit.cross_entropy(x, labels, weight=np.full(2, 8.0)) == pytest.approx(0.375 * top)
    assert softmaxkit.cross_entropy(x, labels, reduction="sum") == np.inf


def test_the_z_loss_of_a_padded_row(dtype):
    top = np.finfo(dtype).max
    loss, gradient = softmaxkit.cross_entropy_grad(np.full((1, 2), -top), [0], temperature=0.5, z_loss=2.0**-10)
    assert loss == np.inf
    np.testing.assert_allclose(gradient, -top / 256, 1e-6)


def faint_gap(dtype):
    """A class this far below has a subnormal probability."""
    return np.ceil(-np.log(np.finfo(dtype).tiny)) + 1


def test_the_entropy_of_a_confident_row(dtype):
    for x in layouts(row := [0, -faint_gap(dtype)], dtype):
        check(softmaxkit.entropy(x), exact(lambda: -(p_of(log_p(row)) @ log_p(row))))


def test_a_weight_makes_a_faint_class_count(dtype):
    for x in layouts(row := [0, -faint_gap(dtype)], dtype):
        weights = {"sample_weight": np.full(len(x), 1024.0), "reduction": "none"}
        loss, gradient = softmaxkit.cross_entropy_grad(x, np.zeros(len(x), int), **weights)
        check(loss, exact(lambda: -1024 * log_p(row)[0]))
        check(gradient, exact(lambda: 1024 * (p_of(log_p(row)) - [1, 0])))
        assert not gradient[:, 2:].any()


@pytest.mark.parametrize("far", [3, 1e30])
def test_a_wide_gap_makes_a_teachers_faint_class_count(dtype, far):
    theirs, own = [0, -faint_gap(dtype)], [0, -float(dtype(far * faint_gap(dtype)))]
    for x, teacher in zip(layouts(own, dtype), layouts(theirs, dtype), strict=True):
        wanted = exact(lambda: p_of(log_p(theirs)) @ (log_p(theirs) - log_p(own)))
        check(softmaxkit.kl_divergence(x, teacher, reduction="none"), wanted, 16)


def test_tiny_logits_under_a_tiny_temperature(rng, dtype):
    (x, teacher), scale = rng.normal(size=(2, 9, 40)).astype(dtype), 2.0**-100
    scaled = softmaxkit.kl_divergence(x * scale, teacher * scale, temperature=scale)
    assert scaled == pytest.approx(softmaxkit.kl_divergence(x, teacher), 1e-6)


def test_the_backward_pass_of_huge_gradients(dtype):
    top = np.finfo(dtype).max
    gradient = softmaxkit.softmax_backward(np.array([0.875, 0.125], dtype), np.array([top, -top]))
    np.testing.assert_allclose(gradient, [top * 0.21875, -top * 0.21875], 1e-6)


def test_draws_from_a_gap_that_overflows(dtype):
    top = np.finfo(dtype).max
    drawn = softmaxkit.sample(np.tile([top, -top], (20_000, 1)), 0, temperature=float(top / 4.1))
    assert 0 < drawn.sum() < 20
    assert 0.45 < softmaxkit.sample(np.full((2000, 2), -top), 0, temperature=0.5, top_p=0.9).mean() < 0.55
