"""`coef_`, `intercept_` and `classes_` are the model, whoever set them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax

import softmaxkit
from softmaxkit import SoftmaxSGD
from support.models import every_estimator, noisy_classes

X, _ = noisy_classes(50, 2)
MODELS = {
    "lists of integers": ([[1, 0], [0, 2], [-1, -1]], [0, 1, 0], ["z", "a", "m"]),
    "one row for two classes": (np.array([[1.0, -2.0]]), 0.5, np.array([7, 3])),
    "two rows for two classes": (np.array([[1.0, -2.0], [0.5, 1.0]]), np.array([1.0, 0.0]), np.array([3, 7])),
    "sparse": (sparse.csr_array([[1.0, 0], [0, 2], [0, 0]]), np.zeros(3), np.arange(3)),
}


def expected(coef, intercept):
    scores = X @ sparse.csr_array(coef).toarray().T + intercept
    return softmax(np.c_[0 * scores, scores] if scores.shape[1] == 1 else scores, 1)


@every_estimator
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("was_fitted", [False, True])
def test_every_method_follows_them(make, name, was_fitted, tmp_path):
    model = make().fit(*noisy_classes(n_classes=4)) if was_fitted else make()
    model.coef_, model.intercept_, model.classes_ = coef, intercept, classes = MODELS[name]
    p = expected(coef, intercept)
    labels = np.array(classes)[p.argmax(1)]
    model.save(tmp_path / "model")
    for same in model, softmaxkit.load(tmp_path / "model"), model.to_sklearn():
        assert_allclose(same.predict_proba(X), p)
        assert_allclose(same.predict_log_proba(X), np.log(p), atol=1e-12)
        assert_array_equal(same.predict(X), labels)
        assert same.score(X, labels) == 1
    if isinstance(model, SoftmaxSGD):
        model.set_params(eta0=1e-4).partial_fit(X, labels)
        assert 0 < abs(model.predict_proba(X) - p).max() < 0.01
        assert np.log(model.predict_proba(X).max(1)).sum() > np.log(p.max(1)).sum()


@every_estimator
@pytest.mark.parametrize(
    "name, value, message",
    [
        ("classes_", np.arange(4), "do not fit together"),
        ("intercept_", [0, 1], "do not fit"),
        ("intercept_", np.nan, "finite"),
    ],
)
def test_attributes_that_make_no_model_are_refused(make, name, value, message):
    model = make().fit(X, np.arange(50) % 3)
    setattr(model, name, value)
    with pytest.raises(ValueError, match=message):
        model.predict(X)


def test_a_stream_starts_from_weights_that_were_set():
    model = SoftmaxSGD(eta0=1e-9)
    model.coef_, model.intercept_ = np.array([[1.0, -2.0]]), np.array([0.5])
    assert_allclose(model.partial_fit(X, X[:, 0] > 0, classes=[False, True]).coef_, [[1, -2]], atol=1e-6)
