"""Every contender's error on the same input, to stand beside its speed."""

from typing import Any

import numpy as np

from .._arrays import arrays, cast
from .._operations._case import Case
from .._operations._table import OPERATIONS
from .._operations._workloads import Inputs
from .._results._records import Accuracy, Point, SizedError
from .._ulp import float_info, oracle_dtype, ulp_error
from .._verify._run import strict_bound
from .._verify._trial import WRONG_VALUE, Outcome, Trial
from ._checking import in_one_form
from ._contenders import Entry, contenders
from ._peers import COMPILED

# The operations measured, and whether each takes labels.
TAKES_LABELS = {
    "softmax": False,
    "log_softmax": False,
    "logsumexp": False,
    "entropy": False,
    "cross_entropy": True,
    "cross_entropy_grad": True,
}
_SHAPE = (256, 100)


@np.errstate(all="ignore")
def measure_accuracy(op: str, dtype: str, entry: Entry) -> list[Accuracy]:
    records = []
    for logits in ("ordinary", "confident"):
        args = _arguments(logits, dtype)[: 1 + TAKES_LABELS[op]]
        exact = arrays(OPERATIONS[op].reference(*(cast(arg, oracle_dtype(dtype)) for arg in args)))
        errors: dict[tuple[str, str], float] = {}
        for name, role, _, call in contenders(Point(op, _SHAPE, dtype), Inputs(args), entry):
            try:
                actual, _ = in_one_form(arrays(call()), exact)
                error = float(ulp_error(actual[-1].reshape(exact[-1].shape), exact[-1], dtype).max())
            except Exception:  # the timings report a contender that fails
                continue
            errors[name, role] = min(error, errors.get((name, role), np.inf))
        records += [Accuracy(op, dtype, logits, name, role, error) for (name, role), error in errors.items()]
    return records


@np.errstate(all="ignore")
def measure_errors(point: Point, entry: Entry) -> list[SizedError]:
    """On the input that is timed, by the verifier's measure. There are none for a result that is exact or random."""
    operation = OPERATIONS[point.op]
    inputs = operation.inputs(point)
    if "rng" in inputs.kwargs:
        return []
    case = Case("value", str(point), inputs.args, inputs.kwargs, updated=inputs.updated, dtype=point.dtype)

    def judged(result: Any) -> Outcome:
        outputs = tuple(arrays(result))
        return Trial(lambda *_, **__: outputs, operation, point.dtype, "strict", strict_bound(point.dtype)).run(case)

    errors: dict[tuple[str, str], float] = {}
    allowed = 0.0
    for name, role, _, call in contenders(
        point, inputs, entry._replace(peers=tuple(p for p in entry.peers if p != COMPILED))
    ):
        try:
            outcome = judged(call())
        except Exception:  # the timings report a contender that fails
            continue
        if not outcome.fault or outcome.fault.kind == WRONG_VALUE:
            errors[name, role] = min(outcome.worst_ulp, errors.get((name, role), np.inf))
            allowed = allowed or outcome.judged[1]
    return [SizedError(point, name, role, error, allowed) for (name, role), error in errors.items() if allowed]


def _arguments(logits: str, dtype: str) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal(_SHAPE)
    labels = rng.integers(_SHAPE[1], size=_SHAPE[0])
    if logits == "confident":
        # The true class leads by so much that its probability rounds to 1.
        x[np.arange(len(x)), labels] += 10 - np.log(float(float_info(dtype).eps))
    else:
        x *= 10
        labels = x.argmin(-1)
    return cast(x, dtype), labels
