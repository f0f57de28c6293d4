"""No value on the way to a result overflows or underflows unless the result does."""

import numpy as np
import pytest

import softmaxkit_reference as reference
from support.accuracy import assert_close, assert_ulp, widen
from support.gpu.checks import check_row_options
from support.losses import exactly

LIMIT = 16


@pytest.fixture(params=[np.float32, np.float64], ids=lambda dtype: dtype.__name__)
def info(request):
    return np.finfo(request.param)


def check_loss_exactly(gpu, x, target, measure=assert_ulp, **options):
    with np.errstate(all="ignore"):
        exact = exactly(reference.cross_entropy_grad, x, np.array(target), **options)
    for actual, expected in zip(gpu.cross_entropy_grad(x, np.array(target), **options), exact, strict=True):
        measure(actual, expected, LIMIT, note=str(options))


def subnormal_gap(info):
    """A logit this far below the maximum has a probability with about half its digits left."""
    return info.dtype.type(np.round(-np.log(info.tiny) + info.nmant * 0.35))


@pytest.mark.parametrize("temperature", [0.5, 1e-30, 3.0])
def test_padding_with_a_temperature(gpu, info, temperature):
    low, high = info.min, info.max
    x = np.array([[low] * 4, [high] * 4, [1, 2, low, low], [high, low, high, 0]], info.dtype)
    check_row_options(gpu, x, temperature=temperature)
    check_loss_exactly(gpu, x, [0, 1, 0, 2], temperature=temperature, reduction="none")


@pytest.mark.parametrize("width", [70, 2100])
def test_padding_in_long_rows(gpu, width):
    x = np.full((2, width * (20 if gpu.real else 1)), np.finfo(np.float32).min)
    x[1, -2:] = 1, 2
    check_row_options(gpu, x, ("softmax", "entropy"), temperature=0.5)
    check_loss_exactly(gpu, x, [0, 0], assert_close, temperature=0.5, label_smoothing=0.125)


def test_the_entropy_of_a_confident_row(gpu, info):
    gaps = np.array([50, -np.log(info.tiny) - 1, -np.log(info.tiny) + 1, -np.log(info.tiny) + 4], info.dtype)
    assert_ulp(gpu.entropy(np.stack([0 * gaps, -gaps], 1)), (1 + widen(gaps)) / (1 + np.exp(widen(gaps))), LIMIT)


@pytest.mark.parametrize("smoothing", [0, 0.125])
def test_a_mean_is_finite_though_its_rows_or_their_sum_are_not(gpu, info, smoothing):
    x = np.array([[info.max, info.min], [0, 1], [0, info.min], [0, 0], [1, 0], [2, 0], [3, 0]], info.dtype)
    check_loss_exactly(gpu, x, [1] * 7, assert_close, label_smoothing=smoothing, temperature=0.5)


@pytest.mark.parametrize("name", ["weight", "sample_weight"])
def test_a_small_weight_brings_a_loss_back_into_range(gpu, info, name):
    x = np.array([[info.max, info.min], [0, info.min]], info.dtype)
    check_loss_exactly(gpu, x, [1, 1], temperature=0.5, reduction="none", **{name: np.full(2, 0.125)})


@pytest.mark.parametrize("name", ["weight", "sample_weight"])
def test_a_large_weight_brings_a_confident_row_back_into_range(gpu, info, name):
    x = np.array([[0, -subnormal_gap(info)]] * 2, info.dtype)
    check_loss_exactly(gpu, x, [0, 1], reduction="none", **{name: np.full(2, 2.0**40)})


@pytest.mark.parametrize("target", [[0], [[1.0, 0]]], ids=["label", "soft"])
def test_a_low_temperature_brings_a_gradient_back_into_range(gpu, info, target):
    x = np.array([[0, -subnormal_gap(info) * 2.0**-40]], info.dtype)
    check_loss_exactly(gpu, x, target, temperature=2.0**-40)


@pytest.mark.parametrize(("weight", "sample_weight"), [(1e-9, 1e9), (1e6, 3e-6), (1 + 2.0**-11, 1 + 2.0**-11)])
def test_a_rows_factor_is_not_rounded_to_16_bits(gpu, rng, weight, sample_weight):
    x, labels = rng.normal(size=(2, 9)).astype(np.float16), np.array([0, 8])
    options = {"weight": np.full(9, weight), "sample_weight": np.full(2, sample_weight), "reduction": "none"}
    exact = exactly(reference.cross_entropy_grad, x, labels, **options)
    for actual, expected in zip(gpu.cross_entropy_grad(x, labels, **options), exact, strict=True):
        assert_ulp(actual, expected, 0.501)


def test_the_z_loss_of_padding_has_a_finite_gradient(gpu, info):
    check_loss_exactly(gpu, np.full((1, 2), info.min), [0], temperature=0.5, z_loss=2.0**-10)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("temperature", [1.0, 3.0])
def test_the_largest_upstream_gradients(gpu, info, name, temperature):
    result = getattr(reference, name)(np.array([[2, 0], [0, 0], [0.5, 0]], info.dtype))
    u = np.array([[1, -1], [1, 0.75], [1, 1]], info.dtype) * info.max
    exact = exactly(getattr(reference, f"{name}_backward"), result, u, temperature=temperature)
    assert_ulp(getattr(gpu, f"{name}_backward")(result, u, temperature=temperature), exact, 4, scale=info.max)


def test_a_backward_pass_keeps_the_digits_of_a_tiny_probability(gpu, info):
    log_p, u = np.array([[0, -subnormal_gap(info)]], info.dtype), np.array([[1, 0]], info.dtype)
    for scale, temperature in (2.0**40, 1.0), (1.0, 2.0**-40):
        exact = exactly(reference.log_softmax_backward, log_p, u * scale, temperature=temperature)
        assert_ulp(gpu.log_softmax_backward(log_p, u * scale, temperature=temperature)[:, 1], exact[:, 1], LIMIT)
    p, u = np.array([[1, 1.3 * info.tiny]], info.dtype), np.array([[0, 1e-5]], info.dtype)
    exact = exactly(reference.softmax_backward, p, u, temperature=2.0**-40)
    assert_ulp(gpu.softmax_backward(p, u, temperature=2.0**-40)[:, 1], exact[:, 1], LIMIT)


def test_a_penalty_is_finite_though_the_squares_are_not(gpu):
    X, W = np.zeros((1, 1)), np.full((2, 1), 1e160)
    assert gpu.linear_cross_entropy(X, W, None, np.array([0]), l2=1e-100) == pytest.approx(1e220)
