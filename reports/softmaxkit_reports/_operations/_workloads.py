"""Seeded inputs for timing each operation, and the least work that they need."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._results._records import Point

Array = NDArray[Any]
Call = Callable[[], Any]

LABEL_BYTES = 8
# As in TF-IDF of short texts: a dozen words to a row, drawn by Zipf's law.
SPARSE_ROW_ENTRIES = 12


@dataclass(frozen=True)
class Inputs:
    """The arguments of one call. `updated` lists the positions of those that it changes in place."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    updated: tuple[int, ...] = ()

    def fresh(self) -> "Inputs":
        """The same inputs, with their own copy of every array that a call writes to."""
        args = tuple(np.copy(arg) if i in self.updated else arg for i, arg in enumerate(self.args))
        written = {name: np.copy(self.kwargs[name]) for name in ("out", "velocity") if name in self.kwargs}
        return Inputs(args, self.kwargs | written, self.updated)

    def bind(self, function: Callable[..., Any]) -> Call:
        """A call of a function with softmaxkit's signature. Its result is followed by the updated arguments."""
        call = partial(function, *self.args, **self.kwargs)
        updated = [self.args[i] for i in self.updated]
        return (lambda: (call(), updated)) if updated else call


class Cost(NamedTuple):
    """The bytes that must be read and written, and the floating-point operations of the matrix products."""

    read: int
    written: int
    flops: int = 0
    in_place: int = 0  # the bytes that are both read and written

    @property
    def bytes(self) -> int:
        return self.read + self.written

    @property
    def working_set(self) -> int:
        return self.bytes - self.in_place


def logits(point: Point) -> Inputs:
    x = _logits(point)
    return Inputs((x,), {"out": np.empty_like(x)} if point.variant == "out" else {})


def logits_and_target(point: Point) -> Inputs:
    inputs = logits(point)
    if point.variant == "soft":
        target = np.abs(_normal(point.shape, point.dtype, seed=1))
        target /= target.sum(-1, keepdims=True)
    else:
        target = _labels(point)
    return Inputs((*inputs.args, target), inputs.kwargs)


def labels(point: Point) -> Inputs:
    return Inputs((_labels(point), point.shape[-1]), {"dtype": np.dtype(point.dtype)})


def param_and_grad(point: Point) -> Inputs:
    param, grad = (_normal(point.shape, point.dtype, seed) for seed in (0, 1))
    momentum = {"momentum": 0.9, "velocity": np.zeros_like(param)} if point.variant == "momentum" else {}
    return Inputs((param, grad), {"lr": 0.1, **momentum}, updated=(0,))


def model(point: Point) -> Inputs:
    rows, features, classes = point.shape
    X = _sparse(point) if point.variant == "sparse" else _normal((rows, features), point.dtype, seed=0)
    W = _normal((classes, features), point.dtype, seed=1) / features**0.5
    return Inputs((X, W, _normal((classes,), point.dtype, seed=2)))


def model_and_target(point: Point) -> Inputs:
    return Inputs((*model(point).args, _labels(point)))


def epoch(point: Point) -> Inputs:
    rows, features, _ = point.shape
    # A step this small is stable, so that the contenders' rounding errors do not grow apart.
    lr = 0.5 if point.variant == "sparse" else 0.5 / features
    options = {"lr": lr, "batch_size": point.batch or 1, "order": np.random.default_rng(4).permutation(rows)}
    return Inputs(model_and_target(point).args, options, updated=(1, 2))


def row_cost(point: Point, *, target: bool = False, output: bool = True) -> Cost:
    rows, classes = point.shape
    array = rows * classes * _itemsize(point)
    target_bytes = array if point.variant == "soft" else rows * LABEL_BYTES
    return Cost(array + target * target_bytes, output * array)


def one_hot_cost(point: Point) -> Cost:
    return Cost(point.shape[0] * LABEL_BYTES, row_cost(point).written)


def update_cost(point: Point) -> Cost:
    array = row_cost(point).written
    updated = array * (2 if point.variant == "momentum" else 1)
    return Cost(array + updated, updated, in_place=updated)


def linear_cost(point: Point, *, products: int = 1, output: bool = False) -> Cost:
    """`products` is 1 for the scores alone, and 2 with the gradient."""
    rows, features, classes = point.shape
    size, sparse = _itemsize(point), point.variant == "sparse"
    entries = rows * (SPARSE_ROW_ENTRIES if sparse else features)
    W = classes * features * size
    written = output * rows * classes * size + (products - 1) * W
    return Cost(entries * (size + 4 * sparse) + W, written, 2 * products * entries * classes)


def _itemsize(point: Point) -> int:
    return 2 if point.dtype == "bfloat16" else np.dtype(point.dtype).itemsize


def _normal(shape: tuple[int, ...], dtype: str, seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype, copy=False)


def _labels(point: Point) -> Array:
    return np.random.default_rng(3).integers(point.shape[-1], size=point.shape[0])


def _logits(point: Point) -> Array:
    x = _normal(point.shape, point.dtype, seed=0)
    if point.variant == "spread":
        # Wide enough that many exponentials are subnormal or zero.
        x *= -np.log(np.finfo(x.dtype).tiny) / 3
    else:
        x *= 3
    if point.variant == "masked":
        masked = np.random.default_rng(5).random(point.shape, np.float32) < 0.5
        masked[np.arange(len(x)), _labels(point)] = False
        x[masked] = -np.inf
    return x


def _sparse(point: Point) -> Any:
    from scipy.sparse import csr_array

    rows, features, _ = point.shape
    rng = np.random.default_rng(0)
    frequency = 1 / np.arange(1, features + 1)
    entries = rows * SPARSE_ROW_ENTRIES
    columns = rng.choice(features, entries, p=rng.permutation(frequency / frequency.sum()))
    values = (rng.random(entries) / 2).astype(point.dtype)
    row_of_entry = rng.integers(rows, size=entries)
    return csr_array((values, (row_of_entry.astype(np.int32), columns.astype(np.int32))), shape=(rows, features))
