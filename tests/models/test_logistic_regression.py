"""Calls written for LogisticRegression, and the way back to it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from softmaxkit import SoftmaxRegression, SoftmaxRegressionCV
from support.models import every_estimator, noisy_classes

# scikit-learn 1.10 is retiring `C` and liblinear, which the calls of it here share with older releases.
pytestmark = pytest.mark.filterwarnings("error", "ignore:.* was deprecated in version 1.10:FutureWarning")


@pytest.mark.parametrize(
    "theirs, ours",
    [
        ({"penalty": "l1", "solver": "saga"}, {"l1_ratio": 1}),
        ({"penalty": "l2", "l1_ratio": None, "solver": "newton-cg", "n_jobs": -1, "random_state": 3}, {}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3}, {"l1_ratio": 0.3}),
        ({"penalty": None}, {"C": np.inf}),
        ({"penalty": "none", "multi_class": "multinomial"}, {"C": np.inf}),
        ({"dual": True, "intercept_scaling": 5, "warm_start": True}, {}),
        ({"alpha": 4, "solver": "newton-cd-gram"}, {"C": 0.25}),
        ({"alpha": 0, "l1_ratio": 1}, {"C": np.inf}),
        ({"alpha": 1.0, "C": 3, "dual": "deprecated", "intercept_scaling": "deprecated"}, {"C": 3}),
        (LogisticRegression(tol=1e-8).get_params(), {}),
    ],
    ids=str,
)
def test_its_arguments_mean_the_same(theirs, ours):
    X, y = noisy_classes()
    assert_array_equal(SoftmaxRegression(**theirs).fit(X, y).coef_, SoftmaxRegression(**ours).fit(X, y).coef_)


@pytest.mark.parametrize(
    "model, n_classes, advice",
    [
        (SoftmaxRegression("l1"), 2, "Write penalty='l1'"),
        (SoftmaxRegression(penalty="elasticnet", l1_ratio=None), 2, "needs l1_ratio"),
        (SoftmaxRegression(multi_class="ovr"), 3, "OneVsRestClassifier"),
        (SoftmaxRegressionCV(solver="liblinear"), 3, "OneVsRestClassifier"),
        (SoftmaxRegression(solver="liblinear", multi_class="multinomial"), 3, "OneVsRestClassifier"),
        (SoftmaxRegression(2, alpha=2), 2, "not both"),
        (SoftmaxRegressionCV([1, 2], alphas=3), 2, "not both"),
        (SoftmaxRegressionCV(use_legacy_attributes=True), 2, "Leave it out"),
        (SoftmaxRegression(multi_class="multinomial"), 2, "twice the C"),
    ],
)
def test_an_argument_that_asks_for_another_model_says_what_to_write(model, n_classes, advice):
    with pytest.raises(ValueError, match=advice):
        model.fit(*noisy_classes(n_classes=n_classes))


def test_a_ratio_that_the_penalty_overrules_is_reported():
    X, y = noisy_classes(n_classes=2)
    with pytest.warns(UserWarning, match="ignored") as caught:
        model = SoftmaxRegression(penalty="l2", l1_ratio=0.5).fit(X, y)
    assert_array_equal(model.coef_, SoftmaxRegression().fit(X, y).coef_)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("options", [{}, {"intercept_scaling": 3}, {"class_weight": {0: 2}}, {"fit_intercept": False}])
def test_liblinear_penalises_the_intercept(container, l1_ratio, options, rng):
    X, y = noisy_classes(n_classes=2, bias=[0, 3])
    X, weight = container(np.c_[X, np.full(len(X), 0.5)]), rng.random(len(y))
    model = SoftmaxRegression(0.1, l1_ratio=l1_ratio, solver="liblinear", **options).fit(X, y, weight)
    theirs = clone(model.to_sklearn()).set_params(solver="liblinear", tol=1e-9, max_iter=9999).fit(X, y, weight)
    assert_allclose(model.coef_, theirs.coef_, atol=1e-4)
    assert_allclose(model.intercept_, theirs.intercept_, atol=1e-4)
    assert model.set_params(warm_start=True).fit(X, y, weight).n_iter_ <= 2


def test_cross_validation_fits_liblinears_model_too():
    X, y = noisy_classes(n_classes=2, bias=[0, 3])
    options, train = {"solver": "liblinear", "intercept_scaling": 2}, np.arange(300)
    model = SoftmaxRegressionCV([0.01], cv=[(train, np.arange(300, 400))], **options).fit(X, y)
    fold, whole = (SoftmaxRegression(0.01, **options).fit(X[rows], y[rows]) for rows in (train, slice(None)))
    assert_allclose(model.coefs_paths_[0, 0, 0], np.c_[fold.coef_, fold.intercept_], atol=1e-4)
    assert_allclose(model.decision_function(X), whole.decision_function(X), atol=1e-6)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_parameters_of_logistic_regression_cv_are_taken():
    X, y = noisy_classes()
    model = SoftmaxRegressionCV(**LogisticRegressionCV(cv=2).get_params()).fit(X, y)
    assert_array_equal(model.scores_, SoftmaxRegressionCV(cv=2, scoring="accuracy", tol=1e-4).fit(X, y).scores_)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@every_estimator
@pytest.mark.parametrize("n_classes", [2, 3])
def test_to_sklearn_predicts_the_same(make, n_classes):
    X, y = noisy_classes(n_classes=n_classes)
    X, y = pd.DataFrame(X, columns=list("abcdef")), np.array(list("zyx"))[y]
    model = make().fit(X, y)
    twin = model.to_sklearn()
    assert type(twin) is LogisticRegression
    assert_array_equal(twin.predict(X), model.predict(X))
    for method in "predict_proba", "decision_function":
        assert_allclose(getattr(twin, method)(X), getattr(model, method)(X), atol=1e-12)
    assert not np.shares_memory(twin.coef_, model.coef_)
    assert_allclose(clone(twin).fit(X, y).predict_proba(X), model.predict_proba(X), atol=0.05)


def test_to_sklearn_keeps_the_l1_penalty():
    X, y = noisy_classes()
    model = SoftmaxRegression(0.02, l1_ratio=1).fit(X, y)
    assert_allclose(clone(model.to_sklearn()).set_params(random_state=0).fit(X, y).coef_, model.coef_, atol=1e-2)


@pytest.mark.parametrize(
    "model", [SoftmaxRegression(0.1, l1_ratio=1), SoftmaxRegressionCV([0.05, 0.1], l1_ratios=[1], cv=2)]
)
def test_inside_scikit_learns_meta_estimators(model, rng):
    X = rng.normal(size=(300, 8))
    y = X[:, 2] - X[:, 5] > 0
    pipeline = make_pipeline(SelectFromModel(model), CalibratedClassifierCV(model, cv=2))
    search = GridSearchCV(pipeline, {"selectfrommodel__threshold": [0.3]}, cv=2, error_score="raise").fit(X, y)
    assert search.best_estimator_[0].get_support(indices=True).tolist() == [2, 5]
    assert search.best_score_ > 0.85
