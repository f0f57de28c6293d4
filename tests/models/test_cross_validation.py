"""SoftmaxRegressionCV gives what a grid search over SoftmaxRegression gives."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_score

from softmaxkit import SoftmaxRegression, SoftmaxRegressionCV
from support.models import noisy_classes

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "n_features, n_classes, container, cv, scoring",
    [
        (6, 2, np.asarray, 3, "roc_auc"),
        (6, 3, np.asarray, GroupKFold(3), "neg_log_loss"),
        (6, 3, sparse.csr_array, TimeSeriesSplit(2), None),
        (6, 3, np.asarray, 2, lambda model, X, y: -log_loss(y, model.predict_proba(X))),
        (700, 3, np.asarray, 2, "neg_log_loss"),
    ],
)
def test_equals_separate_fits(n_features, n_classes, container, cv, scoring):
    X, y = noisy_classes(200, n_features, n_classes)
    X, y, groups = container(X), np.array(list("cab"))[y], np.arange(200) % 9 if isinstance(cv, GroupKFold) else None
    Cs, ratios = [1, 0.01, 0.1, 0.3], [0, 0.9]
    model = SoftmaxRegressionCV(Cs, l1_ratios=ratios, cv=cv, scoring=scoring, tol=1e-11).fit(X, y, groups=groups)
    fits = [[SoftmaxRegression(C, l1_ratio=ratio) for C in Cs] for ratio in ratios]
    scores = np.array(
        [[cross_val_score(fit, X, y, groups=groups, cv=cv, scoring=scoring) for fit in row] for row in fits]
    )
    assert_allclose(model.scores_, scores.transpose(2, 0, 1), atol=1e-3)
    i, j = ratios.index(model.l1_ratio_), Cs.index(model.C_)
    assert scores[i, j].mean() >= scores.mean(2).max() - 1e-3
    assert_allclose(model.coef_path_, [fit.fit(X, y).coef_ for fit in fits[i]], atol=1e-3)
    assert_array_equal(model.coef_path_[j], model.coef_)
    assert model.objective_ == pytest.approx(fits[i][j].objective_, rel=1e-7)


def test_the_default_scores_are_close_to_the_exact_ones_on_raw_columns():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    model = SoftmaxRegressionCV().fit(X, y)
    assert_allclose(model.Cs_, np.logspace(-4, 4, 10))
    exact = [cross_val_score(SoftmaxRegression(C), X, y, scoring="neg_log_loss") for C in model.Cs_]
    assert_allclose(model.scores_[:, 0].T, exact, rtol=2e-3)


def test_sample_weights_count_in_the_scores_and_class_weights_do_not(rng):
    X, y = noisy_classes()
    weight, train, test = rng.random(400), np.arange(300), np.arange(300, 400)
    model = SoftmaxRegressionCV([2], cv=[(train, test)], class_weight={0: 4}).fit(X, y, weight)
    fold = SoftmaxRegression(2, class_weight={0: 4}).fit(X[train], y[train], weight[train])
    expected = log_loss(y[test], fold.predict_proba(X[test]), sample_weight=weight[test])
    assert model.scores_.item() == pytest.approx(-expected, rel=1e-4)


def test_one_hot_soft_targets_equal_labels():
    X, y = noisy_classes()
    assert_allclose(SoftmaxRegressionCV(3).fit_proba(X, np.eye(3)[y]).scores_, SoftmaxRegressionCV(3).fit(X, y).scores_)


def test_a_fold_that_lacks_a_class():
    X, y = noisy_classes()
    plain = SoftmaxRegressionCV(3, cv=KFold(2)).fit(X, y)
    y[0] = 3
    with pytest.warns(UserWarning, match=r"Fold 0 has no training row of the classes \[3\]"):
        model = SoftmaxRegressionCV(3, cv=KFold(2)).fit(X, y)
    assert_allclose(model.scores_[0], plain.scores_[0], atol=0.02)
    with pytest.raises(ValueError, match="Fold 0 trains only on the classes"):
        model.set_params(cv=KFold(3)).fit(*datasets.load_iris(return_X_y=True))
    assert model.n_features_in_ == 6


@pytest.mark.parametrize(
    "options, message",
    [
        ({"Cs": []}, "Cs must be a list of at least one"),
        ({"Cs": 0}, "Cs"),
        ({"Cs": [1, -1]}, "Cs must be positive"),
        ({"Cs": [np.nan]}, "Cs must be positive"),
        ({"l1_ratios": []}, "l1_ratios"),
        ({"l1_ratios": [0, 2]}, "l1_ratios must lie"),
        ({"cv": []}, "no folds"),
        ({"cv": GroupKFold(2)}, "groups"),
        ({"scoring": "best"}, "scoring"),
        ({"scoring": lambda model, X, y: np.nan}, "NaN for every candidate"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        SoftmaxRegressionCV(**{"Cs": 2, **options}).fit(*noisy_classes())


def test_reports_folds_that_stop_short_and_shows_progress(capsys):
    with pytest.warns(ConvergenceWarning) as caught:
        SoftmaxRegressionCV([1, 10], cv=3, max_iter=1, verbose=1).fit(*noisy_classes())
    assert "6 of the 6 fits" in str(caught[-1].message)
    assert "8/8" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_no_fold_copies_X(l1_ratio, rng):
    X = rng.normal(size=(20_000, 400))
    y, model = X[:, 0] + X[:, 1] + rng.normal(size=len(X)) > 0, SoftmaxRegressionCV([1e-3, 3e-3], l1_ratios=[l1_ratio])
    model.fit(X[:5000], y[:5000])
    tracemalloc.start()
    try:
        model.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 4
    finally:
        tracemalloc.stop()
