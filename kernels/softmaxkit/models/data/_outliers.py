"""Values far outside the rest of their column, such as 99999 for "missing".

One of them can supply nearly all of a column's variance, and so hide the column from a solver that scales by that.
A value is an outlier if a wide, empty gap lies between it and most of its column. A heavy tail has no such gap.
"""

from typing import Any, NamedTuple

import numpy as np

from ._blocks import Array, DataBlock, Dataset
from ._column_passes import dense
from ._moments import Moments

# Every column is screened on a few rows, and a suspect is then judged on many.
_SCREENED_ROWS, _JUDGED_ROWS = 33, 1 << 14
_LEAST_INLIERS = 5
_CLUSTER_GAP = 20
_JUDGED_VALUES = 1 << 20


class Fences(NamedTuple):
    """In `columns`, a value further than `distance` from `centre` is an outlier."""

    columns: Array
    centre: Array
    distance: Array

    def furthest(self, moments: Moments) -> Array:
        low, high = moments.low[self.columns], moments.high[self.columns]
        return np.where(high - self.centre > self.centre - low, high, low)

    def describe(self, moments: Moments, used: Array | None) -> str:
        """The first column's furthest value, in the user's numbering of the columns."""
        j, value = self.columns[0], self.furthest(moments)[0]
        others = f", as do {len(self.columns) - 1} more" if len(self.columns) > 1 else ""
        return f"column {j if used is None else used[j]} of X holds an outlier ({value:g}){others}"


def find_fences(data: Dataset, moments: Moments, gap: float, share: float = 0.1) -> Fences | None:
    """The columns in which up to a `share` of the values lie `gap` times as far out as all the others, or None."""
    n_rows = sum(data.block_rows)
    if n_rows <= _LEAST_INLIERS:
        return None
    width = moments.high - moments.low
    usual = data.reduce(_usual_width, np.minimum)
    # A far value that is too rare to inflate the variance does no harm.
    suspects = np.flatnonzero((width > gap * usual) & (moments.variance > 4 * usual * usual))
    found = []
    step = max(_JUDGED_VALUES // min(n_rows, _JUDGED_ROWS), 1)
    for start in range(0, len(suspects), step):
        columns = suspects[start : start + step]
        sample = data.reduce(_sampled_columns, _side_by_side, columns, -(-n_rows // _JUDGED_ROWS))
        for j, values in zip(columns, sample, strict=True):
            if fence := _fence(np.append(values, (moments.low[j], moments.high[j])), gap, share):
                found.append((j, *fence))
    return Fences(*map(np.array, zip(*found, strict=True))) if found else None


def _usual_width(rows: DataBlock) -> Any:
    """The width of each column's middle half. Where that is 0 or unknown, the table's usual width stands in."""
    if rows.is_sparse:
        sizes = abs(rows.X.data[:: rows.X.data.size // 512 + 1].astype(np.float64))
        return np.median(sizes[sizes > 0]) if sizes.any() else np.inf
    sample = np.sort(rows.X[:: -(-len(rows.X) // _SCREENED_ROWS)], 0).astype(np.float64)
    quarter = len(sample) // 4
    width = sample[-1 - quarter] - sample[quarter]
    # A large far cluster reaches into the middle half, but not into the narrowest.
    narrowest = (sample[len(sample) // 2 :] - sample[: len(sample) - len(sample) // 2]).min(0)
    width = np.where((narrowest > 0) & (_CLUSTER_GAP * narrowest < width), narrowest, width)
    if not width.all():
        known = width if width.any() else sample[-1] - sample[0]
        width[width == 0] = np.median(known[known > 0]) if known.any() else 1.0
    return width


def _sampled_columns(rows: DataBlock, columns: Array, stride: int) -> Array:
    chosen = np.flatnonzero(rows.weights())[::stride]
    return (rows.X[:, columns][chosen].toarray() if rows.is_sparse else rows.X[np.ix_(chosen, columns)]).T


def _side_by_side(first: Array, second: Array) -> Array:
    return np.hstack([first, second])


def _fence(values: Array, gap: float, share: float) -> tuple[float, float] | None:
    centre = float(np.quantile(values, 0.5, method="lower"))
    distances = abs(values - centre)
    # Differences that are mere rounding do not count as the column's scale.
    distances = np.sort(distances[distances > 1e-12 * abs(centre)])
    for last in np.flatnonzero(distances[1:] > gap * distances[:-1]):
        # A second cluster is no outlier unless it is small, or very far away.
        allowed = 0.45 if distances[last + 1] > 1e3 * distances[last] else share
        if last + 1 >= _LEAST_INLIERS and len(distances) - last - 2 <= allowed * len(values):
            return centre, gap * float(distances[last])
    return None


def _outlying_rows(rows: DataBlock, fences: Fences) -> Array:
    values = rows.X[:, fences.columns]
    spans = rows.spans(_JUDGED_VALUES // len(fences.columns))
    return np.concatenate([(abs(dense(values[span]) - fences.centre) > fences.distance).any(1) for span in spans])


def without_outliers(rows: DataBlock, fences: Fences) -> DataBlock:
    """Rows that hold an outlier get weight 0."""
    return rows._replace(weight=rows.weights() * ~_outlying_rows(rows, fences))


def pulled_in(rows: DataBlock, fences: Fences, dtype: Any = np.float64) -> DataBlock:
    """A copy with each outlier moved to its fence."""
    low, high = np.full(rows.X.shape[1], -np.inf), np.full(rows.X.shape[1], np.inf)
    low[fences.columns], high[fences.columns] = fences.centre - fences.distance, fences.centre + fences.distance
    if rows.is_sparse:
        X = rows.X.astype(dtype)
        X.sum_duplicates()
        X.data.clip(low[X.indices], high[X.indices], out=X.data)
    else:
        X = np.empty(rows.X.shape, dtype)
        for span in rows.spans(_JUDGED_VALUES // X.shape[1]):
            rows.X[span].clip(low, high, out=X[span])
    return rows._replace(X=X)
