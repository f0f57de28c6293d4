"""Data and an independent objective for the estimators' tests."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import log_softmax, softmax

from softmaxkit import SoftmaxRegression, SoftmaxRegressionCV, SoftmaxSGD

both_estimators = pytest.mark.parametrize(
    "make",
    [SoftmaxRegression, lambda **options: SoftmaxSGD(**{"random_state": 0, **options})],
    ids=["regression", "sgd"],
)

every_estimator = pytest.mark.parametrize(
    "make",
    [*both_estimators.args[1], lambda **options: SoftmaxRegressionCV(**{"Cs": [0.1, 1], "cv": 2, **options})],
    ids=["regression", "sgd", "cv"],
)


def noisy_classes(n_rows=400, n_features=6, n_classes=3, seed=0, bias=0.0):
    """Standard normal columns, and labels drawn from a softmax model of them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    scores = X @ rng.normal(size=(n_features, n_classes)) * (3 / np.sqrt(n_features)) + bias
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(1)


def unscaled(X, seed=0):
    """The same information in columns of very different units and offsets."""
    rng = np.random.default_rng(seed)
    return (X + rng.uniform(-50, 50, X.shape[1])) * 10 ** rng.uniform(0, 4, X.shape[1])


def documents(n_rows=3000, n_words=1500, n_classes=8, seed=0):
    """Word counts with Zipf's law, where each class favours some words."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    topics = softmax(1.5 * rng.normal(size=(n_classes, n_words)) - np.log1p(np.arange(n_words)), 1)
    return sparse.csr_array(np.array([rng.multinomial(10, topics[label]) for label in y])), y


def scores_of(model, X):
    scores = X @ model.coef_.T.astype(np.float64) + model.intercept_
    return np.c_[0 * scores, scores] if len(model.coef_) == 1 else scores


def objective(model, X, y, l2, weight=None, l1=0.0):
    losses = -log_softmax(scores_of(model, X), 1)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    coef = model.coef_.astype(np.float64)
    return np.average(losses, weights=weight) + l2 / 2 * np.sum(coef**2) + l1 * np.sum(abs(coef))
