"""Tables from other libraries give the model that the plain arrays give."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from support.models import both_estimators, noisy_classes

CONTAINERS = {
    "xarray": (xr.DataArray, xr.DataArray),
    "xarray of dask": (lambda X: xr.DataArray(X).chunk(), lambda v: xr.DataArray(v).chunk()),
    "polars": (lambda X: pl.DataFrame(X, list("abcdef")), pl.Series),
    "pyarrow": (lambda X: pa.table(dict(zip("abcdef", X.T, strict=True))), pa.array),
    "tuples": (lambda X: tuple(map(tuple, X)), tuple),
}


@both_estimators
@pytest.mark.parametrize("name", CONTAINERS)
def test_fit_predict_and_score(make, name, rng):
    X, y = noisy_classes()
    y, weight, (table, column) = np.array(list("xyz"))[y], rng.random(400), CONTAINERS[name]
    given = table(X), column(y), column(weight)
    model, expected = make().fit(*given), make().fit(X, y, weight)
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    assert_array_equal(model.predict(given[0]), expected.predict(X))
    assert model.score(*given) == pytest.approx(np.average(expected.predict(X) == y, weights=weight))
