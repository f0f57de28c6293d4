"""Plain SGD with `sgd_epoch`, and the very same steps in JAX and torch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from _datasets import Dataset
from _timing import best_time
from scipy import sparse

import softmaxkit

jax.config.update("jax_cpu_enable_async_dispatch", False)

_EPOCHS, _BATCH = 10, 32
_FIRST_RATES = {"fashion": 0.2, "banking77": 40.0}
Plan = list[tuple[float, np.ndarray]]
Training = Callable[[], tuple[Any, Any]]


def measure(data: Dataset, cap: float) -> dict[str, Any] | None:
    if data.name not in _FIRST_RATES:
        return None
    data, rng = data._replace(X=data.X.astype(np.float32)), np.random.default_rng(0)
    # lax.scan needs whole batches. The rate falls linearly.
    n_rows = len(data.y) // _BATCH * _BATCH
    plan = [
        (_FIRST_RATES[data.name] * (1 - i / _EPOCHS), rng.permutation(len(data.y))[:n_rows]) for i in range(_EPOCHS)
    ]
    results: dict[str, Any] = {}
    for name, prepare in {"softmaxkit": _softmaxkit, "jax": _jax, "torch": _torch}.items():
        prepare(data, plan[:1])()
        seconds, (W, b) = best_time(prepare(data, plan), 1.0)
        predicted = softmaxkit.predict(data.X_test, np.asarray(W), np.asarray(b))
        results[name] = {"seconds": seconds, "accuracy": float(np.mean(predicted == data.y_test))}
    fastest_peer = min(results["jax"]["seconds"], results["torch"]["seconds"])
    return {"speed_up": fastest_peer / results["softmaxkit"]["seconds"], "epochs": _EPOCHS, "batch": _BATCH, **results}


def _zeros(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((data.n_classes, data.X.shape[1]), np.float32), np.zeros(data.n_classes, np.float32)


def _softmaxkit(data: Dataset, plan: Plan) -> Training:
    def train() -> tuple[Any, Any]:
        W, b = _zeros(data)
        for lr, order in plan:
            softmaxkit.sgd_epoch(data.X, W, b, data.y, lr=lr, batch_size=_BATCH, order=order, l2=data.l2)
        return W, b

    return train


def _padded(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each sparse row's columns and values, padded to the longest row, since XLA needs fixed shapes."""
    filled = np.arange(np.diff(X.indptr).max()) < np.diff(X.indptr)[:, None]
    columns, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, np.float32)
    columns[filled], values[filled] = X.indices, X.data
    return columns, values


@jax.jit
def _jax_epoch(model: Any, X: Any, y: Any, batches: Any, lr: float, l2: float) -> Any:
    """W has a row for each class if X is dense, and for each feature if it is sparse: the quicker way for each."""

    def step(model: Any, rows: Any) -> Any:
        W, b = model
        x, labels = jax.tree.map(lambda array: array.at[rows].get(mode="promise_in_bounds"), (X, y))
        is_sparse = isinstance(x, tuple)
        scores = (W[x[0]] * x[1][..., None]).sum(1) if is_sparse else x @ W.T
        change = (jax.nn.one_hot(labels, len(b)) - jax.nn.softmax(scores + b)) * (lr / len(rows))
        W = (1 - lr * l2) * W
        W = W.at[x[0]].add(x[1][..., None] * change[:, None]) if is_sparse else W + change.T @ x
        return (W, b + change.sum(0)), None

    return jax.lax.scan(step, model, batches)[0]


def _jax(data: Dataset, plan: Plan) -> Training:
    is_sparse = sparse.issparse(data.X)
    X, y = jax.device_put((_padded(data.X) if is_sparse else data.X, data.y))
    placed = [(lr, jnp.asarray(order.reshape(-1, _BATCH))) for lr, order in plan]

    def train() -> tuple[Any, Any]:
        W, b = _zeros(data)
        model = jnp.asarray(W.T if is_sparse else W), jnp.asarray(b)
        for lr, batches in placed:
            model = _jax_epoch(model, X, y, batches, lr, data.l2)
        return np.asarray(model[0].T if is_sparse else model[0]), model[1]

    return train


def _torch(data: Dataset, plan: Plan) -> Training:
    """The gradient is written out, which is quicker than autograd. Sparse rows are made dense beforehand."""
    X = torch.from_numpy(data.X.toarray() if sparse.issparse(data.X) else data.X)
    targets = torch.eye(data.n_classes)[data.y]

    def train() -> tuple[Any, Any]:
        W, b = map(torch.from_numpy, _zeros(data))
        for lr, order in plan:
            for rows in torch.from_numpy(order).view(-1, _BATCH):
                x = X.index_select(0, rows)
                error = torch.addmm(b, x, W.T).softmax(1).sub_(targets.index_select(0, rows))
                W.addmm_(error.T, x, beta=1 - lr * data.l2, alpha=-lr / _BATCH)
                b.sub_(error.sum(0), alpha=lr / _BATCH)
        return W, b

    return train
