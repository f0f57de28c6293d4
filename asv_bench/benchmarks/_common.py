"""Seeded data, and the base of every benchmark that measures one call."""

import hashlib
import inspect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import softmaxkit

DTYPES = ("float32", "float64")

Call = Callable[[], Any]


class Versioned:
    """asv compares results under one version only. Its own hash leaves out the code that makes the data."""

    other_sources: tuple[Path, ...] = ()

    def __init_subclass__(cls) -> None:
        files = Path(__file__), Path(inspect.getfile(cls)), *cls.other_sources
        cls.version = hashlib.sha256("".join(file.read_text("utf-8") for file in files).encode()).hexdigest()


class OneCall(Versioned, ABC):
    """The time and peak memory of the call that `prepare` returns."""

    params: Sequence[Sequence[Any]]
    repeat = (5, 10, 1.0)
    warmup_time = 0.05

    @abstractmethod
    def prepare(self, *params: Any, **named: Any) -> Call: ...

    def compile(self) -> None:
        """For `setup_cache`, which runs in a process of its own. The compiler's memory is then never measured.

        asv shares one `setup_cache` among the classes that inherit it, so each class has to define its own.
        """
        for params in itertools.product(*self.params):
            with suppress(NotImplementedError):  # a skipped benchmark
                self.setup(*params)

    def setup(self, *params: Any) -> None:
        self.call = self.prepare(*params)
        # The first call loads the kernel, and `asv run --quick` has no warm-up.
        self.call()

    def time_call(self, *params: Any) -> None:
        self.call()

    def peakmem_call(self, *params: Any) -> None:
        self.call()


def public(name: str, **options: Any) -> Any:
    """A public name, with these options bound. On a commit that lacks it or them, the benchmark is skipped."""
    try:
        found = getattr(softmaxkit, name)
        inspect.signature(found).bind_partial(**options)
    except (AttributeError, ImportError, TypeError) as error:
        raise NotImplementedError("asv skips a benchmark that raises this") from error
    return partial(found, **options)


def sizes(shape: str) -> tuple[int, ...]:
    return tuple(map(int, shape.split("x")))


def normal(shape: tuple[int, ...], dtype: str, scale: float = 1.0, seed: int = 0) -> np.ndarray:
    # Made in place, so that no temporary sets the peak of memory.
    values = np.random.default_rng(seed).standard_normal(shape, np.dtype(dtype))
    values *= scale
    return values


def labels(rows: int, classes: int) -> np.ndarray:
    return np.random.default_rng(1).integers(classes, size=rows)


def model(shape: str, dtype: str) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    """X, W, b and labels for "NxDxK", or for "NxDxK sparse" with a dozen entries to a row."""
    size, _, is_sparse = shape.partition(" ")
    rows, features, classes = sizes(size)
    if is_sparse:
        from scipy.sparse import csr_array

        entries = 12 * rows
        positions = np.arange(entries) // 12, labels(entries, features)
        X = csr_array((normal((entries,), dtype), positions), shape=(rows, features))
    else:
        X = normal((rows, features), dtype)
    W = normal((classes, features), dtype, features**-0.5, seed=2)
    return X, W, np.zeros(classes, dtype), labels(rows, classes)
