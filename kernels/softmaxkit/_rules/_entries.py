"""The errors for what only a back end can find, since only it sees values. Each array here is on the host."""

from typing import Any

import numpy as np

from .._calls import LossForm, is_label, is_weight
from .._dtypes import FLOAT64, name_of


def diverged(step: int) -> FloatingPointError:
    return FloatingPointError(
        f"the loss is not finite at step {step}, which was not applied. "
        "Lower lr, scale the features, and check X, W and b for NaN and infinity"
    )


def has_no_class(row: int) -> ValueError:
    return ValueError(f"the scores of X[{row}] hold NaN, so it has no class; check X, W and b for NaN and infinity")


def nothing_to_draw(position: tuple[Any, ...]) -> ValueError:
    return ValueError(f"logits{index_text(position)} holds NaN or +inf, or has no class left to draw")


def bad_entry(name: str, value: Any, position: tuple[int, ...], rule: str) -> ValueError:
    """The error for one bad entry of an array, such as `target[3] is 7; labels must lie in [0, 5)`."""
    return ValueError(f"{name}{index_text(position)} is {value}; {rule}")


def bad_targets(form: LossForm, options: Any, target: Any, weight: Any = None, sample_weight: Any = None) -> ValueError:
    """A weight that is too large is a fault only where a counted row uses it."""
    numbers, counted = _numbers(target), np.ones(form.shape[:-1], bool)
    if form.against == "labels":
        if error := _bad_index("target", target, form.shape[-1], options.ignore_index):
            return error
        counted = numbers != options.ignore_index
    counted = counted if sample_weight is None else counted & (_numbers(sample_weight) != 0)
    some = numbers[counted]
    classes = np.isin(np.arange(form.shape[-1]), some) if form.against == "labels" else (some > 0).any(0)
    arrays = {"weight": (weight, classes | (options.label_smoothing > 0)), "sample_weight": (sample_weight, counted)}
    for name, (values, used) in {
        "target": (target if form.against == "distributions" else None, True),
        **arrays,
    }.items():
        dtype: Any = FLOAT64 if form.scales_freely(name) and name != "target" else form.dtype
        wrong = values is not None and ~is_weight(_numbers(values), np.where(used, np.finfo(dtype).max, np.inf))
        if error := _first(name, values, wrong, f"it must be non-negative and finite in {dtype}"):
            return error
    return ValueError(_CHANGED)


def only_visited(sample_weight: Any, order: Any, n_rows: int) -> Any:
    """Sample weights of 0 for the rows that an epoch's `order` leaves out. A bad one stays, to be refused."""
    weights, is_left_out = np.ones(n_rows) if sample_weight is None else _numbers(sample_weight), np.ones(n_rows, bool)
    is_left_out[order] = False
    return np.where(is_left_out & (weights > 0), 0, weights)


def bad_indices(name: str, values: Any, limit: int) -> ValueError:
    return _bad_index(name, values, limit) or ValueError(_CHANGED)


_CHANGED = "an array was changed while it was being checked"


def index_text(position: tuple[int, ...]) -> str:
    return f"[{', '.join(str(int(i)) for i in position)}]" if position else ""


def _bad_index(name: str, values: Any, limit: int, ignore_index: int | None = None) -> ValueError | None:
    rule = f"expected a whole number in [0, {limit})" + ("" if ignore_index is None else f" or {ignore_index=}")
    numbers = _numbers(values)
    with np.errstate(invalid="ignore"):
        whole = numbers.astype(np.int64)
    return _first(name, values, (whole != numbers) | ~is_label(whole, limit, ignore_index), rule)


def _numbers(values: Any) -> Any:
    if name_of(values.dtype) != "bfloat16":
        return values
    return (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def _first(name: str, values: Any, wrong: Any, rule: str) -> ValueError | None:
    if not np.any(wrong):
        return None
    position = tuple(map(int, np.unravel_index(wrong.argmax(), values.shape)))
    return bad_entry(name, _numbers(values)[position], position, rule)
