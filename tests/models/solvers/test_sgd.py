"""SoftmaxSGD: its steps, its defaults on raw data, and streams."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import softmaxkit_reference as reference
from softmaxkit import SoftmaxRegression, SoftmaxSGD
from support.models import documents, noisy_classes, objective, unscaled

pytestmark = pytest.mark.filterwarnings("error")


def disguised(disguise, **shape):
    X, y = noisy_classes(4000, **shape)
    return disguise(X), y


def streamed(X, y, batch, **options):
    """One pass in batches of so many rows, or with None a fit."""
    model = SoftmaxSGD(random_state=0, **options)
    if batch is None:
        return model.fit(X, y)
    for start in range(0, len(y), batch):
        model.partial_fit(X[start : start + batch], y[start : start + batch], np.unique(y))
    return model


def tfidf():
    X, y = documents()
    return TfidfTransformer().fit_transform(X), y


def words_and_raw_columns():
    X, y = noisy_classes(3000)
    return sparse.hstack([documents()[0], unscaled(X)]).tocsr(), y


DATA = {
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "offset": lambda: disguised(lambda X: X + 1.7e9),
    "constant and collinear": lambda: disguised(lambda X: np.c_[unscaled(X), X[:, 0], np.full(len(X), 1e6)]),
    "correlated": lambda: disguised(lambda X: 1000 * X[:, :1] + X),
    "imbalanced": lambda: disguised(unscaled, bias=[5, 0, -1]),
    "wide raw": lambda: disguised(unscaled, n_features=300),
    "wide and even": lambda: disguised(np.asarray, n_features=300),
    "counts": documents,
    "tfidf": tfidf,
    "dense tfidf": lambda: (tfidf()[0].toarray(), tfidf()[1]),
    "words and raw columns": words_and_raw_columns,
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "dense tfidf")) for name in DATA]
)
def test_defaults_come_within_three_points_of_the_optimum(name):
    X, X_test, y, y_test = train_test_split(*DATA[name](), test_size=0.4, random_state=0)
    best = SoftmaxRegression(C=1e4 / len(y), tol=1e-5).fit(X, y).score(X_test, y_test)
    assert SoftmaxSGD(random_state=0).fit(X, y).score(X_test, y_test) >= best - 0.03


@pytest.mark.parametrize("momentum, nesterov", [(0, False), (0.8, False), (0.8, True)])
def test_takes_the_textbook_steps(momentum, nesterov):
    X, _ = noisy_classes(102)
    y = np.arange(102) % 3
    step = {"batch_size": 10, "momentum": momentum, "nesterov": nesterov, "label_smoothing": 0.1}
    plain = {"learning_rate": "constant", "standardize": False, "shuffle": False}
    model = SoftmaxSGD(0.05, eta0=0.1, max_iter=3, **plain, **step).fit(X, y)
    W, b, velocity = np.zeros((3, 6)), np.zeros(3), (np.zeros((3, 6)), np.zeros(3))
    losses = [reference.sgd_epoch(X, W, b, y, lr=0.1, l2=0.05, velocity=velocity, **step) for _ in range(3)]
    assert_allclose(np.c_[model.coef_, model.intercept_], np.c_[W, b], atol=1e-5)
    assert_allclose(model.loss_curve_, losses, rtol=1e-5)
    assert model.n_iter_ == 3


@pytest.mark.parametrize("alpha", [1e-3, 0.1, 100])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "n_features, n_classes, container", [(6, 2, np.asarray), (120, 3, np.asarray), (120, 3, sparse.csr_array)]
)
def test_standardising_leaves_the_objective_unchanged(alpha, fit_intercept, n_features, n_classes, container, rng):
    X, y = noisy_classes(2000, n_features, n_classes)
    X, weight = container(np.maximum(X, 0) * np.geomspace(0.02, 30, n_features)), rng.exponential(size=len(y))
    best = SoftmaxRegression(C=1 / (alpha * weight.sum()), fit_intercept=fit_intercept).fit(X, y, weight).objective_
    model = SoftmaxSGD(alpha, fit_intercept=fit_intercept, max_iter=60, random_state=0).fit(X, y, weight)
    assert objective(model, X, y, alpha, weight) == pytest.approx(best, rel=0.005)


def test_balanced_weights_hold_even_for_batches_of_one():
    X, y = noisy_classes(3000, bias=[5, 0, 0])
    best = SoftmaxRegression(C=1e4 / len(y), class_weight="balanced").fit(X, y)
    model = SoftmaxSGD(class_weight="balanced", batch_size=1, random_state=0).fit(X, y)
    assert abs(model.predict_proba(X) - best.predict_proba(X)).mean() < 0.02


def test_soft_targets_recover_the_teacher(rng):
    X, _ = noisy_classes(2000)
    P = softmax(X @ rng.normal(size=(6, 4)), 1)
    assert_allclose(SoftmaxSGD(0, random_state=0).fit_proba(unscaled(X), P).predict_proba(unscaled(X)), P, atol=0.01)


def test_the_seed_decides_the_shuffle():
    X, y = noisy_classes()
    first, again, other = (SoftmaxSGD(random_state=seed).fit(X, y).coef_ for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert (first != other).any()


@pytest.mark.parametrize("schedule", ["cosine", "invscaling", "constant"])
def test_the_loss_falls_under_every_schedule(schedule):
    X, y = datasets.load_digits(return_X_y=True)
    curve = SoftmaxSGD(learning_rate=schedule, random_state=0).fit(X, y).loss_curve_
    assert len(curve) == 20
    assert curve[-1] < curve[0] / 3


def test_early_stopping_keeps_the_best_epoch():
    X, y = noisy_classes(200, 80)
    options = {"alpha": 0, "early_stopping": True, "learning_rate": "constant", "tol": 0, "random_state": 0}
    model = SoftmaxSGD(max_iter=500, n_iter_no_change=3, **options).fit(X, y)
    best_epoch = int(np.argmin(model.validation_loss_curve_)) + 1
    assert model.n_iter_ == len(model.validation_loss_curve_) == best_epoch + 3
    assert_array_equal(model.coef_, SoftmaxSGD(max_iter=best_epoch, **options).fit(X, y).coef_)


@pytest.mark.parametrize("batch, n_features", [(1, 6), (7, 6), (200, 6), (50, 120)])
def test_a_stream_of_raw_batches(batch, n_features):
    X, y = noisy_classes(6000, n_features)
    X, model = unscaled(X), SoftmaxSGD(random_state=0)
    n_rows = min(4000, 1000 * batch)
    for start in range(0, n_rows, batch):
        model.partial_fit(X[start : start + batch], y[start : start + batch], classes=[0, 1, 2])
    best = SoftmaxRegression(C=1e4 / n_rows).fit(X[:n_rows], y[:n_rows])
    assert model.score(X[4000:], y[4000:]) > best.score(X[4000:], y[4000:]) - 0.03
    assert model.n_iter_ == len(model.loss_curve_) == -(-n_rows // batch)


def test_a_stream_whose_batches_hold_one_class_each(rng):
    X, y = datasets.load_wine(return_X_y=True)
    names, model = np.array(["c", "a", "b"]), SoftmaxSGD(random_state=0)
    for label in np.tile([0, 1, 2], 30):
        model.partial_fit(X[rng.choice(np.flatnonzero(y == label), 10)], names[[label] * 10], classes=names)
    assert model.score(X, names[y]) > 0.95


def test_partial_fit_goes_on_from_fit():
    X, y = noisy_classes(2000)
    model = SoftmaxSGD(random_state=0).fit(X, y)
    before = model.predict_proba(X)
    assert 0 < abs(model.partial_fit(X[:50], y[:50]).predict_proba(X) - before).mean() < 0.02


@pytest.mark.parametrize(
    "spoil, error, message",
    [
        (lambda X, y: (X, y + 1), ValueError, "holds 3, which is not among"),
        (lambda X, y: (X, y.astype(str)), ValueError, "not among"),
        (lambda X, y: (X, y, [0, 1, 2, 3]), ValueError, "not the same"),
        (lambda X, y: (X[:, 1:], y), ValueError, "5 features"),
        (lambda X, y: (np.where(X > 2, np.nan, X), y), ValueError, "NaN"),
        (lambda X, y: (X * 1e35, y), FloatingPointError, "finite"),
    ],
)
def test_a_failed_partial_fit_leaves_no_trace(spoil, error, message):
    X, y = noisy_classes()
    options = {"standardize": False, "eta0": 1.0, "random_state": 0}
    model, twin = (SoftmaxSGD(**options).partial_fit(X, y, [0, 1, 2]) for _ in range(2))
    with pytest.raises(error, match=message):
        model.partial_fit(*spoil(X, y))
    assert_array_equal(model.partial_fit(X, y).coef_, twin.partial_fit(X, y).coef_)
    assert model.loss_curve_ == twin.loss_curve_


@pytest.mark.parametrize(
    "options, classes, message",
    [({}, None, "classes must be passed"), ({}, [0], "two classes"), ({"class_weight": "balanced"}, [0, 1], "dict")],
)
def test_refuses_a_bad_start_of_a_stream(options, classes, message):
    with pytest.raises(ValueError, match=message):
        SoftmaxSGD(**options).partial_fit([[1.0]], [0], classes)


@pytest.mark.parametrize("rate", [0.02, 0.15, 2.0], ids=["thin", "counts", "full"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_dense_and_sparse_forms_of_a_table_learn_alike(rate, method, rng):
    y = np.arange(300) % 2
    X, options = rng.poisson(rate * (1 + y[:, None]), (300, 400)), {} if method == "fit" else {"classes": [0, 1]}
    models = [
        getattr(SoftmaxSGD(random_state=0), method)(form(X), y, **options) for form in (np.array, sparse.csr_array)
    ]
    assert_allclose(models[0].predict_proba(X), models[1].predict_proba(X), atol=1e-3)
    models[0].partial_fit(sparse.csr_array(X[:1]), y[:1])
    assert_allclose(models[0].predict_proba(X), models[1].partial_fit(X[:1], y[:1]).predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("n_features", [6, 150])
def test_only_a_step_changes_the_weights(n_features):
    X, y = noisy_classes(400, n_features)
    model = SoftmaxSGD(random_state=0).fit(X, y).set_params(eta0=1e-20, learning_rate="constant")
    model.coef_ *= -2
    before = model.coef_.copy(), model.intercept_.copy()
    model.partial_fit(unscaled(X), y)
    assert_allclose(model.coef_, before[0], atol=1e-12)
    assert_allclose(model.intercept_, before[1], atol=1e-12)


def test_rows_of_weight_zero_leave_no_trace():
    X, y = noisy_classes()
    plain = SoftmaxSGD(random_state=0).partial_fit(X[:100], y[:100], [0, 1, 2])
    other = copy.deepcopy(plain).partial_fit(1e6 * X, y, sample_weight=np.zeros(400))
    assert other.n_iter_ == 1
    plain.partial_fit(X[100:200], y[100:200])
    other.partial_fit(np.r_[X[100:200], 1e6 * X[200:]], y[100:], sample_weight=np.arange(300) < 100)
    assert_allclose(other.coef_, plain.coef_, atol=1e-6)


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**130, 2.0**1020])
def test_the_scale_of_the_weights_does_not_matter(scale, rng):
    X, y = noisy_classes()
    weight = rng.random(400)
    coefs = [
        SoftmaxSGD(random_state=0).fit(X, y, weight * factor).partial_fit(X, y, sample_weight=weight * factor / 2).coef_
        for factor in (1, scale)
    ]
    assert_allclose(*coefs, atol=1e-6)


def test_light_rows_beside_a_few_heavy_ones_are_learnt():
    X, y = noisy_classes()
    weight = np.r_[[1e4] * 3, np.ones(397)]
    best = SoftmaxRegression(C=1e4 / weight.sum()).fit(X, y, weight)
    model = SoftmaxSGD(random_state=0).fit(X, y, weight)
    assert objective(model, X, y, 1e-4, weight) == pytest.approx(best.objective_, rel=0.03)


@pytest.mark.parametrize("method, options", [("fit", {}), ("partial_fit", {"classes": [0, 1, 2]})])
def test_the_label_of_every_row_with_a_weight_counts(method, options):
    X, y = noisy_classes(200)
    X[1], weight = 1e4, np.r_[1e-3, np.ones(199)]
    coefs = [
        getattr(SoftmaxSGD(max_iter=2, random_state=0), method)(X, labels, sample_weight=weight, **options).coef_
        for labels in (y, np.r_[(y[0] + 1) % 3, y[1:]], np.r_[y[0], (y[1] + 1) % 3, y[2:]])
    ]
    assert 1e-6 < abs(coefs[1] - coefs[0]).max() < 1e-3
    assert 1e-3 < abs(coefs[2] - coefs[0]).max() < 1


def test_a_stream_honours_uneven_weights():
    X, y = noisy_classes(6000, n_classes=2)
    best = SoftmaxRegression(class_weight={0: 0.02}).fit(X, y)
    model = streamed(X, y, 200, class_weight={0: 0.02})
    assert model.predict_proba(X)[:, 0].mean() == pytest.approx(best.predict_proba(X)[:, 0].mean(), abs=0.03)


@pytest.mark.parametrize("length, contrast, n_classes", [(10, 1.2, 50), (80, 0.45, 20)], ids=["queries", "articles"])
def test_one_pass_over_text_is_as_accurate_as_scikit_learns(length, contrast, n_classes, rng):
    y = rng.integers(n_classes, size=7000)
    topics = softmax(contrast * rng.normal(size=(n_classes, 4000)) - np.log(np.arange(10, 4010)), 1).cumsum(1)
    words = np.array([topics[label, :-1].searchsorted(rng.random(length)) for label in y], np.int32)
    counts = sparse.coo_matrix((np.ones(words.size), (np.arange(words.size) // length, words.ravel())))
    X = TfidfTransformer().fit_transform(counts)
    peers = [SGDClassifier(loss, random_state=0) for loss in ("hinge", "log_loss")]
    best = max(peer.partial_fit(X[:5000], y[:5000], np.unique(y)).score(X[5000:], y[5000:]) for peer in peers)
    assert streamed(X[:5000], y[:5000], 500).score(X[5000:], y[5000:]) >= best - 0.005


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("batch, position", [(None, 5), (100, 5), (100, 350), (100, 599), (1, 3), (1, 70)])
@pytest.mark.parametrize("value", [99999, -99999])
def test_a_lone_far_value_does_no_harm(container, batch, position, value):
    X, _ = noisy_classes(600 if batch != 1 else 200, 3)
    y, spoilt = X[:, 0] + 0.3 * X[:, 1] > 0, X.copy()
    spoilt[position, 0] = value
    assert streamed(container(spoilt), y, batch).score(X, y) > 0.93


@pytest.mark.parametrize("batch", [None, 200, 20])
@pytest.mark.parametrize("distance, share, column", [(500, 0.01, 1), (1e6, 0.003, 0), (60, 0.01, 0), (500, 0.3, 0)])
def test_a_far_class_is_learnt_and_hides_no_other(batch, distance, share, column, rng):
    X, is_far = rng.normal(size=(4000, 4)), rng.random(4000) < share
    y = np.where(is_far, 2, X[:, column] > 0)
    X[is_far, 0] += distance
    predicted = streamed(X, y, batch).predict(X)
    assert min(np.mean(predicted[y == label] == label) for label in range(3)) > 0.92


@pytest.mark.parametrize("batch, class_weight", [(None, "balanced"), (200, {1: 20})])
def test_a_lone_far_value_does_no_harm_under_uneven_weights(batch, class_weight, rng):
    X = rng.normal(size=(5000, 3))
    y, spoilt = (rng.random(5000) < 1 / (1 + np.exp(4 - 1.5 * X[:, 0]))).astype(int), X.copy()
    spoilt[np.flatnonzero(y)[3], 0] = 99999
    clean, model = (streamed(rows, y, batch, class_weight=class_weight) for rows in (X, spoilt))
    assert roc_auc_score(y, model.decision_function(X)) > roc_auc_score(y, clean.decision_function(X)) - 0.02


def test_far_values_whose_sizes_tell_the_classes_apart(rng):
    X = rng.normal(size=(4000, 4))
    y = rng.choice(3, 4000, p=[0.94, 0.03, 0.03])
    X[:, 0] += np.array([0, 2000, 5000])[y]
    assert streamed(X, y, None).score(X, y) == 1
    assert streamed(X, y, 100).score(X, y) > 0.99


@pytest.mark.parametrize("container, class_weight", [(np.asarray, None), (sparse.csr_array, "balanced")])
def test_one_column_tells_both_ordinary_and_far_classes_apart(container, class_weight, rng):
    X = rng.normal(size=(5000, 3))
    y = (X[:, 0] + X[:, 1] > 0).astype(int)
    X[:100, 0], y[:100] = rng.uniform(500, 1000, 100) * np.repeat([1, 10], 50), np.repeat([2, 3], 50)
    predicted = streamed(container(X), y, None, class_weight=class_weight).predict(X)
    assert min(np.mean(predicted[y == label] == label) for label in range(4)) > 0.98


@pytest.mark.parametrize("n_missing", [15, 60])
def test_many_far_values_that_mean_missing_leave_the_column_its_weight(n_missing, rng):
    X = rng.normal(size=(3000, 3))
    y, spoilt = 1.5 * (X[:, 0] + X[:, 1]) + rng.logistic(size=3000) > 3, X.copy()
    spoilt[:n_missing, 0] = 99999
    scores = streamed(spoilt, y, None, class_weight="balanced").decision_function(X)
    assert roc_auc_score(y, scores) > roc_auc_score(y, X[:, 0] + X[:, 1]) - 0.02


def test_a_column_that_truly_widens_is_learnt_anew():
    X, y = noisy_classes(2000)
    model = SoftmaxSGD(random_state=0).partial_fit(X[:200] * [1e-4, 1, 1, 1, 1, 1], y[:200], [0, 1, 2])
    for start in range(200, 2000, 100):
        model.partial_fit(X[start : start + 100], y[start : start + 100])
    assert model.score(X, y) > SoftmaxRegression().fit(X, y).score(X, y) - 0.03


def test_a_column_that_is_constant_but_for_rounding_gets_no_weight(rng):
    X, y = noisy_classes()
    assert not SoftmaxSGD(0, random_state=0).fit(np.c_[X, rng.dirichlet(np.ones(9), 400).sum(1)], y).coef_[:, -1].any()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_many_evenly_scaled_counts_whose_signal_is_their_total(container, rng):
    y = np.arange(1700) % 2
    X = rng.poisson(0.5 + 0.15 * y[:, None], (1700, 1000)).astype(float)
    assert SoftmaxSGD(random_state=0).fit(container(X[:1200]), y[:1200]).score(X[1200:], y[1200:]) > 0.97
