"""Checks of what users pass to the estimators, and its translation into `DataBlock`."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from ...api import bad_entry, check_sparse_structure
from ._blocks import Array, DataBlock
from ._containers import column_names, in_memory, times_among_numbers, unwrapped, with_hidden_gaps

# Distributions that were rounded to two decimals or to float16 miss 1 by about this much.
_SUM_TOLERANCE = 0.02
# The kernels read these as they are. Anything else is converted to the first.
_READABLE = [np.dtype(code) for code in "dfe?bBhHiIlLqQ"]


def refuse_mask(values: Any, name: str) -> None:
    """NumPy and scikit-learn drop a mask without a word, and then use what lay under it."""
    parts = values if isinstance(values, list | tuple) else [values]
    if any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, parts))) and any(map(np.ma.is_masked, parts)):
        raise ValueError(f"{name} has masked values; impute them, or drop their rows first")


def _complete(values: Any, name: str, first_row: int) -> Any:
    """Values that can be converted to floats without a missing one turning into a number."""
    values = in_memory(values, name)
    refuse_mask(values, name)
    values, missing = with_hidden_gaps(values)
    for row, *others in np.argwhere(missing)[:1]:
        raise bad_entry(name, "NaN", (first_row + row, *others), "impute or drop missing values first")
    return values


def features(X: Any, min_rows: int = 1, first_row: int = 0) -> Any:
    """X as a plain 2-D array or a CSR matrix, in its own dtype. Its values are checked by the first pass over them."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf" and X.dtype.char != "g":
        return X
    X = _complete(X, "X", first_row)
    if sparse.issparse(X) and X.ndim == 2:
        check_sparse_structure(X)
        if X.format == "csr" and X.dtype in _READABLE[:2] and min(X.shape):
            return X
    options = {"ensure_all_finite": False, "ensure_min_samples": min_rows, "input_name": "X"}
    try:
        return check_array(X, accept_sparse="csr", dtype=_READABLE, **options)
    except np.exceptions.DTypePromotionError:
        column, dtype = next((column, dtype) for column, dtype in X.dtypes.items() if dtype.kind in "Mm")
        raise times_among_numbers("X", column, dtype) from None


def refuse_non_finite(X: Any, first_row: int = 0) -> None:
    """Raise for the first NaN or infinity. This is slow, so call it once a result shows that there may be one."""
    step = max(1, 2**20 // X.shape[1]) if isinstance(X, np.ndarray) else X.shape[0]
    for start in range(0, X.shape[0], step):
        block = sparse.coo_array(X[start : start + step].astype(np.float64))
        for entry in np.flatnonzero(~np.isfinite(block.data))[:1]:
            value, position = block.data[entry], (first_row + start + block.row[entry], block.col[entry])
            rule = "features must be finite, so impute or drop missing values first"
            raise bad_entry("X", "NaN" if np.isnan(value) else value, position, rule)


def required(y: Any) -> Any:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None")
    return y


def labels(y: Any, name: str = "y") -> Array:
    if type(y) is not np.ndarray or y.ndim != 1:
        y = _label_array(required(y), name)
    if y.dtype.kind in "biuU" or not len(y):
        return y
    y = y.astype(object) if y.dtype.kind == "T" else y
    kinds = set(map(type, y)) if y.dtype.kind == "O" else set()
    textual = {issubclass(kind, str) for kind in kinds}
    if textual == {True}:
        return y
    _refuse_missing(y, name)
    if textual == {True, False}:
        position = next(i for i, label in enumerate(y) if not isinstance(label, str))
        raise bad_entry(name, y[position], (position,), "labels must not mix strings and numbers")
    if kinds and all(issubclass(kind, Real | np.bool_) for kind in kinds):
        y = np.array(y.tolist())
    check_classification_targets(y)
    return y


def _label_array(y: Any, name: str) -> Array:
    y = in_memory(y, name)
    refuse_mask(y, name)
    # scikit-learn would turn pandas' nullable integers into floats, which merges large ones.
    array = column_or_1d(np.asarray(y) if hasattr(y, "to_numpy") else y, warn=True)
    if array.dtype.kind == "U" and isinstance(y, list | tuple) and (array == "nan").any():
        # NumPy writes a NaN among strings as the word.
        _refuse_missing(np.array(y, object).ravel(), name)
    return array


def _refuse_missing(y: Array, name: str) -> None:
    # None, NaN, NaT and pandas' NA. The last has no truth value, so it is known by its name.
    if y.dtype.kind == "O":
        missing = np.array([label is None or type(label).__name__ == "NAType" or label != label for label in y])
    else:
        missing = y != y
    for position in np.flatnonzero(missing)[:1]:
        raise bad_entry(name, y[position], (position,), "labels must not be missing (None, NaN or NA)")


def class_indices(y: Array, classes: Array) -> Array:
    """The position of each label among `classes`."""
    if y.dtype.kind == classes.dtype.kind != "O":
        order = classes.argsort()
        indices = order.take(classes[order].searchsorted(y), mode="clip")
        known = classes[indices] == y
    else:
        lookup = {label: index for index, label in enumerate(classes.tolist())}
        indices = np.fromiter((lookup.get(label, -1) for label in y.tolist()), np.int64, len(y))
        known = indices >= 0
    if not known.all():
        raise ValueError(f"y holds {y[~known][:1].tolist()[0]!r}, which is not among the classes {classes}")
    return indices


def distinct(y: Array) -> Array:
    """The sorted labels. A set finds few classes among many Python strings sooner than a sort."""
    return np.array(sorted(set(y)), object) if y.dtype.kind == "O" else np.unique(y)


def soft_classes(P: Any, classes: Any) -> tuple[Array, Array]:
    """The sorted classes of soft targets, and the column of P that belongs to each."""
    names, P = column_names(P), unwrapped(P, "P")
    shape = P.shape if hasattr(P, "shape") else np.shape(P)
    if len(shape) != 2:
        raise ValueError(f"P must have shape (n_samples, n_classes), got {shape}")
    names = names or list(range(shape[1]))
    given = labels(np.asarray(names) if classes is None else classes, "classes")
    if given.dtype.kind in "OU" and set(names) == set(given) and names != given.tolist():
        raise ValueError(f"P's columns are {names}, but classes has them in the order {given.tolist()}; leave it out")
    ordered, columns = np.unique(given, return_index=True)
    if not len(given) == len(ordered) == shape[1]:
        raise ValueError(f"classes must name each of P's {shape[1]} columns once, got {given}")
    return ordered, columns


def distributions(P: Any, columns: Array, first_row: int) -> Array:
    P = P.toarray() if sparse.issparse(P) else _complete(P, "P", first_row)
    P = check_array(P, dtype=np.float64, ensure_all_finite=False, input_name="P")
    for row, column in np.argwhere(~(P >= 0))[:1]:
        raise bad_entry("P", P[row, column], (first_row + row, column), "probabilities must be non-negative")
    sums = P.sum(1)
    for row in np.flatnonzero(abs(sums - 1) > _SUM_TOLERANCE)[:1]:
        raise ValueError(f"P[{first_row + row}] sums to {sums[row]:.6g}; each row must be a distribution")
    return np.ascontiguousarray(P[:, columns] / sums[:, None])


def sample_weights(values: Any, n_rows: int, first_row: int) -> Array | None:
    if values is None:
        return None
    values = _complete(values, "sample_weight", first_row)
    if isinstance(values, Real) or getattr(values, "ndim", None) == 0:
        values = np.full(n_rows, values)
    options = {"ensure_2d": False, "allow_nd": True, "ensure_all_finite": False, "ensure_min_samples": 0}
    try:
        weight = check_array(values, dtype=np.float64, order="C", copy=True, input_name="sample_weight", **options)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold one real number for each row: {error}") from error
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}; expected ({n_rows},), one for each row of X")
    for row in np.flatnonzero(~(weight >= 0) | np.isinf(weight))[:1]:
        raise bad_entry("sample_weight", weight[row], (first_row + row,), "weights must be finite and non-negative")
    return weight


def check_lengths(n_rows: int, n_targets: int) -> None:
    if n_rows != n_targets:
        raise ValueError(f"Found inconsistent numbers of samples: X has {n_rows} rows, and the targets {n_targets}")


def make_block(X: Any, y: Any, weight: Any, classes: Array, columns: Array | None, first_row: int = 0) -> DataBlock:
    """A block from checked features, and either checked labels or, given their `columns`, soft targets."""
    target = class_indices(y, classes) if columns is None else distributions(y, columns, first_row)
    check_lengths(X.shape[0], len(target))
    return DataBlock(X, target, sample_weights(weight, len(target), first_row), first_row)
