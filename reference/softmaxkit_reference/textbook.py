"""Softmax regression as a textbook has it: a few lines for each formula, with no options and no checks.

There are N rows, D features and K classes. X is (N, D), W is (K, D) and b is (K,). The scores Z, the probabilities P
and the targets T are (N, K). docs/model.md derives each formula.
"""

import numpy as np

from ._arrays import Array


def scores(X: Array, W: Array, b: Array) -> Array:
    return X @ W.T + b


def predict(X: Array, W: Array, b: Array) -> Array:
    return scores(X, W, b).argmax(axis=-1)


def softmax(Z: Array) -> Array:
    E = np.exp(Z - Z.max(axis=-1, keepdims=True))
    return E / E.sum(axis=-1, keepdims=True)


def one_hot(labels: Array, n_classes: int) -> Array:
    return np.eye(n_classes)[labels]


def likelihood(P: Array, T: Array) -> float:
    return np.prod(P**T)


def log_softmax(Z: Array) -> Array:
    shifted = Z - Z.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def cross_entropy(Z: Array, T: Array) -> float:
    return -np.sum(T * log_softmax(Z)) / len(Z)


def gradient(X: Array, W: Array, b: Array, T: Array) -> tuple[Array, Array]:
    dZ = (softmax(scores(X, W, b)) - T) / len(X)
    return dZ.T @ X, dZ.sum(axis=0)


def sgd_epoch(X: Array, W: Array, b: Array, T: Array, lr: float) -> None:
    for i in range(len(X)):
        dW, db = gradient(X[i : i + 1], W, b, T[i : i + 1])
        W -= lr * dW
        b -= lr * db
