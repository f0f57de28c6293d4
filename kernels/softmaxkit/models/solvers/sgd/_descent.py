"""One pass of mini-batch SGD over a block of rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from .... import sgd_epoch
from ...data._blocks import Array, DataBlock
from ...data._device import fetch, place
from ._basis import Basis

# Rows are standardised this many values at a time, and are still in the last cache when the kernel steps on them.
_CHUNK_VALUES = 1 << 20
# The uneven part of the penalty acts between chunks, which are cut as short as this to keep each shrink small.
_LEAST_CHUNK_ROWS = 2048
_LARGEST_SHRINK = 0.5
# A rate of this much per row, over the rows' mean square, moves a row's own scores by about that much.
_ROW_RATE = 2.0
# The rate grows with the batch up to this size without momentum; beyond it correlated rows would overshoot.
_STABLE_BATCH = 8
# `invscaling` starts to fall after this many rows for each unit of the rows' mean square.
_SETTLING_ROWS = 10


class State(NamedTuple):
    """The weights in the basis's coordinates, and what else carries over from block to block."""

    V: Array
    b: Array | None
    velocity: tuple[Array, Array | None] | None
    rng: np.random.Generator
    rows_stepped: int
    #: The sum of the rows' losses, each taken before its step.
    loss: float = 0.0


class Plan(NamedTuple):
    basis: Basis
    #: The kernel takes one penalty for all columns. The rest of each column's is applied between chunks.
    l2: float
    uneven_penalty: Array
    #: Whether the blocks are in the basis's coordinates and on the device already.
    is_prepared: bool
    mean_weight: float
    batch_size: int
    eta0: float | None
    schedule: str
    #: The rows of the whole run, at which `cosine` reaches 0.
    horizon: int
    momentum: float
    nesterov: bool
    shuffle: bool
    label_smoothing: float
    device: str

    def rate(self, batch_size: int, rows_stepped: float) -> float:
        row_square = max(self.basis.row_square + 1, 4)
        rate = _ROW_RATE * min(batch_size * (1 - self.momentum), _STABLE_BATCH) / row_square
        rate = self.eta0 or rate / max(1, rate * self.l2)
        if self.schedule == "cosine":
            return rate * math.cos(math.pi / 2 * min(rows_stepped / self.horizon, 1)) ** 2
        if self.schedule == "invscaling":
            return rate / math.sqrt(1 + rows_stepped / (_SETTLING_ROWS * min(row_square, len(self.basis.centre) + 16)))
        return rate


class Visit(NamedTuple):
    """Step on every `n_parts`th row of a block, from row `part`."""

    plan: Plan
    part: int = 0
    n_parts: int = 1


def prepare(rows: DataBlock, basis: Basis, device: str) -> DataBlock:
    Z = basis.standardise(rows.X, np.arange(len(rows.target)))
    return rows._replace(X=place(Z, device), target=place(rows.target, device))


def _draw_order(rows: DataBlock, visit: Visit, rng: np.random.Generator) -> Array:
    """Rows appear in proportion to their weights. A heavy row then takes many steps, and never one unstable step."""
    order = np.arange(visit.part, rows.X.shape[0], visit.n_parts)
    if rows.weight is not None or visit.plan.mean_weight != 1:
        draws = rows.weights()[order] / visit.plan.mean_weight
        marks = np.cumsum(draws) + (rng.random() if (draws % 1).any() else 0)
        order = np.repeat(order, np.diff(marks.astype(np.int64), prepend=0))
    if visit.plan.shuffle:
        rng.shuffle(order)
    return order


def descend(rows: DataBlock, state: State, visit: Visit) -> State:
    plan, order = visit.plan, _draw_order(rows, visit, state.rng)
    n_rows = len(order)
    if not n_rows:
        return state
    batch_size = plan.batch_size
    if plan.eta0 is None:
        # The automatic rate suits full batches, so a few are evened out, and the last is filled up from the first.
        n_steps = -(-n_rows // batch_size)
        batch_size = -(-n_rows // n_steps) if n_steps < 32 else batch_size
        order = np.concatenate([order, order[: n_steps * batch_size - n_rows]])

    uneven = plan.uneven_penalty
    shrink_per_row = float(uneven.max()) * plan.rate(batch_size, state.rows_stepped) / batch_size
    chunk_rows = max(_LARGEST_SHRINK / shrink_per_row, _LEAST_CHUNK_ROWS) if shrink_per_row else len(order)
    if not plan.is_prepared:
        row_values = max(rows.X.size, 1) / rows.X.shape[0] if plan.basis.is_thin else rows.X.shape[1]
        # Each chunk also passes over all of V, which the rows of a wide sparse matrix must outweigh.
        chunk_rows = min(chunk_rows, max(_CHUNK_VALUES, uneven.size) / row_values)
    step = max(int(min(chunk_rows, len(order)) + batch_size - 1) // batch_size, 1) * batch_size

    state = _copied(state)
    V, loss = state.V, 0.0
    for start in range(0, len(order), step):
        chunk = order[start : start + step]
        rate = plan.rate(batch_size, state.rows_stepped + start + len(chunk) / 2)
        # Half before and half after is exact to second order in the rate.
        shrink = np.exp(uneven * (-rate * len(chunk) / batch_size / 2))
        V *= shrink
        loss += len(chunk) * _step_through(rows, chunk, state, plan, lr=rate, l2=plan.l2, batch_size=batch_size)
        V *= shrink
    return State(*state[:4], state.rows_stepped + n_rows, state.loss + loss * n_rows / len(order))


def _copied(state: State) -> State:
    """The caller may keep the state that it passed, as the best so far."""
    V, b, velocity = _each(np.copy, state[:3])
    return state._replace(V=V, b=b, velocity=velocity)


def _each(function: Any, arrays: Any) -> Any:
    if isinstance(arrays, tuple):
        return tuple([_each(function, array) for array in arrays])
    return None if arrays is None else function(arrays)


def _step_through(rows: DataBlock, chunk: Array, state: State, plan: Plan, **step: Any) -> float:
    if plan.is_prepared:
        Z, target, step["order"] = rows.X, rows.target, place(chunk, plan.device)
    else:
        Z, target = plan.basis.standardise(rows.X, chunk), rows.target[chunk]
    step.update(momentum=plan.momentum, nesterov=plan.nesterov, label_smoothing=plan.label_smoothing)
    if plan.device == "cpu":
        return float(sgd_epoch(Z, state.V, state.b, target, velocity=state.velocity, **step))
    V, b, velocity = _each(lambda array: place(array, plan.device), state[:3])
    loss = sgd_epoch(Z, V, b, target, velocity=velocity, **step)
    for host, moved in zip((state.V, state.b, *(state.velocity or ())), (V, b, *(velocity or ())), strict=True):
        if host is not None:
            host[...] = fetch(moved, plan.device)
    return float(fetch(loss, plan.device))


def hold_out(rows: DataBlock, fraction: float, seed: int, keep: bool) -> DataBlock:
    """The block without a random `fraction` of each class, or with `keep` just that fraction."""
    labels = rows.target if rows.target.ndim == 1 else rows.target.argmax(1)
    by_class = np.lexsort((np.random.default_rng([seed, rows.first_row]).random(len(labels)), labels))
    held = np.zeros(len(labels), bool)
    held[by_class] = np.diff((np.arange(len(labels) + 1) * fraction + 0.5).astype(np.int64)) > 0
    # Each class keeps a row to learn from.
    held[by_class[np.flatnonzero(np.diff(labels[by_class], prepend=-1))]] = False
    if keep:
        return rows._replace(X=rows.X[held], target=rows.target[held], weight=rows.weights()[held])
    return rows._replace(weight=rows.weights() * ~held)
