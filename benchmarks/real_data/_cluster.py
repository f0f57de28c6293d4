"""What Dask adds to an iteration, on two worker processes of this machine with one thread each."""

from functools import partial
from typing import Any

import dask.array as da
from _datasets import Dataset
from _timing import best_time
from distributed import Client, LocalCluster

from softmaxkit import SoftmaxRegression

_SHORT, _LONG = 4, 16


def measure(data: Dataset, cap: float) -> dict[str, Any] | None:
    if data.name != "fashion":
        return None

    def iteration_seconds(X: Any) -> float:
        def fit(max_iter: int) -> None:
            SoftmaxRegression(max_iter=max_iter).fit(X, data.y)

        fit(1)
        short, long = (best_time(partial(fit, n), 1.5)[0] for n in (_SHORT, _LONG))
        return (long - short) / (_LONG - _SHORT)

    results = {"local": iteration_seconds(data.X)}
    options = {"host": "127.0.0.1", "dashboard_address": None, "env": {"NUMBA_NUM_THREADS": "1"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        for n_blocks in (2, 8, 32):
            blocks = client.scatter([data.X[i : i + 60_000 // n_blocks] for i in range(0, 60_000, 60_000 // n_blocks)])
            X = da.concatenate([da.from_delayed(block, (60_000 // n_blocks, 784), "f4") for block in blocks]).persist()
            results[f"{n_blocks} blocks"] = iteration_seconds(X)
    return {"seconds_per_iteration": results}
