"""SciPy's special functions. They have no `out`, so they allocate."""

from functools import partial

import numpy as np
from scipy import special

from ..._operations._workloads import Array, Call


def _along_rows(name: str, x: Array, out: Array | None = None) -> Call:
    return partial(getattr(special, name), x, axis=-1)


def _cross_entropy(x: Array, target: Array) -> Call:
    if target.ndim == 2:
        return lambda: -(target * special.log_softmax(x, axis=-1)).sum(-1).mean()
    rows = np.arange(len(x))
    return lambda: -special.log_softmax(x, axis=-1)[rows, target].mean()


FORMS = {
    **{name: {"": partial(_along_rows, name)} for name in ("softmax", "log_softmax", "logsumexp")},
    "cross_entropy": {"": _cross_entropy},
}
