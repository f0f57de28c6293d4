"""The linear functions on SciPy's sparse matrices."""

import numpy as np
import pytest
from scipy import sparse

import softmaxkit
from support.linear import check_epoch, check_gradient, check_predictions, linear_problem
from support.losses import OPTION_SETS, target_and_options
from support.rows import DTYPES


def sparse_problem(rng, n_rows, n_features, n_classes, dtype=np.float32):
    X, W, b = linear_problem(rng, n_rows, n_features, n_classes, dtype)
    X[rng.random(X.shape) < 0.85] = 0
    X[::7] = 0
    return sparse.csr_array(X), W, b, rng.integers(n_classes, size=n_rows)


def check_all(X, W, b, labels):
    check_predictions(X, W, b)
    check_gradient(X, W, b, labels, l2=0.25, input_grad=False)
    check_epoch(X, W, b, labels, lr=0.05, l2=0.25, batch_size=max(3, len(labels) // 10))


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_count_of_classes(dtype, rng):
    for n_classes in [*range(2, 20), 31, 32, 33, 64, 77, 129, 300]:
        check_all(*sparse_problem(rng, 23, 40, n_classes, dtype))


@pytest.mark.parametrize("shape", [(20_011, 50, 3), (3001, 300, 77)], ids=str)
def test_several_blocks_and_threads(shape, rng):
    check_all(*sparse_problem(rng, *shape))


@pytest.mark.parametrize("names", OPTION_SETS)
def test_options(names, rng):
    X, W, b, _ = sparse_problem(rng, 67, 40, 5)
    target, options = target_and_options(names, rng, 67, 5, np.float32)
    check_gradient(X, W, b, target, **options)
    check_gradient(X, W, None, target, reduction="none", **options)
    check_epoch(X, W, b, target, lr=0.05, batch_size=8, **options)


@pytest.mark.parametrize("form", ["csr_matrix", "csc_array", "coo_array", "lil_array", "dok_array", "bsr_array"])
def test_other_formats(form, rng):
    X, *rest = sparse_problem(rng, 23, 40, 5)
    check_all(getattr(sparse, form)(X), *rest)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, bool])
def test_values_of_another_dtype(dtype, rng):
    X, *rest = sparse_problem(rng, 23, 40, 5)
    check_all(X.astype(dtype), *rest)


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_unsorted_and_repeated_indices_are_read_as_they_are(index_dtype, rng):
    _, W, b, labels = sparse_problem(rng, 23, 6, 5)
    indices, data = rng.integers(6, size=23 * 9).astype(index_dtype), rng.normal(0, 0.5, 23 * 9).astype(np.float32)
    X = sparse.csr_array((data.copy(), indices.copy(), np.arange(0, 24 * 9, 9, index_dtype)), shape=(23, 6))
    assert X.indices.dtype == index_dtype
    check_all(X, W, b, labels)
    assert (X.indices == indices).all()
    assert (X.data == data).all()


@pytest.mark.parametrize("n_rows", [0, 9])
def test_no_entries(n_rows, rng):
    _, W, b, labels = sparse_problem(rng, n_rows, 6, 5)
    check_all(sparse.csr_array((n_rows, 6), dtype=np.float32), W, b, labels)


def test_ignored_rows_add_nothing_whatever_they_hold(rng):
    X, W, b, labels = sparse_problem(rng, 23, 40, 5)
    X.data[X.indptr[3] : X.indptr[4]], labels[3] = np.nan, -100
    check_gradient(X, W, b, labels)
    check_epoch(X, W, b, labels, lr=0.05, batch_size=4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch_size", [1, 5, 400])
@pytest.mark.parametrize("decay", [0, 0.01, 0.95, 1, 1.5], ids="lr*l2={}".format)
def test_lazy_penalty_equals_the_eager_one(decay, batch_size, dtype, rng):
    """A running scale factor underflows, hits 0 or changes sign as lr · l2 nears and passes 1."""
    X, W, b, labels = sparse_problem(rng, 400, 30, 4, dtype)
    check_epoch(X, W, b, labels, lr=0.125, l2=8 * decay, batch_size=batch_size, order=rng.permutation(400))


@pytest.mark.parametrize("nesterov", [False, True])
def test_momentum_moves_the_untouched_weights_too(nesterov, rng):
    X, W, b, labels = sparse_problem(rng, 40, 30, 4)
    velocity = (W / 2, b / 2)
    check_epoch(X, W, b, labels, lr=0.05, l2=0.25, batch_size=3, momentum=0.75, nesterov=nesterov, velocity=velocity)


@pytest.mark.parametrize(
    ("form", "part", "position", "value"),
    [
        ("csr", "indices", -1, 40),
        ("csr", "indices", 0, -1),
        ("csr", "indptr", -1, 10**6),
        ("csr", "indptr", 5, 10**6),
        ("csr", "indptr", 0, -1),
        ("csr", "indptr", 9, 0),
        ("csc", "indices", -1, 23),
        ("coo", "col", -1, 40),
        ("coo", "row", -1, 23),
    ],
)
def test_indices_out_of_range_are_refused_before_w_is_touched(form, part, position, value, rng):
    X, W, b, labels = sparse_problem(rng, 23, 40, 5)
    X, before = X.asformat(form), W.copy()
    getattr(X, part)[position] = value
    for call in [
        lambda: softmaxkit.predict(X, W, b),
        lambda: softmaxkit.linear_cross_entropy_grad(X, W, b, labels),
        lambda: softmaxkit.sgd_epoch(X, W, b, labels, lr=0.1),
    ]:
        with pytest.raises(ValueError, match=r"(?i)ind(ex|ices|ptr)"):
            call()
    assert (before == W).all()


def test_wrong_count_of_features(rng):
    X, W, b, _ = sparse_problem(rng, 23, 40, 5)
    with pytest.raises(ValueError, match=r"X.*40"):
        softmaxkit.predict(X, W[:, :39], b)
