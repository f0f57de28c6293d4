"""Every contender's error on the same fixed logits, to stand beside its speed."""

import numpy as np

from .._operations._table import OPERATIONS
from .._operations._workloads import Inputs
from .._results._records import Accuracy
from .._ulp import ulp_error, widen
from ._checking import arrays
from ._measure import contenders

# The operations measured, and whether each takes labels.
TAKES_LABELS = {
    "softmax": False,
    "log_softmax": False,
    "logsumexp": False,
    "cross_entropy": True,
    "cross_entropy_grad": True,
}
_SHAPE = (256, 100)


@np.errstate(all="ignore")
def measure_accuracy(op: str, dtype: str, candidate: str | None) -> list[Accuracy]:
    records = []
    for logits in ("ordinary", "confident"):
        args = _arguments(logits, dtype)[: 1 + TAKES_LABELS[op]]
        exact = arrays(OPERATIONS[op].reference(*(widen(arg, dtype) for arg in args)))[-1]
        errors: dict[tuple[str, str], float] = {}
        for name, role, _, call in contenders(op, Inputs(args), candidate):
            try:
                error = float(ulp_error(arrays(call())[-1].reshape(exact.shape), exact, dtype).max())
            except Exception:  # the timings report a contender that fails
                continue
            errors[name, role] = min(error, errors.get((name, role), np.inf))
        records += [Accuracy(op, dtype, logits, name, role, error) for (name, role), error in errors.items()]
    return records


def _arguments(logits: str, dtype: str) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal(_SHAPE)
    labels = rng.integers(_SHAPE[1], size=_SHAPE[0])
    if logits == "confident":
        # The true class leads by so much that its probability rounds to 1.
        x[np.arange(len(x)), labels] += 10 - np.log(np.finfo(dtype).eps)
    else:
        x *= 10
        labels = x.argmin(-1)
    return x.astype(dtype), labels
