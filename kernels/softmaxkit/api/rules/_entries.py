"""Name the entry that a back end's check of the values refused."""

from typing import Any

import numpy as np

from ..._calls import BadIndices, BadTargets, Diverged, NothingToDraw, Objective, is_label, is_weight
from ..._dtypes import FLOAT64, name_of

FINDINGS = (BadTargets, BadIndices, NothingToDraw, Diverged)


def error_for(finding: Exception) -> Exception:
    if isinstance(finding, Diverged):
        return FloatingPointError(
            f"the loss is not finite at step {finding.args[0]}, which was not applied. "
            "Lower lr, scale the features, and check X, W and b for NaN and infinity"
        )
    if isinstance(finding, NothingToDraw):
        return ValueError(f"logits{_index(finding.args[0])} holds NaN or +inf, or has no class left to draw")
    error = (_bad_target if isinstance(finding, BadTargets) else _bad_index)(*finding.args)
    return error or ValueError("an array was changed while it was being checked")


def bad_entry(name: str, value: Any, position: tuple[int, ...], rule: str) -> ValueError:
    """The error for one bad entry of an array, such as `target[3] is 7; labels must lie in [0, 5)`."""
    return ValueError(f"{name}{_index(position)} is {value}; {rule}")


def _index(position: tuple[int, ...]) -> str:
    return f"[{', '.join(str(int(i)) for i in position)}]" if position else ""


def _bad_target(objective: Objective, target: Any, weight: Any, sample_weight: Any) -> ValueError | None:
    distributions = target if objective.against == "distributions" else None
    for name, values in (("weight", weight), ("sample_weight", sample_weight), ("target", distributions)):
        dtype: Any = FLOAT64 if objective.scales_freely(name) else objective.dtype
        rule = f"it must be non-negative and finite in {dtype}"
        if values is not None and (
            error := _first(name, values, ~is_weight(_numbers(values), np.finfo(dtype).max), rule)
        ):
            return error
    return _bad_index("target", target, objective.shape[-1], objective.options.ignore_index)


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
    if not wrong.any():
        return None
    position = tuple(map(int, np.unravel_index(wrong.argmax(), values.shape)))
    return bad_entry(name, _numbers(values)[position], position, rule)
