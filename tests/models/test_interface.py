"""What both estimators accept and refuse, and their place in scikit-learn."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from softmaxkit import SoftmaxRegression, SoftmaxRegressionCV, SoftmaxSGD
from support.models import both_estimators, documents, every_estimator, noisy_classes


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [SoftmaxRegression(), SoftmaxRegression(l1_ratio=0.5), SoftmaxRegressionCV(Cs=3, cv=3), SoftmaxSGD(random_state=0)],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    failures = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    if isinstance(model, SoftmaxSGD):
        # Weighted and repeated rows are shuffled differently.
        failures = {name: error for name, error in failures.items() if "sample_weight_equivalence" not in name}
    assert not failures
    assert sum(result["status"] == "passed" for result in results) > 50


@every_estimator
def test_feature_names(make):
    check_dataframe_column_names_consistency("model", make())


@pytest.mark.slow
@both_estimators
def test_grid_search_over_a_pipeline_in_two_processes(make):
    X, _ = noisy_classes()
    y = X[:, 0] * X[:, 1] > 0
    pipeline = make_pipeline(PolynomialFeatures(), make())
    search = GridSearchCV(pipeline, {"polynomialfeatures__degree": [1, 2]}, cv=2, n_jobs=2, error_score="raise")
    assert search.fit(X, y).best_params_ == {"polynomialfeatures__degree": 2}
    assert search.best_score_ > 0.8


def repeated_entries(X):
    """Every value stored as two halves, with 64-bit indices."""
    halves = sparse.csr_array(X / 2)
    indices, indptr = np.repeat(halves.indices, 2).astype(np.int64), 2 * halves.indptr.astype(np.int64)
    return sparse.csr_array((np.repeat(halves.data, 2), indices, indptr), X.shape)


FORMS = {
    "uint8": lambda X: X.astype(np.uint8),
    "int16": lambda X: X.astype(np.int16),
    "float16": lambda X: X.astype(np.float16),
    "float32": lambda X: X.astype(np.float32),
    "big-endian": lambda X: X.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, 1)[:, ::2],
    "numbers as text": lambda X: X.astype(str),
    "long double": lambda X: X.astype(np.longdouble),
    "masked with nothing masked": np.ma.masked_invalid,
    "list": lambda X: X.tolist(),
    "mixed frame": lambda X: pd.DataFrame(X, columns=list("abcdef")).astype({"a": "Int64", "b": "float32"}),
    "csr_matrix": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo of integers": lambda X: sparse.coo_array(X.astype(np.int64)),
    "repeated entries": repeated_entries,
}


@pytest.fixture
def counts():
    X, y = noisy_classes()
    return np.maximum(X * 20, 0).round(), y


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "make, copies",
    [
        (SoftmaxRegression, 1),
        (partial(SoftmaxSGD, random_state=0), 1),
        (partial(SoftmaxRegression, l1_ratio=1), 1),
        # Too large for NumPy's passes, so that each form compiles kernels of its own.
        pytest.param(SoftmaxRegression, 30, marks=pytest.mark.slow),
        pytest.param(partial(SoftmaxSGD, random_state=0, max_iter=3), 30, marks=pytest.mark.slow),
    ],
    ids=["regression", "sgd", "l1", "large regression", "large sgd"],
)
def test_every_form_of_X_gives_the_same_model(make, copies, form, counts):
    X, y = np.tile(counts[0], (copies, 1)), np.tile(counts[1], copies)
    given = FORMS[form](X)
    assert_allclose(make().fit(given, y).predict_proba(given), make().fit(X, y).predict_proba(X), atol=1e-4)


@both_estimators
def test_repeated_entries_in_wide_data(make):
    X, y = documents(300)
    X = X.toarray().astype(float)
    expected = make().fit(sparse.csr_array(X), y).predict_proba(X)
    assert_allclose(make().fit(repeated_entries(X), y).predict_proba(X), expected, atol=1e-3)


@both_estimators
def test_a_read_only_memory_map(make, counts, tmp_path):
    X, y = counts
    np.save(tmp_path / "X.npy", X.astype(np.uint8))
    assert_allclose(make().fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y).coef_, make().fit(X, y).coef_, atol=1e-6)


@both_estimators
@pytest.mark.parametrize(
    "relabel",
    [
        lambda y: np.array(["a", "b", "ç"])[y],
        lambda y: pd.Series(np.array(["a", "b", "c"])[y]),
        lambda y: pd.Series(np.array(["a", "b", "c"])[y], dtype="category"),
        lambda y: (y * 100 - 100).tolist(),
        lambda y: y.astype(float),
        lambda y: y.astype(object),
        lambda y: y.astype(np.dtypes.StringDType()),
        lambda y: pd.Series(y + 2**60, dtype="Int64"),
    ],
)
def test_any_labels(make, relabel):
    X, y = noisy_classes()
    assert make().fit(X, relabel(y)).predict(X).tolist() == list(relabel(make().fit(X, y).predict(X)))


@both_estimators
def test_soft_targets_name_their_columns_in_any_order(make):
    X, y = noisy_classes()
    names = np.array(["z", "x", "y"])
    expected = make().fit(X, names[y]).predict_proba(X)
    for model in (
        make().fit_proba(X, np.eye(3)[y], names),
        make().fit_proba(X, pd.DataFrame(np.eye(3)[y], None, names)),
    ):
        assert model.classes_.tolist() == ["x", "y", "z"]
        assert_allclose(model.predict_proba(X), expected, atol=1e-4)


def with_value(array, position, value):
    array = np.array(array, object if value is None else float)
    array[position] = value
    return array


def with_stray_index(X, form):
    X = sparse.csr_array(X).asformat(form)
    (X.row if form == "coo" else X.indices)[3] = 10**9
    return X


@every_estimator
@pytest.mark.parametrize(
    "train, message",
    [
        (lambda model, X, y: model.fit(with_value(X, (7, 2), np.nan), y), r"X\[7, 2\] is NaN"),
        (lambda model, X, y: model.fit(sparse.csr_array(with_value(X, (7, 2), -np.inf)), y), r"X\[7, 2\] is -inf"),
        (lambda model, X, y: model.fit(with_value(X, (0, 2), np.nan), y, np.arange(len(y))), r"X\[0, 2\] is NaN"),
        (lambda model, X, y: model.fit(X * 1e200, y), "overflow"),
        (lambda model, X, y: model.fit(np.ma.masked_greater(X, 2), y), "masked"),
        (lambda model, X, y: model.fit(with_stray_index(X, "csr"), y), "X.indices"),
        (lambda model, X, y: model.fit(with_stray_index(X, "csc"), y), "X.indices"),
        (lambda model, X, y: model.fit(with_stray_index(X, "bsr"), y), "X.indices"),
        (lambda model, X, y: model.fit(with_stray_index(X, "coo"), y), "X.row"),
        (lambda model, X, y: model.fit(X, pd.Series([*y[1:], None], dtype="Int64")), "NaN"),
        (lambda model, X, y: model.fit(pd.DataFrame(X[:, :2], None, ["a", "b"]), 0 * y), "only one class"),
        (lambda model, X, y: model.fit(X, y, 0 * y), "weight is zero"),
        (lambda model, X, y: model.fit(list(np.ma.masked_greater(X, 2)), y), "X has masked"),
        (lambda model, X, y: model.fit(X, np.ma.masked_equal(y, 1)), "y has masked"),
        (lambda model, X, y: model.fit(X, y, np.ma.masked_equal(y, 1)), "sample_weight has masked"),
        (lambda model, X, y: model.fit_proba(X, np.ma.masked_equal(np.eye(3)[y], 0)), "P has masked"),
        (lambda model, X, y: model.fit(X, pd.Series([*(y[1:] > 0), None], dtype="boolean")), r"y\[399\].*missing"),
        (lambda model, X, y: model.fit(X, [*y[1:].astype(str), np.nan]), r"y\[399\].*missing"),
        (lambda model, X, y: model.fit(X, pd.Series([*y[1:], None], dtype="category")), r"y\[399\].*missing"),
        (lambda model, X, y: model.fit(X, y, pd.Series([*y[1:], None], dtype="Float64")), r"sample_weight\[399\]"),
        (lambda model, X, y: model.fit(X, y, y + 1j), "sample_weight must hold one real"),
        (lambda model, X, y: model.fit(X, y[1:]), "inconsistent"),
        (lambda model, X, y: model.fit(X, with_value(y.astype(str), 4, None)), r"y\[4\] is None"),
        (lambda model, X, y: model.fit(X, y, with_value(1 + y, 5, -1)), r"sample_weight\[5\] is -1"),
        (lambda model, X, y: model.fit_proba(X, with_value(np.eye(3)[y], (5, 1), -0.5)), r"P\[5, 1\] is -0.5"),
        (lambda model, X, y: model.fit_proba(X, np.ones((len(y), 3))), "sums to 3"),
        (lambda model, X, y: model.fit_proba(X, np.eye(3)[y], ["a", "a", "b"]), "columns once"),
        (lambda model, X, y: model.fit_proba(X, y), "shape"),
        (lambda model, X, y: model.set_params(class_weight={"0": 2}).fit(X, y), "not among the classes"),
        (lambda model, X, y: model.set_params(class_weight={0: -2}).fit(X, y), "non-negative"),
        (lambda model, X, y: model.set_params(label_smoothing=2).fit(X, y), "label_smoothing"),
        (lambda model, X, y: model.set_params(device="cuda").fit(sparse.csr_array(X), y), "dense"),
    ],
)
def test_a_refused_fit_names_the_cause_and_keeps_the_earlier_model(make, train, message):
    X, y = noisy_classes()
    model = make().fit(X[:, :4], y == 0)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        train(model, X, y)
    assert pickle.dumps(model.set_params(**make().get_params())) == before


@every_estimator
def test_an_interrupted_first_fit_leaves_it_unfitted(make, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr("tqdm.tqdm.update", interrupt)
    (X, y), model = noisy_classes(), make(verbose=1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@both_estimators
@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "decision_function"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_predictions_refuse_bad_features(make, method, n_classes):
    X, y = noisy_classes(n_classes=n_classes)
    predict = getattr(make().fit(X, y), method)
    for value in (np.nan, np.inf, -np.inf):
        for container in (np.asarray, sparse.csr_array):
            with pytest.raises(ValueError, match=r"X\[3, 1\] is"):
                predict(container(with_value(X, (3, 1), value)))
    with pytest.raises(ValueError, match="X has 5 features"):
        predict(X[:, 1:])


@both_estimators
def test_a_progress_bar_only_when_verbose(make, capsys):
    X, y = noisy_classes()
    quiet = make().fit(X, y)
    assert capsys.readouterr() == ("", "")
    assert_array_equal(make(verbose=1).fit(X, y).coef_, quiet.coef_)
    assert f"{quiet.n_iter_}" in capsys.readouterr().err.rpartition(type(quiet).__name__)[2]
