"""A run of SGD: choose a recipe, take the model into the basis's coordinates, step, and bring it back."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...data._blocks import Array, DataBlock, Dataset
from ...data._weights import Weighing, block_class_totals, rows_drawn
from .._binary import as_published, kernel_penalty, row_for_each_class
from .._evaluation import mean_loss
from ._basis import PREPARED_VALUES, Basis, is_evenly_scaled, raw_basis, standard_basis
from ._descent import Recipe, State, Visit, descend, hold_out, prepare
from ._stream import Stream, as_sparse

# Blocks whose classes differ take turns this many times an epoch, so that none has the last word.
_TURNS = 8
# A first step moves a row's own scores by about this much.
_ROW_RATE = 2.0
# A stream shows a rare word once, and that step must lift its class above the others, by about log(classes).
_THIN_STREAM_RATE = 1.3
# A single pass draws finely, in smaller steps, until its lightest row gets a whole draw or rows average this many.
_MOST_DRAWS = 4
# If a few rows hold most of the weight, an epoch grows until it draws this share of the rows, or has this many draws.
_DRAWN_SHARE, _LONGEST_EPOCH = 0.25, 1 << 15
# The velocities are divided by a draw's share of a row, and must stay within float32.
_LEAST_DRAW_SHARE = 1e-12
# `adaptive` divides the rate by this at each plateau, and ends below this share of the first.
_ADAPTIVE_DIVISOR, _LEAST_CUT = 5, 1e-4


class Settings(NamedTuple):
    """The parameters of `SoftmaxSGD` that steer the steps."""

    alpha: float
    max_iter: int
    batch_size: int | str
    learning_rate: str
    eta0: float | str
    power_t: float
    average: int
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
    #: How many epochs a stream has had. None in a fit.
    n_done: int | None


class Run(NamedTuple):
    coef: Array
    intercept: Array
    stream: Stream
    losses: list[float]
    validation_losses: list[float]


def run_epochs(
    data: Dataset,
    weighing: Weighing,
    stream: Stream,
    settings: Settings,
    start: tuple[Array, Array],
    report: Callable[[float], None],
) -> Run:
    """Step from `start`, a `coef` and an `intercept`."""
    if not settings.average or getattr(stream.lead_coef, "shape", None) != start[0].shape:
        stream = stream._replace(rows_averaged=0, lead_coef=None, lead_intercept=None)
    origin = start
    if stream.lead_coef is not None and stream.lead_intercept is not None:
        origin = start[0] + stream.lead_coef, start[1] + stream.lead_intercept * settings.fit_intercept
    W, b = map(row_for_each_class, origin)
    recipe, held_out = _recipe(stream, data, weighing, settings, len(W)), None
    if recipe.basis.is_thin:
        data = data.map(as_sparse)
    if settings.early_stopping:
        data, held_out = (data.map(hold_out, settings.validation_fraction, stream.seed, keep) for keep in (False, True))
    if recipe.is_prepared and (stream.standardize or settings.device == "cuda"):
        data = data.map(prepare, recipe.basis, settings.device)
    V, v = recipe.basis.standardised_weights(W, b)
    rng = np.random.default_rng([stream.seed, settings.n_done or 0])
    intercepts = v if settings.fit_intercept else None
    first = State(V, intercepts, _velocity(stream, recipe, V, intercepts), rng, stream.rows_stepped)

    def raw(V_end: Array, v_end: Array | None) -> tuple[Array, Array]:
        """Only the steps are brought back, so that float32 and the change of basis leave no mark on the start."""
        steps = recipe.basis.raw_weights(V_end - V, None if v_end is None else v_end - v)
        return origin[0] + as_published(steps[0]), origin[1] + as_published(steps[1])

    def model(state: State) -> tuple[Array, Array]:
        if state.mean is None:
            return start if stream.rows_averaged else raw(state.V, state.b)
        share, mean = state.rows_averaged / (state.rows_averaged + stream.rows_averaged), raw(*state.mean)
        return start[0] + share * (mean[0] - start[0]), start[1] + share * (mean[1] - start[1])

    def validate(state: State) -> float:
        assert held_out is not None
        loss = mean_loss(held_out, *model(state), settings.label_smoothing)
        if np.isnan(loss):
            raise ValueError("early_stopping has no rows to validate on; raise validation_fraction or add rows")
        return loss

    best, losses, validation_losses = _epochs(data, recipe, first, settings, validate if held_out else None, report)
    if not (np.isfinite(best.V).all() and (best.b is None or np.isfinite(best.b).all())):
        raise FloatingPointError("the weights are no longer finite; lower eta0")
    coef, intercept = model(best)
    velocity_V, velocity_b = _scaled(best.velocity or (None, None), recipe.draw_share)
    velocity_V = recipe.basis.rotate(velocity_V, back=True)
    ended = stream._replace(rows_stepped=best.rows_stepped, velocity_V=velocity_V, velocity_b=velocity_b)
    if best.mean is not None:
        last, rows_averaged = raw(best.V, best.b), stream.rows_averaged + best.rows_averaged
        ended = ended._replace(
            rows_averaged=rows_averaged, lead_coef=last[0] - coef, lead_intercept=last[1] - intercept
        )
    return Run(coef, intercept, ended, losses, validation_losses)


def _velocity(stream: Stream, recipe: Recipe, V: Array, b: Array | None) -> tuple[Array, Array | None] | None:
    """The stream's, unless the model has changed shape since."""
    if not recipe.momentum:
        return None
    shapes = [getattr(array, "shape", None) for array in (stream.velocity_V, stream.velocity_b, V, b)]
    if shapes[:2] == shapes[2:]:
        return _scaled((recipe.basis.rotate(stream.velocity_V), stream.velocity_b), 1 / recipe.draw_share)
    return np.zeros_like(V), None if b is None else np.zeros_like(b)


def _scaled(velocity: tuple[Any, Any], factor: float) -> Any:
    """The rate includes a draw's share of a row, which the velocity that is kept between calls does not."""
    return tuple(None if part is None else part * factor for part in velocity)


def _basis(stream: Stream, settings: Settings, l2: float, is_open: bool) -> Basis:
    is_thin = stream.is_thin and settings.device == "cpu"
    if stream.standardize:
        return standard_basis(stream.moments, l2, settings.fit_intercept, stream.n_rows, is_thin, is_open)
    return raw_basis(stream.moments, l2, is_thin and not is_evenly_scaled(stream))


def _recipe(stream: Stream, data: Dataset, weighing: Weighing, settings: Settings, n_classes: int) -> Recipe:
    is_open = settings.n_done is not None
    basis = _basis(stream, settings, kernel_penalty(settings.alpha, n_classes), is_open)
    momentum = float(settings.momentum if settings.momentum != "auto" else 0 if basis.is_thin else 0.9)
    n_values = sum(data.block_rows) * (stream.density * stream.n_features if basis.is_thin else data.n_features)
    is_small = n_values <= PREPARED_VALUES and settings.max_iter > 1
    batch_size = settings.batch_size if settings.batch_size != "auto" else _automatic_batch(stream.n_rows, momentum)
    least = float(basis.penalty.min())
    draw_weight = row_weight = stream.moments.weight / stream.n_rows
    if settings.max_iter == 1:
        lightest = max(weighing.lightest, weighing.total / weighing.n_counted / _MOST_DRAWS)
        draw_weight = min(max(lightest, _LEAST_DRAW_SHARE * row_weight), row_weight)
    else:
        # Light rows need both more steps and smaller ones, so further draws are shared between the two.
        draw_weight = _epoch_draw_weight(data, weighing)
        row_weight *= math.sqrt(draw_weight / row_weight)
    epoch_rows = stream.moments.weight / row_weight * (1 - settings.early_stopping * settings.validation_fraction)
    return Recipe(
        basis=basis,
        l2=least,
        uneven_penalty=((basis.penalty - least) / (1 - momentum)).astype(np.float32),
        is_prepared=settings.device == "cuda" or is_small or not stream.standardize,
        draw_weight=draw_weight,
        draw_share=draw_weight / row_weight,
        batch_size=int(batch_size),
        eta0=None if settings.eta0 == "auto" else float(settings.eta0),
        row_rate=_THIN_STREAM_RATE * math.log(n_classes) if basis.vocabulary else _ROW_RATE,
        schedule=settings.learning_rate,
        power_t=float(settings.power_t),
        horizon=round(settings.max_iter * epoch_rows) or 1,
        momentum=momentum,
        nesterov=bool(settings.nesterov and momentum),
        shuffle=settings.shuffle,
        label_smoothing=settings.label_smoothing,
        device=settings.device,
        average_from=int(settings.average) - 1 if settings.average else math.inf,
    )


def _epoch_draw_weight(data: Dataset, weighing: Weighing) -> float:
    n_draws, most = weighing.n_counted, max(_LONGEST_EPOCH, _MOST_DRAWS * weighing.n_counted)
    while n_draws < most and weighing.lightest * n_draws < _DRAWN_SHARE * weighing.total:
        if rows_drawn(data, weighing.total / n_draws) >= _DRAWN_SHARE * weighing.n_counted:
            break
        n_draws *= 2
    return weighing.total / n_draws


def _epochs(
    data: Dataset,
    recipe: Recipe,
    state: State,
    settings: Settings,
    validate: Callable[[State], float] | None,
    report: Callable[[float], None],
) -> tuple[State, list[float], list[float]]:
    """The last state, or with `validate` the best; and each epoch's training loss and held-out loss."""
    turns = _TURNS if len(data.block_rows) > 1 and recipe.shuffle and _blocks_differ(data, len(state.V)) else 1
    losses: list[float] = []
    validation_losses: list[float] = []
    best, least, stale, tol, n_epochs = state, math.inf, 0, settings.tol, settings.max_iter
    while len(losses) < n_epochs:
        state, loss = _epoch(data, recipe, state, turns, is_first=not losses)
        losses.append(loss)
        report(loss)
        if validate:
            validation_losses.append(loss := validate(state))
        best = state if loss < least or not validate else best
        least, stale = min(least, loss), 0 if tol is None or loss < least - tol else stale + 1
        if stale < settings.n_iter_no_change:
            continue
        if recipe.schedule == "adaptive" and recipe.cut > _LEAST_CUT:
            recipe, stale = recipe._replace(cut=recipe.cut / _ADAPTIVE_DIVISOR), 0
        elif recipe.schedule == "cosine" and not validate:
            # The plateau is the noise of a high rate, so the rate falls to 0 over as many epochs again.
            recipe = recipe._replace(horizon=min(recipe.horizon, int(2 * state.rows_stepped)))
            n_epochs, stale, tol = min(n_epochs, 2 * len(losses)), 0, None
        else:
            break
    return best, losses, validation_losses


def _epoch(data: Dataset, recipe: Recipe, state: State, turns: int, is_first: bool) -> tuple[State, float]:
    """The state after one epoch, and its mean loss."""
    n_blocks = len(data.block_rows)
    visits = [
        (int(block), Visit(recipe, turn, turns, is_first))
        for turn in range(turns)
        for block in (state.rng.permutation(n_blocks) if recipe.shuffle and n_blocks > 1 else range(n_blocks))
    ]
    before, state = state.rows_stepped, data.fold(descend, state._replace(loss=0.0), visits)
    return state, state.loss / (state.rows_stepped - before) if state.rows_stepped > before else np.nan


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
