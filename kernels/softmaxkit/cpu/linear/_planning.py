"""Choose the kernels, block size and weight layout for a linear problem."""

import functools
from typing import Any, NamedTuple

import numpy as np

from .. import _tuning
from .._instruction_set import CACHE_LINE
from ..formulas._reduction import LossVariant, loss_routine
from ..layouts._shares import layout_of
from ..runtime._compile import Kernel
from ..runtime._pointers import packed
from ..runtime._threads import parts_for
from ..simd._values import lanes_of
from . import _dense, _interleaved, _panels, _sparse
from ._matrix import conversion_kernel
from ._pipeline import Pipeline, Scratch, scratch_bytes, scratch_offsets
from ._register_tiles import QUAD


class Features(NamedTuple):
    """The form of X. `index_dtype` is None if it is dense; `ready` rows can be read where they lie."""

    n_features: int
    stored: np.dtype
    index_dtype: np.dtype | None
    ready: bool
    column_major: bool = False


class Layout(NamedTuple):
    """How the kernels hold W: `n_rows` of `n_columns`, `stride` elements apart."""

    n_rows: int
    n_columns: int
    stride: int
    transposed: bool
    aligned: bool


class Wanted(NamedTuple):
    """`loss` is None for predictions. `target_dtype` is that of distributions, and `gradient` asks for dW."""

    loss: LossVariant | None = None
    target_dtype: np.dtype | None = None
    gradient: bool = False


def row_cycles(features: Features, non_zeros: float, n_classes: int, dtype: np.dtype, products: int) -> float:
    """Roughly what a row costs: its multiply-adds, its softmax, and its bookkeeping."""
    lanes, sparse = lanes_of(dtype), features.index_dtype is not None
    multiply_adds = 3 * non_zeros * (n_classes // lanes + 1) if sparse else (non_zeros // lanes + 1) * (n_classes + 2)
    return products * multiply_adds + n_classes * dtype.itemsize * _tuning.ROW_CYCLES_PER_BYTE + 20


@functools.lru_cache(maxsize=256)
def layout_for(features: Features, n_classes: int, dtype: np.dtype, reused: bool) -> Layout:
    """W is copied to a better layout only if it is `reused` enough to repay that."""
    transposed = features.index_dtype is not None and reused
    n_rows, n_columns = (features.n_features, n_classes) if transposed else (n_classes, features.n_features)
    stride = n_columns + -n_columns % lanes_of(dtype) if transposed else _padded(n_columns, dtype)
    # A transposed W is a copy anyway, so only the padding's memory limits it.
    extra, limit = (
        (stride - n_columns, _tuning.COPIED_MODEL_BYTES) if transposed else (stride, _tuning.SMALL_MODEL_BYTES)
    )
    aligned = reused and n_rows * extra * dtype.itemsize <= limit
    return Layout(n_rows, n_columns, stride if aligned else n_columns, transposed, aligned)


def _padded(length: int, dtype: np.dtype) -> int:
    """Whole cache lines, and an odd number of them, so that rows fall in different sets of the cache."""
    line = CACHE_LINE // dtype.itemsize
    return (-(-length // line) | 1) * line


@functools.lru_cache(maxsize=256)
def block_rows(features: Features, n_classes: int, dtype: np.dtype, n_rows: int, parts: int) -> int:
    """The rows in a block, when `parts` threads share `n_rows`."""
    most, grain, row_bytes = _tuning.MAX_BLOCK_ROWS, _tuning.MIN_BLOCK_ROWS, features.n_features * dtype.itemsize
    if features.index_dtype is None and n_classes * row_bytes <= _tuning.SMALL_MODEL_BYTES:
        # More classes mean more arithmetic for each byte of X, which can then come from further away.
        budget = _tuning.X_BLOCK_BYTES * (1 + n_classes // _tuning.CLASSES_PER_X_BLOCK)
        # A column-major block is read in runs of its height, which must span several cache lines.
        grain *= 4 if features.column_major else 1
        # Rows that could be one block stay so, which lets a step go straight into W.
        if n_classes in _tuning.STRIP_CLASSES and not features.column_major and n_rows > most:
            most = _tuning.STRIP_ROWS
        most = min(most, max(grain, budget // (row_bytes + 1) // grain * grain))
    most = max(1, min(most, most_rows(features, n_classes, dtype, parts)))
    # Equal blocks, in whole quads, since a short last block would pay a full pass over W.
    share = -(-n_rows // (QUAD * parts)) * QUAD
    return min(most, n_rows, -(-share // (QUAD * -(-share // most))) * QUAD)


def _is_wide(features: Features, n_classes: int, dtype: np.dtype) -> bool:
    """Whether there is enough arithmetic for each byte of X to repay compact copies of it."""
    large = n_classes * features.n_features * dtype.itemsize > _tuning.SMALL_MODEL_BYTES
    return features.index_dtype is None and large and n_classes >= _tuning.WIDE_CLASSES


def _is_copied(features: Features, n_classes: int, dtype: np.dtype) -> bool:
    return not features.ready or _is_wide(features, n_classes, dtype)


def most_rows(features: Features, n_classes: int, dtype: np.dtype, parts: int) -> int:
    """How many rows' scratch fits the budget."""
    row_bytes = (n_classes + features.n_features * _is_copied(features, n_classes, dtype)) * dtype.itemsize + 48
    large = (
        features.index_dtype is None and n_classes * features.n_features * dtype.itemsize > _tuning.COPIED_MODEL_BYTES
    )
    return (_tuning.LARGE_SCRATCH_BYTES if large else _tuning.SCRATCH_BYTES) // (parts * row_bytes)


def _interleaves(features: Features, n_classes: int, dtype: np.dtype, rows: int, long_run: bool) -> bool:
    return (
        features.index_dtype is None
        and n_classes in _tuning.INTERLEAVED_CLASSES
        and (long_run or n_classes >= _tuning.FEW_CLASSES)
        and rows >= _tuning.MIN_BLOCK_ROWS
        and features.n_features >= 2 * lanes_of(dtype)
        and _interleaved.panel_bytes(features.n_features, n_classes, dtype) <= _tuning.COPIED_MODEL_BYTES
    )


def _dense_scores(n_features: int, n_classes: int, dtype: np.dtype, rows: int) -> Kernel:
    return (
        _panels.scores(dtype) if _uses_panels(n_features, n_classes, dtype, rows) else _dense.scores(dtype, n_classes)
    )


def _uses_panels(n_features: int, n_classes: int, dtype: np.dtype, rows: int) -> bool:
    """Compare the two dense products' cycles for a row."""
    lanes = lanes_of(dtype)
    by_dots = n_classes * (-(-n_features // lanes) + _tuning.DOT_SUM_CYCLES)
    by_panels = n_features * -(-n_classes // lanes) * (1 + _tuning.PACK_CYCLES / rows)
    return n_features >= 4 and rows > 1 and by_panels < by_dots


@functools.lru_cache(maxsize=256)
def pipeline_for(
    features: Features,
    n_classes: int,
    dtype: np.dtype,
    layout: Layout,
    wanted: Wanted,
    rows: int,
    long_run: bool,
    parts: int,
) -> tuple[Any, int]:
    """The packed `Pipeline` for blocks of so many `rows`, and the bytes of scratch that the `parts` need.

    In a `long_run`, a thread scores at least PACKED_ROWS with the same weights.
    """
    interleaves = _interleaves(features, n_classes, dtype, rows, long_run)
    if features.index_dtype is None:
        scores = (
            _interleaved.scores(dtype) if interleaves else _dense_scores(features.n_features, n_classes, dtype, rows)
        )
        many = rows >= _tuning.MIN_BLOCK_ROWS and _is_wide(features, n_classes, dtype)
        gradient = wanted.gradient and (_panels.gradient(dtype) if many else _dense.gradient(dtype, n_classes)).address
    else:
        form = dtype, features.index_dtype, features.stored, layout.transposed
        scores, gradient = _sparse.scores_kernel(*form), wanted.gradient and _sparse.gradient_kernel(*form).address

    size, item = layout.n_rows * layout.stride, dtype.itemsize
    copied = _is_copied(features, n_classes, dtype)
    converted_stride = _padded(features.n_features, dtype) if copied else 0
    drifts = wanted.gradient and item < 8
    keeps_totals = drifts and features.index_dtype is None and size * item <= _tuning.COPIED_MODEL_BYTES
    # Each of a sparse model's totals is a feature's number, then a sum for each class.
    most_totals = 2 * _tuning.COPIED_MODEL_BYTES // (8 * (1 + n_classes))
    n_totals = min(features.n_features, most_totals) if drifts and layout.transposed else 0
    sizes = Scratch(
        ids=8 * rows,
        rows=8 * (rows + 3),
        upcoming=8 * (rows + 3),
        labels=8 * rows,
        converted=item * rows * converted_stride,
        scores=item * rows * n_classes,
        distributions=item * rows * n_classes * (wanted.target_dtype is not None),
        sample_weight=item * rows,
        losses=item * rows,
        panel=_interleaved.panel_bytes(features.n_features, n_classes, dtype) * interleaves,
        sums=8 * (1 + n_classes),
        totals=8 * (size * keeps_totals + n_totals * (1 + n_classes)),
        tally=4 * features.n_features * (n_totals > 0),
        dW=item * size * wanted.gradient,
    )
    pipeline = Pipeline(
        convert=conversion_kernel(features.stored, dtype).address if copied else 0,
        convert_targets=0 if wanted.target_dtype is None else conversion_kernel(wanted.target_dtype, dtype).address,
        scores=scores.address,
        loss=0
        if wanted.loss is None
        else loss_routine(wanted.loss, dtype.name, layout_of(rows, n_classes, dtype)).address,
        gradient=int(gradient),
        block_rows=rows,
        converted_stride=converted_stride,
        size=size,
        blocks_per_total=_tuning.ADDITIONS_PER_TOTAL if keeps_totals else 0,
        n_totals=n_totals,
        offsets=scratch_offsets(sizes),
    )
    return packed(pipeline), scratch_bytes(pipeline, parts)


def parts_for_gradient(cycles: float, n_rows: int, model_bytes: int) -> int:
    """Each further part has a gradient of its own to write and merge, which its rows must repay."""
    if cycles <= _tuning.SMALL_GRADIENT_CYCLES:
        return 1
    # The merge is a second launch.
    return parts_for(
        cycles / 2, min(n_rows // QUAD, int(cycles * _tuning.MODEL_BYTES_PER_CYCLE / (2 * model_bytes + 1)))
    )


def parts_by_class(features: Features, n_classes: int, dtype: np.dtype, cycles: float) -> int:
    """How many threads should divide the classes and not the rows; 1 if the model is too small for that."""
    # A smaller gradient has float64 totals, which only the division by rows keeps.
    if (
        features.index_dtype is not None
        or n_classes * features.n_features * dtype.itemsize <= _tuning.COPIED_MODEL_BYTES
    ):
        return 1
    parts = parts_for(cycles, n_classes)
    return parts if n_classes >= parts * _tuning.PART_CLASSES else 1


def schedule_steps(
    features: Features, n_classes: int, dtype: np.dtype, cycles_per_row: float, batch_size: int, momentum: bool
) -> tuple[int, int, bool]:
    """For an epoch: parts, block rows, and whether each batch is one block whose gradient goes straight into W."""
    model_bytes = features.n_features * n_classes * dtype.itemsize
    exchange = _tuning.EXCHANGE_CYCLES_PER_BYTE * min(model_bytes, _tuning.EXCHANGED_BYTES)
    parts = parts_for_gradient(cycles_per_row * batch_size - exchange, batch_size, model_bytes)
    parts = min(parts, batch_size // _tuning.STEP_ROWS_PER_PART or 1)
    rows = block_rows(features, n_classes, dtype, batch_size, parts)
    if features.index_dtype is None:
        fits = batch_size <= rows
    else:
        # A dense pass over W would break the bound on a step's cost, unless the batch outnumbers the features.
        fits = batch_size <= max(most_rows(features, n_classes, dtype, 1), features.n_features)
    if momentum and model_bytes > _tuning.LEAN_MODEL_BYTES and fits:
        # Beside the velocity there is no room for a gradient.
        return 1, batch_size, True
    if fits and parts == 1 and not momentum:
        return 1, batch_size, True
    return parts, rows, False
