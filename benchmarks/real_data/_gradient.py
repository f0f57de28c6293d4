"""One loss and gradient against scikit-learn's own, and the time SciPy's L-BFGS-B would add to each."""

import os
import time
from functools import partial
from typing import Any

import numpy as np
from _datasets import Dataset
from _timing import best_time, peer_time
from scipy.optimize import minimize
from sklearn._loss import HalfMultinomialLoss
from sklearn.linear_model._linear_loss import LinearModelLoss
from threadpoolctl import threadpool_limits

import softmaxkit


def measure(data: Dataset, cap: float) -> dict[str, Any] | None:
    if data.name not in ("fashion", "banking77"):
        return None
    results: dict[str, Any] = {"scipy_seconds_per_iteration": _scipy_overhead(data)}
    peer = LinearModelLoss(HalfMultinomialLoss(n_classes=data.n_classes), fit_intercept=True)
    for dtype in ("float64", "float32"):
        X = data.X.astype(dtype)
        coef = np.random.default_rng(0).normal(0, 0.1, (X.shape[1] + 1, data.n_classes)).astype(dtype).T
        W, b = coef[:, :-1].copy(), coef[:, -1].copy()
        ours = partial(softmaxkit.linear_cross_entropy_grad, X, W, b, data.y, l2=data.l2)
        theirs = partial(peer.loss_gradient, coef, X, data.y.astype(dtype), l2_reg_strength=data.l2)
        np.testing.assert_allclose(np.c_[ours().dW, ours().db], theirs()[1], atol=2e-5)
        seconds = best_time(ours)[0]
        peer_seconds = min(peer_time(partial(theirs, n_threads=n), 0.2)[0] for n in (1, os.cpu_count()))
        results[dtype] = {"speed_up": peer_seconds / seconds, "softmaxkit": seconds, "scikit-learn": peer_seconds}
    return results


def _scipy_overhead(data: Dataset) -> float:
    """The median time between gradients, on a quadratic with as many parameters as the model."""
    curvature = np.geomspace(1e-3, 1, data.n_classes * (data.X.shape[1] + 1))
    marks = []

    def quadratic(x: np.ndarray) -> tuple[float, np.ndarray]:
        marks.append(time.perf_counter())
        gradient = curvature * x
        value = np.sum(gradient * x) / 2
        marks.append(time.perf_counter())
        return value, gradient

    with threadpool_limits(1):
        minimize(quadratic, np.ones_like(curvature), jac=True, method="L-BFGS-B", options={"maxiter": 40})
    return float(np.median(np.diff(marks)[1::2]))
