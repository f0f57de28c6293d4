"""The exact result of each operation, and how far from it each level allows.

A judge is given the case, a way to run the reference on it in higher precision, and the outputs. It needs the
outputs since a candidate may return its loss in either of two forms.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import softmaxkit_reference as reference

from ._case import Case
from ._workloads import Array

Exact = Callable[..., list[Array]]


class Expected(NamedTuple):
    """Errors are in ULP of the larger of the exact value and the level's scale."""

    name: str
    exact: Array
    usual_ulp: Any
    usual_scale: Any = 0
    strict_scale: Any = 0
    # The contract's bound is for one row's result. Scaling or summing such results may double an error in ULP.
    strict_factor: float = 1


def softmax(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    (p,) = exact()
    return [Expected("result", p, _exp_ulp(case, p))]


def log_softmax(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    # Libraries take the log of a sum that is at least 1, so their error never falls below ULP of 1.
    return [Expected("result", exact()[0], _sum_ulp(case), usual_scale=1)]


def logsumexp(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    top = np.abs(case.args[0].max(case.options.get("axis", -1), initial=-np.inf))
    return [Expected("result", exact()[0], _sum_ulp(case), np.fmax(top, 1), top)]


def cross_entropy(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    reduction = _reduction(case, outputs)
    return [_loss(case, exact(reduction=reduction)[0], reduction)]


def cross_entropy_grad(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    with_loss = len(outputs) != 1
    reduction = _reduction(case, outputs) if with_loss else "mean"
    loss, grad = exact(reduction=reduction)
    x, target = case.args
    p = reference.softmax(x.astype(np.float64))
    largest_row_weight = _largest_weight(case) / (max(len(x), 1) if reduction == "mean" else 1)
    t = target if target.ndim == 2 else target[:, None] == np.arange(x.shape[-1])
    if target.ndim == 2 or "label_smoothing" in case.options:
        # p − t cancels, so its error is small only beside those terms.
        smoothing = case.options.get("label_smoothing", 0) / x.shape[-1]
        terms = largest_row_weight * (p + t + smoothing)
        gradient = Expected("gradient", grad, _exp_ulp(case, p), terms, terms, strict_factor=2)
    else:
        # Libraries subtract 1 from the true class's probability, which leaves an error in ULP of 1.
        ulp = np.where(t, _sum_ulp(case), _exp_ulp(case, p))
        gradient = Expected("gradient", grad, ulp, largest_row_weight * t, strict_factor=_factor(case, reduction))
    return [_loss(case, loss, reduction), gradient] if with_loss else [gradient]


def sgd_update(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    param, grad = map(np.abs, case.args)
    step = grad + case.options.get("l2", 0) * param + np.abs(case.options.get("velocity", 0))
    scales = {"param": param + case.options["lr"] * step, "velocity": step}
    return [Expected(name, value, 16, scales[name], scales[name]) for name, value in zip(scales, exact(), strict=False)]


def exactly(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    return [Expected("result", exact()[0], 0, strict_factor=0)]


def linear(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    """A product's error is in ULP of the sum of its terms' sizes, and what follows inherits that error."""
    X, W = case.args[:2]
    terms = max(1, (abs(X).astype(W.dtype) @ np.abs(W).T).max())
    results = exact()
    scales = [terms * np.abs(value).max() for value in results]
    return [Expected(f"result {i}", value, 16, scales[i], scales[i]) for i, value in enumerate(results)]


def linear_scores(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    X, W, b = case.args
    terms = abs(X).astype(W.dtype) @ np.abs(W).T + (0 if b is None else np.abs(b))
    return [Expected("result", exact()[0], 16, terms, terms)]


def _loss(case: Case, exact: Array, reduction: str) -> Expected:
    x = case.args[0]
    # The common form logsumexp(z) − z[label] is only as exact as the largest logit.
    top = np.abs(x.max(-1))
    scale = _largest_weight(case) * np.where(np.isfinite(top), np.fmax(top, 1), 1).astype(np.longdouble)
    if reduction == "none":
        return Expected("loss", exact, _sum_ulp(case), scale, strict_factor=_factor(case, reduction))
    scale = scale.sum() / (max(len(x), 1) if reduction == "mean" else 1)
    return Expected("loss", exact, _sum_ulp(case) + len(x) ** 0.5, scale, strict_factor=_factor(case, reduction))


def _reduction(case: Case, outputs: list[Array]) -> str:
    return case.options.get("reduction", "none" if outputs and outputs[0].ndim else "mean")


def _factor(case: Case, reduction: str) -> int:
    one_row = reduction == "none" or len(case.args[0]) == 1
    return 1 if one_row and not {"weight", "sample_weight"} & set(case.options) else 2


def _largest_weight(case: Case) -> float:
    return float(np.max(case.options.get("weight", 1)) * np.max(case.options.get("sample_weight", 1)))


def _sum_ulp(case: Case) -> float:
    """What a sum over the classes may lose in vector lanes or pairwise, but not in one long running total."""
    x = case.args[0]
    classes = x.size if "axis" in case.options else x.shape[-1]
    return 32 + 2 * classes**0.5


def _exp_ulp(case: Case, p: Array) -> Array:
    """Rounding z − max costs a probability about |log p| ULP, and libraries do not avoid it."""
    return _sum_ulp(case) + 3 * np.nan_to_num(-np.log(p.astype(np.float64)), posinf=0)
