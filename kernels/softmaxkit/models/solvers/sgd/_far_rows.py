"""Rows with a value far outside the rest of its column: 99999 for "missing", or a rare class such as large payments.

At its true size such a value would set the column's scale, and hide the other rows' differences. So its row is learnt
with the value pulled in to just beyond the others, which bounds the row's influence and keeps its direction. If the
model goes on missing such rows, their sizes matter, and they are learnt as they are.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .... import linear_scores
from ...data._blocks import Array, DataBlock, Dataset, add_each
from ...data._column_passes import dense
from ...data._moments import BUFFER_VALUES, Moments, measure
from ...data._outliers import Fences, find_fences, pulled_in
from .._binary import row_for_each_class
from .._evaluation import mean_loss
from ._epochs import Run
from ._far_columns import Objective, solved
from ._stream import Stream

# A column's reach is the distance of its furthest ordinary value. A value is far at this many reaches, where it would
# make the column too faint for SGD, and is pulled in to this many.
_FAR, _PULLED_IN = 20, 2
# A stream is stricter, since each value that it takes as ordinary extends the reach for the next.
_FAR_IN_STREAM = 5
# The range of this many rows says what a column is like, and a far value stands out among this few.
_TRUSTED_ROWS, _FEWEST_ROWS = 30, 6
# Far values are taken as they are once pulling them in has cost this many rows more than it has saved.
_TOLERATED_MISSES = 5
_WIDENED_VARIANCE = 16
# Up to this share of the rows may be far. More would be the column's ordinary values.
_FAR_SHARE = 0.45


class _Misses(NamedTuple):
    n_far: int
    #: How many more of the other rows would be missed without the far columns.
    n_saved: int
    #: Of all the rows that are missed.
    weight: float


def learn(
    run_on: Callable[[Dataset, Moments], Run],
    data: Dataset,
    batch: Moments,
    bounds: Fences | None,
    objective: Objective | None = None,
) -> Run:
    """`run_on` the data with its far values pulled in to `bounds`, or as it is if the model then misses too many.

    `objective` is for a whole fit only: the optimum of one batch would forget the others.
    """
    if bounds is None:
        run = run_on(data, batch)
        if run.stream.far_columns is None:
            return run
        columns = np.flatnonzero(_suspects(run.stream))
        unbounded = Fences(columns, run.stream.moments.mean[columns], np.full(len(columns), np.inf))
        return _with_misses(run, columns, _count_misses(data, unbounded, run.coef, run.intercept))
    run = run_on(*_within(bounds, data, batch))
    misses = _count_misses(data, bounds, run.coef, run.intercept)
    if not _suspects(run.stream)[bounds.columns].any():
        run = _without_misses(run)
    run = _with_misses(run, bounds.columns, misses)
    if run.stream.n_missed >= _TOLERATED_MISSES:
        true = run_on(data, batch)
        # A whole fit can see what the true sizes gain, with the rows' weights. A stream gains only later.
        if not objective or _count_misses(data, bounds, true.coef, true.intercept).weight < misses.weight:
            return _without_misses(true)
        run = _without_misses(run)
    return _refined(run, misses, data, bounds, objective) if objective else run


def _refined(run: Run, before: _Misses, data: Dataset, bounds: Fences, objective: Objective) -> Run:
    """A whole fit, with the far columns solved exactly if that gains far rows, and loses less of the others."""
    if before.n_far < _TOLERATED_MISSES:
        return run
    coef, intercept = solved(data, bounds, run.coef, run.intercept, objective)
    after = _count_misses(data, bounds, coef, intercept)
    is_better = after.n_far <= before.n_far - _TOLERATED_MISSES and after.weight < before.weight
    # Values that mean "missing" are fitted best by cancelling the column, which must go on serving the other rows.
    still_serves = 2 * after.n_saved >= before.n_saved
    return run._replace(coef=coef, intercept=intercept) if is_better and still_serves else run


def find_bounds(stream: Stream | None, data: Dataset, batch: Moments) -> Fences | None:
    """Where to pull the batch's far values in to, judged by the stream or, while that is short, by the batch itself."""
    if stream is None or stream.n_rows < _TRUSTED_ROWS:
        fences = find_fences(data, batch, _FAR, _FAR_SHARE)
        return fences and fences._replace(distance=fences.distance * (_PULLED_IN / _FAR))
    known = stream.moments
    reach, distance = _reach(known, known.mean), _reach(batch, known.mean)
    columns = np.flatnonzero((distance > _FAR_IN_STREAM * reach) & (known.high > known.low))
    if len(columns):
        # The range of a rare column rests on few values.
        reach = np.maximum(reach, np.median(reach[reach > 0]) if stream.is_thin else 0)
        columns = columns[(distance[columns] > _FAR_IN_STREAM * reach[columns]) & (known.variance[columns] > 0)]
    return Fences(columns, known.mean[columns], _PULLED_IN * reach[columns]) if len(columns) else None


def _reach(moments: Moments, centre: Array) -> Array:
    return np.maximum(moments.high - centre, centre - moments.low)


def _within(bounds: Fences, data: Dataset, batch: Moments) -> tuple[Dataset, Moments]:
    """A copy of the data with its far values pulled in, and its moments."""
    data = data.map(_pulled_in, bounds)
    moments = measure(data, batch.scatter.ndim == 2)._replace(is_float32=batch.is_float32)
    # Were the pulled-in values to widen the range, each would let the next one further out.
    reach = bounds.distance / _PULLED_IN
    for extreme in moments.low, moments.high:
        extreme[bounds.columns] = extreme[bounds.columns].clip(bounds.centre - reach, bounds.centre + reach)
    return data, moments


def _pulled_in(rows: DataBlock, bounds: Fences) -> DataBlock:
    if rows.is_sparse and len(full := bounds.columns[abs(bounds.centre) > bounds.distance]):
        # In these columns 0 is a far value, and can be moved only if it is stored.
        X, n_rows = rows.X.tocoo(), len(rows.target)
        positions = np.r_[X.row, np.repeat(np.arange(n_rows), len(full))], np.r_[X.col, np.tile(full, n_rows)]
        rows = rows._replace(X=sparse.csr_array((np.r_[X.data, np.zeros(n_rows * len(full))], positions), X.shape))
    return pulled_in(rows, bounds, np.promote_types(rows.X.dtype, np.float32))


def _column_numbers(stream: Stream) -> Array:
    return np.arange(len(stream.moments.mean)) if stream.used is None else stream.used


def _suspects(stream: Stream) -> Array:
    """Whether each column is one whose far values have lately cost rows."""
    return np.isin(_column_numbers(stream), [] if stream.far_columns is None else stream.far_columns)


def _without_misses(run: Run) -> Run:
    return run._replace(stream=run.stream._replace(n_missed=0, far_columns=None))


def _with_misses(run: Run, columns: Array, misses: _Misses) -> Run:
    """Add the far rows that the model misses, less the other rows that it gets right only through the far columns.

    The first are what the far values' true sizes could gain, and the second what hiding the columns would lose.
    Ordinary rows never add to the count: with uneven weights a sound model misses more of them than a blind one.
    """
    n_missed = max(int(run.stream.n_missed + misses.n_far - max(misses.n_saved, 0)), 0)
    far_columns = _column_numbers(run.stream)[columns] if n_missed else None
    return run._replace(stream=run.stream._replace(n_missed=n_missed, far_columns=far_columns))


def _count_misses(data: Dataset, bounds: Fences, coef: Array, intercept: Array) -> _Misses:
    return _Misses(*data.reduce(_misses, add_each, bounds, row_for_each_class(coef), row_for_each_class(intercept)))


def _misses(rows: DataBlock, bounds: Fences, W: Array, b: Array) -> _Misses:
    labels, weights, n_far, n_saved, weight = rows.labels(), rows.weights(), 0, 0, 0.0
    row_values = len(W) + len(bounds.columns) + rows.X.size // len(labels)
    for span in rows.spans(8 * BUFFER_VALUES // row_values):
        X = rows.features(span)
        scores, offsets = linear_scores(X, W, b), dense(X[:, bounds.columns]) - bounds.centre
        is_near = (abs(offsets) <= bounds.distance).all(1)
        is_missed = scores.argmax(1) != labels[span]
        is_missed_blind = (scores - np.einsum("ij,kj->ik", offsets, W[:, bounds.columns])).argmax(1) != labels[span]
        far, near = (weights[span] > 0) & ~is_near, (weights[span] > 0) & is_near
        n_far += is_missed[far].sum()
        n_saved += is_missed_blind[near].sum() - is_missed[near].sum()
        weight += weights[span][is_missed].sum()
    return _Misses(int(n_far), int(n_saved), float(weight))


def without_early_far_value(stream: Stream) -> Stream:
    """The stream, with the statistics mended of a lone far value that came before there were rows to judge it by."""
    if stream.is_thin or not _FEWEST_ROWS <= stream.n_rows < 2 * _TRUSTED_ROWS:
        return stream
    known = stream.moments
    is_high = known.high - known.mean > known.mean - known.low
    far, near = np.where(is_high, known.high, known.low), np.where(is_high, known.low, known.high)
    mean_of_others = known.mean - (far - known.mean) / (stream.n_rows - 1)
    # The others' reach, as a share of the whole range. Less than the first limit is rounding.
    share = (mean_of_others - near) / np.where(far == near, np.inf, far - near)
    columns = np.flatnonzero((share > 1e-13) & (share < 1 / (_FAR * stream.n_rows)) & (known.variance > 0))
    if not len(columns):
        return stream
    mean, scatter, low, high = (array.copy() for array in (known.mean, known.scatter, known.low, known.high))
    reach = abs(mean_of_others - near)[columns]
    mean[columns] = mean_of_others[columns]
    low[columns], high[columns] = mean[columns] - reach, mean[columns] + reach
    scatter[columns] = scatter[..., columns] = 0
    scatter[(columns,) * scatter.ndim] = known.weight * reach**2 / 2
    moments = known._replace(mean=mean, scatter=scatter, low=low, high=high)
    return stream._replace(moments=moments, velocity_V=None, velocity_b=None)


def tamed(
    before: Moments, after: Moments, data: Dataset, coef: Array, intercept: Array, smoothing: float
) -> tuple[Array, Array]:
    """A first step that shrinks the weights of columns which have widened, if that lowers the batch's loss.

    Weights that were learnt while a column hardly varied are huge, and ordinary steps would take long to undo them.
    """
    old, new = before.variance, after.variance
    is_wider = (new > _WIDENED_VARIANCE * old) & (old > 0)
    if not is_wider.any():
        return coef, intercept
    removed = coef * np.where(is_wider, 1 - np.sqrt(old / np.where(is_wider, new, 1)), 0)
    shrunk = coef - removed, intercept + (removed @ before.mean if intercept.any() else 0)
    return (
        shrunk
        if mean_loss(data, *shrunk, smoothing) < mean_loss(data, coef, intercept, smoothing)
        else (coef, intercept)
    )
