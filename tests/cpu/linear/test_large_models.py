"""The loss and gradient when the threads divide a model's classes."""

from unittest import mock

import numba
import numpy as np
import pytest
import scipy.sparse

import softmaxkit
import softmaxkit_reference as reference
from softmaxkit.cpu import _tuning
from softmaxkit.cpu.linear import _by_class, _planning
from support.accuracy import assert_same
from support.linear import check_gradient, linear_problem
from support.losses import OPTION_SETS, target_and_options
from support.rows import DTYPES

pytestmark = pytest.mark.slow

PARTS = 3
N_CLASSES = PARTS * _tuning.PART_CLASSES + 13
TALL = 2 * _tuning.MAX_BLOCK_ROWS + 5


@pytest.fixture
def divided(monkeypatch):
    """Divide even a model that is small enough for the long double reference to be quick."""
    numba.get_num_threads()
    monkeypatch.setattr(_planning, "parts_by_class", lambda *_: PARTS)


@pytest.mark.parametrize(
    ("n_classes", "bytes_over_limit", "container", "expected"),
    [
        pytest.param(N_CLASSES, 4 * N_CLASSES, np.asarray, True, id="large"),
        pytest.param(N_CLASSES, 0, np.asarray, False, id="small"),
        pytest.param(_tuning.PART_CLASSES, 4 * N_CLASSES, np.asarray, False, id="few classes"),
        pytest.param(N_CLASSES, 4 * N_CLASSES, scipy.sparse.csr_array, False, id="sparse"),
    ],
)
def test_which_models_are_divided(n_classes, bytes_over_limit, container, expected, rng, monkeypatch):
    numba.get_num_threads()
    monkeypatch.setattr(_planning, "parts_for", lambda *_: PARTS)
    n_features = (_tuning.COPIED_MODEL_BYTES + bytes_over_limit) // (4 * n_classes)
    X, W, b = linear_problem(rng, 12, n_features, n_classes, np.float32)
    with mock.patch.object(_by_class, "loss_and_gradient", wraps=_by_class.loss_and_gradient) as driver:
        softmaxkit.linear_cross_entropy_grad(container(X), W, b, rng.integers(n_classes, size=len(X)))
    assert driver.called == expected


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n_rows", [1, 37])
def test_a_large_model(n_rows, dtype, rng):
    n_classes = 1001
    n_features = _tuning.COPIED_MODEL_BYTES // (n_classes * np.dtype(dtype).itemsize) + 1
    X, W, b = linear_problem(rng, n_rows, n_features, n_classes, dtype)
    labels = rng.integers(n_classes, size=n_rows)
    check_gradient(X, W, b, labels)
    first, second = (softmaxkit.linear_cross_entropy_grad(X, W, b, labels, input_grad=True) for _ in range(2))
    for actual, expected in zip(second, first, strict=True):
        assert_same(actual, expected)


@pytest.mark.usefixtures("divided")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("names", OPTION_SETS)
def test_options_across_blocks(names, dtype, rng):
    X, W, b = linear_problem(rng, TALL, 9, N_CLASSES, dtype)
    target, options = target_and_options(names, rng, len(X), len(W), dtype)
    check_gradient(X, W, None, target, l2=0.25, input_grad=False, **options)
    check_gradient(X, W, b, target, reduction="none", **options)


@pytest.mark.usefixtures("divided")
@pytest.mark.parametrize("shape", [(1, 19), (2, 19), (37, 3), (37, 701)], ids=str)
@pytest.mark.parametrize("stored", [np.float32, np.float16])
def test_every_product(shape, stored, rng):
    X, W, b = linear_problem(rng, *shape, N_CLASSES, np.float32)
    check_gradient(X.astype(stored), W, b, rng.integers(len(W), size=len(X)))


@pytest.mark.usefixtures("divided")
@pytest.mark.parametrize("ignored", [slice(None, -3), slice(3, None), slice(None)], ids=["first", "last", "all"])
def test_whole_blocks_ignored(ignored, rng):
    X, W, b = linear_problem(rng, TALL, 9, N_CLASSES, np.float32)
    labels = rng.integers(len(W), size=len(X))
    X[ignored], labels[ignored] = np.nan, -100
    check_gradient(X, W, b, labels, reduction="sum")


@pytest.mark.parametrize("shape", [(70, 90, 3), (70, 90, 300), (40, 520, 2100)], ids=str)
@pytest.mark.parametrize("ignored", [0, 5])
def test_the_input_gradient_owes_nothing_to_what_its_memory_held(rng, monkeypatch, shape, ignored):
    monkeypatch.setattr("softmaxkit.cpu.launch._linear.empty", lambda shape, dtype: np.full(shape, np.nan, dtype))
    n_rows, n_features, n_classes = shape
    X, W = (np.float32(rng.normal(0, 0.3, (count, n_features))) for count in (n_rows, n_classes))
    labels = np.where(np.arange(n_rows) < ignored, -100, rng.integers(n_classes, size=n_rows))
    exact = reference.linear_cross_entropy_grad(X, W.astype(float), None, labels, input_grad=True).dX
    result = softmaxkit.linear_cross_entropy_grad(X, W, None, labels, input_grad=True)
    np.testing.assert_allclose(result.dX, exact, atol=1e-6)
