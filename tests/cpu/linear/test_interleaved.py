"""The scores of a few dozen classes, at every tail of the rows, the features and the classes."""

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.rows import DTYPES


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_tail(rng, dtype):
    shapes = [(33, 35, k) for k in range(10, 51)] + [(n, 40, 26) for n in range(31, 37)]
    for n, d, k in shapes + [(40, d, 17) for d in (*range(31, 37), *range(127, 131), *range(255, 261), 777)]:
        X, W, b = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(n, d), (k, d), k])
        X[3, -1], W[:, -1] = np.inf, 2
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(softmaxkit.linear_scores(X, W, b), (X[:, None] * W).sum(-1) + b)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("d", "k"), [(70, 6), (1030, 7), (2100, 13), (300, 97), (1100, 128), (40, 129)])
def test_later_blocks_reuse_the_packed_weights(rng, dtype, d, k):
    X, W, b = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(1203, d), (k, d), k])
    for weights in (W, -W):
        np.testing.assert_array_equal(softmaxkit.linear_scores(X, weights, b), X @ weights.T + b)


@pytest.mark.parametrize("batch_size", [40, 600])
def test_each_step_packs_the_new_weights(rng, batch_size):
    X, labels, W = rng.normal(size=(1800, 70)), rng.integers(13, size=1800), np.zeros((13, 70))
    exact = W.copy()
    reference.sgd_epoch(X, exact, None, labels, lr=1.0, batch_size=batch_size)
    softmaxkit.sgd_epoch(X, W, None, labels, lr=1.0, batch_size=batch_size)
    np.testing.assert_allclose(W, exact, atol=1e-12)
