"""Best-of timings, with scikit-learn at its better thread setting."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from _datasets import Dataset
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from softmaxkit_reports._profile._pools import settle, spread_out


def best_time(call: Callable[[], Any], seconds: float = 0.5) -> tuple[float, Any]:
    """The least time of as many calls as start within `seconds`, and the last result."""
    settle()
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        spread_out()
    return min(times), result


def peer_time(call: Callable[[], Any], seconds: float = 0.5) -> tuple[float, Any, int | None]:
    """The better of one thread and all of them: the time, the result and that limit."""
    runs = []
    for threads in (1, None):
        with threadpool_limits(threads):
            runs.append((*best_time(call, seconds), threads))
    return min(runs, key=lambda run: run[0])


def objective(model: Any, data: Dataset) -> float:
    """Every model is judged by this one formula, in float64."""
    W, b = model.coef_.astype(np.float64), model.intercept_
    scores = np.concatenate([data.X[i : i + 4096] @ W.T + b for i in range(0, len(data.y), 4096)])
    scores = np.c_[0 * scores, scores] if len(W) == 1 else scores
    return float(-log_softmax(scores, 1)[np.arange(len(scores)), data.y].mean() + data.l2 / 2 * np.sum(W**2))
