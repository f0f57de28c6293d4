"""Coordinate descent on the loss's quadratic model, without forming its Hessian.

A class curves the loss only on the rows that might belong to it, which are few once the model is good. Each class's
columns are packed for just those rows, in float32 and times √h, where h is the Hessian's diagonal in the scores. A step
along an entry is then one dot product and one scaled addition. The gradient is exact, so this costs no accuracy.

With v = √h · (the change of a score) and a = p / √h, a row of weight w curves by Σₖ vₖ² − w ((Σₖ aₖvₖ)² − Σₖ (aₖvₖ)²).

Every column is centred under h, or frequent words would each take many sweeps to settle with the intercept. Centring
would fill a thin column in, so it is left owing: a class's steps along √h are summed, and taken once for each pass.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from ....cpu.runtime._compile import inlined, jit, kernel
from ...data._column_passes import Array, reads
from ._copies import DOUBLES, INTEGERS, SUMMING, TABLE, VECTOR, ColumnCopies, batches, copies_type
from ._design import Entries
from ._likelihood import Derivatives

# Beyond this many packed values (128 MB) and the number that X holds, only every second, third, … row is packed.
_ROOM = 1 << 25
# Rows that are left out can hold all of a rare column. An entry keeps at least this share of its true curvature.
_LEAST_SHARE = 0.7
# A class's packed columns are in the cache after one pass, so a second costs little. It leaves out the thin columns
# that are this many times as long as the mean: they take most of the time, and it is rare ones that settle slowly.
_PASSES, _LONG = 2, 2

_SINGLES, _POSITIONS = types.float32[::1], types.uint32[::1]
_PAIRS = types.Tuple([types.int64[::1], _POSITIONS, _SINGLES, _SINGLES, VECTOR])
_COLUMNS = types.Tuple([INTEGERS, types.int64[::1], types.int64[::1], _SINGLES, _POSITIONS, VECTOR])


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
    #: The multiple of √h that each entry's values still hold, and that a step along it takes off again.
    means: Array


def counted_pairs(derivatives: Derivatives, faint: float, stride: int) -> Pairs:
    """Of every `stride`th row, which then stands for the others.

    A class leaves out the rows whose curvature is below the share `faint` of its mean, both as it is and for their
    weight. Light rows must not go for their lightness alone, since they may be all that a rare column has.
    """
    h, weight = derivatives.curvature, derivatives.weight
    floor, lightness = faint * h.mean(1), np.minimum(weight * len(weight), 1)
    room = h[:, ::stride].size
    arrays = np.empty(room, np.uint32), np.empty(room, np.float32), np.empty(room, np.float32)
    pairs = Pairs(np.zeros(len(h) + 1, np.int64), *arrays, weight * stride)
    _choose_pairs().entry(tuple(derivatives), floor, lightness, stride, np.zeros(len(weight)), tuple(pairs))
    return pairs


_DERIVATIVES = types.Tuple([TABLE] * 3 + [DOUBLES, types.float64])


@kernel(lambda: types.void(_DERIVATIVES, DOUBLES, DOUBLES, types.int64, VECTOR, _PAIRS))
def _choose_pairs(derivatives: Any, floor: Array, lightness: Array, stride: int, kept: Array, pairs: Any) -> None:
    residual, p, h, weight, caution = derivatives
    bounds, rows, root, a, _ = pairs
    for k in range(len(h) if len(h) > 1 else 0):
        for i in range(len(kept)):
            kept[i] += p[k, i] * (h[k, i] > floor[k] * lightness[i])
    n = 0
    for k in range(len(h)):
        for i in range(0, len(kept), stride):
            # Written whether it counts or not, since a branch on that could not be predicted.
            rows[np.uint64(n)] = i
            n += h[k, np.uint64(i)] > floor[k] * lightness[np.uint64(i)]
        own_rows, own_root, own_a = rows[bounds[k] : n], root[bounds[k] :], a[bounds[k] :]
        for m in range(len(own_rows)):
            i = own_rows[m]
            # Against the kept classes alone, so that raising all their scores alike still changes nothing.
            own = h[k, i] if len(h) == 1 else weight[i] * p[k, i] * (kept[i] - p[k, i])
            least = caution * abs(residual[k, i])
            own = np.sqrt(np.float32(stride * (own if own > least else least)))
            own_root[m], own_a[m] = (own, np.float32(p[k, i]) / own) if own > 1e-18 else (np.float32(0), np.float32(0))
        bounds[k + 1] = n


def packed_size(copies: ColumnCopies, entries: Entries, pairs: Pairs) -> tuple[int, int]:
    """At most how many values the full entries pack, and the thin ones."""
    is_full = copies.row_start[entries.columns] < 0
    n_full = np.diff(pairs.bounds)[entries.classes[is_full]].sum()
    return int(n_full), int(copies.length[entries.columns[~is_full]].sum())


def affordable_pairs(
    copies: ColumnCopies, entries: Entries, derivatives: Derivatives, faint: float, n_stored: int
) -> Pairs:
    pairs = counted_pairs(derivatives, faint, 1)
    stride = packed_size(copies, entries, pairs)[0] // max(_ROOM, n_stored) + 1
    return pairs if stride == 1 else counted_pairs(derivatives, faint, stride)


class Descent:
    """The state of a descent: the steps so far, in columns that are centred for each class."""

    def __init__(
        self, copies: ColumnCopies, entries: Entries, derivatives: Derivatives, pairs: Pairs, has_intercept: bool
    ) -> None:
        classes, columns, bounds = entries
        centres, exact = copies.centres_and_curvatures(classes, columns, derivatives.curvature, has_intercept)
        is_full = copies.row_start[columns] < 0
        n_full, n_thin = packed_size(copies, entries, pairs)
        starts, (means, seen) = np.zeros((2, len(columns) + 1), np.int64), np.zeros((2, len(columns)))
        values, positions = np.empty(n_full + n_thin, np.float32), np.empty(n_thin, np.uint32)
        self._pairs, self._packed = tuple(pairs), tuple(Packed(bounds, starts[0], starts[1], values, positions, means))
        sizes = np.where(is_full, np.diff(pairs.bounds)[classes], copies.length[columns])
        self._batches = [(some.start, some.stop) for some in batches(np.bincount(classes, sizes, len(bounds) - 1))]
        given, n_positions = (tuple(copies), columns, centres, has_intercept, self._pairs, self._packed), 0
        where = np.empty(len(pairs.weight), np.int32)
        for batch in self._batches:
            n_positions = _pack(copies.values.dtype).entry(*given, batch, n_positions, where, seen)
        #: A step along an entry also moves its class's intercept by minus this much of it.
        self.shift = means + is_full * (centres - copies.centre[columns]) * copies.inverse_scale[columns]
        self.curvatures = np.maximum(seen, _LEAST_SHARE * exact)
        self.unseen = self.curvatures - seen
        self._state = self._blank_state()
        self._long = _LONG * starts[0, -1] / len(columns)

    def _blank_state(self) -> tuple[Array, Array, Array]:
        """v for each pair, Σ a v for each row, and scratch space."""
        n_pairs, n_rows = self._pairs[0][-1], len(self._pairs[4])
        return np.zeros(n_pairs, np.float32), np.zeros(n_rows), np.empty((2, n_rows), np.float32)

    def sweep(self, terms: tuple[Array, ...], weights: Array) -> float:
        """Minimise along each entry in turn, and return how far the model fell.

        `terms` holds each entry's first weight, gradient, whole curvature, the part of that which the packed values
        lack, and l1.
        """
        return sum(
            _sweep().entry(self._pairs, self._packed, some, terms, weights, self._state, self._long)
            for some in self._batches
        )

    def move_if_below(self, steps: Array, most: float) -> float:
        """The packed curvature along these steps. If that is below `most`, they become the state."""
        state = self._blank_state()
        bend = sum(_restart().entry(self._pairs, self._packed, some, steps, state) for some in self._batches)
        self._state = state if bend < most else self._state
        return bend


_CLASSES = types.UniTuple(types.int64, 2)


@kernel(
    lambda value: types.int64(
        copies_type(value),
        INTEGERS,
        DOUBLES,
        types.boolean,
        _PAIRS,
        _COLUMNS,
        _CLASSES,
        types.int64,
        types.int32[::1],
        VECTOR,
    )
)
def _pack(
    copies: Any,
    columns: Array,
    centres: Array,
    has_intercept: bool,
    pairs: Any,
    packed: Any,
    classes: tuple[int, int],
    n_positions: int,
    where: Array,
    seen: Array,
) -> int:
    """Pack this range of classes after the earlier ones, and return how many positions there now are."""
    raw, raw_rows, raw_start, row_start, length, _, inverse_scale = copies
    class_bounds, start, position_start, values, positions, means = packed
    for k in range(classes[0], classes[1]):
        rows, root = pairs[1][pairs[0][k] : pairs[0][k + 1]], pairs[2][pairs[0][k] : pairs[0][k + 1]]
        for i in range(len(where)):
            where[i] = -1
        for i in range(len(rows)):
            where[rows[i]] = i
        mass = np.float64(dot(root, root))
        for e in range(class_bounds[k], class_bounds[k + 1]):
            j = columns[e]
            x, centre, scale, out, count = raw[raw_start[j] :], centres[e], inverse_scale[j], values[start[e] :], 0
            if row_start[j] < 0:
                position_start[e], count = -1, len(rows)
                for i in range(count):
                    out[i] = (x[rows[i]] - centre) * scale * root[i]
                along = np.float64(dot(root, out))
            else:
                position_start[e], own_rows, at = n_positions, raw_rows[row_start[j] :], positions[n_positions:]
                for i in range(length[j]):
                    # Written whether it counts or not, since a branch on that could not be predicted.
                    place = where[own_rows[i]]
                    at[np.uint64(count)], out[np.uint64(count)] = place, x[i] * scale
                    count += place >= 0
                along = np.float64(0)
                for i in range(count):
                    out[i] *= root[at[i]]
                    along += out[i] * root[at[i]]
                n_positions += count
            if has_intercept and e < class_bounds[k + 1] - 1 and mass:
                means[e] = along / mass
            # Where the subtraction cancels, its rounding error stands in for the result.
            start[e + 1], seen[e] = start[e] + count, dot(out[:count], out) - (1 - 1e-5) * means[e] * along
    return n_positions


def _plain_dot(a: Array, b: Array) -> float:
    total = a.dtype.type(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


dot = jit(_plain_dot, fastmath=SUMMING)


@jit
def _add_entry(packed: Any, e: int, step: float, target: Array) -> None:
    _, start, position_start, values, positions, _ = packed
    z, factor = values[start[e] : start[e + 1]], np.float32(step)
    if position_start[e] < 0:
        for i in range(len(z)):
            target[i] += factor * z[i]
    else:
        at = positions[position_start[e] :]
        for i in range(len(z)):
            target[at[i]] += factor * z[i]


@jit
def _add_multiple(target: Array, factor: float, source: Array) -> None:
    narrow = np.float32(factor)
    for i in range(len(source)):
        target[i] += narrow * source[i]


@inlined
def best_weight(weight: float, slope: float, curvature: float, l1: float) -> float:
    """The minimum along one coordinate of a parabola plus l1 · |weight|."""
    free = weight * curvature - slope
    return (free - l1) / curvature if free > l1 else (free + l1) / curvature if free < -l1 else 0.0


_STATE = types.Tuple([_SINGLES, VECTOR, types.float32[:, ::1]])


@kernel(lambda: types.float64(_PAIRS, _COLUMNS, _CLASSES, types.UniTuple(DOUBLES, 5), VECTOR, _STATE, types.float64))
def _sweep(
    pairs: Any, packed: Any, classes: tuple[int, int], terms: Any, weights: Array, state: Any, long: float
) -> float:
    bounds, all_rows, all_roots, all_a, row_weight = pairs
    class_bounds, start, position_start, values, positions, means = packed
    first_weights, gradient, curvatures, unpacked, l1 = terms
    all_v, mean, scratch = state
    slopes, before, fall = scratch[0], scratch[1], 0.0
    for k in range(classes[0], classes[1]):
        rows, a, v = all_rows[bounds[k] : bounds[k + 1]], all_a[bounds[k] :], all_v[bounds[k] :]
        root = all_roots[bounds[k] : bounds[k + 1]]
        for i in range(len(rows)):
            row, factor = rows[i], np.float64(a[i])
            slopes[i] = before[i] = v[i] - row_weight[row] * factor * (mean[row] - factor * v[i])
        mass = np.float64(dot(root, root))
        for turn in range(_PASSES):
            along, owed = np.float64(dot(root, slopes)), 0.0
            for e in range(class_bounds[k], class_bounds[k + 1]):
                z, weight = values[start[e] : start[e + 1]], weights[e]
                if e == class_bounds[k + 1] - 1 and owed:
                    _add_multiple(slopes, -owed, root)
                # A weight that the first pass left at 0 seldom moves in the second.
                if turn and l1[e] and (not weight or (position_start[e] >= 0 and len(z) > long)):
                    continue
                slope = gradient[e] + unpacked[e] * (weight - first_weights[e]) - means[e] * along
                if position_start[e] < 0:
                    slope += dot(z, slopes)
                else:
                    at = positions[position_start[e] :]
                    for i in range(len(z)):
                        slope += z[i] * slopes[at[i]]
                weights[e] = best = best_weight(weight, slope, curvatures[e], l1[e])
                if best != weight:
                    step = best - weight
                    _add_entry(packed, e, step, slopes)
                    along, owed = along + step * means[e] * mass, owed + step * means[e]
                    fall -= step * (slope + curvatures[e] * step / 2) + l1[e] * (abs(best) - abs(weight))
        for i in range(len(rows)):
            old = np.float64(v[i])
            v[i] += slopes[i] - before[i]
            mean[rows[i]] += a[i] * (v[i] - old)
    return fall


@kernel(lambda: types.float64(_PAIRS, _COLUMNS, _CLASSES, reads(types.float64), _STATE))
def _restart(pairs: Any, packed: Any, classes: tuple[int, int], steps: Array, state: Any) -> float:
    bounds, rows, roots, a, row_weight = pairs
    v, mean, bend = state[0], state[1], 0.0
    for k in range(classes[0], classes[1]):
        owed = 0.0
        for e in range(packed[0][k], packed[0][k + 1]):
            if steps[e]:
                _add_entry(packed, e, steps[e], v[bounds[k] :])
                owed += steps[e] * packed[5][e]
        _add_multiple(v[bounds[k] :], -owed, roots[bounds[k] : bounds[k + 1]])
        for n in range(bounds[k], bounds[k + 1]):
            row, own = rows[n], np.float64(v[n])
            bend += own * own - 2 * row_weight[row] * a[n] * own * mean[row]
            mean[row] += a[n] * own
    return bend
