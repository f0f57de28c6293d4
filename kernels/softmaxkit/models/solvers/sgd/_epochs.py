"""A run of SGD: plan it, take the model into the basis's coordinates, step for some epochs, and bring it back."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...data._blocks import Array, DataBlock, Dataset
from ...data._weights import block_class_totals
from .._binary import as_published, kernel_penalty, row_for_each_class
from .._evaluation import mean_loss
from ._basis import PREPARED_VALUES, Basis, is_evenly_scaled, raw_basis, standard_basis
from ._descent import Plan, State, Visit, descend, hold_out, prepare
from ._stream import Stream, as_sparse

# Blocks whose classes differ take turns this many times an epoch, so that none has the last word.
_TURNS = 8


class Settings(NamedTuple):
    """The parameters of `SoftmaxSGD` that steer the steps."""

    alpha: float
    max_iter: int
    batch_size: int | str
    learning_rate: str
    eta0: float | str
    momentum: float | str
    nesterov: bool
    shuffle: bool
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    tol: float | None
    fit_intercept: bool
    label_smoothing: float
    device: str


class Run(NamedTuple):
    coef: Array
    intercept: Array
    stream: Stream
    losses: list[float]
    validation_losses: list[float]


def run_epochs(
    data: Dataset,
    stream: Stream,
    settings: Settings,
    start: tuple[Array, Array],
    n_done: int | None,
    report: Callable[[float], None],
) -> Run:
    """Step from `start`, a `coef` and an `intercept`. `n_done` counts a stream's epochs so far; None in a fit."""
    W, b = map(row_for_each_class, start)
    plan, held_out = _plan(stream, data, settings, len(W), is_open=n_done is not None), None
    if plan.basis.is_thin:
        data = data.map(as_sparse)
    if settings.early_stopping:
        data, held_out = (data.map(hold_out, settings.validation_fraction, stream.seed, keep) for keep in (False, True))
    if plan.is_prepared and (stream.standardize or settings.device == "cuda"):
        data = data.map(prepare, plan.basis, settings.device)
    V, v = plan.basis.standardised_weights(W, b)
    rng = np.random.default_rng([stream.seed, n_done or 0])
    intercepts = v if settings.fit_intercept else None
    best = first = State(V, intercepts, _velocity(stream, plan, V, intercepts), rng, stream.rows_stepped)

    def model(state: State) -> tuple[Array, Array]:
        """Only the steps are brought back, so that float32 and the change of basis leave no mark on the start."""
        steps = plan.basis.raw_weights(state.V - V, None if state.b is None else state.b - v)
        return start[0] + as_published(steps[0]), start[1] + as_published(steps[1])

    losses: list[float] = []
    validation_losses: list[float] = []
    stale = 0
    for state, loss in _epochs(data, plan, first, settings.max_iter):
        losses.append(loss)
        report(loss)
        if held_out is None:
            best = state
            continue
        held_out_loss = mean_loss(held_out, *model(state), settings.label_smoothing)
        if np.isnan(held_out_loss):
            raise ValueError("early_stopping has no rows to validate on; raise validation_fraction or add rows")
        fall = min(validation_losses, default=np.inf) - held_out_loss
        validation_losses.append(held_out_loss)
        best = state if fall > 0 else best
        stale = 0 if settings.tol is None or fall > settings.tol else stale + 1
        if stale >= settings.n_iter_no_change:
            break

    if not (np.isfinite(best.V).all() and (best.b is None or np.isfinite(best.b).all())):
        raise FloatingPointError("the weights are no longer finite; lower eta0")
    velocity_V, velocity_b = best.velocity or (None, None)
    velocity_V = plan.basis.rotate(velocity_V, back=True)
    stream = stream._replace(rows_stepped=best.rows_stepped, velocity_V=velocity_V, velocity_b=velocity_b)
    return Run(*model(best), stream, losses, validation_losses)


def _velocity(stream: Stream, plan: Plan, V: Array, b: Array | None) -> tuple[Array, Array | None] | None:
    """The stream's, unless the model has changed shape since."""
    if not plan.momentum:
        return None
    shapes = [getattr(array, "shape", None) for array in (stream.velocity_V, stream.velocity_b, V, b)]
    if shapes[:2] == shapes[2:]:
        return plan.basis.rotate(stream.velocity_V), stream.velocity_b
    return np.zeros_like(V), None if b is None else np.zeros_like(b)


def _basis(stream: Stream, settings: Settings, l2: float, is_open: bool) -> Basis:
    is_thin = stream.is_thin and settings.device == "cpu"
    if stream.standardize:
        return standard_basis(stream.moments, l2, settings.fit_intercept, stream.n_rows, is_thin, is_open)
    return raw_basis(stream.moments, l2, is_thin and not is_evenly_scaled(stream))


def _plan(stream: Stream, data: Dataset, settings: Settings, n_classes: int, is_open: bool) -> Plan:
    basis = _basis(stream, settings, kernel_penalty(settings.alpha, n_classes), is_open)
    momentum = float(settings.momentum if settings.momentum != "auto" else 0 if basis.is_thin else 0.9)
    n_values = sum(data.block_rows) * (stream.density * stream.n_features if basis.is_thin else data.n_features)
    is_small = n_values <= PREPARED_VALUES and settings.max_iter > 1
    batch_size = settings.batch_size if settings.batch_size != "auto" else _automatic_batch(stream.n_rows, momentum)
    least = float(basis.penalty.min())
    return Plan(
        basis=basis,
        l2=least,
        uneven_penalty=((basis.penalty - least) / (1 - momentum)).astype(np.float32),
        is_prepared=settings.device == "cuda" or is_small or not stream.standardize,
        mean_weight=stream.moments.weight / stream.n_rows,
        batch_size=int(batch_size),
        eta0=None if settings.eta0 == "auto" else float(settings.eta0),
        schedule=settings.learning_rate,
        horizon=int(settings.max_iter * stream.n_rows * (1 - settings.early_stopping * settings.validation_fraction))
        or 1,
        momentum=momentum,
        nesterov=bool(settings.nesterov and momentum),
        shuffle=settings.shuffle,
        label_smoothing=settings.label_smoothing,
        device=settings.device,
    )


def _epochs(data: Dataset, plan: Plan, state: State, n_epochs: int) -> Iterator[tuple[State, float]]:
    """The state after each epoch, and that epoch's mean loss."""
    n_blocks = len(data.block_rows)
    turns = _TURNS if n_blocks > 1 and plan.shuffle and _blocks_differ(data, len(state.V)) else 1
    for _ in range(n_epochs):
        visits = [
            (int(block), Visit(plan, turn, turns))
            for turn in range(turns)
            for block in (state.rng.permutation(n_blocks) if plan.shuffle and n_blocks > 1 else range(n_blocks))
        ]
        before, state = state.rows_stepped, data.fold(descend, state._replace(loss=0.0), visits)
        yield state, state.loss / (state.rows_stepped - before) if state.rows_stepped > before else np.nan


def _automatic_batch(n_rows: int, momentum: float) -> int:
    """Enough steps in an epoch to make progress, and with many rows a batch that threads can share."""
    largest = 8 if not momentum else 64 if n_rows < 16_384 else 128 if n_rows < 32_768 else 256
    return min(n_rows // 16 + 1, largest)


def _blocks_differ(data: Dataset, n_classes: int) -> bool:
    """Whether some block's mix of classes is far from the whole's, as when the rows are sorted."""
    totals = data.reduce(_totals_as_row, _stack, n_classes)
    totals = totals[totals.any(1)]
    if not len(totals):
        return False
    return bool(abs(totals / totals.sum(1, keepdims=True) - totals.sum(0) / totals.sum()).sum(1).max() > 0.4)


def _totals_as_row(rows: DataBlock, n_classes: int) -> Array:
    return block_class_totals(rows, n_classes)[None]


def _stack(first: Array, second: Array) -> Array:
    return np.concatenate([first, second])
