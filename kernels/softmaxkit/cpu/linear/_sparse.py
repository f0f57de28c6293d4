"""Products of a block of CSR rows. W is transposed, so each non-zero meets all its classes in a few registers."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numba
import numpy as np

from ..._dtypes import name_of
from .. import _tuning
from ..runtime._compile import Kernel
from ..simd._elements import element
from ..simd._flow import Variable, cases, loop, when
from ..simd._tracing import traced
from ..simd._values import Pointer, Value, constant, first_lanes, fma, join, lanes_of, minimum
from ._matrix import Matrix
from ._products import Model, RowBlock, Update, gradient_routine, scores_routine

_RUN = 128


class _Strip:
    """Some adjacent classes. Only the last register needs a mask."""

    def __init__(self, first: Value, registers: int, n_classes: Value, width: int) -> None:
        self.first, self.registers, self.width = first, registers, width
        self._masks = [None] * (registers - 1) + [first_lanes(n_classes - first - (registers - 1) * width, width)]

    def load(self, row: Pointer) -> Value:
        return join([(row + self.first + i * self.width).load(self.width, mask=m) for i, m in enumerate(self._masks)])

    def prefetch(self, X: "_Entries", block: RowBlock, i: Value, model: Model) -> None:
        """The weights that a later row will meet. For a small model or few classes, asking costs more than waiting."""
        row_bytes, later = model.stride * model.W.dtype.itemsize, i + _tuning.SPARSE_PREFETCH_ROWS
        is_large = (row_bytes >= _tuning.SPARSE_PREFETCH_BYTES) & (row_bytes * X.n_columns > _tuning.SMALL_MODEL_BYTES)
        with when(is_large & (later < block.count)):
            for _, feature in X.between(*X.extent(block.rows[later]), model.W.dtype):
                (model.W + feature * model.stride + self.first).prefetch(self.registers * self.width, level=2)

    def store(self, row: Pointer, values: Value) -> None:
        for i, (register, mask) in enumerate(zip(values.registers(), self._masks, strict=True)):
            (row + self.first + i * self.width).store(register, mask)


def _strips(model: Model) -> Iterator[_Strip]:
    width, most = lanes_of(model.W.dtype), _tuning.SPARSE_REGISTERS
    for first in loop(0, model.n_classes, most * width):
        for registers in cases(minimum((model.n_classes - first + (width - 1)) // width, most), range(1, most + 1)):
            yield _Strip(first, registers, model.n_classes, width)


class _Entries(NamedTuple):
    """The arrays of a sparse X, whose values may have any real dtype."""

    indices: Pointer
    values: Pointer
    stored: np.dtype
    n_columns: Value

    def extent(self, row: Value) -> tuple[Value, Value]:
        entry = Pointer.at(row, self.indices.dtype)
        return entry[0].to(np.int64), entry[1].to(np.int64)

    def between(self, start: Value, stop: Value, dtype: np.dtype) -> Iterator[tuple[Value, Value]]:
        """Each value, and its feature."""
        for j in loop(start, stop):
            yield element(self.values, j, self.stored, dtype), self.indices[j].to(np.int64)


def _scores(X: _Entries, block: RowBlock, model: Model, scores: Pointer) -> None:
    for strip in _strips(model):
        for i in loop(0, block.count):
            upcoming, _ = X.extent(block.upcoming[i])
            (X.indices + upcoming).prefetch()
            (X.values + upcoming * X.stored.itemsize).prefetch()
            strip.prefetch(X, block, i, model)
            zero = constant(0, scores.dtype, strip.width, strip.registers)
            total, (start, stop) = Variable(zero), X.extent(block.rows[i])
            # Short sums first, as a dense product's lanes are, so that a long row is as accurate.
            for first in loop(start, stop, _RUN):
                run = Variable(zero)
                for value, feature in X.between(first, minimum(first + _RUN, stop), scores.dtype):
                    run.value = fma(value, strip.load(model.W + feature * model.stride), run.value)
                total.value = total.value + run.value
            strip.store(
                scores + i * model.n_classes, fma(total.value, model.scale.to(scores.dtype), strip.load(model.b))
            )


def _scores_by_class(X: _Entries, block: RowBlock, model: Model, scores: Pointer) -> None:
    for i in loop(0, block.count):
        for k in loop(0, model.n_classes):
            total = Variable(constant(0, np.float64))
            for value, feature in X.between(*X.extent(block.rows[i]), scores.dtype):
                total.value = fma(value.to(np.float64), model.W[k * model.stride + feature].to(np.float64), total.value)
            scores[i * model.n_classes + k] = (total.value + model.b[k].to(np.float64)).to(scores.dtype)


def _gradient(X: _Entries, block: RowBlock, residuals: Pointer, into: Model, factor: Value) -> None:
    for strip in _strips(into):
        for i in loop(0, block.count):
            strip.prefetch(X, block, i, into)
            step = strip.load(residuals + i * into.n_classes) * factor
            for value, feature in X.between(*X.extent(block.rows[i]), residuals.dtype):
                weights = into.W + feature * into.stride
                strip.store(weights, fma(value, step, strip.load(weights)))


def _gradient_by_class(X: _Entries, block: RowBlock, residuals: Pointer, into: Model, factor: Value) -> None:
    for k in loop(0, into.n_classes):
        weights = into.W + k * into.stride
        for i in loop(0, block.count):
            step = residuals[i * into.n_classes + k] * factor
            for value, feature in X.between(*X.extent(block.rows[i]), residuals.dtype):
                weights[feature] = fma(value, step, weights[feature])


@functools.cache
def scores_kernel(dtype: np.dtype, index: np.dtype, stored: np.dtype, transposed: bool) -> Kernel:
    """With few non-zeros, or no memory to spare, W is read where it lies and not `transposed`."""

    @traced()
    def apply(X: Matrix, block: RowBlock, model: Model, out: Pointer) -> None:
        entries = _Entries(Pointer.at(X.indices.number(), index), X.values, stored, X.n_columns)
        (_scores if transposed else _scores_by_class)(entries, block, model, out)

    def scores(X: Matrix, block: RowBlock, model: Model, out: Any) -> None:
        apply(X, block, model, out)

    return Kernel(scores, scores_routine(numba.from_dtype(dtype)).signature, _variant(index, stored, transposed))


@functools.cache
def gradient_kernel(dtype: np.dtype, index: np.dtype, stored: np.dtype, transposed: bool) -> Kernel:
    @traced()
    def apply(X: Matrix, block: RowBlock, residuals: Pointer, into: Model, update: Update) -> None:
        with when(update.overwrite):
            into.W.clear((X.n_columns if transposed else into.n_classes) * into.stride)
        entries = _Entries(Pointer.at(X.indices.number(), index), X.values, stored, X.n_columns)
        factor = (update.scaling.factor / into.scale).to(dtype)
        (_gradient if transposed else _gradient_by_class)(entries, block, residuals, into, factor)

    def gradient(X: Matrix, block: RowBlock, residuals: Any, into: Model, update: Update) -> None:
        apply(X, block, residuals, into, update)

    return Kernel(gradient, gradient_routine(numba.from_dtype(dtype)).signature, _variant(index, stored, transposed))


def _variant(index: np.dtype, stored: np.dtype, transposed: bool) -> str:
    return f"{index}_{name_of(stored)}_{stored.isnative}_{transposed}"
