"""Calls large enough to take threads under any layer, for processes and threads to repeat."""

import numpy as np

import softmaxkit


def work(seed=0):
    """Raise unless the results are right."""
    rng = np.random.default_rng(seed)
    rows, labels = rng.normal(size=(8, 500)).astype(np.float32), rng.integers(10, size=8)
    W = rng.normal(0, 0.05, (10, 500)).astype(np.float32)
    X = np.tile(rows, (1500, 1))

    e = np.exp(rows.astype(np.float64))
    first_columns = (e / e.sum(1, keepdims=True))[:, :3]
    np.testing.assert_allclose(softmaxkit.softmax(X)[:, :3], np.tile(first_columns, (1500, 1)), 1e-6)
    e = np.exp(rows.astype(np.float64) @ W.T)
    dW = (e / e.sum(1, keepdims=True) - np.eye(10)[labels]).T @ rows / 8
    np.testing.assert_allclose(
        softmaxkit.linear_cross_entropy_grad(X, W, None, np.tile(labels, 1500)).dW, dW, atol=1e-4
    )
    return seed
