"""Calls written for LogisticRegression, and the way back to it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from softmaxkit import SoftmaxRegression, SoftmaxRegressionCV
from support.models import every_estimator, noisy_classes

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "theirs, ours",
    [
        ({"penalty": "l1", "solver": "saga"}, {"l1_ratio": 1}),
        ({"penalty": "l2", "l1_ratio": None, "solver": "newton-cg", "n_jobs": -1, "random_state": 3}, {}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3}, {"l1_ratio": 0.3}),
        ({"penalty": None}, {"C": np.inf}),
        ({"penalty": "none", "multi_class": "multinomial"}, {"C": np.inf}),
        ({"dual": True, "intercept_scaling": 5, "warm_start": True}, {}),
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
        (SoftmaxRegression(multi_class="multinomial"), 2, "twice the C"),
    ],
)
def test_an_argument_that_asks_for_another_model_says_what_to_write(model, n_classes, advice):
    with pytest.raises(ValueError, match=advice):
        model.fit(*noisy_classes(n_classes=n_classes))


@pytest.mark.parametrize(
    "options, message",
    [({"solver": "liblinear"}, "penalise the intercept"), ({"penalty": "l2", "l1_ratio": 0.5}, "ignored")],
)
def test_an_argument_that_is_not_followed_is_reported(options, message):
    X, y = noisy_classes(n_classes=2)
    with pytest.warns(UserWarning, match=message) as caught:
        assert_array_equal(SoftmaxRegression(**options).fit(X, y).coef_, SoftmaxRegression().fit(X, y).coef_)
    assert caught[0].filename == __file__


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
