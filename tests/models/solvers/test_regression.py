"""SoftmaxRegression reaches the optimum of LogisticRegression's objective, whatever the columns are like."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression

from softmaxkit import SoftmaxRegression
from softmaxkit.models.solvers import _exact
from support.models import documents, noisy_classes, objective, scores_of, unscaled

# scikit-learn 1.10 is retiring `C` and liblinear, which the calls of it here share with older releases.
pytestmark = pytest.mark.filterwarnings("error", "ignore:.* was deprecated in version 1.10:FutureWarning")


@pytest.fixture(params=["newton", "lbfgs"])
def either_solver(request, monkeypatch):
    """Small tables go to Newton's method, unless it is ruled out."""
    if request.param == "lbfgs":
        monkeypatch.setattr(_exact, "_SMALL_HESSIAN", 0)


def newton(X, y, sample_weight=None, solver="newton-cholesky", **options):
    return LogisticRegression(solver=solver, tol=1e-11, max_iter=1000, **options).fit(X, y, sample_weight)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [{}, {"C": 0.01}, {"C": np.inf}, {"fit_intercept": False}, {"class_weight": "balanced"}, {"class_weight": {1: 5}}],
    ids=str,
)
def test_equals_logistic_regression(n_classes, container, options, rng, either_solver):
    X, y = noisy_classes(n_classes=n_classes)
    X, weight = np.maximum(X, 0), rng.integers(0, 4, len(y))
    ours = SoftmaxRegression(**options).fit(container(X), y, weight)
    if options.get("class_weight") == "balanced":
        # Spelled out, since scikit-learn 1.6 leaves the rows' weights out of the balance.
        options = {"class_weight": dict(enumerate(weight.sum() / n_classes / np.bincount(y, weight)))}
    theirs = newton(X, y, weight, **options)
    assert ours.coef_.shape == theirs.coef_.shape
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
    for method in ("predict_proba", "predict_log_proba", "decision_function"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-4)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", pytest.param("digits", marks=pytest.mark.slow)])
def test_converges_on_raw_tables_in_few_iterations(name, either_solver):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    model = SoftmaxRegression().fit(X, y)
    assert model.objective_ == pytest.approx(objective(newton(X, y), X, y, 1 / len(y)), rel=1e-7)
    assert model.n_iter_ < 80


@pytest.mark.parametrize("n_classes", [2, 3])
def test_reports_the_objective_and_gradient_where_it_stopped(n_classes, either_solver):
    X, y = noisy_classes(n_classes=n_classes)
    X = unscaled(X)
    with pytest.warns(ConvergenceWarning, match="after 2 iterations"):
        model = SoftmaxRegression(C=0.5, max_iter=2).fit(X, y)
    l2 = 2 / len(y)
    error = (softmax(scores_of(model, X), 1) - np.eye(n_classes)[y])[:, -len(model.coef_) :] / len(y)
    assert model.n_iter_ == 2
    assert model.objective_ == pytest.approx(objective(model, X, y, l2), rel=1e-10)
    assert model.grad_norm_ == pytest.approx(np.linalg.norm(np.c_[error.T @ X + l2 * model.coef_, error.sum(0)]))


@pytest.mark.parametrize(
    "n_rows, either_solver",
    [(400, "newton"), (400, "lbfgs"), pytest.param(40_000, "lbfgs", marks=pytest.mark.slow)],
    ids=["newton", "exact curvature", "sampled curvature"],
    indirect=["either_solver"],
)
@pytest.mark.parametrize(
    "disguise",
    [
        pytest.param(unscaled, id="units"),
        pytest.param(lambda X: X + 1.7e9, id="offset"),
        pytest.param(lambda X: X * [1e-20, 1e20, 1, 1e-5, 1e5, 1], id="extreme units"),
        pytest.param(lambda X: np.c_[X, np.full(len(X), 1e9), np.zeros(len(X))], id="constant"),
        pytest.param(lambda X: np.c_[X, X[:, :2], X[:, 0] + X[:, 1]], id="collinear"),
        pytest.param(lambda X: np.c_[X[:, :-1], X[:, 0] + 1e-5 * X[:, -1]], id="signal in a tiny difference"),
        pytest.param(lambda X: sparse.csr_array(X + 1e4), id="sparse offset"),
    ],
)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_with_no_penalty_the_columns_form_does_not_matter(disguise, n_rows, n_classes, either_solver):
    X, y = noisy_classes(n_rows, n_classes=n_classes)
    model = SoftmaxRegression(C=np.inf).fit(disguise(X), y)
    assert objective(model, disguise(X), y, 0) == pytest.approx(objective(newton(X, y, C=np.inf), X, y, 0), rel=1e-6)


def test_float32_columns_with_a_large_offset_are_solved_in_float64():
    X, y = noisy_classes(40_000)
    shifted = (X + 1e5).astype(np.float32)
    expected = newton(shifted.astype(np.float64) - 1e5, y).predict_proba(shifted.astype(np.float64) - 1e5)
    assert_allclose(SoftmaxRegression().fit(shifted, y).predict_proba(shifted), expected, atol=1e-3)
    assert SoftmaxRegression().fit(X.astype(np.float32), y).coef_.dtype == np.float32


def test_constant_columns_get_no_weight(either_solver):
    y = np.array([0, 0, 0, 1, 2, 2])
    model = SoftmaxRegression(C=np.inf).fit(np.full((6, 2), 0.1), y)
    assert not model.coef_.any()
    assert_allclose(model.predict_proba([[0.1, 0.1]]), [[3 / 6, 1 / 6, 2 / 6]])


@pytest.mark.parametrize("C", [1, 1e3])
@pytest.mark.parametrize("bias", [[7, 0, -1, -2], [9, 0]], ids=len)
def test_rare_classes_and_rare_categories(C, bias, rng):
    X, y = noisy_classes(8000, n_classes=len(bias), bias=bias)
    X = np.c_[X, np.eye(20)[np.minimum(rng.geometric(0.4, len(y)), 19)]]
    best = objective(newton(X, y, C=C), X, y, 1 / (C * len(y)))
    assert SoftmaxRegression(C=C).fit(X, y).objective_ == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("name", ["wine", "digits"])
def test_separable_classes_with_no_penalty_end_with_finite_weights(name, either_solver):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    model = SoftmaxRegression(C=np.inf).fit(X, y)
    assert model.objective_ < 1e-8
    assert model.score(X, y) == 1


@pytest.mark.parametrize("dense", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("tfidf", [False, True])
@pytest.mark.parametrize("n_classes", [2, 8])
def test_wide_data_takes_the_diagonal_preconditioner(dense, tfidf, n_classes):
    X, y = documents(1000, n_classes=n_classes)
    X = TfidfTransformer().fit_transform(X) if tfidf else X
    model = SoftmaxRegression(C=10).fit(X.toarray() if dense else X, y)
    best = objective(newton(X, y, solver="newton-cg", C=10), X, y, 0.1 / len(y))
    assert objective(model, X, y, 0.1 / len(y)) == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_redundant_columns_hide_no_gain_from_two_classes(seed):
    X, y = datasets.make_classification(3000, 30, n_informative=8, n_redundant=1 + seed % 3, random_state=seed)
    assert SoftmaxRegression().fit(X, y).objective_ == pytest.approx(objective(newton(X, y), X, y, 1 / 3000), rel=1e-7)


def test_a_tolerance_beyond_float32_is_reached_in_float64():
    X, y = noisy_classes(30_000, 20)
    assert_allclose(SoftmaxRegression(tol=1e-16).fit(X, y).coef_, newton(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_soft_targets_and_smoothing_equal_weighted_copies_of_the_rows(n_classes, rng, either_solver):
    X, y = noisy_classes(n_classes=n_classes)
    copies = np.repeat(X, n_classes, 0), np.tile(np.arange(n_classes), len(X))
    P = softmax(X[:, :n_classes] + rng.normal(size=(len(X), n_classes)), 1)
    soft = SoftmaxRegression(class_weight={0: 3}).fit_proba(X, P)
    assert_allclose(soft.coef_, newton(*copies, P.ravel(), class_weight={0: 3}).coef_, atol=1e-6)
    smoothed = 0.8 * np.eye(n_classes)[y] + 0.2 / n_classes
    model = SoftmaxRegression(label_smoothing=0.2).fit(X, y)
    assert_allclose(model.coef_, newton(*copies, smoothed.ravel()).coef_, atol=1e-6)


def test_a_class_of_weight_zero_is_never_predicted(either_solver):
    X, y = noisy_classes()
    model = SoftmaxRegression(class_weight={0: 0}).fit(X, y)
    assert model.predict_proba(X)[:, 0].max() < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_never_copies_X(layout, rng):
    X = layout(rng.integers(0, 256, (100_000, 300), np.uint8))
    y = X[:, 0] // 100 + (rng.random(len(X)) < 0.3)
    SoftmaxRegression(tol=1e-3).fit(X[:20_000], y[:20_000])
    tracemalloc.start()
    try:
        SoftmaxRegression(tol=1e-3).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2


def with_value(X, position, value):
    X = X.copy()
    X[position] = value
    return X


@pytest.mark.parametrize("sentinel", [99999, 1e7, 999_999_999, 1e12, 9.96921e36])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_an_outlier_that_agrees_with_the_model_changes_nothing(sentinel, l1_ratio, container, either_solver):
    X, y = datasets.load_iris(return_X_y=True)
    without_the_row = SoftmaxRegression(l1_ratio=l1_ratio).fit(X[:-1], y[:-1])
    # A longer petal only makes the last flower's class surer, so its loss vanishes at the same optimum.
    model = SoftmaxRegression(l1_ratio=l1_ratio).fit(container(with_value(X, (-1, 2), sentinel)), y)
    assert model.objective_ == pytest.approx(without_the_row.objective_ * 149 / 150, rel=1e-5)


@pytest.mark.parametrize("rows", [[39], [60], [3, 60, 120]], ids=str)
@pytest.mark.parametrize("sentinel", [1e9, -1e12])
def test_an_outlier_that_contradicts_the_model_only_forbids_some_weights(rows, sentinel, either_solver):
    X, y = datasets.load_iris(return_X_y=True)
    limit = objective(newton(near := with_value(X, (rows, 3), np.sign(sentinel) * 1e5), y), near, y, 1 / 150)
    model = SoftmaxRegression().fit(far := with_value(X, (rows, 3), sentinel), y)
    assert model.objective_ == pytest.approx(limit, rel=5e-4)
    assert model.objective_ == pytest.approx(objective(model, far, y, 1 / 150), rel=1e-5)


@pytest.mark.parametrize("sentinel", [999, 99999, -1e7, 1e12])
@pytest.mark.parametrize("n_features", [20, 400])
def test_outliers_among_two_classes_of_many_rows(sentinel, n_features, monkeypatch):
    X, y = noisy_classes(2000, n_features, 2)
    X = with_value(X, ([3, 50, 700], [0, 0, 5]), sentinel)
    model = SoftmaxRegression().fit(X, y)
    monkeypatch.setattr(_exact.Optimiser, "_is_small", lambda self: True)
    assert model.objective_ == pytest.approx(SoftmaxRegression(tol=1e-12).fit(X, y).objective_, rel=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("sentinel", [1e12, 9.96921e36])
def test_the_largest_outliers_give_the_probabilities_that_smaller_ones_tend_to(sentinel, n_classes):
    X, y = noisy_classes(150, 4, n_classes)
    places = [3, 20, 39, 77, 120], [0, 0, 1, 1, 1]
    limit = SoftmaxRegression().fit(near := with_value(X, places, 1e5), y).predict_proba(near)
    model = SoftmaxRegression().fit(far := with_value(X, places, sentinel), y)
    assert_allclose(model.predict_proba(far), limit, atol=2e-3)


def test_a_contradicting_outlier_ends_with_no_loss_of_its_own():
    X, y = noisy_classes(150, 4, 2)
    row = np.flatnonzero(y != (newton(X, y).coef_[0, 0] > 0))[0]
    # In the limit the column's weight is 0 for the other rows, and yet makes this one certain.
    rest = np.delete(X, row, 0)[:, 1:], np.delete(y, row)
    limit = objective(newton(*rest), *rest, 1 / 149) * 149 / 150
    assert SoftmaxRegression().fit(with_value(X, (row, 0), 1e13), y).objective_ == pytest.approx(limit, rel=2e-8)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_row_of_weight_zero_may_hold_the_largest_numbers(container, n_classes, l1_ratio, either_solver):
    X, y = noisy_classes(200, 5, n_classes)
    expected = SoftmaxRegression(l1_ratio=l1_ratio).fit(X[1:] / 9, y[1:]).coef_
    X = with_value(X / 9, 0, np.finfo(float).max * np.array([1, -1, 1, 1, -1]))
    model = SoftmaxRegression(l1_ratio=l1_ratio).fit(container(X), y, np.arange(200) > 0)
    assert_allclose(model.coef_, expected, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_column_that_is_constant_but_for_rounding_gets_no_weight(dtype, rng, either_solver):
    X, y = noisy_classes()
    total = rng.dirichlet(np.ones(9), len(y)).astype(dtype).sum(1)
    assert np.ptp(total)
    model = SoftmaxRegression(C=np.inf).fit(np.c_[X, total], y)
    assert not model.coef_[:, -1].any()
    assert_allclose(model.coef_[:, :-1], newton(X, y, C=np.inf).coef_, atol=1e-4)


@pytest.mark.parametrize("scale, C", [(1e8, 1), (1, np.inf)])
def test_the_objective_is_that_of_the_returned_model_on_derived_float32_columns(scale, C, either_solver):
    X, y = noisy_classes(200, 4)
    X = ((np.c_[X, X[:, 0] + X[:, 1], 0.3048 * X[:, 2]] + 2) * scale).astype(np.float32)
    model = SoftmaxRegression(C=C).fit(X, y)
    loss = -model.predict_log_proba(X)[np.arange(200), y].mean()
    assert loss + np.sum(model.coef_**2) / (2 * C * 200) == pytest.approx(model.objective_, rel=1e-5)


@pytest.mark.parametrize("heavy", [slice(1), slice(0, None, 50), slice(100)], ids=str)
@pytest.mark.parametrize("factor", [1e6, 1e12])
def test_a_few_very_heavy_rows(heavy, factor, either_solver):
    X, y = datasets.load_iris(return_X_y=True)
    weight = with_value(np.ones(150), heavy, factor)
    model = SoftmaxRegression().fit(X, y, weight)
    # The heavy rows end up certain, and the objective is that of the light ones: at its optimum, the slope is 0.
    p = softmax(scores_of(model, X), 1)
    wrong = p * (1 - np.eye(3)[y])
    error = (wrong - np.eye(3)[y] * wrong.sum(1, keepdims=True)) * weight[:, None]
    assert_allclose(np.c_[error.T @ X + model.coef_, error.sum(0)], 0, atol=0.05)


@pytest.mark.parametrize("scale", [1e-300, 1e-46, 1e39, 1e306])
@pytest.mark.parametrize("n_rows", [400, pytest.param(60_000, marks=pytest.mark.slow)])
def test_only_the_product_of_C_and_the_weights_matters(scale, n_rows, rng):
    X, y = noisy_classes(n_rows, 20)
    weight = rng.random(n_rows)
    expected = SoftmaxRegression().fit(X, y, weight).coef_
    assert_allclose(SoftmaxRegression(C=1 / scale).fit(X, y, weight * scale).coef_, expected, atol=1e-3)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_when_only_one_class_has_weight_it_is_always_predicted(l1_ratio, either_solver):
    X, y = noisy_classes(n_classes=2)
    assert SoftmaxRegression(l1_ratio=l1_ratio).fit(X, y, y == 1).predict_proba(X)[:, 0].max() < 1e-9


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_warm_start_reaches_the_same_optimum_sooner(l1_ratio, n_classes, either_solver):
    X, y = noisy_classes(n_classes=n_classes)
    cold = SoftmaxRegression(C=1.01, l1_ratio=l1_ratio).fit(X, y)
    model = SoftmaxRegression(l1_ratio=l1_ratio, warm_start=True).fit(X, y).set_params(C=1.01).fit(X, y)
    assert model.n_iter_ < cold.n_iter_
    assert_allclose(model.coef_, cold.coef_, atol=1e-5)
    for other in (X[:, :4], y), (X * 1e6, y), (X, np.arange(400) % 4):
        assert model.fit(*other).objective_ == pytest.approx(cold.fit(*other).objective_, rel=1e-7)
