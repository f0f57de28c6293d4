"""Class weights, folded into the rows' own weights as scikit-learn does."""

from typing import Any

import numpy as np

from ._blocks import Array, DataBlock, Dataset


def class_totals(data: Dataset, n_classes: int) -> Array:
    """How much each class weighs. A soft target shares its row's weight among the classes."""
    return data.reduce(block_class_totals, np.add, n_classes)


def block_class_totals(rows: DataBlock, n_classes: int) -> Array:
    if rows.target.ndim == 1:
        return np.bincount(rows.target, rows.weight, n_classes).astype(np.float64)
    return np.einsum("i,ik->k", rows.weights(), rows.target)


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    if class_weight == "balanced":
        present = totals > 0
        return np.divide(totals.sum() / max(present.sum(), 1), totals, out=np.ones_like(totals), where=present)
    names = classes.tolist()
    strangers = [label for label in class_weight if label not in names]
    # A fold of a cross-validation may lack a class, so spare keys are refused only where they look like a slip.
    if strangers and not all(label in class_weight for label in names):
        raise ValueError(f"class_weight names {strangers}, which are not among the classes {classes}")
    factors = np.array([class_weight.get(label, 1.0) for label in names], np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and non-negative, got {class_weight}")
    return factors


def weigh_classes(rows: DataBlock, factors: Array) -> DataBlock:
    """A soft target acts as one row for each class, weighted by its probability."""
    if rows.target.ndim == 1:
        return rows._replace(weight=rows.weights() * factors[rows.target])
    weighted = rows.target * factors
    sums = weighted.sum(1, keepdims=True)
    return rows._replace(
        target=np.divide(weighted, sums, out=weighted, where=sums > 0), weight=rows.weights() * sums[:, 0]
    )


def check_two_classes(classes: Array, totals: Array) -> None:
    if not totals.any():
        raise ValueError("Every row's weight is zero; at least two classes need a positive weight")
    if np.count_nonzero(totals) < 2:
        (label,) = classes[totals > 0].tolist()
        raise ValueError(f"Training needs at least two classes, but the rows that count hold only one class: {label!r}")


def log_prior(totals: Array, label_smoothing: float) -> Array:
    """The intercepts that fit best with no features, summing to zero."""
    prior = (1 - label_smoothing) * totals / totals.sum() + label_smoothing / len(totals)
    logs = np.log(np.maximum(prior, 1e-12))
    return logs - logs.mean()
