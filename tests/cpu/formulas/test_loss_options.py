"""Temperature, the soft cap, z-loss, 16-bit logits and the KL divergence."""

import ml_dtypes
import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_close, assert_same, assert_ulp, widen
from support.losses import exactly, target_and_options
from support.rows import mixed_labels, mixed_rows

SHAPES = [(50, 3), (40, 21), (20, 61), (10, 700), (10, 4101), (1, 200_003)]
FUSED = {"temperature": 0.7, "softcap": 5.0, "z_loss": 0.01}


@pytest.mark.parametrize("names", ["labels+weight+sample_weight+ignored", "soft+weight+sample_weight+smoothing"])
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_all_the_options_at_once(rng, names, dtype):
    for shape in SHAPES:
        x = rng.normal(0, 4, shape).astype(dtype)
        target, options = target_and_options(names, rng, *shape, dtype)
        exact = exactly(reference.cross_entropy_grad, x, target, **options, **FUSED)
        for out in (None, x):
            loss, grad = softmaxkit.cross_entropy_grad(x, target, out=out, **options, **FUSED)
            assert_ulp(loss, exact[0], 16)
            assert_close(grad, exact[1], 32)


@np.errstate(all="ignore")
def test_temperature_keeps_the_contract(rng):
    for width in (5, 300):
        x = mixed_rows(rng, 4, width, np.float32)
        labels = mixed_labels(rng, x)
        exact_losses, exact_grad = reference.cross_entropy_grad(widen(x / np.float32(1.7)), labels, reduction="none")
        losses, grad = softmaxkit.cross_entropy_grad(x, labels, temperature=1.7, reduction="none")
        assert_ulp(losses, exact_losses)
        assert_ulp(grad, exact_grad / 1.7)


def test_the_cap_is_a_tanh_to_three_ulp():
    x = np.float32([[0, 0]]) + np.float32([[0, 1]]) * np.geomspace(1e-30, 1e30, 4000, dtype=np.float32)[:, None]
    losses = softmaxkit.cross_entropy(x, np.zeros(len(x), int), softcap=30.0, reduction="none")
    assert_ulp(losses, np.logaddexp(0, 30 * np.tanh(widen(x[:, 1]) / 30)), 3)


@pytest.mark.parametrize("target", [np.array([0, 1, 1, 0, -100]), np.eye(3, dtype=np.float32)[[0, 1, 1, 0, 0]]])
def test_special_values_under_the_cap(target):
    x = np.float32([[1, -np.inf, 2], [1, -np.inf, 2], [np.inf, 1, 2], [1, np.nan, 2], [np.nan] * 3])
    exact = reference.cross_entropy_grad(widen(x), target, reduction="none", **FUSED)
    for actual, wanted in zip(softmaxkit.cross_entropy_grad(x, target, reduction="none", **FUSED), exact, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-5)


@pytest.mark.parametrize("dtype", [pytest.param(np.float16, marks=pytest.mark.slow), ml_dtypes.bfloat16])
def test_halves_are_float32_results_rounded(rng, dtype):
    for shape in SHAPES:
        x, teacher = rng.normal(0, 2, (2, *shape)).astype(dtype)
        labels = rng.integers(shape[1], size=shape[0])
        for function, other in ((softmaxkit.cross_entropy_grad, labels), (softmaxkit.kl_divergence_grad, teacher)):
            wide = function(x.astype(np.float32), other, reduction="none")
            logits = x.copy()
            for actual, expected in zip(function(logits, other, out=logits, reduction="none"), wide, strict=True):
                assert_same(actual.view(np.uint16), expected.astype(dtype).view(np.uint16))


@np.errstate(all="ignore")
def check_divergence(x, teacher):
    z, t = widen(x), widen(teacher)
    losses, grad = softmaxkit.kl_divergence_grad(x, teacher, reduction="none")
    exact_losses, exact_grad = reference.kl_divergence_grad(z, t, reduction="none")
    assert not (losses < 0).any()
    assert_same(softmaxkit.kl_divergence(x, teacher, reduction="none"), losses)
    assert_ulp(losses, exact_losses, 16, scale=np.minimum(reference.entropy(t), 1))
    assert_ulp(grad, exact_grad, scale=np.nan_to_num(np.maximum(reference.softmax(z), reference.softmax(t))))


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("shape", SHAPES)
def test_divergence(rng, shape, dtype):
    x, teacher = (mixed_rows(rng, -(-shape[0] // 10), shape[1], dtype)[: shape[0]] for _ in range(2))
    check_divergence(x, teacher)
    near = rng.normal(0, 3, shape).astype(dtype)
    check_divergence(near, near + rng.normal(0, 0.01, shape).astype(dtype))
    assert not softmaxkit.kl_divergence(near, near, reduction="none").any()


def test_divergence_of_special_rows():
    rows = np.float32([[0, 1], [0, -np.inf], [0, -500], [0, np.nan], [0, np.inf], [-np.inf, -np.inf]])
    check_divergence(np.repeat(rows, len(rows), 0), np.tile(rows, (len(rows), 1)))


def test_a_second_array_is_not_rounded_to_16_bits():
    logits, teacher = np.float16([[1000, 1000]]), np.float32([[1000.2, 999.8]])
    for function, first in ((softmaxkit.kl_divergence_grad, logits), (softmaxkit.softmax_backward, logits / 2000)):
        for actual, wide in zip(function(first, teacher), function(first.astype(np.float32), teacher), strict=True):
            assert wide.all()
            assert_same(actual, wide.astype(np.float16))
