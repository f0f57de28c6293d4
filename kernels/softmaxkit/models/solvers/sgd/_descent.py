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
# The rate grows with the batch up to this size without momentum; beyond it correlated rows would overshoot.
_STABLE_BATCH = 8
# Python sees Ctrl-C between chunks, which take at most this many multiply-adds. One that waits for memory counts more.
_CHUNK_WORK, _MEMORY_COST = 2e9, 8
# The kernel divides by each batch's weight, which favours light rows unless the batch has this many.
_LEAST_WEIGHTED_BATCH = 8
# An average is taken over the weights after each batch, or after about this many of a block's batches.
_AVERAGED_STEPS = 64


class State(NamedTuple):
    """The weights in the basis's coordinates, and what else carries over from block to block."""

    V: Array
    b: Array | None
    velocity: tuple[Array, Array | None] | None
    rng: np.random.Generator
    rows_stepped: float
    #: The sum of the rows' losses, each taken before its step.
    loss: float = 0.0
    #: The means of V and b over the steps of this run that are averaged, and how many rows those had.
    mean: tuple[Array, Array | None] | None = None
    rows_averaged: float = 0


class Recipe(NamedTuple):
    """How a run steps."""

    basis: Basis
    #: The kernel takes one penalty for all columns. The rest of each column's is applied between chunks.
    l2: float
    uneven_penalty: Array
    #: Whether the blocks are in the basis's coordinates and on the device already.
    is_prepared: bool
    #: A row is drawn once for each `draw_weight` of its weight, and each draw counts as this share of a row.
    draw_weight: float
    draw_share: float
    batch_size: int
    eta0: float | None
    #: Without `eta0`, a row's first step moves its own scores by about this much.
    row_rate: float
    schedule: str
    power_t: float
    #: The rows of the whole run, at which `cosine` reaches 0.
    horizon: int
    momentum: float
    nesterov: bool
    shuffle: bool
    label_smoothing: float
    device: str
    #: The steps are averaged once this many rows have been stepped on.
    average_from: float
    #: What `adaptive` has left of the rate.
    cut: float = 1.0

    def rate(self, batch_size: int, rows_stepped: float) -> float:
        row_square = max(self.basis.row_square + 1, 4)
        rate = self.row_rate * min(batch_size * (1 - self.momentum), _STABLE_BATCH) / row_square
        rate = (self.eta0 or rate / max(1, rate * self.l2)) * self.draw_share * self.cut
        if self.schedule == "cosine":
            return rate * math.cos(math.pi / 2 * min(rows_stepped / self.horizon, 1)) ** 2
        if self.schedule == "invscaling":
            return rate * (1 + rows_stepped / self.basis.settling_rows) ** -self.power_t
        return rate


class Visit(NamedTuple):
    """Step on every `n_parts`th row of a block, from row `part`."""

    recipe: Recipe
    part: int = 0
    n_parts: int = 1
    #: Whether this is the first time that the rows are offered, and perhaps the only one.
    is_first: bool = False


def prepare(rows: DataBlock, basis: Basis, device: str) -> DataBlock:
    Z = basis.standardise(rows.X, np.arange(len(rows.target)))
    return rows._replace(X=place(Z, device), target=place(rows.target, device))


def _draw(rows: DataBlock, visit: Visit, rng: np.random.Generator) -> tuple[Array, Array | None]:
    """The order of the draws, and if they are not all whole, what part of one each row's are.

    Rows appear in proportion to their weights. A heavy row then takes many steps, and never one unstable step. A row
    that is lighter than one draw gets a part of one on the first visit, and later a chance of a whole one.
    """
    recipe, order, parts = visit.recipe, np.arange(visit.part, rows.X.shape[0], visit.n_parts), None
    if rows.weight is not None or recipe.draw_weight != 1:
        draws = rows.weights()[order] / recipe.draw_weight
        is_mixed = recipe.shuffle and recipe.eta0 is None and recipe.batch_size >= _LEAST_WEIGHTED_BATCH
        if visit.is_first and is_mixed and ((draws > 0) & (draws < 1)).any():
            counts, parts = np.ceil(draws).astype(np.int64), np.zeros(rows.X.shape[0])
            parts[order] = draws / np.maximum(counts, 1)
        else:
            marks = np.cumsum(draws) + (rng.random() if (draws % 1).any() else 0)
            counts = np.diff(marks.astype(np.int64), prepend=0)
        order = np.repeat(order, counts)
    if recipe.shuffle:
        rng.shuffle(order)
    return order, parts


def descend(rows: DataBlock, state: State, visit: Visit) -> State:
    recipe, (order, parts) = visit.recipe, _draw(rows, visit, state.rng)
    rows = rows._replace(weight=parts)
    if parts is not None:
        recipe = recipe._replace(draw_share=recipe.draw_share * float(parts[order].mean()))
    n_rows = len(order)
    if not n_rows:
        return state
    batch_size = recipe.batch_size
    if recipe.eta0 is None:
        # The automatic rate suits full batches, so a few are evened out, and the last is filled up from the first.
        n_steps = -(-n_rows // batch_size)
        batch_size = -(-n_rows // n_steps) if n_steps < 32 else batch_size
        order = np.concatenate([order, order[: n_steps * batch_size - n_rows]])

    step = (
        math.ceil(min(_chunk_rows(rows, len(order), batch_size, state, recipe), len(order)) / batch_size) * batch_size
    )
    state, uneven = _copied(state), recipe.uneven_penalty
    V, before = state.V, state.rows_stepped
    # The rows that fill up the last batch are not counted.
    share = recipe.draw_share * n_rows / len(order)
    for start in range(0, len(order), step):
        chunk = order[start : start + step]
        rate = recipe.rate(batch_size, before + (start + len(chunk) / 2) * recipe.draw_share)
        # Half before and half after is exact to second order in the rate.
        shrink = np.exp(uneven * (-rate * len(chunk) / batch_size / 2))
        V *= shrink
        loss = _step_through(rows, chunk, state, recipe, lr=rate, l2=recipe.l2, batch_size=batch_size)
        V *= shrink
        state = state._replace(loss=state.loss + loss * len(chunk) * share)
        if before + (start + len(chunk)) * recipe.draw_share >= recipe.average_from:
            state = _averaged(state, len(chunk) * share)
    return state._replace(rows_stepped=before + n_rows * recipe.draw_share)


def _chunk_rows(rows: DataBlock, n_draws: int, batch_size: int, state: State, recipe: Recipe) -> float:
    """The most draws that one call of the kernel may take."""
    (n_classes, n_columns), is_thin = state.V.shape, recipe.basis.is_thin
    row_values = max(rows.X.size, 1) / rows.X.shape[0] if is_thin else n_columns
    step_values = n_columns if recipe.momentum or not is_thin else 0
    row_work = n_classes * (row_values + _MEMORY_COST * (1 + is_thin * row_values + step_values / batch_size))
    limits = [_CHUNK_WORK / row_work]
    if shrink_per_row := float(recipe.uneven_penalty.max()) * recipe.rate(batch_size, state.rows_stepped) / batch_size:
        limits.append(max(_LARGEST_SHRINK / shrink_per_row, _LEAST_CHUNK_ROWS))
    # Each chunk also passes over all of V, which the rows of a wide sparse matrix must outweigh.
    if not recipe.is_prepared:
        limits.append(max(_CHUNK_VALUES, n_columns) / row_values)
    if recipe.average_from < math.inf:
        limits.append(max(n_draws / _AVERAGED_STEPS, n_columns / row_values))
    return min(limits)


def _averaged(state: State, n_rows: float) -> State:
    total = state.rows_averaged + n_rows
    V, b = state.mean or _each(np.float64, state[:2])
    V = V + (state.V - V) * (n_rows / total)
    b = None if b is None or state.b is None else b + (state.b - b) * (n_rows / total)
    return state._replace(mean=(V, b), rows_averaged=total)


def _copied(state: State) -> State:
    """The caller may keep the state that it passed, as the best so far."""
    V, b, velocity = _each(np.copy, state[:3])
    return state._replace(V=V, b=b, velocity=velocity)


def _each(function: Any, arrays: Any) -> Any:
    if isinstance(arrays, tuple):
        return tuple([_each(function, array) for array in arrays])
    return None if arrays is None else function(arrays)


def _step_through(rows: DataBlock, chunk: Array, state: State, recipe: Recipe, **step: Any) -> float:
    if recipe.is_prepared:
        Z, target, step["order"] = rows.X, rows.target, place(chunk, recipe.device)
    else:
        Z, target = recipe.basis.standardise(rows.X, chunk), rows.target[chunk]
    if rows.weight is not None:
        step["sample_weight"] = place(rows.weight if recipe.is_prepared else rows.weight[chunk], recipe.device)
    step.update(momentum=recipe.momentum, nesterov=recipe.nesterov, label_smoothing=recipe.label_smoothing)
    if recipe.device == "cpu":
        return float(sgd_epoch(Z, state.V, state.b, target, velocity=state.velocity, **step))
    V, b, velocity = _each(lambda array: place(array, recipe.device), state[:3])
    loss = sgd_epoch(Z, V, b, target, velocity=velocity, **step)
    for host, moved in zip((state.V, state.b, *(state.velocity or ())), (V, b, *(velocity or ())), strict=True):
        if host is not None:
            host[...] = fetch(moved, recipe.device)
    return float(fetch(loss, recipe.device))


def hold_out(rows: DataBlock, fraction: float, seed: int, keep: bool) -> DataBlock:
    """The block without a random `fraction` of each class, or with `keep` just that fraction."""
    labels = rows.labels()
    by_class = np.lexsort((np.random.default_rng([seed, rows.first_row]).random(len(labels)), labels))
    held = np.zeros(len(labels), bool)
    held[by_class] = np.diff((np.arange(len(labels) + 1) * fraction + 0.5).astype(np.int64)) > 0
    # Each class keeps a row to learn from.
    held[by_class[np.flatnonzero(np.diff(labels[by_class], prepend=-1))]] = False
    if keep:
        return rows._replace(X=rows.X[held], target=rows.target[held], weight=rows.weights()[held])
    return rows._replace(weight=rows.weights() * ~held)
