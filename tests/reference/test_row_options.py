"""Temperature, masks, entropy, the backward functions and bfloat16 in the reference."""

import ml_dtypes
import mpmath
import numpy as np
import pytest
import scipy.special

import softmaxkit_reference as reference
from support.accuracy import assert_same, widen
from support.rows import DTYPES, KINDS, hard_rows

from ._exact import assert_fit_to_judge, exact_log_softmax, exp, numerical_gradient

INF, NAN = np.inf, np.nan

ROW_FUNCTIONS = {
    reference.softmax: scipy.special.softmax,
    reference.log_softmax: scipy.special.log_softmax,
    reference.logsumexp: scipy.special.logsumexp,
    reference.entropy: lambda z, axis: scipy.special.entr(scipy.special.softmax(z, axis)).sum(axis),
}
BACKWARD_OF = {reference.softmax: reference.softmax_backward, reference.log_softmax: reference.log_softmax_backward}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@mpmath.workprec(1200)
def test_temperature_and_entropy_against_mpmath(kind, dtype, rng):
    for row, temperature in zip(widen(hard_rows(kind, rng, (3, 7), dtype)), [1, 1.7, 30], strict=True):
        log_p, log_sum = exact_log_softmax(row, temperature)
        entropy = -mpmath.fsum(exp(value) * value for value in log_p if exp(value))
        p, returned = reference.softmax(row, temperature=temperature, return_logsumexp=True)
        assert_fit_to_judge(p, map(exp, log_p), dtype)
        assert_fit_to_judge(returned, [log_sum], dtype, scale=float(row.max()) / temperature)
        assert_same(reference.logsumexp(row, temperature=temperature), returned)
        assert_fit_to_judge(reference.log_softmax(row, temperature=temperature), log_p, dtype)
        assert_fit_to_judge(reference.entropy(row, temperature=temperature), [entropy], dtype)


@pytest.mark.parametrize("function", ROW_FUNCTIONS)
@pytest.mark.parametrize("axis", [-1, 1, (0, 2), None])
def test_a_broadcast_mask_against_scipy(function, axis, rng):
    where = ~np.eye(3, 4, dtype=bool)
    x = np.where(where, rng.normal(size=(2, 3, 4)), NAN)
    expected = ROW_FUNCTIONS[function](np.where(where, x / 0.5, -INF), axis=axis)
    np.testing.assert_allclose(function(x, axis, temperature=0.5, where=where), expected, atol=1e-14, strict=True)


@pytest.mark.parametrize(
    ("row", "where", "p", "log_sum", "entropy"),
    [
        ([0, NAN], [True, False], [1, 0], 0, 0),
        ([0, INF], [True, False], [1, 0], 0, 0),
        ([0, -INF], [True, True], [1, 0], 0, 0),
        ([0, NAN], [False, False], [0, 0], -INF, 0),
        ([-INF, 0], [True, False], [NAN, NAN], -INF, NAN),
        ([NAN, 0], [True, False], [NAN, NAN], NAN, NAN),
        ([INF, 0], [True, False], [NAN, NAN], INF, NAN),
    ],
)
def test_special_values(row, where, p, log_sum, entropy):
    x, options = np.float32([row, [0, 0]]), {"where": [where, [True, True]], "temperature": 2.0}
    p, log_sum = np.float32([p, [0.5, 0.5]]), np.float32([log_sum, np.log(2)])
    for actual, expected in zip(reference.softmax(x, **options, return_logsumexp=True), (p, log_sum), strict=True):
        assert_same(actual, expected)
    assert_same(np.exp(reference.log_softmax(x, **options))[0], p[0])
    assert_same(reference.logsumexp(x, **options), log_sum)
    assert_same(reference.entropy(x, **options, keepdims=True), np.float32([[entropy], [np.log(2)]]))


def test_no_classes_have_no_entropy():
    assert_same(reference.entropy(np.empty((2, 0))), np.zeros(2))


def test_a_temperature_outside_the_range_of_the_dtype():
    assert_same(reference.softmax(np.float32([1, 2, -INF]), temperature=1e-60), np.float32([0, 1, 0]))
    assert_same(reference.softmax(np.float32([1, 2, -INF]), temperature=1e60), np.float32([0.5, 0.5, 0]))


def test_a_temperature_brings_a_gap_that_overflows_back_into_range():
    assert_same(reference.log_softmax([1e308, -1e308, -INF], temperature=4), np.array([0, -5e307, -INF]))


def test_the_logsumexp_is_that_of_the_input_when_the_output_replaces_it(rng):
    x = rng.normal(size=(2, 3, 4))
    expected = scipy.special.logsumexp(x, (0, 2))
    p, log_sum = reference.softmax(x, (0, 2), out=x, return_logsumexp=True)
    assert p is x
    np.testing.assert_allclose(log_sum, expected, strict=True)


@pytest.mark.parametrize("forward", BACKWARD_OF)
@pytest.mark.parametrize("axis", [-1, 0, (0, 2)])
def test_backward_against_numerical_derivatives(forward, axis, rng):
    x, upstream = rng.normal(size=(2, 2, 3, 4))
    expected = numerical_gradient(lambda: (upstream * forward(x, axis, temperature=0.7)).sum(), x)
    actual = BACKWARD_OF[forward](forward(x, axis, temperature=0.7), upstream, axis, out=upstream, temperature=0.7)
    assert actual is upstream
    np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_backward_keeps_the_gradient_of_a_confident_row():
    log_p = reference.log_softmax([0, -100, -INF])
    np.testing.assert_allclose(reference.log_softmax_backward(log_p, [1, 0, 0]), np.exp(-100) * np.array([1, -1, 0]))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.longdouble])
def test_each_result_is_computed_in_at_least_float32_and_has_the_dtype_of_the_input(dtype, rng):
    def results(x, other):
        yield from (function(x, temperature=0.7, where=other > -1) for function in ROW_FUNCTIONS)
        yield from reference.softmax(x, return_logsumexp=True)
        yield from (backward(x, other, temperature=0.7) for backward in BACKWARD_OF.values())
        yield from reference.cross_entropy_grad(x, [0, 1, 2], temperature=0.7, softcap=3.0, z_loss=0.1)
        yield from reference.cross_entropy_grad(x, abs(other), reduction="none")
        yield from reference.kl_divergence_grad(x, other, temperature=0.7, reduction="sum")

    pair = rng.normal(size=(2, 3, 50)).astype(dtype)
    wide = pair.astype(np.promote_types(dtype, np.float32))
    for actual, expected in zip(results(*pair), results(*wide), strict=True):
        assert actual.dtype == dtype
        np.testing.assert_allclose(actual.astype(float), expected.astype(dtype).astype(float), rtol=0)
    assert_same(reference.sample(pair, 0), reference.sample(wide, 0))


@pytest.mark.parametrize("function", [*ROW_FUNCTIONS, reference.sample])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("temperature", value) for value in (-1, INF, NAN, None, "1", np.ones(3))),
        *(("where", value) for value in ([1, 0, 1], [True, False], np.ones((2, 3), bool))),
    ],
)
def test_a_bad_option_is_named(function, name, value):
    with pytest.raises(ValueError, match=name):
        function(np.zeros(3), **{name: value})


@pytest.mark.parametrize("backward", BACKWARD_OF.values())
def test_backward_names_a_bad_argument(backward):
    with pytest.raises(ValueError, match="upstream"):
        backward(np.zeros((2, 3)), np.zeros(3))
    with pytest.raises(ValueError, match="temperature"):
        backward(np.zeros(3), np.zeros(3), temperature=0)
