"""The coordinates in which SGD steps, so that one learning rate suits every column.

Rows are standardised on their way to the kernel, and the penalty is translated so that the objective stays the same.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .... import linear_scores
from ...data._blas import blas_threads_for
from ...data._blocks import Array, DataBlock, Dataset
from ...data._column_passes import dense, gather, gather_sparse
from ...data._moments import Moments
from ._stream import WHITENED_FEATURES, Stream, sampled_rows

# Scales include the penalty, so that in a faint column it never curves more than a typical loss does.
_TYPICAL_CURVATURE = 0.1
# Sparse rows are scaled to this mean square, against which the intercept's constant 1 does not limit the rate.
_SPARSE_ROW_SQUARE = 16
# A stream's rate is higher and never falls to 0, so the intercept, which every row moves, needs a smaller share of it.
_STREAM_ROW_SQUARE = 256
# In a stream, a column is taken to have held a value this many more times than it has.
_PRIOR_VALUES = 10
# Words share a unit, however long their documents were. A column keeps its own beyond this factor in the square.
_UNIT_RANGE = 16
# `invscaling` starts to fall after this many rows for each unit of the rows' mean square; on a stream of sparse rows,
# for each column that counts.
_SETTLING_ROWS, _THIN_SETTLING_ROWS = 10, 1.5
# Data of up to this many values (4 MB) is standardised once, rather than in every epoch.
PREPARED_VALUES = 1 << 20
# Sparser data than this has rare columns, which need scales of their own.
_EVEN_DENSITY = 0.1
# The variance of about this few rows can be far too small, and would lead to huge weights.
_FEW_ROWS = 4
# Columns may stay uncentred if their mean has at most this squared length, or the rows vary along it by this share.
_SMALL_OFFSET, _VARIED_OFFSET = 4, 0.35


class Basis(NamedTuple):
    """z = mixing · ((x − centre) · inverse_scale), in which the penalty is Σⱼ penalty[j] vⱼ² / 2."""

    centre: Array
    inverse_scale: Array
    penalty: Array
    #: The mean of ‖z‖², which limits the learning rate.
    row_square: float
    #: Whether the rows are stepped on as a sparse matrix.
    is_thin: bool
    #: For a stream of sparse rows, about how many columns carry them, the rare ones counting less.
    vocabulary: float | None = None
    mixing: Array | None = None
    unmixing: Array | None = None
    #: The rotation within `mixing` that makes the penalty diagonal. The rest changes smoothly along a stream.
    rotation: Array | None = None

    @property
    def settling_rows(self) -> float:
        if self.vocabulary is not None:
            return _THIN_SETTLING_ROWS * self.vocabulary
        return _SETTLING_ROWS * min(max(self.row_square + 1, 4), len(self.centre) + 16)

    def standardise(self, X: Any, rows: Array) -> Any:
        """The chosen rows in float32, whose rounding is far below the noise of SGD."""
        shape = len(rows), len(self.centre)
        if self.is_thin:
            return sparse.csr_array(gather_sparse(X, rows, self.centre, self.inverse_scale), shape)
        Z = gather(X, rows, self.centre, self.inverse_scale, np.empty(shape, np.float32))
        return Z if self.mixing is None else _times_transposed(Z, self.mixing)

    def rotate(self, V: Array | None, back: bool = False) -> Any:
        """A velocity as it is kept between calls, in this basis's coordinates; or the other way."""
        if V is None or self.rotation is None:
            return V
        return _times_transposed(V, self.rotation if back else self.rotation.T)

    def standardised_weights(self, W: Array, b: Array) -> tuple[Array, Array]:
        V = np.divide(W, self.inverse_scale, out=np.zeros(W.shape), where=self.inverse_scale > 0)
        V = V if self.unmixing is None else _times_transposed(V, self.unmixing.T)
        return V.astype(np.float32), (b + np.einsum("kd,d->k", W, self.centre)).astype(np.float32)

    def raw_weights(self, V: Array, b: Array | None) -> tuple[Array, Array]:
        W = (V if self.mixing is None else _times_transposed(V, self.mixing.T.astype(np.float64))) * self.inverse_scale
        return W, np.zeros(len(W)) if b is None else b - np.einsum("kd,d->k", W, self.centre)


def _times_transposed(A: Array, B: Array) -> Array:
    """A @ B.T in the dtype of B. BLAS needs no compile, and keeps a small product on the calling thread."""
    return A @ B.T if A.size * len(B) <= 1 << 18 else linear_scores(A, B)


def is_evenly_scaled(stream: Stream) -> bool:
    """Whether many wide columns, such as pixels in [0, 1] or embeddings, are fit to be stepped on as they are.

    Standardising them would double an epoch's time and gain nothing.
    """
    moments = stream.moments
    if stream.density < _EVEN_DENSITY or stream.n_rows * stream.n_features <= PREPARED_VALUES:
        return False
    ranges = (moments.high - moments.low)[moments.variance > 0]
    if len(ranges) <= WHITENED_FEATURES:
        return False
    variance, offset = moments.variance.sum(), np.square(moments.mean).sum()
    # The last two keep the columns in scale with the intercept's constant 1, which shares their learning rate.
    return bool(ranges.max() <= 20 * ranges.min() and offset <= 2 * variance and 4 <= variance <= 4 * len(ranges))


def needs_centring(data: Dataset, mean: Array) -> bool:
    """Whether the rows share a large offset of nearly constant size, as counts do. Images vary in brightness.

    Such an offset acts as a second, far larger intercept, whose noise drowns what lies along it.
    """
    offset = float(np.square(mean).sum())
    if offset <= _SMALL_OFFSET:
        return False
    return bool(data.reduce(_sampled_projections, np.append, mean).std() < _VARIED_OFFSET * offset)


def _sampled_projections(rows: DataBlock, mean: Array) -> Array:
    return np.einsum("id,d->i", dense(sampled_rows(rows)), mean)


def raw_basis(moments: Moments, l2: float, is_thin: bool) -> Basis:
    ones = np.ones_like(moments.mean)
    return Basis(0 * ones, ones, l2 * ones, float(np.sum(moments.variance + moments.mean**2)), is_thin)


def standard_basis(
    moments: Moments, l2: float, fit_intercept: bool, n_rows: int, is_thin: bool, is_open: bool
) -> Basis:
    """`is_open` says that more rows may come."""
    mean, variance = moments.mean, moments.variance
    # A column whose mean exceeds its deviation is stored in most rows, so centring it adds few values.
    is_full = mean**2 > variance if is_thin else np.ones(len(mean), bool)
    centre = mean * (is_full & fit_intercept)
    mean_square = variance + (mean - centre) ** 2
    live, scale_square = mean_square > 0, mean_square.copy()
    vocabulary = None
    if (thin := live & ~is_full).any():
        # Unit variance would turn a rare word into a huge feature; its largest value tempers that.
        squares, largest = mean_square[thin], np.maximum(moments.high, -moments.low)[thin]
        tempered = np.sqrt(squares) * largest
        if is_open:
            tempered, vocabulary = _stream_scales(squares, largest**2, n_rows)
        row_square = min(_STREAM_ROW_SQUARE if is_open else _SPARSE_ROW_SQUARE, thin.sum())
        scale_square[thin] = tempered * np.sum(squares / tempered) / row_square
    scale_square *= 1 + is_open * (_FEW_ROWS / n_rows) ** 4
    inverse_scale = live / np.sqrt(scale_square + l2 / _TYPICAL_CURVATURE + ~live)
    penalty = l2 * inverse_scale**2
    if moments.scatter.ndim == 1:
        penalty[~live] = penalty[live].min() if live.any() else 0
        row_square = float(np.sum(mean_square * inverse_scale**2))
        return Basis(centre, inverse_scale, penalty, row_square, is_thin, vocabulary)

    offset = mean - centre
    correlation = (moments.scatter / moments.weight + np.outer(offset, offset)) * inverse_scale * inverse_scale[:, None]
    # Few rows show directions as thinner than they are, and float32 resolves none thinner than the last term.
    ridge = min(len(mean) / n_rows, 1) ** 3 + 1e-10
    with blas_threads_for():
        values, vectors = np.linalg.eigh(correlation + np.diag(penalty / _TYPICAL_CURVATURE + ridge + ~live))
        whitener = vectors / np.sqrt(values) @ vectors.T
        penalty, rotation = np.linalg.eigh(whitener * penalty @ whitener)
        mixing = rotation.T @ whitener
        unmixing = vectors * np.sqrt(values) @ vectors.T @ rotation
        row_square = float(np.sum(mixing @ correlation * mixing))
    mixing, rotation = mixing.astype(np.float32), rotation.astype(np.float32)
    return Basis(centre, inverse_scale, penalty.clip(0), row_square, False, None, mixing, unmixing, rotation)


def _stream_scales(mean_square: Array, largest_square: Array, n_rows: int) -> tuple[Array, float]:
    """Squared scales with which a column's rate falls with the root of its count, as in AdaGrad; and the vocabulary."""
    sample = slice(None, None, len(mean_square) // 1024 + 1)
    unit = np.clip(np.median(largest_square[sample]), largest_square / _UNIT_RANGE, largest_square * _UNIT_RANGE)
    frequency = mean_square / unit
    root = np.sqrt(frequency + _PRIOR_VALUES / n_rows)
    return unit * root, float(np.sum(frequency / root) ** 2 / frequency.sum())
