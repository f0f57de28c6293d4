"""What scikit-learn's LogisticRegression runs: its own loss and gradient, and its predictions."""

from functools import partial
from typing import Any

import numba
import numpy as np
from sklearn._loss import HalfMultinomialLoss
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model._linear_loss import LinearModelLoss

from ..._arrays import Array, Call
from ..._operations._workloads import Inputs
from ._forms import Forms, is_half


def forms(op: str, inputs: Inputs) -> Forms:
    if inputs.kwargs or is_half(inputs):
        return
    if op == "linear_cross_entropy_grad":
        yield "", _gradient(*inputs.args)
    # With two classes it keeps one row of weights, which is other work.
    elif op in ("predict", "predict_proba") and len(inputs.args[1]) > 2:
        yield "", _fitted(op, *inputs.args)


def _gradient(X: Any, W: Array, b: Array, target: Array) -> Call:
    objective = LinearModelLoss(HalfMultinomialLoss(n_classes=len(W)), fit_intercept=True)
    coefficients, y = np.asfortranarray(np.column_stack([W, b])), target.astype(W.dtype)
    threads = numba.config.NUMBA_NUM_THREADS

    def call() -> tuple[Any, Array, Array]:
        loss, grad = objective.loss_gradient(coefficients, X, y, n_threads=threads)
        return loss, grad[:, :-1], grad[:, -1]

    return call


def _fitted(method: str, X: Any, W: Array, b: Array) -> Call:
    model = LogisticRegression()
    model.coef_, model.intercept_, model.classes_, model.n_features_in_ = W, b, np.arange(len(W)), W.shape[1]
    return partial(getattr(model, method), X)
