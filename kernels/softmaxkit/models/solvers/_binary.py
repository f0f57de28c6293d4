"""Two classes have one row of coefficients, and the kernels take a row for each class: they get ∓coef / 2."""

import numpy as np

from ..data._blocks import Array


def row_for_each_class(weights: Array) -> Array:
    return np.concatenate([-weights / 2, weights / 2]) if len(weights) == 1 else weights


def as_published(weights: Array) -> Array:
    return weights[1:] - weights[:1] if len(weights) == 2 else weights


def kernel_penalty(l2: float, n_classes: int) -> float:
    """The squares of the two rows add up to half of coef's."""
    return 2 * l2 if n_classes == 2 else l2
