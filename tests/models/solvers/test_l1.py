"""L1 and elastic-net fits meet the optimality conditions, by every route to them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn import datasets
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from softmaxkit import SoftmaxRegression
from softmaxkit.models.solvers.newton import _active_set, _coordinate_descent, _copies, _design, _small_table, _step
from support.models import documents, noisy_classes, objective, scores_of, unscaled

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["chosen by cost", "no head start", "exact on copies", "descent on copies"])
def route(request, monkeypatch):
    if request.param == "no head start":
        monkeypatch.setattr(_small_table, "SMALL_HESSIAN", 0)
    if "copies" in request.param:
        monkeypatch.setattr(_design, "TABLE_VALUES", 0)
        # As on large data, where each compiled call takes only a part of the work.
        monkeypatch.setattr(_copies, "VALUES_PER_CALL", 2000)
        monkeypatch.setattr(_active_set, "_ONE_CALL", 0)
        monkeypatch.setattr(_active_set, "_VALUES_PER_CALL", 0)
    if "exact" in request.param:
        monkeypatch.setattr(_step, "_CHEAP_HESSIAN", np.inf)
    if "descent" in request.param:
        monkeypatch.setattr(_step, "_MOST_EXACT_ENTRIES", 0)


def assert_optimal(model, X, targets, weight=None):
    """The slope of the smooth part is ∓ the L1 penalty at a non-zero weight, and within it at a zero."""
    weight = np.ones(len(targets)) if weight is None else weight
    targets = np.eye(targets.max() + 1)[targets] if targets.ndim == 1 else targets
    error = ((softmax(scores_of(model, X), 1) - targets) * weight[:, None])[:, -len(model.coef_) :]
    X = X.toarray() if sparse.issparse(X) else X
    slope = model.C * error.T @ (X - X.mean(0) * model.fit_intercept) + (1 - model.l1_ratio) * model.coef_
    is_zero = model.coef_ == 0
    assert_allclose(slope[~is_zero], -model.l1_ratio * np.sign(model.coef_[~is_zero]), rtol=3e-3)
    assert (abs(slope[is_zero]) <= 1.003 * model.l1_ratio).all()
    assert_allclose(error.sum(0) * model.fit_intercept / weight.sum(), 0, atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio, fit_intercept", [(1, True), (0.4, True), (1, False)])
def test_meets_the_optimality_conditions(n_classes, container, l1_ratio, fit_intercept, route, rng):
    X, y = noisy_classes(300, 20, n_classes)
    X, weight = container(np.c_[np.maximum(X[:, 1:], 0), X[:, 0] + 9]), rng.integers(0, 4, len(y))
    model = SoftmaxRegression(0.05, l1_ratio=l1_ratio, fit_intercept=fit_intercept).fit(X, y, weight)
    assert 0 < np.count_nonzero(model.coef_) < model.coef_.size
    assert_optimal(model, X, y, weight)
    strength = 20 / weight.sum()
    assert model.objective_ == pytest.approx(
        objective(model, X, y, strength * (1 - l1_ratio), weight, strength * l1_ratio)
    )
    assert model.grad_norm_ < 1e-4


@pytest.mark.parametrize("n_classes", [2, 3])
def test_equals_saga(n_classes):
    X, y = noisy_classes(200, 10, n_classes)
    options = {"solver": "saga", "tol": 1e-10, "max_iter": 5000}
    ours = SoftmaxRegression(0.1, l1_ratio=0.8, **options).fit(X, y)
    theirs = clone(ours.to_sklearn()).set_params(**options, random_state=0).fit(X, y)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
@pytest.mark.parametrize("C", [0.01, 100])
def test_raw_tables(name, C):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    model = SoftmaxRegression(C, l1_ratio=1).fit(X, y)
    assert_optimal(model, X, y)
    assert model.n_iter_ < 40


@pytest.mark.parametrize(
    "disguise",
    [
        pytest.param(unscaled, id="units"),
        pytest.param(lambda X: X + 1.7e7, id="offset"),
        pytest.param(lambda X: np.c_[X, X[:, :2], X[:, 0] - X[:, 1], np.ones(len(X))], id="collinear and constant"),
        pytest.param(lambda X: np.c_[X, np.random.default_rng(0).normal(size=(len(X), 300))], id="wider than long"),
    ],
)
def test_awkward_columns(disguise, route):
    X, y = noisy_classes(150)
    assert_optimal(SoftmaxRegression(l1_ratio=1).fit(disguise(X), y), disguise(X), y)


def test_soft_targets_and_smoothing(route, rng):
    X, _ = noisy_classes()
    P = softmax(X[:, :4] + rng.normal(size=(400, 4)), 1)
    assert_optimal(SoftmaxRegression(0.1, l1_ratio=0.9, label_smoothing=0.2).fit_proba(X, P), X, 0.8 * P + 0.05)


@pytest.mark.parametrize("n_classes", [2, 40])
def test_documents(n_classes):
    X, y = documents(1000, n_classes=n_classes)
    assert_optimal(SoftmaxRegression(l1_ratio=1).fit(X, y), X, y)


@pytest.fixture
def sweeps(monkeypatch):
    """A list that grows by one for each sweep of coordinate descent, which is the only route."""
    made, sweep = [], _coordinate_descent.Descent.sweep
    monkeypatch.setattr(_step, "_MOST_EXACT_ENTRIES", 0)
    monkeypatch.setattr(_coordinate_descent.Descent, "sweep", lambda *args: made.append(1) or sweep(*args))
    return made


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_many_rows_take_few_sweeps(l1_ratio, sweeps):
    X, y = documents(10_000, 300, n_classes=5)
    assert_optimal(SoftmaxRegression(l1_ratio=l1_ratio).fit(X, y), X, y)
    assert len(sweeps) < 160


def test_very_uneven_weights_take_few_sweeps(sweeps, rng):
    X, y = documents(1000, n_classes=5)
    weight = rng.lognormal(0, 3, len(y))
    assert_optimal(SoftmaxRegression(l1_ratio=1).fit(X, y, weight), X, y, weight)
    assert len(sweeps) < 400


def test_descent_on_a_sample_of_the_rows_when_all_would_not_fit(monkeypatch):
    monkeypatch.setattr(_coordinate_descent, "_ROOM", 0)
    monkeypatch.setattr(_step, "_MOST_EXACT_ENTRIES", 0)
    X, y = noisy_classes(3000, 10, 5)
    assert_optimal(SoftmaxRegression(l1_ratio=1).fit(X, y), X, y)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_strong_penalty_leaves_only_the_intercepts(fit_intercept):
    X, y = noisy_classes()
    model = SoftmaxRegression(1e-4, l1_ratio=1, fit_intercept=fit_intercept).fit(X, y)
    assert not model.coef_.any()
    assert_allclose(model.predict_proba(X[:1])[0], np.bincount(y) / 400 if fit_intercept else 1 / 3)


def test_warns_if_the_conditions_are_not_met():
    with pytest.warns(ConvergenceWarning, match="after 2 iterations"):
        SoftmaxRegression(l1_ratio=1, max_iter=2).fit(*noisy_classes())


@pytest.mark.parametrize(
    "options, message",
    [
        ({"l1_ratio": 1.5}, "l1_ratio"),
        ({"l1_ratio": np.nan}, "l1_ratio"),
        ({"l1_ratio": 1, "device": "cuda"}, "L1.*cuda"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        SoftmaxRegression(**options).fit(*noisy_classes())
