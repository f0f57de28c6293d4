"""The data that the report trains on: scikit-learn's digits, or the user's file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_digits

from .._arrays import Array
from .._errors import UsageError, describe

_DIGITS_ACCURACY = 0.95
_HELD_OUT_EVERY = 5
_SPARSE_KEYS = ("data", "indices", "indptr", "shape")


@dataclass(frozen=True)
class Dataset:
    name: str
    X: Any  # float32, scaled; dense or CSR
    y: Array  # indices into `classes`
    classes: tuple[str, ...]
    held_out: Array  # true for the rows not trained on
    required_accuracy: float | None = None


def load_dataset(path: Path | None) -> Dataset:
    if path is None:
        X, y = load_digits(return_X_y=True)
        return _prepare("scikit-learn's digits", X, y, None, _DIGITS_ACCURACY)
    try:
        return _prepare(path.name, *read_file(path))
    except (ValueError, MemoryError) as error:
        raise UsageError(f"--data {path}: {error}") from error


def read_file(path: Path) -> tuple[Any, Array, Array | None]:
    try:
        archive = np.lib.npyio.NpzFile(path)  # type: ignore[arg-type]  # it takes what ZipFile takes
    except OSError as error:
        raise ValueError(error.strerror or describe(error)) from error
    except Exception as error:
        raise ValueError("not a .npz file, or a truncated one; write it with numpy.savez(file, X=X, y=y)") from error
    with archive:
        is_sparse = "X" not in archive and all(key in archive for key in _SPARSE_KEYS)
        if missing := [key for key in ("X", "y")[is_sparse:] if key not in archive]:
            raise ValueError(f"no array named {' or '.join(missing)}; it holds {archive.files}")
        X = _csr(*(_member(archive, key) for key in _SPARSE_KEYS)) if is_sparse else _member(archive, "X")
        return X, _member(archive, "y"), _member(archive, "held_out") if "held_out" in archive else None


def _member(archive: Any, key: str) -> Array:
    try:
        return np.asarray(archive[key])
    except Exception as error:
        if "allow_pickle" not in str(error):
            raise ValueError(f"cannot read {key}: {describe(error)}") from error
        mend = "y.astype(str)" if key == "y" else "a numeric array"
        raise ValueError(f"{key} holds pickled Python objects, which are unsafe to load; save {mend}") from error


def _csr(data: Array, indices: Array, indptr: Array, shape: Array) -> Any:
    try:
        n_rows, n_features = shape
        X = sparse.csr_array((data, indices, indptr), shape=(n_rows, n_features))
        X.check_format(full_check=True)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{', '.join(_SPARSE_KEYS)} are not a CSR matrix: {error}") from error
    return X


def _prepare(name: str, X: Any, y: Array, held_out: Array | None, required_accuracy: float | None = None) -> Dataset:
    _check_features(X)
    classes, labels = _classes(y, X.shape[0])
    if held_out is None:
        # Every fifth row of each class, in a seeded order.
        shuffled = np.random.default_rng(0).permutation(len(labels))
        held_out = np.zeros(len(labels), bool)
        held_out[shuffled[labels[shuffled].argsort(kind="stable")][_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]] = True
    elif held_out.dtype != bool or held_out.shape != labels.shape or held_out.all() or not held_out.any():
        raise ValueError(f"held_out must be {len(labels)} booleans, some true and some false")
    return Dataset(name, _scaled(X, ~held_out), labels, classes, held_out, required_accuracy)


def _check_features(X: Any) -> None:
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, not {X.dtype}")
    if not X.ndim or X.shape[0] < _HELD_OUT_EVERY or 0 in X.shape:
        raise ValueError(f"X must have at least {_HELD_OUT_EVERY} rows and one feature; its shape is {X.shape}")
    values = X.data if sparse.issparse(X) else X
    if not (finite := np.isfinite(values)).all():
        at = np.unravel_index(finite.argmin(), values.shape)
        where = f"{'data' if sparse.issparse(X) else 'X'}[{', '.join(map(str, at))}]"
        raise ValueError(f"{where} is {values[at]}; X must hold no NaN or infinity")


def _classes(y: Array, rows: int) -> tuple[tuple[str, ...], Array]:
    if y.dtype.kind not in "biufSU":
        raise ValueError(f"y must hold whole numbers or strings, not {y.dtype}")
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and y.size and y.dtype.kind in "biuf" and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.shape != (rows,):
        raise ValueError(
            f"y must hold one label, or one one-hot row, for each of X's {rows} rows; its shape is {y.shape}"
        )
    if y.dtype.kind == "f" and not (whole := np.isfinite(y) & (y == y.round())).all():
        raise ValueError(f"y[{whole.argmin()}] is {y[whole.argmin()]}; labels must be whole numbers or strings")
    values, labels = np.unique(y, return_inverse=True)
    if len(values) < 2:
        raise ValueError("y has only one class, and training needs at least 2")
    if len(values) == rows:
        raise ValueError("every row of y has a class of its own, so nothing can be learnt")
    return tuple(map(_class_name, values.tolist())), labels


def _class_name(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value) if isinstance(value, float | np.floating) else value)


def _scaled(X: Any, training: Array) -> Any:
    """Dense columns get mean 0 and variance 1 over the training rows. A sparse matrix is only divided."""
    X = X.astype(np.float64)
    if sparse.issparse(X):
        return (X / (np.abs(X.data).max(initial=0) or 1)).astype(np.float32)
    X = X.reshape(len(X), -1)
    # First to [-1, 1], so that squares neither overflow nor vanish.
    largest = np.maximum(X.max(0), -X.min(0))
    X /= np.where(largest > 0, largest, 1)
    X -= X.mean(0, where=training[:, None])
    deviation = X.std(0, where=training[:, None])
    X /= np.where(deviation > 1e-12, deviation, 1)
    return X.astype(np.float32, order="C")
