"""The scores of a few dozen classes, at every tail of the rows, the features and the classes."""

import numpy as np
import pytest

import softmaxkit
from support.rows import DTYPES


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_tail(rng, dtype):
    shapes = [(33, 35, k) for k in range(10, 51)] + [(n, 40, 26) for n in range(31, 37)]
    for n, d, k in shapes + [(40, d, 17) for d in (*range(31, 37), *range(127, 131), *range(255, 261), 777)]:
        X, W, b = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(n, d), (k, d), k])
        X[3, -1], W[:, -1] = np.inf, 2
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(softmaxkit.linear_scores(X, W, b), (X[:, None] * W).sum(-1) + b)
