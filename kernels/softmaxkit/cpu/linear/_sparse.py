"""Products of a block of CSR rows. W is transposed, so each non-zero meets all its classes in a few registers."""

import functools
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np

from .. import _tuning
from ..runtime._compile import Kernel
from ..runtime._pointers import pointer_at
from ..simd._flow import Variable, cases, loop, when
from ..simd._values import Pointer, Value, constant, first_lanes, fma, join, lanes_of, minimum, traced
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

    def store(self, row: Pointer, values: Value) -> None:
        for i, (register, mask) in enumerate(zip(values.registers(), self._masks, strict=True)):
            (row + self.first + i * self.width).store(register, mask)


def _strips(model: Model) -> Iterator[_Strip]:
    width, most = lanes_of(model.W.dtype), _tuning.SPARSE_REGISTERS
    for first in loop(0, model.n_classes, most * width):
        for registers in cases(minimum((model.n_classes - first + (width - 1)) // width, most), range(1, most + 1)):
            yield _Strip(first, registers, model.n_classes, width)


def _extent(row: Value, indices: Pointer) -> tuple[Value, Value]:
    entry = Pointer.at(row, indices.dtype)
    return entry[0].to(np.int64), entry[1].to(np.int64)


def _non_zeros(
    start: Value, stop: Value, indices: Pointer, values: Pointer, model: Model
) -> Iterator[tuple[Value, Pointer]]:
    """Each stored value, with its feature's weights."""
    for j in loop(start, stop):
        yield values[j].to(model.W.dtype), model.W + indices[j].to(np.int64) * model.stride


@traced()
def _scores(indices: Pointer, values: Pointer, block: RowBlock, model: Model, scores: Pointer) -> None:
    for strip in _strips(model):
        for i in loop(0, block.count):
            upcoming, _ = _extent(block.upcoming[i], indices)
            (indices + upcoming).prefetch()
            (values + upcoming).prefetch()
            zero = constant(0, scores.dtype, strip.width, strip.registers)
            total, (start, stop) = Variable(zero), _extent(block.rows[i], indices)
            # Short sums first, as a dense product's lanes are, so that a long row is as accurate.
            for first in loop(start, stop, _RUN):
                run = Variable(zero)
                for value, weights in _non_zeros(first, minimum(first + _RUN, stop), indices, values, model):
                    run.value = fma(value, strip.load(weights), run.value)
                total.value = total.value + run.value
            strip.store(
                scores + i * model.n_classes, fma(total.value, model.scale.to(scores.dtype), strip.load(model.b))
            )


@traced()
def _gradient(
    indices: Pointer,
    values: Pointer,
    n_features: Value,
    block: RowBlock,
    residuals: Pointer,
    into: Model,
    update: Update,
) -> None:
    with when(update.overwrite):
        into.W.clear(n_features * into.stride)
    factor = (update.factor / into.scale).to(residuals.dtype)
    for strip in _strips(into):
        for i in loop(0, block.count):
            step = strip.load(residuals + i * into.n_classes) * factor
            for value, weights in _non_zeros(*_extent(block.rows[i], indices), indices, values, into):
                strip.store(weights, fma(value, step, strip.load(weights)))


@functools.cache
def scores_kernel(dtype: np.dtype, index: np.dtype, stored: np.dtype, transposed: bool = True) -> Kernel:
    """With few non-zeros, reading W where it lies (`transposed=False`) beats transposing all of it."""
    index_type, value_type, real = index.type, stored.type, dtype.type

    def scores(X: Matrix, block: RowBlock, model: Model, out: Any) -> None:
        _scores(pointer_at(X.indices, index_type), pointer_at(X.values, value_type), block, model, out)

    def scores_in_place(X: Matrix, block: RowBlock, model: Model, out: Any) -> None:
        indices, values = pointer_at(X.indices, index_type), pointer_at(X.values, value_type)
        for i in range(block.count):
            extent = pointer_at(block.rows[i], index_type)
            for k in range(model.n_classes):
                total = 0.0
                for j in range(extent[0], extent[1]):
                    total += np.float64(real(values[j])) * model.W[k * model.stride + indices[j]]
                out[i * model.n_classes + k] = total + model.b[k]

    signature = scores_routine(numba.from_dtype(dtype)).signature
    return Kernel(scores if transposed else scores_in_place, signature, f"{index}_{stored}")


@functools.cache
def gradient_kernel(dtype: np.dtype, index: np.dtype, stored: np.dtype) -> Kernel:
    index_type, value_type = index.type, stored.type

    def gradient(X: Matrix, block: RowBlock, residuals: Any, into: Model, update: Update) -> None:
        indices, values = pointer_at(X.indices, index_type), pointer_at(X.values, value_type)
        _gradient(indices, values, X.n_columns, block, residuals, into, update)

    return Kernel(gradient, gradient_routine(numba.from_dtype(dtype)).signature, f"{index}_{stored}")
