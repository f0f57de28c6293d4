"""`SoftmaxRegression` against scikit-learn's default fit. Every time is that of a whole `fit`, set-up included."""

from typing import Any

from _datasets import Dataset
from _timing import best_time, objective, peer_time
from sklearn.linear_model import LogisticRegression

from softmaxkit import SoftmaxRegression
from softmaxkit_reports._profile._timing import extra_bytes


def measure(data: Dataset, cap: float) -> dict[str, Any]:
    def fit(**options: Any) -> SoftmaxRegression:
        return SoftmaxRegression(C=data.C, **options).fit(data.X, data.y)

    def point(n_iter: int, seconds: float) -> tuple[float, float]:
        elapsed, model = best_time(lambda: fit(max_iter=n_iter), seconds)
        return elapsed, objective(model, data)

    optimum = objective(fit(tol=1e-12), data)
    default_seconds, default = best_time(fit)
    peer_seconds, peer, threads = peer_time(lambda: LogisticRegression(C=data.C).fit(data.X, data.y))
    goal = objective(peer, data)
    n_iter = next(n for n in range(1, 1000) if objective(fit(max_iter=n), data) <= goal)
    reached = point(n_iter, 1.0)
    curve = [point(n, 0.05) for n in (1, 2, 4, 8, 12, 16, 24, 32, 48) if n < default.n_iter_ and n != n_iter]
    return {
        "speed_up": peer_seconds / reached[0],
        "seconds_to_peers_objective": reached[0],
        "iterations_to_peers_objective": n_iter,
        "best_objective": optimum,
        "softmaxkit": _summary(default, default_seconds, data) | {"extra_bytes": extra_bytes(fit)},
        "scikit-learn": _summary(peer, peer_seconds, data) | {"thread_limit": threads},
        "curves": {"softmaxkit": sorted([*curve, reached, (default_seconds, objective(default, data))])},
    }


def _summary(model: Any, seconds: float, data: Dataset) -> dict[str, Any]:
    return {
        "seconds": seconds,
        "objective": objective(model, data),
        "iterations": int(max(model.n_iter_) if isinstance(model, LogisticRegression) else model.n_iter_),
        "accuracy": model.score(data.X_test, data.y_test),
    }
