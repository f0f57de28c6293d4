"""Tables from other libraries give the model that the plain arrays give, and keep their gaps and their names."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from softmaxkit import SoftmaxRegression, SoftmaxSGD
from support.models import both_estimators, noisy_classes

NAMES = list("abcdef")


def halves(array):
    return pa.chunked_array([array[:7], array[7:]])


def masked(values):
    return np.ma.masked_array([value or 0 for value in values], [value is None for value in values])


def arrow_backed(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def two_parts(pandas):
    return dd.from_pandas(pandas, npartitions=2)


def labelled(columns):
    return xr.DataArray(pd.DataFrame(columns), dims=["row", "feature"])


# Each makes a column from a list of whole numbers, in which None is missing; then a table from a dict of those.
CONTAINERS = {
    "pandas nullable": (lambda v: pd.Series(v, dtype="Int64"), pd.DataFrame),
    "pandas objects": (lambda v: pd.Series(v, dtype="Int64").astype(object), pd.DataFrame),
    "pandas categorical": (lambda v: pd.Series(v, dtype="category"), pd.DataFrame),
    "pandas sparse": (lambda v: pd.Series(v, dtype=float).astype(pd.SparseDtype(float)), pd.DataFrame),
    "pandas on arrow": (lambda v: arrow_backed(pa.array(v)), pd.DataFrame),
    "pandas on a dictionary": (lambda v: arrow_backed(halves(pa.array(v).dictionary_encode())), pd.DataFrame),
    "polars": (pl.Series, pl.DataFrame),
    "arrow": (pa.array, pa.table),
    "arrow batch": (pa.array, pa.record_batch),
    "arrow dictionary": (lambda v: pa.array(v).dictionary_encode(), pa.record_batch),
    "arrow chunked dictionary": (lambda v: halves(pa.array(v).dictionary_encode()), pa.table),
    "arrow null in the dictionary": (lambda v: halves(pa.array(v).dictionary_encode("encode")), pa.table),
    "arrow runs": (lambda v: pc.run_end_encode(pa.array(v)), pa.table),
    "xarray": (lambda v: xr.DataArray(np.array(v, float)), labelled),
    "xarray dataset": (lambda v: xr.DataArray(np.array(v, float)), xr.Dataset),
    "xarray of dask": (lambda v: xr.DataArray(np.array(v, float)).chunk(), lambda c: labelled(c).chunk()),
    "dask nullable": (
        lambda v: two_parts(pd.Series(v, dtype="Int64")),
        lambda columns: two_parts(pd.DataFrame({name: column.compute() for name, column in columns.items()})),
    ),
}
UNNAMED = {
    "tuples": (tuple, lambda columns: tuple(zip(*columns.values(), strict=True))),
    "masked": (masked, lambda columns: np.ma.column_stack(list(columns.values()))),
    "dask masked": (lambda v: da.from_array(masked(v), 40), lambda columns: da.stack(list(columns.values()), 1)),
}
every_container = pytest.mark.parametrize("name", CONTAINERS | UNNAMED)


def table_of(name, rows, names=NAMES):
    column, table = (CONTAINERS | UNNAMED)[name]
    return table({title: column(values) for title, values in zip(names, np.transpose(rows).tolist(), strict=True)})


def column_of(name, values):
    return (CONTAINERS | UNNAMED)[name][0](values.tolist())


def with_gap(array):
    array = array.astype(object)
    array[(50, 2)[: array.ndim]] = None
    return array


@pytest.fixture
def data(rng):
    X, y = noisy_classes(80)
    return (3 * X).astype(int), y, rng.integers(1, 4, 80)


@every_container
def test_fit_predict_and_score(name, data):
    X, y, weight = data
    given = table_of(name, X), column_of(name, y), column_of(name, weight)
    model, expected = SoftmaxRegression().fit(*given), SoftmaxRegression().fit(*data)
    assert_allclose(model.coef_, expected.coef_, atol=1e-3)
    assert_array_equal(model.predict(given[0]), expected.predict(X))
    assert model.score(*given) == pytest.approx(np.average(expected.predict(X) == y, weights=weight))


@every_container
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_a_missing_value_is_refused_wherever_it_stands(name, data):
    X, y, weight = data
    model, gappy = SoftmaxRegression().fit(X, y), table_of(name, with_gap(X))
    refusals = [
        (r"X\[50, 2\]|X has masked", lambda: SoftmaxSGD().partial_fit(gappy, y, [0, 1, 2])),
        (r"X\[\d+, 2\]|X has masked", lambda: np.asarray(model.predict(gappy))),
    ]
    for method in SoftmaxRegression().fit, model.score:
        for rows in X, table_of(name, X):
            refusals += [
                ("missing|masked", lambda f=method, X=rows: f(X, column_of(name, with_gap(y)))),
                (r"weight\[50\]|masked", lambda f=method, X=rows: f(X, y, column_of(name, with_gap(weight)))),
            ]
    for message, call in refusals:
        with pytest.raises(ValueError, match=message):
            call()


@both_estimators
@pytest.mark.parametrize(
    "column",
    [
        lambda v: halves(pa.array(v).dictionary_encode()),
        lambda v: pa.table({"y": pa.array(v).dictionary_encode()}),
        lambda v: arrow_backed(halves(pa.array(v).dictionary_encode())),
        lambda v: pl.Series(v, dtype=pl.Categorical),
        lambda v: pl.Series(v, dtype=pl.Enum(list("zyx"))),
        lambda v: pd.Series(v, dtype="string"),
    ],
)
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_words_as_labels(make, column, data):
    X, words = data[0], np.array(list("xyz"))[data[1]]
    assert_array_equal(make().fit(X, column(words.tolist())).predict(X), make().fit(X, words).predict(X))
    with pytest.raises(ValueError, match=r"y\[50\].*missing"):
        make().fit(X, column(with_gap(words).tolist()))


def test_a_nan_in_a_list_of_words_beside_dask_data(data):
    with pytest.raises(ValueError, match=r"y\[79\].*missing"):
        SoftmaxRegression().fit(da.from_array(data[0], 40), [*data[1][1:].astype(str), np.nan])


@pytest.mark.parametrize("table", [lambda columns: columns["a"][:, None], pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("unit", ["m8[ms]", "M8[ms]"])
def test_a_missing_time_is_no_number(table, unit, data):
    times = data[0][:, 0].astype(unit)
    times[50] = "NaT"
    with pytest.raises(ValueError, match=r"X\[50, 0\] is NaN"):
        SoftmaxRegression().fit(table({"a": times}), data[1])


@pytest.mark.parametrize("name", CONTAINERS)
def test_column_names_are_recorded_and_checked(name, data):
    X, y, _ = data
    model = SoftmaxSGD().partial_fit(table_of(name, X), y, [0, 1, 2])
    assert model.feature_names_in_.tolist() == NAMES
    reordered = table_of(name, X[:, ::-1], NAMES[::-1])
    for method, arguments in ("predict", []), ("score", [y]), ("partial_fit", [y]):
        with pytest.raises(ValueError, match="same order"):
            getattr(model, method)(reordered, *arguments)


def test_names_that_cannot_be_compared_are_reported(data):
    X, y, _ = data
    table = pd.DataFrame(X, columns=NAMES)
    with pytest.warns(UserWarning, match="X has feature names, but SoftmaxRegression was fitted without"):
        SoftmaxRegression().fit(table, y).fit(pd.DataFrame(X), y).predict(table)
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        SoftmaxRegression().fit(table, y).predict(X)
    with pytest.raises(TypeError, match="string names"):
        SoftmaxRegression().fit(table.rename(columns={"a": 0}), y)


@pytest.mark.parametrize("name", ["pandas nullable", "polars", "arrow batch", "arrow chunked dictionary", "xarray"])
def test_soft_targets_bring_their_names_and_their_gaps(name, data):
    X, y, _ = data
    P, names = np.eye(3, dtype=int)[y], np.array(list("zxy"))
    model = SoftmaxRegression().fit_proba(X, table_of(name, P, names.tolist()))
    assert_array_equal(model.predict(X), SoftmaxRegression().fit(X, names[y]).predict(X))
    with pytest.raises(ValueError, match=r"P\[50, 2\]"):
        model.fit_proba(X, table_of(name, with_gap(P), names.tolist()))
    with pytest.raises(ValueError, match="classes has them in the order"):
        model.fit_proba(X, table_of(name, P, names.tolist()), sorted(names))


@pytest.mark.parametrize(
    "lazy, message",
    [
        (lambda columns: pl.LazyFrame(columns), r"LazyFrame.*collect\(\)"),
        (lambda columns: pa.table(columns).to_reader(), "RecordBatchReader; pass a Table"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_table_that_is_not_yet_read_is_refused_by_name(lazy, message, data):
    X, y, _ = data
    model, table = SoftmaxRegression().fit(X, y), lazy({"a": y})
    for method, *arguments in (
        ("fit", table, y), ("fit", X, table), ("fit", X, y, table), ("fit_proba", X, table), ("predict", table),
        ("score", X, table),
    ):  # fmt: skip
        with pytest.raises(TypeError, match=message):
            getattr(model, method)(*arguments)


@pytest.mark.parametrize("unit", ["M8[D]", "M8[s]", "m8[s]"])
@pytest.mark.parametrize("table", [pa.table, pd.DataFrame])
def test_a_column_of_times_among_numbers_is_named(unit, table):
    X, y = noisy_classes()
    with pytest.raises(TypeError, match="Column 'when' of X holds"):
        SoftmaxRegression().fit(table({"size": X[:, 0], "when": np.arange(400).astype(unit)}), y)


def test_a_sparse_column_that_is_filled_with_na():
    X, y = noisy_classes()
    whole, gappy = (pd.arrays.SparseArray([*X[:-1, 0], last], fill_value=pd.NA) for last in (X[-1, 0], pd.NA))
    model = SoftmaxRegression().fit(pd.DataFrame({"a": whole, "b": X[:, 1]}), y)
    assert_allclose(model.coef_, SoftmaxRegression().fit(X[:, :2], y).coef_, atol=1e-6)
    with pytest.raises(ValueError, match=r"X\[399, 0\].*NaN"):
        model.fit(pd.DataFrame({"a": gappy, "b": X[:, 1]}), y)
    with pytest.raises(ValueError, match=r"sample_weight\[399\].*NaN"):
        model.fit(X, y, gappy)
