"""Exact weights for a few columns that must tell both −1 from 1 and 500 from 5,000, which no one scale lets SGD do.

With the other columns' scores fixed, what is left is so small that Newton's method, which needs no scale, solves it.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from .... import linear_scores
from ...data._blas import blas_threads_for
from ...data._blocks import Array, DataBlock, Dataset
from ...data._column_passes import dense
from ...data._moments import BUFFER_VALUES
from ...data._outliers import Fences
from .._binary import as_published, kernel_penalty, row_for_each_class

_MOST_UNKNOWNS = 200
# Divided by the number of unknowns, about how many ordinary rows of each class are sampled, and how many far ones.
_SAMPLED_VALUES = 1 << 14
_MOST_STEPS, _MOST_HALVINGS, _LEAST_DECREASE = 100, 40, 1e-8


class Objective(NamedTuple):
    alpha: float
    label_smoothing: float
    fit_intercept: bool


class _Sample(NamedTuple):
    values: Array
    scores: Array
    target: Array
    weight: Array


def solved(data: Dataset, bounds: Fences, coef: Array, intercept: Array, objective: Objective) -> tuple[Array, Array]:
    """The model with the best intercepts and weights of the far columns at true size; as it was if they are many."""
    W, b, columns = row_for_each_class(coef).copy(), row_for_each_class(intercept), bounds.columns
    n_unknowns = len(W) * (len(columns) + 1)
    if n_unknowns > _MOST_UNKNOWNS:
        return coef, intercept
    share = _SAMPLED_VALUES / n_unknowns / sum(data.block_rows)
    parts = data.reduce(_samples, list.__add__, bounds, W, b, share)
    values, scores, target, weight = map(np.concatenate, zip(*parts, strict=True))
    target = target + objective.label_smoothing * (1 / len(W) - target)
    centre = bounds.centre * objective.fit_intercept
    design = np.c_[values - centre, np.full(len(values), float(objective.fit_intercept))]
    penalty = np.append(np.full(len(columns), kernel_penalty(objective.alpha, len(W))), 0)
    with blas_threads_for():
        fixed = scores - design[:, :-1] @ W[:, columns].T
        best = _minimum(_Sample(design, fixed, target, weight / weight.sum()), penalty)
    b = b + best[:, -1] + (W[:, columns] - best[:, :-1]) @ centre
    W[:, columns] = best[:, :-1]
    return as_published(W), as_published(b)


def _samples(rows: DataBlock, bounds: Fences, W: Array, b: Array, share: float) -> list[_Sample]:
    """Of each class's far rows and of its others, up to a `share` of the block, spread from worst to best fitted."""
    samples, all_labels, all_weights = [], rows.labels(), rows.weights()
    for span in rows.spans(8 * BUFFER_VALUES // (len(W) + len(bounds.columns) + rows.X.size // len(all_labels))):
        X, labels, weight = rows.features(span), all_labels[span], all_weights[span]
        values, scores = dense(X[:, bounds.columns]), linear_scores(X, W, b)
        groups = 2 * labels + (abs(values - bounds.centre) > bounds.distance).any(1)
        order = special.log_softmax(scores, 1)[np.arange(len(labels)), labels].argsort()
        order = order[weight[order] > 0]
        for group in np.unique(groups[order]):
            members = order[groups[order] == group]
            stride = int(len(members) / max(share * len(labels), 8)) + 1
            kept = members[stride // 2 :: stride]
            target = rows.target[span][kept]
            target = np.eye(len(W))[target] if target.ndim == 1 else target
            scaled = weight[kept] / weight[kept].sum() * weight[members].sum()
            samples.append(_Sample(values[kept], scores[kept], target, scaled))
    return samples


def _minimum(sample: _Sample, penalty: Array) -> Array:
    """By damped Newton steps from 0. SciPy's trust regions are round, so they would need a scale too."""
    Z, fixed, target, weight = sample
    n_classes = fixed.shape[1]

    def evaluate(V: Array) -> tuple[float, Array]:
        log_p = special.log_softmax(fixed + Z @ V.T, 1)
        return (penalty * V * V).sum() / 2 - weight @ (target * log_p).sum(1), np.exp(log_p)

    V = np.zeros((n_classes, Z.shape[1]))
    loss, P = evaluate(V)
    same_class = np.kron(np.eye(n_classes), np.ones((Z.shape[1],) * 2))
    for _ in range(_MOST_STEPS):
        gradient = (((P - target).T * weight) @ Z + penalty * V).ravel()
        spread = (P[:, :, None] * Z[:, None]).reshape(len(Z), -1)
        weighted = spread.T * weight
        hessian = np.tile(weighted @ Z, n_classes) * same_class - weighted @ spread
        hessian += np.diag(np.tile(penalty, n_classes))
        scale = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
        step = np.linalg.lstsq(hessian / scale / scale[:, None], gradient / scale, rcond=1e-14)[0] / scale
        if gradient @ step < _LEAST_DECREASE:
            break
        for halvings in range(_MOST_HALVINGS):
            trial = V - step.reshape(V.shape) / 2**halvings
            if (found := evaluate(trial))[0] < loss:
                V, (loss, P) = trial, found
                break
        else:
            break
    return V
