"""Dask arrays as `Dataset`: each block stays on its worker, and only parameters and sums travel.

A block keeps the graph that made it, so the scheduler rebuilds what a lost worker held.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import dask
import dask.array as da
import numpy as np

from . import _inputs
from ._blocks import Array, DataBlock, Result, is_dask

# Partial results are merged this many at a time, so that no worker collects them all.
_FAN_IN = 8


class _Call:
    """A function with its last arguments bound, which Dask then neither searches for keys nor hashes."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function, self.args, self.__name__ = function, args, function.__name__.strip("_")

    def __call__(self, *blocks: Any) -> Any:
        return self.function(*blocks, *self.args)


def _task(function: Callable[..., Any], *args: Any) -> Any:
    return dask.delayed(_Call(function, *args), pure=False)


def _merge_all(*results_and_merge: Any) -> Any:
    *results, merge = results_and_merge
    return functools.reduce(merge, results)


def _tree(parts: list[Any], merge: Callable[[Any, Any], Any]) -> Any:
    while len(parts) > 1:
        parts = [_task(_merge_all, merge)(*parts[i : i + _FAN_IN]) for i in range(0, len(parts), _FAN_IN)]
    return parts[0].compute(optimize_graph=False)


class DaskDataset:
    def __init__(self, blocks: list[Any], n_features: int, block_rows: list[int]) -> None:
        self.blocks = dask.persist(*blocks)
        self.n_features, self.block_rows = n_features, block_rows

    def map(self, function: Callable[..., DataBlock], *args: Any) -> "DaskDataset":
        return DaskDataset(list(map(_task(function, *args), self.blocks)), self.n_features, self.block_rows)

    def reduce(self, function: Callable[..., Result], merge: Callable[[Result, Result], Result], *args: Any) -> Result:
        return _tree(list(map(_task(function, *args), self.blocks)), merge)

    def fold(self, function: Callable[..., Result], state: Result, visits: Iterable[tuple[int, Any]]) -> Result:
        chain = _task(_identity, state)()
        for block, argument in visits:
            chain = _task(function, argument)(self.blocks[block], chain)
        return chain.compute(optimize_graph=False)


def _identity(value: Result) -> Result:
    return value


def features(X: Any, count_rows: bool = True) -> Any:
    """X as an array whose blocks hold whole rows."""
    X = _array(X, count_rows)
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array for X, got shape {X.shape}")
    if count_rows and not X.size:
        raise ValueError(f"X has shape {X.shape}; training needs at least one row and one feature")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def _array(values: Any, count_rows: bool = True) -> Any:
    array = values.to_dask_array() if hasattr(values, "to_dask_array") else values
    unknown = np.isnan(array.shape if count_rows else array.shape[1:]).any()
    return array.copy().compute_chunk_sizes() if unknown else array


def stand_in(given: Any, X: Any) -> Any:
    """Something with the data's columns and their names, but no rows to compute."""
    return given._meta if hasattr(given, "columns") else X


def _split_like(X: Any, values: Any) -> list[Any]:
    """Targets or weights, local or not, cut at the rows where X is."""
    array: Any = _array(values) if is_dask(values) else np.asarray(values)
    if array.ndim == 0:
        return [array] * X.numblocks[0]
    _inputs.check_lengths(X.shape[0], array.shape[0])
    chunks = (X.chunks[0], *array.shape[1:])
    return list((array.rechunk(chunks) if is_dask(array) else da.from_array(array, chunks)).to_delayed().ravel())


def _block_classes(y: Any) -> Array:
    return _inputs.distinct(_inputs.labels(y))


def _union(first: Array, second: Array) -> Array:
    return _block_classes(np.concatenate([first, second]))


def _make_block(X: Any, y: Any, weight: Any, classes: Array, columns: Array | None, first_row: int) -> DataBlock:
    y = _inputs.labels(y) if columns is None else y
    return _inputs.make_block(_inputs.features(X), y, weight, classes, columns, first_row)


def read(X: Any, y: Any, weight: Any, classes: Array | None, columns: Array | None) -> tuple[DaskDataset, Array]:
    """Check each block where it lies, and keep it there. Return the data and its classes."""
    if y is None:
        _inputs.labels(y)
    sizes = X.chunks[0]
    targets = _split_like(X, y)
    weights = [None] * len(sizes) if weight is None else _split_like(X, weight)
    filled = [i for i, size in enumerate(sizes) if size]
    if classes is None:
        classes = _tree([_task(_block_classes)(targets[i]) for i in filled], _union)
    starts, parts = [0, *itertools.accumulate(sizes)], X.to_delayed().ravel()
    blocks = [_task(_make_block, classes, columns, starts[i])(parts[i], targets[i], weights[i]) for i in filled]
    return DaskDataset(blocks, X.shape[1], [sizes[i] for i in filled]), classes


def _infer_block(X: Any, function: Callable[..., Array], *model: Array) -> Array:
    return function(_inputs.features(X, min_rows=0), *model)


def infer(function: Callable[..., Array], X: Any, W: Array, b: Array, classes: Array) -> Any:
    """The lazy array of `function` on each block."""
    sample = function(np.zeros((1, X.shape[1])), W, b, classes)
    shape = {"drop_axis": 1} if sample.ndim == 1 else {"chunks": (X.chunks[0], sample.shape[1:])}
    return X.map_blocks(_Call(_infer_block, function, W, b, classes), dtype=sample.dtype, meta=sample[:0], **shape)
