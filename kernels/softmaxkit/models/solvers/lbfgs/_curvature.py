"""Estimates of the Hessian's diagonal blocks, one for each class, whose inverses precondition L-BFGS.

With z the standardised row and a constant 1, class k's block is Σᵢ hᵢₖ zᵢ zᵢᵀ plus the penalty, where
hᵢₖ = wᵢ pᵢₖ (1 − pᵢₖ) / Σ w. Inverting it whitens the columns, as seen by the rows that the class is unsure of.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from .... import one_hot, predict_proba
from ....cpu.runtime._threads import parts_for, run
from ...data._blas import blas_threads_for
from ...data._blocks import Array, DataBlock, add_each
from ...data._column_passes import LEAST_TERM, LONGEST_SCORE_STEP, add_sparse_curvature, draw, gather, to_curvature
from ...data._column_statistics import column_statistics
from ...data._moments import BUFFER_VALUES
from .. import _log_odds
from .._binary import row_for_each_class
from . import _quasi_newton as cpu
from ._objective import Objective

# The probabilities of at most this many scores are held at once.
_SPAN_SCORES = 1 << 20
# A product over fewer rows spends its time adding to the D × D result.
_PRODUCT_ROWS = 1024
# Keeps a class that is sure of every row from taking an unbounded step.
_LEAST_CURVATURE = 1e-14
# How much of its largest possible term is added to a column whose sample that term would outweigh.
_UNSEEN_SHARE = 0.1


class Diagonal(NamedTuple):
    """Centres and scales each column, for each class."""

    means: Array
    inverses: Array

    def __call__(self, gradient: Array) -> Array:
        out = np.empty_like(gradient)
        cpu.solve_diagonal(out.dtype).entry(self.means, self.inverses, gradient, out)
        return out


class Whitening(NamedTuple):
    """Class k's inverse block is factors[k] · inverses[group[k]]."""

    inverses: Array
    group: Array
    factors: Array
    #: The largest variance inflation factor: how nearly a column is a combination of the others.
    inflation: float

    def __call__(self, gradient: Array) -> Array:
        out = np.empty_like(gradient)
        parts = parts_for(out.nbytes * out.shape[1] / 16, out.shape[1] // 16)
        run(cpu.multiply_blocks(out.dtype).entry, parts, self.inverses, self.group, gradient, out)
        out *= self.factors
        return out


class _Model(NamedTuple):
    """What a block needs to work out its rows' curvature."""

    W: Array
    b: Array
    total_weight: float
    centre: Array
    inverse_scale: Array
    label_smoothing: float


def _model(objective: Objective, theta: Array) -> _Model:
    columns = objective.centre, objective.inverse_scale
    return _Model(*objective.weights(theta), objective.moments.weight, *columns, objective.label_smoothing)


def _row_curvatures(rows: DataBlock, model: _Model) -> Iterator[tuple[slice, Array, Array]]:
    """Each span of rows, with its h and the sum of h for each class."""
    if len(model.W) == 1:
        h = _log_odds_curvature(rows, model)[:, None]
        yield from ((span, h[span].astype(model.W.dtype), h[span].sum(0)) for span in rows.spans(_SPAN_SCORES))
        return
    weight = rows.weights() / model.total_weight
    for span in rows.spans(_SPAN_SCORES // len(model.W)):
        h = predict_proba(rows.features(span), model.W, model.b)
        target = rows.target[span]
        t = one_hot(target, h.shape[1], dtype=h.dtype) if target.ndim == 1 else target.astype(h.dtype)
        yield span, h, to_curvature(h, t, model.label_smoothing, weight[span])


def _log_odds_curvature(rows: DataBlock, model: _Model) -> Array:
    scores = _log_odds.scores(rows.X, model.W[0].astype(np.float64), float(model.b[0]))
    _, (slope, h) = _log_odds.loss_and_derivatives(rows, scores, 1 / model.total_weight, model.label_smoothing)
    np.maximum(h, abs(slope) / LONGEST_SCORE_STEP, out=h)
    h[h < LEAST_TERM] = 0
    return h


def _prior_curvature(theta: Array) -> Array:
    scores = row_for_each_class(theta[:, -1])
    p = np.exp(scores - scores.max(), dtype=np.float64)
    p /= p.sum()
    return np.maximum(p * (1 - p), _LEAST_CURVATURE)[-len(theta) :]


def diagonal(objective: Objective, theta: Array, at_start: bool) -> Diagonal:
    """At the start every row has the same probabilities, so the columns' variances are all that is needed."""
    dtype, scale = objective.dtype, objective.inverse_scale
    means, curvature = np.zeros_like(theta), np.empty_like(theta)
    if at_start:
        mass = _prior_curvature(theta).astype(dtype)[:, None]
        curvature[:, :-1] = mass * (objective.mean_square * scale**2).astype(dtype)
    else:
        mass, first, second = objective.data.reduce(_block_diagonal, add_each, _model(objective, theta))
        mass = np.maximum(mass, _LEAST_CURVATURE).astype(dtype)[:, None]
        if objective.fit_intercept:
            means[:, :-1] = first / mass
        # The floor is the rounding error of the subtraction, which sparse rows meet with their offsets intact.
        floor = 8 * np.finfo(dtype).eps * (1 + (objective.centre * scale) ** 2 * objective.moments.is_sparse)
        curvature[:, :-1] = np.maximum(second - first * means[:, :-1], mass * floor.astype(dtype))
    curvature[:, -1:] = mass
    curvature += np.where(objective.live, objective.penalty, np.inf).astype(dtype)
    return Diagonal(means, np.reciprocal(curvature, out=curvature))


def _block_diagonal(rows: DataBlock, model: _Model) -> tuple[Array, Array, Array]:
    """Σ h, Σ h z and Σ h z² for each class and column."""
    (n_classes, n_features), dtype = model.W.shape, model.W.dtype
    if n_classes == 1:
        h = _log_odds_curvature(rows, model)
        mass, (mean, scatter, _, _) = h.sum(keepdims=True), column_statistics(rows.X, h)
        z = (mean[None] - model.centre) * model.inverse_scale
        return mass, mass * z, scatter * model.inverse_scale * model.inverse_scale + mass * z * z
    mass, sums = np.zeros(n_classes), np.zeros((n_features, 2, n_classes), dtype)
    for span, h, span_mass in _row_curvatures(rows, model):
        mass += span_mass
        if rows.is_sparse:
            add_sparse_curvature(rows.X, span.start, h, sums)
            continue
        with blas_threads_for():
            # A row of weight 0 may hold values whose squares overflow.
            counted = None if rows.weight is None else np.sign(rows.weight[span])
            for chosen, Z in _standardised(rows.X[span], np.arange(len(h)), counted, model, n_features):
                sums[:, 0] += Z.T @ h[chosen]
                sums[:, 1] += np.square(Z, out=Z).T @ h[chosen]
    first, second = sums.transpose(1, 2, 0).copy()
    if rows.is_sparse:
        scale, shift = model.inverse_scale.astype(dtype), (model.centre * model.inverse_scale).astype(dtype)
        raw_first = first * scale
        first = raw_first - mass.astype(dtype)[:, None] * shift
        second = second * scale * scale - shift * (raw_first + first)
    return mass, first, second


def _standardised(
    X: Array, chosen: Array, factor: Array | None, model: _Model, width: int
) -> Iterator[tuple[slice, Array]]:
    """The chosen rows, a buffer's worth at a time."""
    step = max(BUFFER_VALUES // width, min(_PRODUCT_ROWS, 8 * BUFFER_VALUES // width), 1)
    buffer = np.empty((min(step, len(chosen)), width), model.W.dtype)
    for start in range(0, len(chosen), step):
        span = slice(start, start + step)
        out, row_factor = buffer[: len(chosen[span])], None if factor is None else factor[span]
        yield span, gather(X, chosen[span], model.centre, model.inverse_scale, out, row_factor)


def whitening(
    objective: Objective, theta: Array, at_start: bool, n_matrices: int, fraction: float, per_class: bool
) -> Whitening:
    """Estimate the blocks from about `fraction` of the rows each: one for each class, or one that the classes share.

    A shared block is scaled to each class's total curvature, and inverted for up to `n_matrices` sizes of that.
    """
    n_classes, width = theta.shape
    model = _model(objective, theta)
    mass, blocks, missed = objective.data.reduce(_block_scatter, add_each, model, fraction, per_class, at_start)
    mass = _prior_curvature(theta) if at_start else np.maximum(mass, _LEAST_CURVATURE)
    if per_class:
        group, group_mass = np.arange(n_classes), mass
    else:
        sizes = np.minimum(np.log2(mass.max() / mass) // 2, n_matrices - 1)
        group = np.unique(sizes, return_inverse=True)[1].astype(np.int64)
        group_mass = np.bincount(group, mass) / np.bincount(group)
        scale = group_mass / max(blocks[0, -1, -1], _LEAST_CURVATURE)
        blocks, missed = blocks * scale.astype(blocks.dtype)[:, None, None], missed * scale

    diagonals = blocks.reshape(len(blocks), -1)[:, :: width + 1]
    usual = group_mass[:, None] * np.append(objective.mean_square * objective.inverse_scale**2, 1)
    if fraction < 1:
        # A sample can miss every large value of a rare column, and would then allow a huge step along it.
        moments = objective.moments
        reach = np.maximum(moments.high - objective.centre, objective.centre - moments.low) * objective.inverse_scale
        unseen = missed[:, None] / len(objective.data.block_rows) * np.append(reach, 1) ** 2
        diagonals += np.where(unseen > diagonals, np.minimum(usual, _UNSEEN_SHARE * unseen), 0)
    diagonals[:] = np.maximum(diagonals, 1e-8 * usual) + objective.penalty
    with blas_threads_for(width**3):
        inflation = max(_invert(block, objective.live) for block in blocks)
    factors = np.clip(group_mass[group] / mass, 0.25, 4).astype(blocks.dtype)[:, None]
    return Whitening(blocks, group, factors, inflation)


def _block_scatter(
    rows: DataBlock, model: _Model, fraction: float, per_class: bool, at_start: bool
) -> tuple[Array, Array, Array]:
    """Σ h for each class; and for each matrix Σ h z zᵀ, and the weight below which rows were sampled."""
    n_classes, width = len(model.W), model.W.shape[1] + 1
    blocks = np.zeros((n_classes if per_class else 1, width, width), model.W.dtype)
    mass, missed = np.zeros(n_classes), np.zeros(len(blocks))
    if at_start:
        share = rows.weights()[:, None] / model.total_weight
        spans = iter([(slice(0, len(share)), share, share.sum(0))])
    else:
        spans = _row_curvatures(rows, model)
    for span, h, span_mass in spans:
        mass += span_mass
        if not per_class and not at_start:
            h, span_mass = np.einsum("ik->i", h)[:, None], span_mass.sum(keepdims=True)
        with blas_threads_for(min(fraction, 1) * len(h) * blocks.size / 2):
            for k, block in enumerate(blocks):
                chosen, roots, threshold = draw(h, k, span_mass[k], fraction)
                missed[k] = max(missed[k], threshold)
                for _, Z in _standardised(rows.X, chosen + span.start, roots, model, width):
                    block += Z.T @ Z
    return mass, blocks, missed


def _invert(block: Array, live: Array) -> float:
    """Invert in place, with zeros for the columns that are not live. Return the largest inflation factor."""
    scale = live / np.sqrt(block.diagonal() + ~live, dtype=block.dtype)
    factorise, invert = get_lapack_funcs(("potrf", "potri"), (block,))
    # Collinear columns make the block singular, and rounding may make it indefinite.
    for jitter in np.finfo(block.dtype).eps * 100.0 ** np.arange(1, 10):
        unit = block * scale * scale[:, None]
        unit.flat[:: len(unit) + 1] = 1 + jitter
        factor, failed = factorise(unit.T, overwrite_a=True)
        if not failed:
            break
    triangle = invert(factor, overwrite_c=True)[0]
    np.add(triangle, triangle.T, out=block)
    block.flat[:: len(block) + 1] = triangle.diagonal()
    block *= scale
    block *= scale[:, None]
    return float(triangle.diagonal().max())
