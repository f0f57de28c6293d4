"""What `make history` runs on every commit: a few calls that are quick to compile, and that the oldest commits have."""

import time
import timeit
from contextlib import suppress
from functools import partial

from ._common import Call, Versioned, labels, model, normal, public, sizes

_CALLS = (
    "softmax 32x10",
    "softmax 65536x10",
    "softmax 1024x1000",
    "cross_entropy_grad 1024x1000",
    "sgd_update 10x784",
    "linear_cross_entropy_grad 10000x128x10",
)
_SECONDS = 8


class Core(Versioned):
    """Each call's best time. The calls take turns, since a shared machine can run at half its speed for seconds."""

    params = (_CALLS,)
    param_names = ("call",)
    unit = "seconds"

    def setup_cache(self) -> dict[str, float]:
        calls = {}
        for name in _CALLS:
            with suppress(NotImplementedError):  # this commit lacks it
                calls[name] = _prepared(*name.split())
                calls[name]()
        best, deadline = dict.fromkeys(calls, float("inf")), time.monotonic() + _SECONDS
        while calls and time.monotonic() < deadline:
            for name, call in calls.items():
                best[name] = min(best[name], min(timeit.repeat(call, number=5, repeat=5)) / 5)
        return best

    def track_best_time(self, best: dict[str, float], call: str) -> float:
        return best.get(call, float("nan"))


def _prepared(op: str, shape: str) -> Call:
    if op.startswith("linear"):
        return partial(public(op), *model(shape, "float32"))
    x = normal(sizes(shape), "float32", 3)
    if op == "sgd_update":
        return partial(public(op), x, x.copy(), lr=1e-3)
    return partial(public(op), x) if op == "softmax" else partial(public(op), x, labels(*x.shape))
