"""The folds of a cross-validation, as weights on the one X."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from .data._blocks import Array, DataBlock
from .data._weights import block_class_totals


class Fold(NamedTuple):
    number: int
    train: Array
    held_out: Array
    #: Whether each class has a training row of positive weight.
    is_learnt: Array

    def weight(self, rows: DataBlock) -> Array:
        """The training weight of every row of X: 0 for one that is held out."""
        return _training_weight(rows, self.train)


def hard_labels(rows: DataBlock) -> Array:
    return rows.target if rows.target.ndim == 1 else rows.target.argmax(1)


def folds(cv: Any, rows: DataBlock, classes: Array, split_params: dict[str, Any]) -> list[Fold]:
    y, numbers = classes[hard_labels(rows)], np.arange(len(rows.target))
    found = []
    for number, split in enumerate(check_cv(cv, y, classifier=True).split(rows.X, y, **split_params)):
        train, held_out = (numbers[np.asarray(part)] for part in split)
        is_learnt = block_class_totals(rows._replace(weight=_training_weight(rows, train)), len(classes)) > 0
        if not (is_learnt.any() and len(held_out)):
            raise ValueError(f"Fold {number} has no row with a positive weight to train on, or none to hold out")
        found.append(Fold(number, train, held_out, is_learnt))
    if not found:
        raise ValueError("cv gave no folds; a generator of splits can be used only once, so pass a list")
    labels = hard_labels(rows)
    if not any(fold.is_learnt.sum() > 1 and fold.is_learnt[labels[fold.held_out]].any() for fold in found):
        raise ValueError(
            f"Fold 0 trains only on the classes {classes[found[0].is_learnt]}, and holds out "
            f"{np.unique(y[found[0].held_out])}, and no other fold does better. Shuffle or stratify the folds"
        )
    return found


def _training_weight(rows: DataBlock, train: Array) -> Array:
    return rows.weights() * np.bincount(train, minlength=len(rows.target))
