"""The temperature, the soft cap and the z-loss, and weights of any scale."""

import numpy as np
import pytest

import softmaxkit_reference as reference
from support.accuracy import assert_close, assert_ulp, widen
from support.gpu.checks import GPU_ULP, check_epoch, check_gradient, check_loss
from support.linear import linear_problem
from support.losses import exactly
from support.rows import DTYPES

# A rounded logit moves its probability in proportion to its size, so a small cap keeps the plain bound.
ALL = {"temperature": 0.8, "softcap": 3.0, "z_loss": 0.05}


@pytest.mark.parametrize("option", ALL)
@pytest.mark.parametrize("names", ["labels+weight+sample_weight+ignored", "soft+weight+smoothing"])
def test_each_option(gpu, rng, option, names):
    check_loss(gpu, rng.normal(0, 3, (9, 10)).astype(np.float32), names, rng, "mean", **{option: ALL[option]})


@pytest.mark.parametrize(
    ("width", "dtype", "names"),
    [
        (70, np.float64, "labels+smoothing"),
        (70, np.float16, "labels"),
        (2101, np.float32, "labels"),
        (4701, np.float32, "labels"),
    ],
    ids=["resident", "float16", "two_pass", "split"],
)
def test_all_together_in_each_layout(gpu, rng, width, dtype, names):
    shape = (150 if width < 4000 else 2, 20 * width) if gpu.real else (2, width)
    check_loss(gpu, rng.normal(0, 3, shape).astype(dtype), names, rng, "none", **ALL)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_cap_is_accurate_at_every_size(gpu, dtype):
    x = (30 * np.concatenate([np.geomspace(1e-8, 1, 40), -np.linspace(0.9, 25, 40)])).astype(dtype)[:, None]
    # With one class, the loss is the square of the capped logit.
    squares = gpu.cross_entropy(x, np.zeros(len(x), int), softcap=30, z_loss=1, reduction="none")
    assert_ulp(squares, (30 * np.tanh(widen(x[:, 0]) / 30)) ** 2, 6)


def test_infinite_logits_under_a_cap(gpu):
    x, labels = np.float32([[np.inf, 0, -np.inf], [1, 0, -np.inf], [np.nan, 0, 0]]), np.array([1, 2, 1])
    losses, gradient = gpu.cross_entropy_grad(x, labels, softcap=2, reduction="none")
    exact = exactly(reference.cross_entropy_grad, x, labels, softcap=2, reduction="none")
    assert_ulp(losses, exact[0])
    assert_ulp(gradient, exact[1])
    assert gradient[0, 0] == gradient[0, 2] == gradient[1, 2] == 0


@pytest.mark.parametrize("classes", [5, 40], ids=["fused", "wide"])
def test_the_linear_loss_takes_them_too(gpu, rng, classes):
    check_gradient(gpu, *linear_problem(rng, 9, 6, classes, np.float32), rng.integers(classes, size=9), **ALL)


@pytest.mark.parametrize(
    ("dtype", "by_row", "by_class"),
    [(np.float32, 1e37, 1), (np.float32, 1e-46, 1e60), (np.float32, 1e-25, 1e-25), (np.float64, 5e307, 1e-310)],
)
def test_a_mean_does_not_depend_on_the_scale_of_its_weights(gpu, rng, dtype, by_row, by_class):
    x, labels = rng.normal(0, 30, (4, 3)).astype(dtype), np.array([0, 2, 2, 1])
    rows, classes = np.array([1, 2, 0.5, 2]), np.array([2, 1, 0.5])
    exact = exactly(reference.cross_entropy_grad, x, labels, sample_weight=rows, weight=classes)
    actual = gpu.cross_entropy_grad(x, labels, sample_weight=rows * by_row, weight=classes * by_class)
    # A subnormal weight has itself lost its last bits.
    limit = 1000 if by_class < 1e-308 else GPU_ULP[x.dtype.name]
    assert_close(actual[0], exact[0], limit)
    assert_close(actual[1], exact[1], limit)


@pytest.mark.parametrize("size", [2.0**-20, 40])
def test_class_weights_divide_the_z_loss_but_do_not_multiply_it(gpu, rng, size):
    x = rng.normal(0, 3, (4, 10)).astype(np.float32)
    weight = (size * rng.uniform(1, 2, 10)).astype(np.float32)
    check_loss(gpu, x, "labels+sample_weight", rng, "mean", weight=weight, z_loss=0.05)


def test_an_epoch_does_not_depend_on_the_scale_of_its_weights(gpu, rng):
    X, W, b = linear_problem(rng, 6, 4, 3, np.float32)
    check_epoch(
        gpu, X, W, b, rng.integers(3, size=6), lr=0.125, batch_size=3, sample_weight=rng.uniform(1, 2, 6) * 1e-60
    )
