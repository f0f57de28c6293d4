"""Training data as blocks of rows. Solvers see only `Dataset`, so they run alike in one process and on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

Array = np.ndarray
Result = TypeVar("Result")


class DataBlock(NamedTuple):
    """A block: X dense or CSR, class indices or distributions, and float64 weights (None when all are 1)."""

    X: Any
    target: Array
    weight: Array | None
    #: Where the block starts in the whole data, for messages and random seeds.
    first_row: int = 0

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.X, np.ndarray)

    def weights(self) -> Array:
        return np.ones(len(self.target)) if self.weight is None else self.weight

    def labels(self) -> Array:
        """Each row's class, or of a distribution the likeliest."""
        return self.target if self.target.ndim == 1 else self.target.argmax(1)

    def total_weight(self) -> float:
        return self.target.shape[0] if self.weight is None else float(self.weight.sum())

    def spans(self, n_rows: int) -> Iterator[slice]:
        """Consecutive ranges of at most `n_rows` rows, of about equal length."""
        count = -(-len(self.target) // max(n_rows, 1))
        return (slice(len(self.target) * i // count, len(self.target) * (i + 1) // count) for i in range(count))

    def features(self, span: slice) -> Any:
        """X[span], without SciPy's copy when that is all of it."""
        return self.X if span == slice(0, len(self.target)) else self.X[span]


class Dataset(Protocol):
    """Functions go to the blocks, and only their results come back."""

    n_features: int
    block_rows: list[int]

    def map(self, function: Callable[..., DataBlock], *args: Any) -> "Dataset":
        """The data made of `function(rows, *args)` for each block."""

    def reduce(self, function: Callable[..., Result], merge: Callable[[Result, Result], Result], *args: Any) -> Result:
        """`function(rows, *args)` of every block, merged in order."""

    def fold(self, function: Callable[..., Result], state: Result, visits: Iterable[tuple[int, Any]]) -> Result:
        """`state = function(rows, state, argument)` for each (block number, argument) in turn."""


class LocalDataset:
    """One block, in this process."""

    def __init__(self, rows: DataBlock) -> None:
        self.rows = rows
        self.n_features = rows.X.shape[1]
        self.block_rows = [rows.X.shape[0]]

    def map(self, function: Callable[..., DataBlock], *args: Any) -> "LocalDataset":
        return LocalDataset(function(self.rows, *args))

    def reduce(self, function: Callable[..., Result], merge: Callable[[Result, Result], Result], *args: Any) -> Result:
        return function(self.rows, *args)

    def fold(self, function: Callable[..., Result], state: Result, visits: Iterable[tuple[int, Any]]) -> Result:
        for _, argument in visits:
            state = function(self.rows, state, argument)
        return state


def add_each(first: tuple[Any, ...], second: tuple[Any, ...]) -> Any:
    return tuple(a + b for a, b in zip(first, second, strict=True))


def is_dask(value: Any) -> bool:
    return type(value) is not np.ndarray and type(value).__module__.startswith("dask")
