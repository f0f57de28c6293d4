import runpy
from pathlib import Path

import numpy as np

import softmaxkit

from ._common import DTYPES, Versioned, labels, normal, public

# The public `softmaxkit_reports.ulp_error`, from this checkout, so that every commit is measured with one ruler.
_RULER = Path(__file__).parents[2] / "reports" / "softmaxkit_reports" / "_ulp.py"
_ulp_error = runpy.run_path(str(_RULER))["ulp_error"]


class Accuracy(Versioned):
    """The worst error over ordinary, widely spread and confident rows, against long double."""

    params = (("softmax", "log_softmax", "logsumexp", "entropy", "cross_entropy", "cross_entropy_grad"), DTYPES)
    param_names = ("op", "dtype")
    unit = "ULP"
    other_sources = (_RULER,)

    def setup(self, op: str, dtype: str) -> None:
        public(op)
        if np.finfo(np.longdouble).eps == np.finfo(dtype).eps:
            raise NotImplementedError("long double is no wider than this dtype here")

    def track_ulp(self, op: str, dtype: str) -> float:
        return max(_worst_ulp(op, dtype, classes) for classes in (3, 10, 100, 3_000))


def _worst_ulp(op: str, dtype: str, classes: int) -> float:
    rows = 60_000 // classes
    x, y = normal((rows, classes), dtype, 2), labels(rows, classes)
    x[1::3] *= 4
    x[np.arange(2, rows, 3), y[2::3]] += 40
    if op == "cross_entropy":
        actual = softmaxkit.cross_entropy(x, y, reduction="none")
    elif op == "cross_entropy_grad":
        actual = softmaxkit.cross_entropy_grad(x, y, reduction="none")[1]
    else:
        actual = public(op)(x)
    exact = _exact(x.astype(np.longdouble), y)[op]
    return float(_ulp_error(actual, exact, dtype, x.max(-1) if op == "logsumexp" else 0).max())


def _exact(x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    shifted = x - x.max(-1, keepdims=True)
    is_top, is_label = (index[:, None] == np.arange(x.shape[1]) for index in (x.argmax(-1), y))
    log_sum = np.log1p(np.exp(shifted).sum(-1, where=~is_top))
    log_p = shifted - log_sum[:, None]
    return {
        "softmax": np.exp(log_p),
        "log_softmax": log_p,
        "logsumexp": x.max(-1) + log_sum,
        "entropy": -(np.exp(log_p) * log_p).sum(-1),
        "cross_entropy": -log_p[is_label],
        "cross_entropy_grad": np.where(is_label, np.expm1(log_p), np.exp(log_p)),
    }
