"""Temperature, soft cap and z-loss in the reference's cross-entropy, and its KL divergence."""

import mpmath
import numpy as np
import pytest
import scipy.special

import softmaxkit_reference as reference
from support.accuracy import assert_same, widen
from support.linear import linear_problem
from support.losses import OPTION_SETS, target_and_options
from support.rows import DTYPES, KINDS, hard_rows

from ._exact import assert_fit_to_judge, exact_log_softmax, exp, numerical_gradient, to_mpmath

INF, NAN = np.inf, np.nan
ALL_THREE = {"temperature": 0.7, "softcap": 2.0, "z_loss": 0.25}


@pytest.mark.parametrize("names", OPTION_SETS)
def test_the_options_are_the_plain_loss_of_changed_logits_plus_a_term(names, rng):
    logits = rng.normal(0, 3, (9, 4))
    target, options = target_and_options(names, rng, 9, 4, np.float64)
    z = 2.0 * np.tanh(logits / 2.0) / 0.7
    row_weight = options.get("sample_weight", 1) * (target != -100 if target.ndim == 1 else 1)
    plain = reference.cross_entropy(z, target, **options, reduction="none")
    expected = plain + row_weight * 0.25 * scipy.special.logsumexp(z, -1) ** 2
    denominator = plain.sum() / reference.cross_entropy(z, target, **options)
    options |= ALL_THREE
    np.testing.assert_allclose(reference.cross_entropy(logits, target, **options, reduction="none"), expected, 1e-13)
    np.testing.assert_allclose(reference.cross_entropy(logits, target, **options), expected.sum() / denominator, 1e-13)


@pytest.mark.parametrize("names", ["labels+weight+sample_weight+ignored+smoothing", "unnormalised"])
@pytest.mark.parametrize("chosen", [*([name] for name in ALL_THREE), list(ALL_THREE)], ids="+".join)
def test_gradients_against_numerical_derivatives(names, chosen, rng):
    X, W, b = linear_problem(rng, 6, 2, 3, np.float64)
    target, options = target_and_options(names, rng, 6, 3, np.float64)
    options |= {name: ALL_THREE[name] for name in chosen}

    def objective():
        return reference.cross_entropy(X @ W.T + b, target, **options)

    loss, *gradients = reference.linear_cross_entropy_grad(X, W, b, target, input_grad=True, **options)
    assert loss == reference.linear_cross_entropy(X, W, b, target, **options) == objective()
    for gradient, array in zip(gradients, (W, b, X), strict=True):
        np.testing.assert_allclose(gradient, numerical_gradient(objective, array), atol=1e-7)


@pytest.mark.parametrize("dtype", DTYPES)
@mpmath.workprec(400)
def test_a_confident_row_far_beyond_the_cap_against_mpmath(dtype):
    row = widen(np.array([900, -3, -40, 1], dtype))
    log_p, _ = exact_log_softmax(row, 0.5, 30)
    slopes = [mpmath.sech(to_mpmath(value) / 30) ** 2 / 0.5 for value in row]
    loss, grad = reference.cross_entropy_grad(row, 0, temperature=0.5, softcap=30)
    assert_fit_to_judge(loss, [-log_p[0]], dtype)
    assert_fit_to_judge(grad, [(exp(log_p[k]) - (k == 0)) * slopes[k] for k in range(4)], dtype)


def test_a_masked_class_stays_masked_and_an_ignored_row_stays_ignored():
    loss, grad = reference.cross_entropy_grad([[1, 2, -INF], [NAN, INF, 0]], [0, -100], **ALL_THREE)
    expected_loss, expected_grad = reference.cross_entropy_grad([1, 2], 0, **ALL_THREE)
    assert_same(loss, expected_loss)
    assert_same(grad, np.array([[*expected_grad, 0], [0, 0, 0]]))
    assert reference.cross_entropy([1, -INF], 1, **ALL_THREE) == INF


def test_the_cap_makes_plus_infinity_finite():
    assert reference.cross_entropy([INF, 0], 1, softcap=2.0) == pytest.approx(np.log1p(np.exp(2)))


@pytest.mark.parametrize("name", ALL_THREE)
@pytest.mark.parametrize("value", [-1, INF, NAN, "1"])
def test_a_bad_option_is_named_and_nothing_is_written(name, value):
    out = np.ones(3)
    with pytest.raises(ValueError, match=name):
        reference.cross_entropy_grad(out, 0, out=out, **{name: value})
    assert_same(out, np.ones(3))


def assert_divergence_fit_to_judge(student, teacher, temperature, dtype):
    (log_p, _), (log_q, _) = exact_log_softmax(student, temperature), exact_log_softmax(teacher, temperature)
    pairs = list(zip(log_p, log_q, strict=True))
    terms = [mpmath.inf if p == -INF else exp(q) * (q - p) for p, q in pairs if q != -INF]
    loss, grad = reference.kl_divergence_grad(student, teacher, temperature=temperature)
    # Rows that differ only in the dtype's last places leave the wider dtype too few to measure the difference by.
    agree = np.allclose(student, teacher, rtol=0, atol=100 * np.finfo(dtype).eps)
    assert_fit_to_judge(loss, [mpmath.fsum(terms)], dtype, scale=float(np.finfo(dtype).eps) * agree)
    exact = [(exp(p) - exp(q)) / temperature for p, q in pairs]
    assert_fit_to_judge(grad, exact, dtype, scale=1 if agree else max(map(abs, exact)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@mpmath.workprec(1200)
def test_divergence_against_mpmath(kind, dtype, rng):
    for (student, teacher), temperature in zip(
        widen(hard_rows(kind, rng, (4, 7), dtype)).reshape(2, 2, 7), [1, 1.7], strict=True
    ):
        assert_divergence_fit_to_judge(student, teacher, temperature, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@mpmath.workprec(400)
def test_divergence_of_rows_that_are_confident_of_the_same_class(dtype):
    assert_divergence_fit_to_judge(*widen(np.array([[60, 1, 2], [62, 0, 1]], dtype)), 1, dtype)


@mpmath.workprec(200)
def test_divergence_of_a_student_that_has_nearly_learnt(rng):
    teacher = rng.normal(size=20)
    assert_divergence_fit_to_judge(*widen(np.float32([teacher + rng.normal(0, 2e-5, 20), teacher])), 1, np.float32)


def test_divergence_is_never_negative(rng):
    teacher = rng.normal(0, 3, (500, 5)).astype(np.float32)
    assert (reference.kl_divergence(teacher + 1, teacher, reduction="none") >= 0).all()
    assert reference.kl_divergence(teacher, teacher) == 0


@pytest.mark.parametrize("weighted", [False, True])
def test_divergence_against_scipy_and_numerical_derivatives(weighted, rng):
    student, teacher = rng.normal(size=(2, 2, 3, 4))
    options = {"temperature": 2.0, "sample_weight": rng.random((2, 3)) if weighted else None}
    rows = scipy.special.rel_entr(*scipy.special.softmax([teacher / 2, student / 2], -1)).sum(-1)
    loss, grad = reference.kl_divergence_grad(student, teacher, **options)
    assert loss == pytest.approx(np.average(rows, weights=options["sample_weight"]), 1e-13)
    expected = numerical_gradient(lambda: reference.kl_divergence(student, teacher, **options), student)
    np.testing.assert_allclose(grad, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("student", "teacher", "loss", "grad"),
    [
        ([0, 0], [0, -INF], np.log(2), [-0.5, 0.5]),
        ([0, -INF], [0, -INF], 0, [0, 0]),
        ([0, -INF], [0, 0], INF, [0.5, -0.5]),
        ([0, -INF], [0, -1e30], INF, [0, 0]),
        ([0, NAN], [0, -INF], NAN, [NAN, NAN]),
        ([0, -INF], [0, NAN], NAN, [NAN, NAN]),
        ([0, INF], [0, 0], NAN, [NAN, NAN]),
        ([0, 0], [-INF, -INF], NAN, [NAN, NAN]),
        ([-INF, -INF], [0, 0], NAN, [NAN, NAN]),
    ],
)
def test_special_values_of_the_divergence(student, teacher, loss, grad):
    losses, grads = reference.kl_divergence_grad([student] * 2, [teacher] * 2, sample_weight=[1, 0], reduction="none")
    np.testing.assert_allclose(losses, [loss, 0], 1e-15)
    np.testing.assert_allclose(grads, [grad, [0, 0]], 1e-15)


def test_divergence_of_no_counted_rows():
    loss, grad = reference.kl_divergence_grad([[0, 1]], [[1, 0]], sample_weight=[0])
    assert np.isnan(loss)
    assert_same(grad, np.zeros((1, 2)))


@pytest.mark.parametrize(
    ("name", "value"), [("teacher_logits", [0, 0]), ("temperature", 0), ("sample_weight", [-1]), ("reduction", "all")]
)
def test_divergence_names_a_bad_argument(name, value):
    with pytest.raises(ValueError, match=name):
        reference.kl_divergence(**{"logits": [[0, 0]], "teacher_logits": [[0, 0]], name: value})
