"""The scores of a cross-validation's fits on their held-out rows."""

import copy
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import special
from sklearn.metrics import get_scorer

from .. import linear_scores
from ._base import SoftmaxClassifier
from ._folds import Fold, hard_labels
from ._regression import SoftmaxRegression
from ._sklearn import told_the_classes
from .data._blocks import Array, DataBlock
from .data._fitted_columns import FittedColumns
from .solvers._goal import Fit

# scikit-learn's log loss keeps every probability at least this large.
_LEAST_LOG_PROBABILITY = float(np.log(np.finfo(np.float64).eps))
# Held-out rows of up to this many values are copied and multiplied by NumPy, which is quicker than a pass over X.
_COPIED_VALUES = 1 << 16
# A score this far behind has a probability of exactly 0.
_HOPELESS_SCORE = 1000

Score = Callable[[Fit], float]


class Judge:
    """`rows` has the user's columns, `fitted_X` the solver's, and `params` are the scorer's, for all the rows.

    A fold on which the score is not defined, as the area under a curve is not for one class, gets NaN.
    """

    def __init__(
        self,
        scoring: Any,
        params: dict[str, Any],
        rows: DataBlock,
        classes: Array,
        columns: FittedColumns,
        fitted_X: Any,
    ) -> None:
        self._scoring, self._params, self._rows, self._classes = scoring, params, rows, classes
        self._columns, self._fitted_X = columns, fitted_X
        #: What the scorer last said when it refused a fold that lacks a class.
        self.refusal: ValueError | None = None

    def for_fold(self, fold: Fold) -> Score:
        weight = self._params.get("sample_weight")
        if weight is not None and not np.asarray(weight)[fold.held_out].any():
            raise ValueError("Every held-out row of a fold has weight zero, so the fold cannot be scored")
        return self._by_log_loss(fold) if self._scoring == "neg_log_loss" else self._by_scorer(fold)

    def _by_log_loss(self, fold: Fold) -> Score:
        """scikit-learn's scorer gives the same, but its checks take longer than a small fit, and it needs a copy."""
        X, held_out = self._fitted_X, fold.held_out
        target, share = self._rows.target[held_out], self._rows.weights()[held_out]
        if target.ndim == 1 and (is_lost := ~fold.is_learnt[target] & (share > 0)).any():
            # Their loss is infinite whatever C is.
            warnings.warn(
                f"Fold {fold.number} has no training row of the classes {self._classes[np.unique(target[is_lost])]}, "
                "so their held-out rows are left out of its score",
                stacklevel=7,
            )
            share[is_lost] = 0
        if not share.any():
            return lambda fit: np.nan
        share /= share.max()
        share /= share.sum()
        copied = X[held_out] if X.size * len(held_out) <= _COPIED_VALUES * X.shape[0] else None

        def score(fit: Fit) -> float:
            scores = linear_scores(X, *fit[:2])[held_out] if copied is None else copied @ fit.coef.T + fit.intercept
            log_p = special.log_softmax(np.c_[0 * scores, scores] if len(fit.coef) == 1 else scores, 1)
            log_p = np.maximum(log_p, _LEAST_LOG_PROBABILITY)
            each = log_p[np.arange(len(target)), target] if target.ndim == 1 else (log_p * target).sum(1)
            return float((share * each)[share > 0].sum())

        return score

    def _by_scorer(self, fold: Fold) -> Score:
        rows, classes, held_out = self._rows, self._classes, fold.held_out
        model = SoftmaxRegression()
        model.classes_, model.n_features_in_ = classes, rows.X.shape[1]
        scorer = get_scorer(self._scoring)
        params = {name: _held_out(value, held_out, len(rows.target)) for name, value in self._params.items()}
        X, y = rows.X[held_out], classes[hard_labels(rows)[held_out]]
        lacks_a_class = len(np.unique(y)) < len(classes)
        # A class that was never seen has no optimum. Where the search left it must not tell the candidates apart.
        handicap = _HOPELESS_SCORE * ~fold.is_learnt

        def score(fit: Fit) -> float:
            model.coef_, intercept = self._columns.users_model(*fit[:2])
            model.intercept_ = intercept - (handicap if len(classes) > 2 else np.diff(handicap))
            try:
                return score_knowing_classes(scorer, model, X, y, params)
            except ValueError as error:
                if not lacks_a_class:
                    raise
                self.refusal = error
                return np.nan

        return score


def score_knowing_classes(scorer: Any, model: SoftmaxClassifier, X: Any, y: Array, params: dict[str, Any]) -> float:
    """The score over all the classes or, if that is not defined since y lacks some, over the two or more it has."""

    def score(model: SoftmaxClassifier) -> float:
        return float(told_the_classes(scorer, model.classes_)(model, X, y, **params))

    is_present = np.isin(model.classes_, y)
    if is_present.all() or is_present.sum() < 2:
        return score(model)
    with suppress(ValueError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only one class is present")
        if not np.isnan(value := score(model)):
            return value
    among_present = copy.copy(model)
    among_present.coef_, among_present.intercept_, among_present.classes_ = (
        part[is_present] for part in model._model()
    )
    return score(among_present)


def _held_out(value: Any, held_out: Array, n_rows: int) -> Any:
    """A scorer's parameter is cut to the fold if it has a value for each row."""
    return np.asarray(value)[held_out] if np.shape(value)[:1] == (n_rows,) else value
