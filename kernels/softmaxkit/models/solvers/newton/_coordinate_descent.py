"""Coordinate descent on the loss's quadratic model, without forming its Hessian.

A class curves the loss only on the rows that might belong to it, which are few once the model is good. Each class's
columns are packed for just those rows, in float32 and times √h, where h is the Hessian's diagonal in the scores. A step
along an entry is then one dot product and one scaled addition. The gradient is exact, so this costs no accuracy.

With v = √h · (the change of a score) and a = p / √h, a row of weight w curves by Σₖ vₖ² − w ((Σₖ aₖvₖ)² − Σₖ (aₖvₖ)²).
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from ....cpu.runtime._compile import inlined, jit, kernel
from ...data._column_passes import Array, reads
from ._copies import DOUBLES, INTEGERS, SUMMING, TABLE, VECTOR, ColumnCopies, copies_type
from ._design import Entries
from ._likelihood import Derivatives

# A class leaves out the rows whose curvature is below this share of its mean.
_FAINT = 0.03
# Beyond this many packed values (128 MB) and the number that X holds, only every second, third, … row is packed.
_ROOM = 1 << 25
# Rows that are left out can hold all of a rare column. An entry keeps at least this share of its true curvature.
_LEAST_SHARE = 0.7
# A class's packed columns are in the cache after one pass, so a second costs little.
_PASSES = 2

_SINGLES, _POSITIONS = types.float32[::1], types.int32[::1]
_PAIRS = types.Tuple([types.int64[::1], _POSITIONS, _SINGLES, _SINGLES, VECTOR])
_COLUMNS = types.Tuple([INTEGERS, types.int64[::1], types.int64[::1], _SINGLES, _POSITIONS])


class Pairs(NamedTuple):
    """The (class, row) pairs that count. Class k's are those from bounds[k] to bounds[k + 1]."""

    bounds: Array
    rows: Array
    root: Array
    a: Array
    #: The weight of every row.
    weight: Array


class Packed(NamedTuple):
    """Entry e's values run from start[e] to start[e + 1]. A thin one lists their positions among its class's pairs."""

    class_bounds: Array
    start: Array
    position_start: Array
    values: Array
    positions: Array


def counted_pairs(derivatives: Derivatives, stride: int) -> Pairs:
    """Of every `stride`th row, which then stands for the others."""
    h, weight = derivatives.curvature, derivatives.weight
    floor = _FAINT * h.mean(1)
    room = np.count_nonzero(h[:, ::stride] > floor[:, None])
    arrays = np.empty(room, np.int32), np.empty(room, np.float32), np.empty(room, np.float32)
    pairs = Pairs(np.zeros(len(h) + 1, np.int64), *arrays, weight * stride)
    _choose_pairs().entry(tuple(derivatives), floor, stride, np.zeros(len(weight)), tuple(pairs))
    return pairs


@kernel(lambda: types.void(types.Tuple([TABLE] * 3 + [DOUBLES, types.float64]), DOUBLES, types.int64, VECTOR, _PAIRS))
def _choose_pairs(derivatives: Any, floor: Array, stride: int, kept: Array, pairs: Any) -> None:
    residual, p, h, weight, caution = derivatives
    bounds, rows, root, a, _ = pairs
    for k in range(len(h)):
        for i in range(len(kept)):
            kept[i] += p[k, i] if h[k, i] > floor[k] else 0.0
    n = 0
    for k in range(len(h)):
        for i in range(0, len(kept), stride):
            if h[k, i] > floor[k]:
                # Against the kept classes alone, so that raising all their scores alike still changes nothing.
                own = h[k, i] if len(h) == 1 else weight[i] * p[k, i] * (kept[i] - p[k, i])
                least = caution * abs(residual[k, i])
                own = np.sqrt(stride * (own if own > least else least))
                if own > 1e-18:
                    rows[n], root[n], a[n] = i, own, p[k, i] / own
                    n += 1
        bounds[k + 1] = n


def packed_size(copies: ColumnCopies, entries: Entries, pairs: Pairs) -> tuple[int, int]:
    """At most how many values the full entries pack, and the thin ones."""
    is_full = copies.row_start[entries.columns] < 0
    n_full = np.diff(pairs.bounds)[entries.classes[is_full]].sum()
    return int(n_full), int(copies.length[entries.columns[~is_full]].sum())


def affordable_pairs(copies: ColumnCopies, entries: Entries, derivatives: Derivatives, n_stored: int) -> Pairs:
    pairs = counted_pairs(derivatives, 1)
    stride = packed_size(copies, entries, pairs)[0] // max(_ROOM, n_stored) + 1
    return pairs if stride == 1 else counted_pairs(derivatives, stride)


class Descent:
    """The state of a descent: the steps so far, in columns that are centred for each class."""

    def __init__(
        self, copies: ColumnCopies, entries: Entries, derivatives: Derivatives, pairs: Pairs, has_intercept: bool
    ) -> None:
        classes, columns, bounds = entries
        centres, exact = copies.centres_and_curvatures(classes, columns, derivatives.curvature, has_intercept)
        #: A step along an entry also moves its class's intercept by minus this much of it.
        self.shift = (centres - copies.centre[columns]) * copies.inverse_scale[columns]
        n_full, n_thin = packed_size(copies, entries, pairs)
        starts = np.zeros((2, len(columns) + 1), np.int64)
        values, positions = np.empty(n_full + n_thin, np.float32), np.empty(n_thin, np.int32)
        self._pairs, self._packed = tuple(pairs), tuple(Packed(bounds, starts[0], starts[1], values, positions))
        seen, where = np.empty(len(columns)), np.empty(len(pairs.weight), np.int32)
        _pack(copies.values.dtype).entry(tuple(copies), columns, centres, self._pairs, self._packed, where, seen)
        self.curvatures = np.maximum(seen, _LEAST_SHARE * exact)
        self.unseen = self.curvatures - seen
        self._state = self._blank_state()

    def _blank_state(self) -> tuple[Array, Array, Array]:
        """v for each pair, Σ a v for each row, and scratch space."""
        n_pairs, n_rows = len(self._pairs[1]), len(self._pairs[4])
        return np.zeros(n_pairs, np.float32), np.zeros(n_rows), np.empty((2, n_rows), np.float32)

    def sweep(self, terms: tuple[Array, ...], weights: Array) -> float:
        """Minimise along each entry in turn, and return how far the model fell.

        `terms` holds each entry's first weight, gradient, whole curvature, the part of that which the packed values
        lack, and l1.
        """
        return _sweep().entry(self._pairs, self._packed, terms, weights, self._state)

    def move_if_below(self, steps: Array, most: float) -> float:
        """The packed curvature along these steps. If that is below `most`, they become the state."""
        state = self._blank_state()
        bend = _restart().entry(self._pairs, self._packed, steps, state)
        self._state = state if bend < most else self._state
        return bend


@kernel(lambda value: types.void(copies_type(value), INTEGERS, DOUBLES, _PAIRS, _COLUMNS, _POSITIONS, VECTOR))
def _pack(copies: Any, columns: Array, centres: Array, pairs: Any, packed: Any, where: Array, seen: Array) -> None:
    raw, raw_rows, raw_start, row_start, length, _, inverse_scale = copies
    class_bounds, start, position_start, values, positions = packed
    n_values = n_positions = 0
    for k in range(len(class_bounds) - 1):
        rows, root = pairs[1][pairs[0][k] : pairs[0][k + 1]], pairs[2][pairs[0][k] :]
        for i in range(len(where)):
            where[i] = -1
        for i in range(len(rows)):
            where[np.uint32(rows[i])] = i
        for e in range(class_bounds[k], class_bounds[k + 1]):
            j = columns[e]
            x, centre, scale, out, count = raw[raw_start[j] :], centres[e], inverse_scale[j], values[n_values:], 0
            if row_start[j] < 0:
                position_start[e], count = -1, len(rows)
                for i in range(count):
                    out[i] = (x[np.uint32(rows[i])] - centre) * scale * root[i]
            else:
                position_start[e] = n_positions
                for i in range(length[j]):
                    at = where[raw_rows[row_start[j] + i]]
                    if at >= 0:
                        positions[n_positions + count], out[count] = at, x[i] * scale * root[at]
                        count += 1
                n_positions += count
            n_values += count
            start[e + 1], seen[e] = n_values, dot(out[:count], out)


def _plain_dot(a: Array, b: Array) -> float:
    total = a.dtype.type(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


dot = jit(_plain_dot, fastmath=SUMMING)


@jit
def _add_entry(packed: Any, e: int, step: float, target: Array) -> None:
    _, start, position_start, values, positions = packed
    z, factor = values[start[e] : start[e + 1]], np.float32(step)
    if position_start[e] < 0:
        for i in range(len(z)):
            target[i] += factor * z[i]
    else:
        at = positions[position_start[e] :]
        for i in range(len(z)):
            target[np.uint32(at[i])] += factor * z[i]


@inlined
def best_weight(weight: float, slope: float, curvature: float, l1: float) -> float:
    """The minimum along one coordinate of a parabola plus l1 · |weight|."""
    free = weight * curvature - slope
    return (free - l1) / curvature if free > l1 else (free + l1) / curvature if free < -l1 else 0.0


_STATE = types.Tuple([_SINGLES, VECTOR, types.float32[:, ::1]])


@kernel(lambda: types.float64(_PAIRS, _COLUMNS, types.UniTuple(DOUBLES, 5), VECTOR, _STATE))
def _sweep(pairs: Any, packed: Any, terms: Any, weights: Array, state: Any) -> float:
    bounds, all_rows, _, all_a, row_weight = pairs
    class_bounds, start, position_start, values, positions = packed
    first_weights, gradient, curvatures, unpacked, l1 = terms
    all_v, mean, scratch = state
    slopes, before, fall = scratch[0], scratch[1], 0.0
    for k in range(len(bounds) - 1):
        rows, a, v = all_rows[bounds[k] : bounds[k + 1]], all_a[bounds[k] :], all_v[bounds[k] :]
        for i in range(len(rows)):
            row, factor = np.uint32(rows[i]), np.float64(a[i])
            slopes[i] = before[i] = v[i] - row_weight[row] * factor * (mean[row] - factor * v[i])
        for _ in range(_PASSES):
            for e in range(class_bounds[k], class_bounds[k + 1]):
                z, weight = values[start[e] : start[e + 1]], weights[e]
                slope = gradient[e] + unpacked[e] * (weight - first_weights[e])
                if position_start[e] < 0:
                    slope += dot(z, slopes)
                else:
                    at = positions[position_start[e] :]
                    for i in range(len(z)):
                        slope += z[i] * slopes[np.uint32(at[i])]
                weights[e] = best = best_weight(weight, slope, curvatures[e], l1[e])
                if best != weight:
                    step = best - weight
                    _add_entry(packed, e, step, slopes)
                    fall -= step * (slope + curvatures[e] * step / 2) + l1[e] * (abs(best) - abs(weight))
        for i in range(len(rows)):
            old = np.float64(v[i])
            v[i] += slopes[i] - before[i]
            mean[np.uint32(rows[i])] += a[i] * (v[i] - old)
    return fall


@kernel(lambda: types.float64(_PAIRS, _COLUMNS, reads(types.float64), _STATE))
def _restart(pairs: Any, packed: Any, steps: Array, state: Any) -> float:
    bounds, rows, _, a, row_weight = pairs
    v, mean, bend = state[0], state[1], 0.0
    for k in range(len(bounds) - 1):
        for e in range(packed[0][k], packed[0][k + 1]):
            if steps[e]:
                _add_entry(packed, e, steps[e], v[bounds[k] :])
        for n in range(bounds[k], bounds[k + 1]):
            row, own = np.uint32(rows[n]), np.float64(v[n])
            bend += own * own - 2 * row_weight[row] * a[n] * own * mean[row]
            mean[row] += a[n] * own
    return bend
