"""The quick check that precedes every timing, so that a wrong answer is never given a speed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import softmaxkit_reference as reference

from .._arrays import Array, arrays, cast, is_float
from .._operations._draws import unlikely
from .._operations._workloads import Inputs
from .._ulp import float_info
from ._peers import peer_calls

# Loose enough for any order of summation. `verify` is the sharp check.
_TOLERANCE = {2: 2e-2, 4: 1e-3, 8: 1e-8}
# Blocks this small keep the comparison's temporaries in the cache.
_BLOCK = 2**15
# Scores that tie to within rounding may give either class.
_PREDICTIONS_THAT_MAY_DIFFER = 1e-3


def checker(op: str, inputs: Inputs) -> Callable[[Any], str]:
    """A function that says what is wrong with a result, or returns "". NumPy's result is taken as right."""
    if op == "sample":
        options = {name: value for name, value in inputs.kwargs.items() if name not in ("rng", "return_log_prob")}
        p = reference.sampling_distribution(*inputs.args, **options)
        return partial(_impossible_draws, p, "return_log_prob" in inputs.kwargs)
    _, _, numpy = next(peer_calls(op, inputs, ["NumPy"]))
    return partial(disagreement, expected=numpy())


def in_one_form(actual: list[Array], expected: list[Array]) -> tuple[list[Array], list[Array]]:
    """A candidate may give each row's loss with the gradient of their sum, or no loss at all."""
    if actual and expected and expected[0].ndim == 0:
        if len(actual) == len(expected) - 1 and actual[0].ndim == 2:
            return actual, expected[1:]
        if actual[0].ndim == 1:
            return [np.asarray(actual[0].astype(float).mean()), *(a / len(actual[0]) for a in actual[1:])], expected
    return actual, expected


def _impossible_draws(p: Array, with_log_prob: bool, result: Any) -> str:
    parts = arrays(result)
    if len(parts) != 1 + with_log_prob or parts[0].shape != p.shape[:-1] or parts[0].dtype.kind not in "iu":
        return f"wrong result: expected integers of shape {p.shape[:-1]}" + " and log-probabilities" * with_log_prob
    if problem := unlikely(parts[0], p):
        return f"wrong result: {problem}"
    chance = np.take_along_axis(p, parts[0][..., None], -1)[..., 0]
    return disagreement(np.exp(parts[1]), chance.astype(parts[1].dtype)) if with_log_prob else ""


def disagreement(actual: Any, expected: Any) -> str:
    """How two results in host memory differ, or "" if they agree."""
    actual, expected = in_one_form(arrays(actual), arrays(expected))
    shapes, expected_shapes = [array.shape for array in actual], [array.shape for array in expected]
    if shapes != expected_shapes:
        return f"wrong result: arrays of shapes {shapes}, expected {expected_shapes}"
    for got, wanted in zip(actual, expected, strict=True):
        if difference := _difference(got.reshape(-1), wanted.reshape(-1)):
            return f"wrong result: {difference}"
    return ""


@np.errstate(all="ignore")
def _difference(actual: Array, expected: Array) -> str:
    if not is_float(expected.dtype):
        share = np.mean(actual != expected)
        return f"{share:.1%} of the entries differ" if share > _PREDICTIONS_THAT_MAY_DIFFER else ""
    tolerance, tiny = _TOLERANCE[expected.itemsize], float(float_info(expected.dtype).tiny)
    is_half = expected.itemsize == 2
    for start in range(0, len(expected), _BLOCK):
        got, wanted = actual[start : start + _BLOCK], expected[start : start + _BLOCK]
        got, wanted = (cast(got, "float32"), cast(wanted, "float32")) if is_half else (got, wanted)
        size = np.where(np.isfinite(wanted), np.abs(wanted), 0)
        # A 16-bit gradient cancels after its terms were rounded.
        allowed = tolerance * (size + (size.max() if is_half else size.mean())) + tiny
        right = (got == wanted) | (np.abs(got - wanted) <= allowed)
        if not right.all():
            i = right.argmin()
            return f"entry {start + i} is {got[i]}, expected {wanted[i]}"
    return ""
