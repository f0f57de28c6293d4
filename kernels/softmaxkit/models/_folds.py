"""The folds of a cross-validation as weights on the one X, and the scoring of their held-out rows."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from .. import linear_scores
from ._regression import SoftmaxRegression
from .data._blocks import Array, DataBlock
from .data._used_columns import widened
from .solvers._goal import Fit

# scikit-learn's log loss keeps every probability at least this large.
_LEAST_LOG_PROBABILITY = float(np.log(np.finfo(np.float64).eps))
# Held-out rows of up to this many values are copied and multiplied by NumPy, which is quicker than a pass over X.
_COPIED_VALUES = 1 << 16


class Fold(NamedTuple):
    #: The training weight of every row of X: 0 for one that is held out.
    weight: Array
    held_out: Array


def _hard_labels(rows: DataBlock) -> Array:
    return rows.target if rows.target.ndim == 1 else rows.target.argmax(1)


def splits(cv: Any, rows: DataBlock, classes: Array, groups: Any) -> list[tuple[Array, Array]]:
    """The row numbers to train on and to hold out."""
    y, numbers = classes[_hard_labels(rows)], np.arange(len(rows.target))
    splitter = check_cv(cv, y, classifier=True)
    pairs = [
        (numbers[np.asarray(train)], numbers[np.asarray(test)]) for train, test in splitter.split(rows.X, y, groups)
    ]
    if not pairs:
        raise ValueError("cv gave no folds; a generator of splits can be used only once, so pass a list")
    return pairs


def fold(number: int, train: Array, test: Array, rows: DataBlock, classes: Array) -> Fold:
    weight = rows.weights() * np.bincount(train, minlength=len(rows.target))
    if rows.target.ndim == 1:
        is_learnt = np.bincount(rows.target, weight, len(classes)) > 0
        is_lost = ~is_learnt[rows.target[test]] & (rows.weights()[test] > 0)
        if np.count_nonzero(is_learnt) < 2 or is_lost.all():
            raise ValueError(
                f"Fold {number} trains only on the classes {classes[is_learnt]}, and holds out "
                f"{classes[np.unique(rows.target[test])]}. Shuffle or stratify the folds, or use fewer"
            )
        if is_lost.any():
            # Their loss is infinite whatever C is, and would drown the differences between the candidates.
            warnings.warn(
                f"Fold {number} has no training row of the classes {classes[np.unique(rows.target[test][is_lost])]}, "
                "so their held-out rows are left out of its score",
                stacklevel=7,
            )
            test = test[~is_lost]
    if not (weight.any() and len(test)):
        raise ValueError(f"Fold {number} has no row with a positive weight to train on, or none to hold out")
    return Fold(weight, test)


class Judge(NamedTuple):
    """Scores fits on held-out rows. `rows` has the user's columns and sample weights, without the class weights."""

    scoring: Any
    rows: DataBlock
    classes: Array
    #: The columns that the fits have weights for, and X with only those.
    used: Array | None
    narrow_X: Any

    def for_rows(self, held_out: Array) -> Callable[[Fit], float]:
        weight = None if self.rows.weight is None else self.rows.weight[held_out]
        if weight is not None and not weight.any():
            raise ValueError("Every held-out row of a fold has weight zero, so the fold cannot be scored")
        return (self._by_log_loss if self.scoring == "neg_log_loss" else self._by_scorer)(held_out, weight)

    def _by_log_loss(self, held_out: Array, weight: Array | None) -> Callable[[Fit], float]:
        """scikit-learn's scorer gives the same, but its checks take longer than a small fit, and it needs a copy."""
        X, target = self.narrow_X, self.rows.target[held_out]
        share = np.ones(len(target)) if weight is None else weight / weight.max()
        share /= share.sum()
        copied = X[held_out] if X.size * len(held_out) <= _COPIED_VALUES * X.shape[0] else None

        def score(fit: Fit) -> float:
            scores = linear_scores(X, *fit[:2])[held_out] if copied is None else copied @ fit.coef.T + fit.intercept
            log_p = special.log_softmax(np.c_[0 * scores, scores] if len(fit.coef) == 1 else scores, 1)
            log_p = np.maximum(log_p, _LEAST_LOG_PROBABILITY)
            each = log_p[np.arange(len(target)), target] if target.ndim == 1 else (log_p * target).sum(1)
            return float((share * each)[share > 0].sum())

        return score

    def _by_scorer(self, held_out: Array, weight: Array | None) -> Callable[[Fit], float]:
        model = SoftmaxRegression()
        model.classes_, model.n_features_in_ = self.classes, self.rows.X.shape[1]
        scorer, options = check_scoring(model, self.scoring), {} if weight is None else {"sample_weight": weight}
        X, y = self.rows.X[held_out], self.classes[_hard_labels(self.rows)[held_out]]

        def score(fit: Fit) -> float:
            model.coef_, model.intercept_ = widened(fit.coef, self.used, X.shape[1]), fit.intercept
            return float(scorer(model, X, y, **options))

        return score
