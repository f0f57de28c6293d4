"""What `SoftmaxSGD` remembers of the rows so far, so that `partial_fit` can go on. The model is not among it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...data._blocks import Array, DataBlock, Dataset, add_each
from ...data._moments import BUFFER_VALUES, Moments, merge
from ...data._used_columns import all_used_columns, widened

# Up to here, decorrelating a row costs about as much as stepping on it.
WHITENED_FEATURES = 100
# Wider data with a smaller share of non-zeros is stepped on as sparse, whatever container it comes in.
_THIN_DENSITY = 0.25
_SAMPLED_ROWS = 128


class Stream(NamedTuple):
    """These fields and those of `Moments` are part of the file format."""

    #: Over the `used` columns.
    moments: Moments
    #: How many rows had a positive weight, and about what share of their values was not 0.
    n_rows: int
    density: float
    n_features: int
    #: The sorted columns that have held a value, or None if all are tracked.
    used: Array | None
    #: The weights in `moments` are the user's divided by this.
    weight_unit: float
    seed: int
    rows_stepped: float = 0
    #: Whether the last steps were in standardised coordinates, which are also the velocities'.
    standardize: bool = True
    velocity_V: Array | None = None
    velocity_b: Array | None = None
    #: How many rows it has lately cost to pull in the far values of these columns of X.
    n_missed: int = 0
    far_columns: Array | None = None
    #: With `average`, the model is the mean over this many rows' steps, and the last step's weights lead it by so much.
    rows_averaged: float = 0
    lead_coef: Array | None = None
    lead_intercept: Array | None = None

    @property
    def is_thin(self) -> bool:
        return self.moments.scatter.ndim == 1 and self.n_features > WHITENED_FEATURES and self.density < _THIN_DENSITY

    def with_columns_of(self, data: Dataset) -> "Stream":
        """Track the columns that these sparse rows are the first to use. They have been 0 so far."""
        assert self.used is not None
        used = np.union1d(self.used, all_used_columns(data))
        if len(used) == len(self.used):
            return self
        old = used.searchsorted(self.used), len(used)
        columns: dict[str, Any] = {
            name: widened(getattr(self.moments, name), *old) for name in ("mean", "scatter", "low", "high")
        }
        velocity, lead = (None if W is None else widened(W, *old) for W in (self.velocity_V, self.lead_coef))
        return self._replace(moments=self.moments._replace(**columns), used=used, velocity_V=velocity, lead_coef=lead)

    def with_rows(self, moments: Moments, n_rows: int, density: float) -> "Stream":
        total = self.n_rows + n_rows
        density = self.density + (density - self.density) * n_rows / total
        return self._replace(moments=merge(self.moments, moments), n_rows=total, density=density)

    def check(self) -> None:
        """Compiled code trusts these, so a stream from a file is checked."""
        moments, width = self.moments, self.n_features if self.used is None else len(self.used)
        vectors = moments.mean, moments.low, moments.high
        fits = all(array.shape == (width,) for array in vectors) and moments.scatter.shape in ((width,), (width, width))
        fits &= all(array.dtype == np.float64 for array in (*vectors, moments.scatter))
        fits &= all(np.isfinite(array).all() for array in (*vectors, moments.scatter))
        fits &= all(0 < amount < np.inf for amount in (moments.weight, self.n_rows, self.weight_unit))
        fits &= all(amount >= 0 for amount in (self.density, self.seed, self.rows_stepped, self.rows_averaged))
        if self.used is not None:
            fits &= self.used.dtype.kind == "i" and bool(
                (np.diff(self.used, prepend=-1, append=self.n_features) > 0).all()
            )
        if not fits:
            raise ValueError("it is damaged: the parts of its stream do not fit together")


def density(data: Dataset, n_features: int) -> float:
    """The share of non-zeros in a sample of the rows, which is the same for dense and sparse X."""
    if n_features <= WHITENED_FEATURES:
        return 1.0
    n_non_zero, n_rows = data.reduce(_count_sample, add_each)
    return float(n_non_zero / n_rows / n_features)


def sampled_rows(rows: DataBlock) -> Any:
    stride = len(rows.target) // _SAMPLED_ROWS + 1
    return rows.X if stride == 1 else rows.X[::stride]


def _count_sample(rows: DataBlock) -> tuple[int, int]:
    sample = sampled_rows(rows)
    if rows.is_sparse and not sample.has_canonical_format:
        sample = sample.tocoo().tocsr()
    return int(np.count_nonzero(sample.data if rows.is_sparse else sample)), sample.shape[0]


def as_sparse(rows: DataBlock) -> DataBlock:
    if rows.is_sparse:
        return rows
    dtype = np.float32 if rows.X.dtype == np.float32 else np.float64
    spans = rows.spans(8 * BUFFER_VALUES // rows.X.shape[1])
    return rows._replace(X=sparse.vstack([_compressed(rows.X[span], dtype) for span in spans], "csr"))


def _compressed(X: Array, dtype: type) -> sparse.csr_array:
    # Several times quicker than SciPy's conversion, since NumPy finds the True in booleans by whole words.
    row, column = np.divmod(np.flatnonzero(X != 0), X.shape[1])
    indptr = row.searchsorted(np.arange(len(X) + 1))
    return sparse.csr_array((X[row, column].astype(dtype), column.astype(np.int32), indptr.astype(np.int32)), X.shape)
