"""Train softmax regression by SGD with the kernels, the reference and the peers, taking the same steps."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

import softmaxkit
import softmaxkit_reference

from .._arrays import Array, arrays
from .._operations._workloads import Inputs
from .._results._records import Point, Run, Training
from ._contenders import Contender, Entry, contenders
from ._data import Dataset
from ._pools import settle, spread_out
from ._timing import host_seconds

_BATCH = 32
# The reference's speed sets how many rows a run can visit.
_ROW_VISITS, _FEWEST_EPOCHS, _MOST_EPOCHS = 300_000, 3, 30
# The reference makes sparse rows dense, so it gets this many batches at a time.
_REFERENCE_BATCHES = 64


def train(data: Dataset, peers: Sequence[str]) -> Training:
    X, y = data.X[~data.held_out], data.y[~data.held_out]
    X_test, y_test = data.X[data.held_out], data.y[data.held_out]
    rows, features = X.shape
    W, b = np.zeros((len(data.classes), features), np.float32), np.zeros(len(data.classes), np.float32)
    options: dict[str, Any] = {"lr": _stable_step(X), "batch_size": _BATCH}
    inputs = Inputs((X, W, b, y), options | {"order": np.random.default_rng(0).permutation(rows)}, updated=(1, 2))
    epochs = int(np.clip(_ROW_VISITS // rows, _FEWEST_EPOCHS, _MOST_EPOCHS))

    library, *others = contenders(Point("sgd_epoch", (rows, features, len(W))), inputs, Entry((), tuple(peers)))
    reference = Contender("reference", "reference", "", inputs.fresh().bind(_reference_epoch))
    runs: dict[str, Run] = {}
    for entrant in (library, reference, *others):
        losses, seconds, (W, b) = _run(entrant, epochs)
        if entrant is library:
            predicted = softmaxkit.predict(X_test, W, b)
            confusion = sorted(Counter(zip(y_test.tolist(), predicted.tolist(), strict=True)).items())
        else:
            predicted = (X_test @ W.T + b).argmax(-1)
        if entrant.name not in runs or seconds < runs[entrant.name].seconds:
            runs[entrant.name] = Run(entrant.name, entrant.role, losses, seconds, float((predicted == y_test).mean()))

    return Training(
        data=data.name,
        train_rows=rows,
        held_out_rows=len(y_test),
        features=features,
        classes=data.classes,
        batch=_BATCH,
        lr=options["lr"],
        required_accuracy=data.required_accuracy,
        runs=tuple(runs.values()),
        confusion=tuple((*cell, count) for cell, count in confusion),
    )


def _run(entrant: Contender, epochs: int) -> tuple[tuple[float, ...], float, list[Array]]:
    """The losses, the median time of an epoch after the first, which may compile, and the final W and b."""
    settle()
    losses: list[float] = []
    seconds, results = [], []
    for _ in range(epochs):
        seconds.append(host_seconds(lambda: results.append(entrant.call())))
        losses.append(float(results[-1][0]))
        spread_out()
    return tuple(losses), statistics.median(seconds[1:]), arrays(results[-1])[1:]


def _reference_epoch(X: Any, W: Array, b: Array, y: Array, *, order: Array, **options: Any) -> float:
    parts = np.split(order, range(_REFERENCE_BATCHES * _BATCH, len(order), _REFERENCE_BATCHES * _BATCH))
    losses = [softmaxkit_reference.sgd_epoch(X[rows], W, b, y[rows], **options) for rows in parts]
    return float(np.average(losses, weights=list(map(len, parts))))


def _stable_step(X: Any) -> float:
    """1 / the loss's curvature on a batch, which is at most half the largest second moment of (x, 1)."""
    direction = np.random.default_rng(0).standard_normal(X.shape[1]).astype(X.dtype)
    for _ in range(10):  # power iteration
        direction = X.T @ (X @ (direction / (np.linalg.norm(direction) or 1))) / X.shape[0]
    largest, trace = np.linalg.norm(direction) + 1, (X * X).sum() / X.shape[0] + 1
    return float(f"{2 / (largest + trace / _BATCH):.2g}")
