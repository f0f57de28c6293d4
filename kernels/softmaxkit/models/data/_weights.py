"""The rows' weights: their scale, and class weights, which are folded into them as scikit-learn does."""

import math
from typing import Any, NamedTuple

import numpy as np

from ._blocks import Array, DataBlock, Dataset

# Weights are used as they are while the largest lies within this factor of 1.
_PLAIN_RANGE = 1e6


class Weighing(NamedTuple):
    """What is known about the weights of a whole data set."""

    class_totals: Array
    #: The blocks hold the user's weights divided by this power of two, so that no sum or product leaves the range.
    unit: float
    #: The least positive weight in the blocks, and how many rows have one.
    lightest: float
    n_counted: int

    @property
    def total(self) -> float:
        return float(self.class_totals.sum())


def weigh(data: Dataset, classes: Array, class_weight: Any, unit: float | None = None) -> tuple[Dataset, Weighing]:
    """Apply `class_weight`, and bring the weights near 1, or into the `unit` of earlier batches."""
    used = 1.0
    if class_weight == "balanced":
        data, used, _ = _rescaled(data, None)
        data = data.map(_weigh_classes, _balancing_factors(class_totals(data, len(classes))))
    elif class_weight:
        factors = _given_factors(class_weight, classes, class_totals(data, len(classes)) > 0)
        # Rows that will weigh nothing must not set the scale.
        data, used, _ = _rescaled(data if factors.all() else data.map(_weigh_classes, np.sign(factors)), None)
        divisor = _divisor_for(float(factors.max()))
        data, used = data.map(_weigh_classes, factors / divisor), used * divisor
    data, divisor, (lightest, _, n_counted) = _rescaled(data, unit and unit / used)
    return data, Weighing(class_totals(data, len(classes)), used * divisor, lightest / divisor, n_counted)


def _rescaled(data: Dataset, divisor: float | None) -> tuple[Dataset, float, tuple[float, float, int]]:
    extremes = _, heaviest, _ = data.reduce(_block_extremes, _merge_extremes)
    divisor = _divisor_for(heaviest) if divisor is None else divisor
    return data if divisor == 1 else data.map(_divide_weights, divisor), divisor, extremes


def _divisor_for(heaviest: float) -> float:
    is_plain = not heaviest or 1 / _PLAIN_RANGE <= heaviest <= _PLAIN_RANGE
    return 1.0 if is_plain else 2.0 ** (math.frexp(heaviest)[1] - 1)


def _block_extremes(rows: DataBlock) -> tuple[float, float, int]:
    if rows.weight is None:
        return 1.0, 1.0, len(rows.target)
    positive = rows.weight[rows.weight > 0]
    return float(positive.min(initial=np.inf)), float(positive.max(initial=0)), len(positive)


def _merge_extremes(a: tuple[float, float, int], b: tuple[float, float, int]) -> tuple[float, float, int]:
    return min(a[0], b[0]), max(a[1], b[1]), a[2] + b[2]


def _divide_weights(rows: DataBlock, divisor: float) -> DataBlock:
    return rows._replace(weight=rows.weights() / divisor)


def class_totals(data: Dataset, n_classes: int) -> Array:
    """How much each class weighs. A soft target shares its row's weight among the classes."""
    return data.reduce(block_class_totals, np.add, n_classes)


def block_class_totals(rows: DataBlock, n_classes: int) -> Array:
    if rows.target.ndim == 1:
        return np.bincount(rows.target, rows.weight, n_classes).astype(np.float64)
    return np.einsum("i,ik->k", rows.weights(), rows.target)


def _balancing_factors(totals: Array) -> Array:
    present = totals > 0
    return np.divide(totals.sum() / max(present.sum(), 1), totals, out=np.ones_like(totals), where=present)


def _given_factors(class_weight: dict[Any, float], classes: Array, is_present: Array) -> Array:
    """A class with no counted row gets 0, since a weight such as 1 / count is infinite there."""
    names = classes.tolist()
    strangers = [label for label in class_weight if label not in names]
    # A fold of a cross-validation may lack a class, so spare keys are refused only where they look like a slip.
    if strangers and not all(label in class_weight for label in names):
        raise ValueError(f"class_weight names {strangers}, which are not among the classes {classes}")
    factors = np.array([class_weight.get(label, 1.0) for label in names], np.float64)
    if (factors < 0).any() or not np.isfinite(factors[is_present]).all():
        raise ValueError(f"class_weight must be finite and non-negative, got {class_weight}")
    return np.where(is_present, factors, 0)


def _weigh_classes(rows: DataBlock, factors: Array) -> DataBlock:
    """A soft target acts as one row for each class, weighted by its probability."""
    if rows.target.ndim == 1:
        return rows._replace(weight=rows.weights() * factors[rows.target])
    weighted = rows.target * factors
    sums = weighted.sum(1, keepdims=True)
    return rows._replace(
        target=np.divide(weighted, sums, out=weighted, where=sums > 0), weight=rows.weights() * sums[:, 0]
    )


def rows_drawn(data: Dataset, weight_per_draw: float) -> float:
    """How many different rows are drawn, on average, by one draw for each `weight_per_draw` of their total."""
    return data.reduce(_block_rows_drawn, np.add, weight_per_draw)


def _block_rows_drawn(rows: DataBlock, weight_per_draw: float) -> float:
    return float(np.minimum(rows.weights() / weight_per_draw, 1).sum())


def check_two_classes(classes: Array, totals: Array) -> None:
    """One of the two may weigh nothing, as in a bootstrap sample. It is then never predicted."""
    if not totals.any():
        raise ValueError("Every row's weight is zero; training needs a row with a positive weight")
    if len(classes) < 2:
        raise ValueError(f"Training needs at least two classes, but y holds only one class: {classes.tolist()[0]!r}")


def log_prior(totals: Array, label_smoothing: float) -> Array:
    """The intercepts that fit best with no features, summing to zero."""
    prior = (1 - label_smoothing) * totals / totals.sum() + label_smoothing / len(totals)
    logs = np.log(np.where(prior > 0, prior, 1e-12 * prior[prior > 0].min()))
    return logs - logs.mean()
