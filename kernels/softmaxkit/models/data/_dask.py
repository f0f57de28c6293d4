"""Dask arrays as `Dataset`: each block stays on its worker, and only parameters and sums travel.

A block keeps the graph that made it, so the scheduler rebuilds what a lost worker held.
"""

import copy
import functools
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

import dask
import dask.array as da
import numpy as np

from . import _inputs
from ._blocks import Array, DataBlock, Result, add_each, is_dask

# Partial results are merged this many at a time, so that no worker collects them all.
_FAN_IN = 8
# The tasks of a DataFrame's join or shuffle that give their rows in another order each time they run.
_UNORDERED = re.compile("diskshuffle|hash.?join|shuffle.?p2p|p2p.?shuffle")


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
            chain = _task(_on_a_copy, function, argument)(self.blocks[block], chain)
        return chain.compute(optimize_graph=False)


def _identity(value: Result) -> Result:
    return value


def _on_a_copy(rows: DataBlock, state: Result, function: Callable[..., Result], argument: Any) -> Result:
    """A task may have to run again, and must then find its input as it was, random state included."""
    return function(rows, copy.deepcopy(state), argument)


def together(*given: Any) -> list[Any]:
    """Compute the lazy arguments in one run and keep them, so that a join, shuffle or sample orders them alike."""
    frames = [i for i, value in enumerate(given) if is_dask(value) and not isinstance(value, da.Array)]
    arrays = [i for i, value in enumerate(given) if isinstance(value, da.Array)]
    shuffles = [_unordered_tasks(given[i]) for i in arrays]
    if any(shuffles) and (len(set(filter(None, shuffles))) > 1 or any(_unordered_tasks(given[i]) for i in frames)):
        raise ValueError(
            "X, y and the weights were turned into Dask arrays one by one after a join or shuffle, so their rows would "
            "come in different orders. Pass the DataFrame's columns themselves, or call persist() on it first"
        )
    results = list(given)
    for group in frames, arrays:
        for i, kept in zip(group, dask.persist(*(given[i] for i in group)), strict=True):
            results[i] = kept
    return results


def _unordered_tasks(values: Any) -> frozenset[str]:
    graph = (values if isinstance(values, da.Array) else values.to_dask_array()).__dask_graph__()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in graph}
    return frozenset(filter(_UNORDERED.search, names))


def features(X: Any, count_rows: bool = True) -> Any:
    """X as an array whose blocks hold whole rows."""
    X = _array(X, count_rows)
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array for X, got shape {X.shape}")
    if count_rows and not X.size:
        raise ValueError(f"X has shape {X.shape}; at least one row and one feature are needed")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def _array(values: Any, count_rows: bool = True) -> Any:
    array = values.to_dask_array() if hasattr(values, "to_dask_array") else values
    unknown = np.isnan(array.shape if count_rows else array.shape[1:]).any()
    return array.copy().compute_chunk_sizes() if unknown else array


def _split_like(X: Any, values: Any, name: str) -> list[Any]:
    """Targets or weights, local or not, cut at the rows where X is."""
    if values is None:
        return [None] * X.numblocks[0]
    _inputs.refuse_mask(values, name)
    if isinstance(values, list | tuple) and name == "y":
        # NumPy would write a NaN among strings as the word.
        values = _inputs.labels(values) if np.ndim(values) == 1 else values
    array: Any = _array(values) if is_dask(values) else np.asarray(values)
    if array.ndim == 0:
        return [array] * X.numblocks[0]
    _inputs.check_lengths(X.shape[0], array.shape[0])
    chunks = (X.chunks[0], *array.shape[1:])
    return list((array.rechunk(chunks) if is_dask(array) else da.from_array(array, chunks)).to_delayed().ravel())


def _filled_blocks(X: Any, y: Any, weight: Any) -> list[tuple[Any, Any, Any, int]]:
    """The features, targets, weights and first row of each block that has rows."""
    sizes = X.chunks[0]
    parts = X.to_delayed().ravel(), _split_like(X, y, "y"), _split_like(X, weight, "sample_weight")
    blocks = zip(*parts, [0, *itertools.accumulate(sizes[:-1])], strict=True)
    return [block for block, size in zip(blocks, sizes, strict=True) if size]


def _block_classes(y: Any) -> Array:
    return _inputs.distinct(_inputs.labels(y))


def _union(first: Array, second: Array) -> Array:
    return _block_classes(np.concatenate([first, second]))


def _make_block(X: Any, y: Any, weight: Any, classes: Array, columns: Array | None, first_row: int) -> DataBlock:
    y = _inputs.labels(y) if columns is None else y
    return _inputs.make_block(_inputs.features(X, first_row=first_row), y, weight, classes, columns, first_row)


def read(X: Any, y: Any, weight: Any, classes: Array | None, columns: Array | None) -> tuple[DaskDataset, Array]:
    """Check each block where it lies, and keep it there. Return the data and its classes."""
    parts = _filled_blocks(X, y, weight)
    if classes is None:
        classes = _tree([_task(_block_classes)(part[1]) for part in parts], _union)
    blocks = [_task(_make_block, classes, columns, part[3])(*part[:3]) for part in parts]
    return DaskDataset(blocks, X.shape[1], [size for size in X.chunks[0] if size]), classes


def sum_over_blocks(function: Callable[..., Any], X: Any, y: Any, weight: Any, *args: Any) -> Any:
    """The sums of the tuples `function(X, y, weight, first_row, *args)` of each block."""
    return _tree([_task(function, *args)(*part) for part in _filled_blocks(X, y, weight)], add_each)


def _infer_block(X: Any, function: Callable[..., Array], model: Any) -> Array:
    return function(_inputs.features(X, min_rows=0), model)


def infer(function: Callable[..., Array], X: Any, model: Any) -> Any:
    """The lazy array of `function` on each block."""
    sample = function(np.zeros((1, X.shape[1])), model)
    shape = {"drop_axis": 1} if sample.ndim == 1 else {"chunks": (X.chunks[0], sample.shape[1:])}
    return X.map_blocks(_Call(_infer_block, function, model), dtype=sample.dtype, meta=sample[:0], **shape)
