"""The exact result of each operation, and how far from it each level allows.

A judge is given the case in higher precision, a way to run the reference on it, and the outputs. It needs the
outputs since a candidate may return its loss in either of two forms.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import softmaxkit_reference as reference

from .._arrays import HALVES, Array
from .._ulp import float_info
from ._case import Case
from ._draws import unlikely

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
    never_negative: tuple[str, ...] = ()  # at which levels
    problem: str = ""  # what the judge itself found, in a result that has no one exact value
    excused: Any = False  # the entries on which sound libraries differ, so that `usual` allows any value
    may_be_float32: bool = False  # for 16-bit input, even at `strict`


Judge = Callable[[Case, Exact, list[Array]], list[Expected]]

_ALWAYS, _AT_STRICT = ("strict", "usual"), ("strict",)


def softmax(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    p, *log_sum = exact()
    result = Expected("result", p, _exp_ulp(case, p), never_negative=_ALWAYS, excused=_hidden_beside_nan(case, p))
    return [result, *(_log_sum(case, "logsumexp", value) for value in log_sum)]


def log_softmax(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    # Libraries take the log of a sum that is at least 1, so their error never falls below ULP of 1.
    (log_p,) = exact()
    return [Expected("result", log_p, _sum_ulp(case), usual_scale=1, excused=_hidden_beside_nan(case, log_p))]


def logsumexp(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    return [_log_sum(case, "result", exact()[0])]


def entropy(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    # The common form logsumexp(z) − Σ p z is only as exact as the largest logit.
    scale = np.fmax(_top(case, _logits(case)), 1)
    return [Expected("result", exact()[0], _sum_ulp(case), scale, 1_000 * _floor(case), never_negative=_AT_STRICT)]


def softmax_backward(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    p, upstream = map(np.abs, case.args)
    return [_sum_of(case, exact()[0], p * (upstream + _row_sums(case, p * upstream)))]


def log_softmax_backward(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    p, upstream = np.exp(case.args[0]), np.abs(case.args[1])
    return [_sum_of(case, exact()[0], upstream + p * _row_sums(case, upstream))]


def cross_entropy(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    reduction = _reduction(case, outputs)
    return [_loss(case, exact(reduction=reduction)[0], reduction)]


def cross_entropy_grad(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    with_loss = len(outputs) != 1
    reduction = _reduction(case, outputs) if with_loss else "mean"
    loss, grad = exact(reduction=reduction)
    z, target = _logits(case).astype(np.float64), case.args[1]
    p, shares = reference.softmax(z), _shares(case, reduction)
    weight, smoothing = _gradient_weight(case, shares), case.options.get("label_smoothing", 0)
    t = target if target.ndim == 2 else target[:, None] == np.arange(z.shape[-1])
    if target.ndim == 2 or case.options.keys() & {"label_smoothing", "softcap", "z_loss"}:
        # p − t cancels, and so does the cap's slope. The error is small only beside those terms.
        log_sum = np.abs(reference.logsumexp(z, keepdims=True))
        z_loss = 2 * case.options.get("z_loss", 0) * np.fmax(log_sum, 1)
        asked = (t + smoothing / z.shape[-1]) * _class_weights(case)
        terms = weight * (p * (_target_weights(case)[:, None] + z_loss) + asked) + _floor(case)
        # Autograd sums smoothing's equal terms in a few lanes, where the roundings all go one way.
        ulp = _exp_ulp(case, p) + z.shape[-1] / 8 * (smoothing > 0 and case.dtype not in HALVES)
        # It takes the z-loss's probabilities as exp(z − logsumexp z).
        ulp = ulp + np.where(np.isfinite(log_sum) & (z_loss > 0), log_sum, 0)
        gradient = Expected("gradient", grad, ulp, terms, terms, strict_factor=2)
    else:
        # Libraries subtract 1 from the true class's probability, which leaves an error in ULP of 1.
        ulp = np.where(t, _sum_ulp(case), _exp_ulp(case, p))
        scale = weight * _target_weights(case)[:, None]
        # A probability that is dropped as too small may have had a large factor.
        floor = _floor(case) * scale * (scale > 1)
        gradient = Expected("gradient", grad, ulp, scale * t + floor, floor, _factor(case, reduction))
    gradient = gradient._replace(excused=_spoilt_by_autograd(shares, p))
    return [_loss(case, loss, reduction), gradient] if with_loss else [gradient]


def kl_divergence(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    reduction = _reduction(case, outputs)
    return [_divergence(case, exact(reduction=reduction)[0], reduction)]


def kl_divergence_grad(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    with_loss = len(outputs) != 1
    reduction = _reduction(case, outputs) if with_loss else "mean"
    loss, grad = exact(reduction=reduction)
    p, q = (reference.softmax(_logits(case, i).astype(np.float64)) for i in (0, 1))
    shares = _shares(case, reduction)
    terms = _gradient_weight(case, shares) * (p + q + _floor(case)) + _floor(case)
    ulp = _exp_ulp(case, np.fmax(p, q))
    gradient = Expected("gradient", grad, ulp, terms, terms, strict_factor=2, excused=_spoilt_by_autograd(shares, p))
    return [_divergence(case, loss, reduction), gradient] if with_loss else [gradient]


def sample(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    shape = case.args[0].shape[:-1]
    with_log_prob = case.options.get("return_log_prob", False)
    if len(outputs) != 1 + with_log_prob or outputs[0].shape != shape or outputs[0].dtype.kind not in "iu":
        return [Expected("result", value, 0, strict_factor=0) for value in exact()]
    drawn, (p, repeats) = outputs[0].astype(np.int64), _distributions(case)
    classes = Expected("result", drawn, 0, strict_factor=0, problem=unlikely(drawn, p, repeats))
    if not with_log_prob:
        return [classes]
    log_p = np.log(p[np.arange(len(p)).repeat(repeats), drawn.ravel().clip(0, p.shape[1] - 1)]).reshape(shape)
    return [classes, Expected("log-probability", log_p, _sum_ulp(case), 1, 1, may_be_float32=True)]


def sgd_update(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    param, grad = map(np.abs, case.args)
    step = grad + case.options.get("l2", 0) * param + np.abs(case.options.get("velocity", 0))
    scales = {"param": param + case.options["lr"] * step, "velocity": step}
    return [_of_terms(case, name, value, scales[name]) for name, value in zip(scales, exact(), strict=False)]


def exactly(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    return [Expected("result", exact()[0], 0, strict_factor=0)]


def linear_scores(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    return [_of_terms(case, "result", exact()[0], _score_terms(*case.args))]


def predict_proba(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    return [_after_product(case, "result", exact()[0])._replace(never_negative=_ALWAYS)]


def linear_loss(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    names = ["loss", "dW", *["db"] * (case.args[2] is not None), "dX"]
    reduction = _reduction(case, outputs)
    values = exact(reduction=reduction)
    # The cap's slope cancels, so a gradient's error is small only beside what it is without the cap.
    uncapped = exact(reduction=reduction, softcap=None)[1:] if "softcap" in case.options else values[1:]
    loss = _after_product(case, "loss", values[0])._replace(excused=_is_mean_of_nothing(case, case.args[-1], reduction))
    gradients = [_after_product(case, *parts) for parts in zip(names[1:], values[1:], uncapped, strict=False)]
    return [loss, *(gradient._replace(excused=_hides_wild_features(case)) for gradient in gradients)]


def linear_log_probs(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    pairs = zip(("log-probability", "entropy"), exact(), strict=False)
    return [_of_head(case, name, value, 1)._replace(may_be_float32=True) for name, value in pairs]


def linear_log_probs_grad(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    upstream = np.abs(case.options["upstream"]) + np.abs(case.options.get("entropy_upstream", 0))
    return _head_gradients(case, exact(), upstream.max())


def linear_divergence(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    """A candidate need not give the teacher's gradients."""
    reduction = _reduction(case, outputs)
    loss, *gradients = exact(reduction=reduction)
    shares = np.broadcast_to(case.options.get("sample_weight", 1.0), case.args[0].shape[:-1])
    shares = shares / (shares.sum() or 1) if reduction == "mean" else shares
    of_loss = _of_head(case, "loss", loss, shares.max() if reduction == "none" else shares.sum())
    of_loss = of_loss._replace(excused=_is_mean_of_nothing(case, case.args[0], reduction), may_be_float32=True)
    of_students = gradients[: len(gradients) // 2]
    expected = of_students if len(outputs) == 1 + len(of_students) else gradients
    return [of_loss, *_head_gradients(case, expected, shares.max())]


def sgd_epoch(case: Case, exact: Exact, outputs: list[Array]) -> list[Expected]:
    """A candidate need not return the loss."""
    expected = [_after_product(case, name, value) for name, value in zip(("loss", "W", "b"), exact(), strict=False)]
    return expected[1:] if outputs and outputs[0].ndim == 2 else expected


def allowing_for_options(case: Case, expected: Expected, logits: int) -> Expected:
    """A temperature or a cap may be applied in the dtype. Rounding z then costs a result up to |z| ULP.

    The first `logits` arguments are logits. One too far below its row's maximum to have a probability costs nothing.
    """
    if not (logits and case.options.keys() & {"temperature", "softcap"} and expected.exact.dtype.kind == "f"):
        return expected
    z = np.stack([_logits(case, position) for position in range(logits)])
    counts = np.isfinite(z) & (z >= z.max(-1, keepdims=True) + np.log(float(float_info(case.dtype).tiny)))
    reach = 1 + np.abs(z).max(initial=0, where=counts)
    usual, strict = (reach * np.fmax(np.abs(expected.exact), s) for s in (expected.usual_scale, expected.strict_scale))
    return expected._replace(usual_scale=usual, strict_scale=strict)


def _distributions(case: Case) -> tuple[Array, Array]:
    """The distribution of each run of equal rows, and the runs' lengths."""
    x = case.args[0].reshape(-1, case.args[0].shape[-1])
    options = {name: value for name, value in case.options.items() if name not in ("rng", "return_log_prob")}
    x = np.where(options.pop("where", True), x, -np.inf)
    by_row = {name: value for name, value in options.items() if np.ndim(value)}
    rows = np.column_stack([x, *by_row.values()]) if by_row else x
    starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(-1))[: len(x)])
    options |= {name: value[starts] for name, value in by_row.items()}
    return reference.sampling_distribution(x[starts], **options), np.diff(starts, append=len(x))


def _hidden_beside_nan(case: Case, exact: Array) -> Array:
    return np.isnan(exact) & ~np.asarray(case.options.get("where", True))


def _is_mean_of_nothing(case: Case, target: Array, reduction: str) -> bool:
    """torch gives NaN for it, as softmaxkit does, and Liger gives 0."""
    counted = target != case.options.get("ignore_index", -100) if target.dtype.kind == "i" else True
    return reduction == "mean" and not np.logical_and(counted, case.options.get("sample_weight", 1)).any()


def _spoilt_by_autograd(shares: Array, p: Array) -> Array:
    """The rows that count for nothing and have no softmax. Autograd multiplies their NaN by 0."""
    return (shares[:, None] == 0) & np.isnan(p)


def _hides_wild_features(case: Case) -> bool:
    """Autograd multiplies the features of a row that counts for nothing by 0."""
    X, hides = case.args[0], case.options.keys() & {"ignore_index", "sample_weight"}
    return bool(hides and isinstance(X, np.ndarray) and _is_wild(case, X).any())


def _tame(case: Case, X: Any) -> Any:
    """Features that wild lie in rows that do not count."""
    return np.where(_is_wild(case, X), 0, X) if isinstance(X, np.ndarray) else X


def _heads(case: Case) -> list[tuple[Any, ...]]:
    """X, W and b, and a teacher's if there is one."""
    return [case.args[i : i + 3] for i in range(0, len(case.args) - 2, 3)]


def _is_wild(case: Case, X: Array) -> Array:
    """Whether a feature is NaN, or so large that its scores may overflow."""
    return ~(np.abs(X) < float(float_info(case.dtype).max) / 4)


def _logits(case: Case, position: int = 0) -> Array:
    """As the softmax sees them: after the cap, the temperature and the mask."""
    z, cap = case.args[position], case.options.get("softcap")
    z = np.where(np.isneginf(z), z, cap * np.tanh(z / cap)) if cap else z
    temperature = np.expand_dims(case.options.get("temperature", 1.0), -1)
    return np.where(case.options.get("where", True), z / temperature, -np.inf)


def _top(case: Case, z: Array) -> Array:
    top = np.abs(z.max(case.options.get("axis", -1), initial=-np.inf))
    return np.where(np.isfinite(top), top, 0)


def _log_sum(case: Case, name: str, exact: Array) -> Expected:
    top = _top(case, _logits(case))
    return Expected(name, exact, _sum_ulp(case), np.fmax(top, 1), top)


def _loss(case: Case, exact: Array, reduction: str) -> Expected:
    # The common form logsumexp(z) − z[label] is only as exact as the largest logit.
    weights = np.fmax(_target_weights(case), bool(case.options.get("z_loss")))
    scale = _reduced(case, weights * np.fmax(_top(case, _logits(case)), 1), reduction)
    loss = Expected("loss", exact, _loss_ulp(case, reduction), scale, strict_factor=_factor(case, reduction))
    return loss._replace(excused=_is_mean_of_nothing(case, case.args[1], reduction))


def _divergence(case: Case, exact: Array, reduction: str) -> Expected:
    """Σ q log q − Σ q log p cancels, so its error is small only beside those two sums."""
    student, teacher = _logits(case, 0), _logits(case, 1)
    log_p, log_q = (reference.log_softmax(z.astype(np.float64)) for z in (student, teacher))
    terms = 1 + np.nansum(np.exp(log_q) * -(log_p + log_q), -1)
    usual, strict = (_reduced(case, s, reduction) for s in (terms + _top(case, student) + _top(case, teacher), terms))
    loss = Expected("loss", exact, _loss_ulp(case, reduction), usual, strict, never_negative=_AT_STRICT)
    return loss._replace(excused=_is_mean_of_nothing(case, teacher, reduction))


def _sum_of(case: Case, exact: Array, terms: Array) -> Expected:
    terms = terms / case.options.get("temperature", 1) + _floor(case)
    return Expected("result", exact, _sum_ulp(case), terms, terms)


def _of_terms(case: Case, name: str, exact: Array, terms: Array) -> Expected:
    return Expected(name, exact, 4 if case.dtype in HALVES else 16, terms, terms)


def _after_product(case: Case, name: str, exact: Array, *terms: Array) -> Expected:
    """What follows the scores inherits their error. At `strict`, 16-bit scores are kept in float32."""
    largest = max(np.abs(values).max(initial=0, where=np.isfinite(values)) for values in (exact, *terms))
    scores = sum(_score_terms(_tame(case, X), W, b).max() for X, W, b in _heads(case))
    reach = max(1, scores / min(1, case.options.get("temperature", 1)))
    expected = _of_terms(case, name, exact, reach * largest)
    return expected._replace(usual_ulp=1, strict_scale=largest) if case.dtype in HALVES else expected


def _of_head(case: Case, name: str, exact: Array, term: float) -> Expected:
    """Its terms are about this large, and may cancel. A processor that multiplies 16 bits rounds the scores to them."""
    expected = _after_product(case, name, exact, np.asarray(term))
    return expected._replace(strict_scale=expected.usual_scale)


def _head_gradients(case: Case, exact: list[Array], upstream: float) -> list[Expected]:
    of_score = upstream / case.options.get("temperature", 1)
    factors = {
        whose + name: np.abs(factor).max()
        for whose, (X, W, b) in zip(("", "the teacher's "), _heads(case), strict=False)
        for name, factor in [("dX", W), ("dW", _tame(case, X)), *[("db", 1)] * (b is not None)]
    }
    expected = (
        _of_head(case, name, value, of_score * factors[name]) for name, value in zip(factors, exact, strict=False)
    )
    return [gradient._replace(excused=_hides_wild_features(case)) for gradient in expected]


def _score_terms(X: Any, W: Array, b: Array | None) -> Array:
    """A product's error is in ULP of the sum of its terms' sizes."""
    return abs(X).astype(W.dtype) @ np.abs(W).T + (0 if b is None else np.where(np.isfinite(b), np.abs(b), 0))


def _row_sums(case: Case, values: Array) -> Array:
    return values.sum(case.options.get("axis", -1), keepdims=True)


def _reduction(case: Case, outputs: list[Array]) -> str:
    is_by_row = outputs and outputs[0].ndim and not case.options.get("l2")
    return case.options.get("reduction", "none" if is_by_row else "mean")


def _reduced(case: Case, rows: Array, reduction: str) -> Array:
    shares = _shares(case, reduction)
    rows = np.where(shares == 0, 0, shares * rows)
    return rows if reduction == "none" else rows.sum()


def _factor(case: Case, reduction: str) -> int:
    one_row = reduction == "none" or len(case.args[0]) == 1
    return 1 if one_row and not case.options.keys() & {"weight", "sample_weight", "z_loss"} else 2


def _shares(case: Case, reduction: str) -> Array:
    """The factor of each row's loss in the result."""
    target = case.args[1]
    shares = np.broadcast_to(case.options.get("sample_weight", 1.0), len(target))
    counts = shares
    if target.ndim == 1:
        shares = np.where(target == case.options.get("ignore_index", -100), 0, shares)
        counts = shares * _class_weights(case).take(target, mode="clip")
    return shares / (counts.sum() or 1) if reduction == "mean" else shares


def _class_weights(case: Case) -> Array:
    """An infinite weight belongs to a class that no row asks for."""
    weight = np.broadcast_to(case.options.get("weight", 1.0), case.args[0].shape[-1:])
    return np.where(np.isfinite(weight), weight, 0)


def _target_weights(case: Case) -> Array:
    """For each row, the class weights' mean under its smoothed target."""
    target, weight, smoothing = case.args[1], _class_weights(case), case.options.get("label_smoothing", 0)
    asked = weight.take(target, mode="clip") if target.ndim == 1 else target @ weight
    return (1 - smoothing) * asked + smoothing * weight.mean()


def _gradient_weight(case: Case, shares: Array) -> Array:
    return shares[:, None] / case.options.get("temperature", 1)


def _floor(case: Case) -> float:
    """A scale at which one ULP is the smallest normal number, since a term below that may have been dropped."""
    info = float_info("float32" if case.dtype in HALVES else case.dtype)
    return float(info.tiny) / float(info.eps)


def _sum_ulp(case: Case) -> float:
    """What a sum over the classes may lose in vector lanes or pairwise, but not in one long running total.

    Libraries sum 16-bit numbers in float32, so there only a few roundings are left.
    """
    x = case.args[0]
    classes = x.size if "axis" in case.options else x.shape[-1]
    return 4 if case.dtype in HALVES else 32 + 2 * classes**0.5


def _loss_ulp(case: Case, reduction: str) -> float:
    return _sum_ulp(case) + (0 if reduction == "none" or case.dtype in HALVES else len(case.args[0]) ** 0.5)


def _exp_ulp(case: Case, p: Array) -> Array:
    """Rounding z − max costs a probability about |log p| ULP, and libraries do not avoid it."""
    roundings = 1.5 if case.dtype in HALVES else 3
    return _sum_ulp(case) + roundings * np.nan_to_num(-np.log(p.astype(np.float64)), posinf=0)
