"""Objective against time for scikit-learn's solvers, from ever longer fits with a tight tolerance."""

from functools import partial
from typing import Any

from _datasets import Dataset
from _timing import best_time, objective, peer_time
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

# Each step of newton-cholesky builds and factorises a square matrix with a row for every parameter.
_CHOLESKY_PARAMETERS = 2000


def measure(data: Dataset, cap: float) -> dict[str, Any]:
    solvers = ["lbfgs", "saga", "newton-cg"]
    if data.n_classes * data.X.shape[1] <= _CHOLESKY_PARAMETERS:
        solvers.append("newton-cholesky")
    # Tables are solved, or not, within a fraction of the time that the large data sets need.
    curves = {solver: _curve(data, solver, cap if len(data.y) > 5000 else cap / 20) for solver in solvers}
    return {"last": {solver: curve[-1] for solver, curve in curves.items()}, "curves": curves}


def _curve(data: Dataset, solver: str, cap: float) -> list[tuple[float, float]]:
    def fit(max_iter: int) -> LogisticRegression:
        model = LogisticRegression(C=data.C, solver=solver, max_iter=max_iter, tol=1e-8, random_state=0)
        return model.fit(data.X, data.y)

    seconds, model, threads = peer_time(partial(fit, 1), 0.02)
    curve, max_iter = [(seconds, objective(model, data))], 1
    growth = 1.5 if solver.startswith("newton") else 3
    with threadpool_limits(threads):
        while 3 * seconds < cap and model.n_iter_.max() >= max_iter:
            max_iter = round(max_iter * growth)
            seconds, model = best_time(partial(fit, max_iter), 0.02)
            curve.append((seconds, objective(model, data)))
    return curve
