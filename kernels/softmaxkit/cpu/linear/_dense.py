"""Dense products for few classes, with features in the lanes and every row used where it lies.

A kernel is compiled for one size of the groups that the classes are taken in. From 65 classes on that is the same.
"""

# Closures here are traced at once, in the turn of the loop that makes them.
# ruff: noqa: B023

import functools
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np

from .. import _tuning
from ..runtime._compile import Kernel
from ..simd._flow import loop, spans
from ..simd._tracing import traced
from ..simd._values import Pointer, Value, constant, lanes_of, maximum, select
from ._lookahead import Lookahead
from ._matrix import Matrix
from ._products import Model, RowBlock, Update, gradient_routine, scores_routine
from ._register_tiles import QUAD, ceiling, class_groups, dot_tile, largest_group, outer_tile, write_gradient


def _slabs(n_columns: Value, dtype: Any) -> Iterator[tuple[Value, Value]]:
    """Ranges of columns: at least one, and with a short rest joined to the last."""
    step = _tuning.SLAB_BYTES // dtype.itemsize
    starts_end = maximum(n_columns - step // 2, 1)
    for start in loop(0, starts_end, step):
        yield start, select(start + step < starts_end, start + step, n_columns)


def _scores(group: int, X: Matrix, block: RowBlock, model: Model, scores: Pointer) -> None:
    dtype = scores.dtype
    turns = ceiling(model.n_classes, group) * ceiling(block.count, QUAD) * ceiling(X.n_columns, lanes_of(dtype))
    lookahead = Lookahead.for_scores(block, X.n_columns * dtype.itemsize, turns)
    for start, stop in _slabs(X.n_columns, dtype):
        _add_scores(group, block, model, scores, start, stop - start, lookahead)


def _add_scores(
    group: int, block: RowBlock, model: Model, scores: Pointer, d: Value, depth: Value, lookahead: Lookahead
) -> None:
    dtype, quads = scores.dtype, block.count & -QUAD
    for _, k, n_classes in class_groups(model.n_classes, group, is_reached=True):
        classes = [model.W + (k + j) * model.stride + d for j in range(n_classes)]
        for start, stop, height in ((0, quads, QUAD), (quads, block.count, 1)):
            for i in loop(start, stop, height):
                rows = [Pointer.at(block.rows[i + j], dtype) + d for j in range(height)]
                for j, vectors in enumerate(dot_tile(rows, classes, depth, lookahead.turn)):
                    row_scores = scores + (i + j) * block.score_stride
                    so_far = row_scores.unless(d == 0, model.b)
                    for n, vector in enumerate(vectors):
                        first = k + n * lanes_of(dtype)
                        (row_scores + first).store(vector + (so_far + first).load(vector.width))


def scores(dtype: np.dtype, n_classes: int) -> Kernel:
    """X Wᵀ + b. No lane idles however few the classes, but each score ends in a horizontal sum."""
    return _scores_kernel(dtype, largest_group(n_classes, _tuning.DOT_CLASSES))


@functools.cache
def _scores_kernel(dtype: np.dtype, group: int) -> Kernel:
    apply = traced()(lambda *args: _scores(group, *args))

    def dot_scores(X: Matrix, block: RowBlock, model: Model, out: Any) -> None:
        apply(X, block, model, out)

    return Kernel(dot_scores, scores_routine(numba.from_dtype(dtype)).signature, f"{dtype}_{group}")


def _registers(group: int) -> int:
    return _tuning.OUTER_REGISTERS if group <= _tuning.OUTER_HEIGHT else _tuning.TALL_OUTER_REGISTERS


def _gradient(group: int, X: Matrix, block: RowBlock, residuals: Pointer, into: Model, update: Update) -> None:
    dtype = residuals.dtype
    strips = ceiling(X.n_columns, _registers(group) * lanes_of(dtype))
    turns = ceiling(into.n_classes, group) * strips * block.count
    lookahead = Lookahead.for_gradient(block, X.n_columns * dtype.itemsize, turns)
    for slab in _slabs(X.n_columns, dtype):
        _slab_gradient(group, block, residuals, into, update, slab, lookahead)


def _slab_gradient(
    group: int,
    block: RowBlock,
    residuals: Pointer,
    into: Model,
    update: Update,
    slab: tuple[Value, Value],
    lookahead: Lookahead,
) -> None:
    dtype = residuals.dtype
    width = lanes_of(dtype)
    # The groups of classes take turns on one strip of the block, which the first leaves in the L1 cache.
    for d, registers, mask in spans(*slab, width, _registers(group)):
        for _, k, height in class_groups(into.n_classes, group, is_reached=True):

            def row_residuals(i: Value) -> list[Value]:
                return [residuals[i * block.score_stride + k + m] for m in range(height)]

            def features(i: Value) -> Value:
                lookahead.turn()
                return (Pointer.at(block.rows[i], dtype) + d).load(width, registers, mask)

            sums = outer_tile(row_residuals, features, block.count, [constant(0, dtype, width, registers)] * height)
            write_gradient([into.W + (k + m) * into.stride + d for m in range(height)], sums, mask, update)


def gradient(dtype: np.dtype, n_classes: int) -> Kernel:
    """Rᵀ X."""
    return _gradient_kernel(dtype, largest_group(n_classes, _tuning.TALL_OUTER_HEIGHT))


@functools.cache
def _gradient_kernel(dtype: np.dtype, group: int) -> Kernel:
    apply = traced()(lambda *args: _gradient(group, *args))

    def outer_gradient(X: Matrix, block: RowBlock, residuals: Any, into: Model, update: Update) -> None:
        apply(X, block, residuals, into, update)

    return Kernel(outer_gradient, gradient_routine(numba.from_dtype(dtype)).signature, f"{dtype}_{group}")
