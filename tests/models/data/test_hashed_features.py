"""Empty columns change nothing, and cost no more than their place in `coef_`."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from softmaxkit import SoftmaxRegression, SoftmaxSGD
from support.models import documents, every_estimator

WIDTH = 2**20


@pytest.fixture(scope="module")
def data():
    """The counts, the same in 2²⁰ columns, the columns that they went to, and the labels."""
    X, y = documents(400, 600, 2)
    columns = np.sort(np.random.default_rng(0).choice(WIDTH, 600, replace=False))
    return (
        X.astype(float),
        sparse.csr_array((X.data.astype(float), columns[X.indices], X.indptr), (400, WIDTH)),
        columns,
        y,
    )


def peak(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@every_estimator
def test_a_fit_costs_little_beyond_its_coefficients(make, data):
    X, hashed, columns, y = data
    model = make()
    used = peak(lambda: model.fit(hashed, y))
    assert used < 1.5 * model.coef_.nbytes + getattr(model, "coef_path_", model.intercept_).nbytes
    assert_allclose(model.coef_[:, columns], make().fit(X, y).coef_, atol=1e-3)
    assert np.count_nonzero(model.coef_) <= 600
    assert peak(lambda: model.predict_proba(hashed[:1])) < 100_000


def test_an_l1_fit(data):
    X, hashed, columns, y = data
    model = SoftmaxRegression(l1_ratio=1)
    assert_allclose(model.fit(hashed, y).coef_[:, columns], model.fit(X, y).coef_, atol=1e-5)


def test_a_stream_meets_new_columns(data):
    X, hashed, columns, y = data
    wide, narrow = SoftmaxSGD(random_state=0), SoftmaxSGD(random_state=0)
    for start in range(0, 400, 50):
        wide.partial_fit(hashed[start : start + 50], y[start : start + 50], [0, 1])
        narrow.partial_fit(X[start : start + 50], y[start : start + 50], [0, 1])
    assert_allclose(wide.coef_[:, columns], narrow.coef_, atol=1e-4)
    assert peak(lambda: wide.partial_fit(hashed[:1], y[:1])) < 1.2 * wide.coef_.nbytes
