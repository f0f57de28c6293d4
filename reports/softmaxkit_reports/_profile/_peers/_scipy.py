"""SciPy's special functions. They have no `out`, so they allocate."""

from typing import Any

import numpy as np
from scipy import special

from ..._arrays import Array
from ..._operations._workloads import Inputs
from ._forms import Forms, Table, is_half, suited


def forms(op: str, inputs: Inputs) -> Forms:
    if not (inputs.differentiated or is_half(inputs)):
        yield from ((label, own.bind(function)) for label, function, own in suited(_FUNCTIONS, op, inputs))


def _cross_entropy(x: Array, target: Array) -> Any:
    log_p = special.log_softmax(x, axis=-1)
    return -((target * log_p).sum(-1) if target.ndim == 2 else log_p[np.arange(len(x)), target]).mean()


_FUNCTIONS: Table = {
    "softmax": lambda x: special.softmax(x, axis=-1),
    "log_softmax": lambda x: special.log_softmax(x, axis=-1),
    "logsumexp": lambda x: special.logsumexp(x, axis=-1),
    "entropy": lambda x: special.entr(special.softmax(x, axis=-1)).sum(-1),
    "cross_entropy": _cross_entropy,
}
