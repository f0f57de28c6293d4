"""Repeatable bits, bounded extra memory, and 64-bit offsets."""

import tracemalloc

import numba
import numpy as np
import pytest
from scipy import sparse

import softmaxkit
from support.accuracy import assert_ulp
from support.linear import linear_problem

pytestmark = pytest.mark.slow

MB = 2**20


def peak_bytes(call):
    """NumPy and Numba both report their allocations to tracemalloc. The first call is left to compile."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_measure_sees_allocations_in_compiled_code():
    assert peak_bytes(numba.njit(lambda: np.ones(MB).sum())) >= 8 * MB


@pytest.mark.parametrize("shape", [(50_001, 7), (1001, 300), (1, 400_001)])
def test_row_operations_repeat_bit_for_bit(shape, rng):
    x, labels = rng.normal(0, 3, shape), rng.integers(shape[1], size=shape[0])

    def results(x):
        loss, grad = softmaxkit.cross_entropy_grad(x, labels, label_smoothing=0.1)
        parts = [softmaxkit.softmax(x), softmaxkit.logsumexp(x), softmaxkit.cross_entropy(x, labels), loss, grad]
        return b"".join(part.tobytes() for part in parts)

    # Each copy lies at another alignment.
    copies = [np.append(np.zeros(offset), x)[offset:].reshape(shape) for offset in range(4)]
    assert len({results(copy) for copy in copies}) == 1


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(6001, 100, 10), (1501, 64, 200)])
def test_linear_functions_repeat_bit_for_bit(shape, container, rng):
    X, W, b = linear_problem(rng, *shape, np.float64)
    X, labels = container(X), rng.integers(len(W), size=len(X))

    def results():
        trained = W.copy()
        loss = softmaxkit.sgd_epoch(X, trained, b.copy(), labels, lr=0.1, batch_size=1024)
        parts = [*softmaxkit.linear_cross_entropy_grad(X, W, b, labels)[:3], loss, trained]
        return b"".join(part.tobytes() for part in parts)

    assert len({results() for _ in range(4)}) == 1


@pytest.mark.parametrize("shape", [(400_000, 20), (8000, 1000), (2, 4_000_000)])
def test_row_operations_need_no_copy(shape):
    x, labels = np.ones(shape, np.float32), np.zeros(shape[0], int)
    out, soft = np.ones_like(x), np.ones_like(x)
    calls = {
        "softmax": lambda: softmaxkit.softmax(x, out=out),
        "log_softmax in place": lambda: softmaxkit.log_softmax(out, out=out),
        "logsumexp": lambda: softmaxkit.logsumexp(x),
        "cross_entropy": lambda: softmaxkit.cross_entropy(x, labels, label_smoothing=0.1),
        "soft targets": lambda: softmaxkit.cross_entropy_grad(x, soft, out=out),
        "cross_entropy_grad in place": lambda: softmaxkit.cross_entropy_grad(out, labels, out=out),
        "sgd_update": lambda: softmaxkit.sgd_update(out, x, lr=0.1, l2=0.1, momentum=0.5, velocity=soft),
    }
    for name, call in calls.items():
        assert peak_bytes(call) < x.nbytes / 8, name


FEATURES = {
    "float32": np.asarray,
    "float64": np.float64,
    "uint8": np.uint8,
    "fortran": np.asfortranarray,
    "sparse": sparse.csr_array,
}


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("n_classes", [10, 200])
def test_linear_memory_does_not_grow_with_the_rows(n_classes, features):
    W, b = np.zeros((n_classes, 64), np.float32), np.zeros(n_classes, np.float32)

    def peaks(n_rows):
        X, labels = FEATURES[features](np.ones((n_rows, 64), np.float32)), np.zeros(n_rows, np.int64)
        return np.array(
            [
                peak_bytes(lambda: softmaxkit.linear_cross_entropy_grad(X, W, b, labels)),
                peak_bytes(lambda: softmaxkit.predict(X, W, b)) - labels.nbytes,
                peak_bytes(lambda: softmaxkit.sgd_epoch(X, W, b, labels, lr=0.01, batch_size=n_rows)),
            ]
        )

    small, large = peaks(40_000), peaks(160_000)
    assert (large < 64 * MB).all()
    assert (large - small < MB / 2).all()


@pytest.mark.huge
@pytest.mark.parametrize("shape", [(2**27 + 33, 16), (2**21 + 3, 1024), (2, 2**30 + 33)], ids=str)
def test_more_than_two_to_the_31_elements(shape):
    x, labels = np.zeros(shape, np.float32), np.full(shape[0], shape[1] - 1)
    others = (shape[1] - 1) * np.exp(-30.0)

    def fresh():
        x[...], x[-1, -1] = 0, 30
        return x

    assert_ulp(softmaxkit.logsumexp(fresh())[-1], 30 + np.log1p(others))
    assert_ulp(softmaxkit.cross_entropy(x, labels, reduction="none")[-1], np.log1p(others))
    assert_ulp(softmaxkit.softmax(x, out=x)[-1, -1], 1 / (1 + others))
    assert_ulp(softmaxkit.log_softmax(fresh(), out=x)[-1, -1], -np.log1p(others))
    assert_ulp(
        softmaxkit.cross_entropy_grad(fresh(), labels, out=x, reduction="sum")[1][-1, -1], -others / (1 + others)
    )
    softmaxkit.sgd_update(fresh(), x, lr=0.5)
    assert x[-1, -1] == 15
