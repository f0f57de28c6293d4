"""The quick check that precedes every timing, so that a wrong answer is never given a speed."""

from typing import Any

import numpy as np

from .._operations._workloads import Array

# Loose enough for any order of summation. `verify` is the sharp check.
_TOLERANCE = {2: 2e-2, 4: 1e-3, 8: 1e-8}
# Blocks this small keep the comparison's temporaries in the cache.
_BLOCK = 2**15
# Scores that tie to within rounding may give either class.
_PREDICTIONS_THAT_MAY_DIFFER = 1e-3


def arrays(result: Any) -> list[Array]:
    """The arrays in a result, which may be nested in tuples and lists, and hold None."""
    if isinstance(result, tuple | list):
        return [array for part in result for array in arrays(part)]
    return [] if result is None else [np.asarray(result)]


def disagreement(actual: Any, expected: Any) -> str:
    """How two results in host memory differ, or "" if they agree."""
    actual, expected = arrays(actual), arrays(expected)
    shapes, expected_shapes = [array.shape for array in actual], [array.shape for array in expected]
    if shapes != expected_shapes:
        return f"wrong result: arrays of shapes {shapes}, expected {expected_shapes}"
    for got, wanted in zip(actual, expected, strict=True):
        if difference := _difference(got.reshape(-1), wanted.reshape(-1)):
            return f"wrong result: {difference}"
    return ""


@np.errstate(all="ignore")
def _difference(actual: Array, expected: Array) -> str:
    if expected.dtype.kind != "f":
        share = np.mean(actual != expected)
        return f"{share:.1%} of the entries differ" if share > _PREDICTIONS_THAT_MAY_DIFFER else ""
    tolerance = _TOLERANCE[expected.itemsize]
    for start in range(0, len(expected), _BLOCK):
        got, wanted = actual[start : start + _BLOCK], expected[start : start + _BLOCK]
        size = np.where(np.isfinite(wanted), np.abs(wanted), 0)
        allowed = tolerance * (size + size.mean()) + np.finfo(wanted.dtype).tiny
        right = (got == wanted) | (np.abs(got - wanted) <= allowed)
        if not right.all():
            i = right.argmin()
            return f"entry {start + i} is {got[i]}, expected {wanted[i]}"
    return ""
