"""Bugs of the kinds that Liger, torch, vLLM and llama.cpp have had: in the options, and in how they combine.

Each function below is sound until `bug` names one of its planted faults. It computes in float64, so that in float32
its only error is the planted one. The tables give each bug with the options that `verify` must blame, or with the
kind of failure if it needs no option.
"""

import inspect

import numpy as np
import pytest

from softmaxkit_reports import verify
from softmaxkit_reports._operations._case import REQUIRED_OPTIONS
from softmaxkit_reports._operations._table import Operation
from softmaxkit_reports._verify._causes import MENDS

LOWEST = float(np.finfo(np.float32).min)


def log_sum(z):
    top = z.max(-1, keepdims=True, initial=-np.inf)
    return np.where(np.isinf(top), top, top + np.log(np.exp(z - top).sum(-1, keepdims=True)))


def log_probabilities(z):
    z = z - z.max(-1, keepdims=True, initial=-np.inf)
    return z - np.log(np.exp(z).sum(-1, keepdims=True))


def softmax(bug, x, temperature=1.0, where=True, return_logsumexp=False):
    z, seen = x.astype(float), np.broadcast_to(where, x.shape)
    if bug == "a mask's first row serves all" and x.ndim > 1 and len(x):
        seen = np.broadcast_to(seen[0], x.shape)
    if bug == "the mask's last partial block is not read" and x.shape[-1] > 256:
        seen = seen | (np.arange(x.shape[-1]) >= x.shape[-1] // 256 * 256)
    if bug == "the mask's strides are not followed" and np.ndim(where) == 2 and where.strides[1] > 1:
        seen = np.broadcast_to(where.base[:, : where.shape[1]], x.shape)
    scale = {
        "the temperature multiplies": temperature,
        "the temperature has a floor": 1 / max(temperature, 1e-5),
        "the temperature has an epsilon": 1 / (temperature + 1e-10),
        "a mask turns the temperature off": 1 / temperature if where is True else 1,
    }.get(bug, 1 / temperature)
    fill = {"the mask is -1e4": -1e4, "the mask is -1e30": -1e30, "the mask is the lowest number": LOWEST}
    z = np.where(seen, z, fill.get(bug, -np.inf)) * scale
    if bug == "the mask is added":
        z = x.astype(float) * scale + np.where(seen, 0, -np.inf)
    p = np.exp(log_probabilities(z))
    if bug == "the maximum includes hidden logits":
        e = np.exp(z - (x.astype(float) * scale).max(-1, keepdims=True))
        p = e / e.sum(-1, keepdims=True)
    if bug == "the maximum is not scaled":
        e = np.exp((z - (z / scale).max(-1, keepdims=True)).astype(x.dtype).astype(float)) if scale != 1 else p
        p = e / e.sum(-1, keepdims=True)
    if bug == "the mask follows the softmax":
        p = np.exp(log_probabilities(x.astype(float) * scale)) * seen
    if bug == "a hidden first block gives NaN" and x.shape[-1] > 128:
        p = np.where(seen[..., :128].any(-1, keepdims=True), p, np.nan)
    if bug == "NaN is cleared with the empty rows" and where is not True:
        p = np.nan_to_num(p)
    empty = {"an empty row is NaN": np.nan, "an empty row is uniform": 1 / x.shape[-1]}.get(bug, 0)
    p = np.where(seen.any(-1, keepdims=True), p, empty).astype(x.dtype)
    z = z / scale if bug == "the logsumexp lacks the temperature" else z
    z = x * np.float64(scale) if bug == "the logsumexp lacks the mask" else z
    return (p, log_sum(z)[..., 0].astype(x.dtype)) if return_logsumexp else p


SOFTMAX_BUGS = {
    "the temperature multiplies": "temperature",
    "the temperature has a floor": "temperature",
    "the temperature has an epsilon": "temperature",
    "the maximum is not scaled": "temperature",
    "a mask turns the temperature off": "temperature where",
    "the mask is -1e4": "where",
    "the mask is -1e30": "where",
    "the mask is the lowest number": "where",
    "the mask is added": "where",
    "the mask follows the softmax": "where",
    "the maximum includes hidden logits": "where",
    "a mask's first row serves all": "where",
    "the mask's last partial block is not read": "where",
    "the mask's strides are not followed": "where",
    "a hidden first block gives NaN": "where",
    "an empty row is NaN": "where",
    "an empty row is uniform": "where",
    "NaN is cleared with the empty rows": "where",
    "the logsumexp lacks the temperature": "temperature return_logsumexp",
    "the logsumexp lacks the mask": "where return_logsumexp",
}


def counted_rows(bug, labels, ignore_index):
    return {
        "only -100 is ignored": labels != -100,
        "only negative labels are ignored": labels >= 0,
        "ignore_index=0 means none": (labels != ignore_index) | (ignore_index == 0),
        "labels below ignore_index are ignored": labels > ignore_index,
    }.get(bug, labels != ignore_index)


def smoothed_targets(bug, one_hot, smoothing, weight):
    classes = one_hot.shape[1]
    spread = smoothing / classes + 0 * one_hot
    if bug == "smoothing spares the label":
        spread = smoothing / max(classes - 1, 1) * (1 - one_hot)
    if bug == "smoothing is over a padded width":
        spread = spread * (classes / (-(-classes // 256) * 256) if classes > 256 else 1)
    kept = one_hot * (1 if bug == "smoothing takes nothing from the label" else 1 - smoothing)
    spread_weight = {"smoothing is unweighted": 1, "smoothing has the label's weight": (one_hot @ weight)[:, None]}
    return kept * weight + spread * spread_weight.get(bug, weight)


def mean_denominator(bug, counted, row_weight, label_weight):
    shares = counted * row_weight * label_weight
    return {
        "the mean counts ignored rows": (row_weight * label_weight).sum(),
        "the mean lacks the class weights": (counted * row_weight).sum(),
        "the mean lacks the sample weights": (counted * label_weight).sum(),
        "the weighted mean counts ignored rows": shares.sum() if (row_weight == 1).all() else row_weight @ label_weight,
        "the denominator is at least 1": max(shares.sum(), 1) if shares.any() else 0,
        "the denominator has an epsilon": shares.sum() + 1e-12 * shares.any(),
    }.get(bug, shares.sum())


def cross_entropy_grad(
    bug,
    x,
    labels,
    weight=None,
    sample_weight=None,
    ignore_index=-100,
    label_smoothing=0.0,
    reduction="mean",
    temperature=1.0,
    softcap=None,
    z_loss=0.0,
):
    n_rows, classes = x.shape
    weight = np.ones(classes) if weight is None else weight.astype(float)
    row_weight = np.ones(n_rows) if sample_weight is None else sample_weight.astype(float)
    if bug == "each block takes the first block's weights":
        row_weight = row_weight[np.arange(n_rows) % 1_024]
    counted = counted_rows(bug, labels, ignore_index)
    one_hot = (labels.clip(0, classes - 1)[:, None] == np.arange(classes)).astype(float)
    t = smoothed_targets(bug, one_hot, label_smoothing, weight)

    raw = x.astype(float)
    z, slope = raw / temperature, 1 if bug == "the gradient lacks the temperature" else 1 / temperature
    if softcap:
        is_early = bug == "the temperature precedes the cap"
        tanh = np.tanh((z if is_early else raw) / softcap)
        z = softcap * tanh / (1 if is_early else temperature)
        z = z if bug == "the cap unmasks a class" else np.where(np.isneginf(raw), raw, z)
        slopes = {"the gradient lacks the cap's slope": 1, "the slope is at the capped logit": np.cosh(tanh) ** -2}
        slope = slope * slopes.get(bug, 1 - tanh**2)

    log_p = log_probabilities(z)
    p = np.exp(log_p)
    losses = -np.where((t == 0) & np.isneginf(log_p), 0, t * log_p).sum(-1)
    mass = 1 if bug == "the gradient takes the target to sum to 1" else t.sum(-1, keepdims=True)
    grad = p * mass - (one_hot * weight if bug == "the gradient lacks smoothing" else t)
    if bug == "smoothing sums the uncapped logits" and softcap and label_smoothing:
        losses += label_smoothing * (z - raw / temperature).mean(-1)
    if z_loss:
        inputs = {"z_loss precedes the cap": raw / temperature, "z_loss precedes the temperature": z * temperature}
        total = log_sum(inputs.get(bug, z)) - (z.max(-1, keepdims=True) if bug == "z_loss lacks the maximum" else 0)
        factor = z_loss * ((one_hot @ weight)[:, None] if bug == "z_loss is weighted by class" else 1)
        losses += (factor * total**2)[:, 0]
        grad += (1 if bug == "z_loss's gradient lacks its 2" else 2) * factor * total * p

    share = counted * row_weight
    is_mean = reduction == "mean" or (reduction == "none" and bug == "'none' is divided too")
    divisor = mean_denominator(bug, counted, row_weight, one_hot @ weight) if is_mean else 1
    multiplies = {"ignored rows are multiplied by 0": ~counted, "a weight of 0 multiplies": row_weight == 0}
    losses = np.where((share != 0) | multiplies.get(bug, False), share * losses, 0)
    if bug == "ignored rows are smoothed" and label_smoothing:
        losses -= np.where(counted, 0, label_smoothing * log_p.mean(-1))
    if bug == "ignored rows have a z_loss" and z_loss:
        losses += np.where(counted, 0, z_loss * log_sum(z)[:, 0] ** 2)
    loss = losses / divisor if reduction == "none" else losses.sum() / np.float64(divisor)
    if bug == "the mean is of the blocks' means" and is_mean and n_rows > 1_024 and not counted.all():
        loss = np.nanmean([losses[i : i + 1_024].sum() / share[i : i + 1_024].sum() for i in range(0, n_rows, 1_024)])

    share = {"the gradient lacks the sample weights": 1.0 * counted, "ignored rows have a gradient": row_weight}.get(
        bug, share
    )
    divisor = max(n_rows, 1) if bug == "the sum's gradient is the mean's" and reduction == "sum" else divisor
    grad = np.where(share[:, None] == 0, 0, grad * slope * share[:, None]) / (divisor or 1)
    if bug == "ignored rows keep their logits":
        grad = np.where(counted[:, None], grad, raw)
    if bug == "no counted row gives a gradient of NaN" and is_mean and not counted.any():
        grad *= np.nan
    return np.asarray(loss, x.dtype), grad.astype(x.dtype)


LOSS_BUGS = {
    "only -100 is ignored": "ignore_index",
    "only negative labels are ignored": "ignore_index",
    "ignore_index=0 means none": "ignore_index",
    "labels below ignore_index are ignored": "ignore_index",
    "the mean counts ignored rows": "ignore_index",
    "the mean is of the blocks' means": "ignore_index",
    "ignored rows are multiplied by 0": "ignore_index",
    "ignored rows have a gradient": "ignore_index",
    "ignored rows keep their logits": "ignore_index",
    "no counted row gives a gradient of NaN": "ignore_index",
    "ignored rows are smoothed": "ignore_index label_smoothing",
    "ignored rows have a z_loss": "ignore_index z_loss",
    "the weighted mean counts ignored rows": "ignore_index sample_weight",
    "the mean lacks the class weights": "weight",
    "the gradient takes the target to sum to 1": "weight",
    "the denominator is at least 1": "weight",
    "the denominator has an epsilon": "weight",
    "the mean lacks the sample weights": "sample_weight",
    "the gradient lacks the sample weights": "sample_weight",
    "a weight of 0 multiplies": "sample_weight",
    "each block takes the first block's weights": "sample_weight",
    "smoothing spares the label": "label_smoothing",
    "smoothing takes nothing from the label": "label_smoothing",
    "smoothing is over a padded width": "label_smoothing",
    "the gradient lacks smoothing": "label_smoothing",
    "smoothing is unweighted": "label_smoothing weight",
    "smoothing has the label's weight": "label_smoothing weight",
    "smoothing sums the uncapped logits": "label_smoothing softcap",
    "the gradient lacks the temperature": "temperature",
    "the temperature precedes the cap": "softcap temperature",
    "the cap unmasks a class": "softcap",
    "the gradient lacks the cap's slope": "softcap",
    "the slope is at the capped logit": "softcap",
    "z_loss lacks the maximum": "z_loss",
    "z_loss's gradient lacks its 2": "z_loss",
    "z_loss precedes the cap": "softcap z_loss",
    "z_loss precedes the temperature": "temperature z_loss",
    "z_loss is weighted by class": "weight z_loss",
    "'none' is divided too": "reduction",
    "the sum's gradient is the mean's": "reduction",
}


def linear_cross_entropy_grad(bug, X, W, b, labels, l2=0.0, ignore_index=-100, reduction="mean", softcap=None):
    wide_X, wide_W = X.astype(float), W.astype(float)
    z = wide_X @ wide_W.T + b
    if bug == "the bias follows the cap" and softcap:
        z, softcap = softcap * np.tanh(wide_X @ wide_W.T / softcap) + b, None
    loss, dz = cross_entropy_grad("", z, labels, ignore_index=ignore_index, reduction=reduction, softcap=softcap)
    if bug == "each block has its own mean" and reduction == "mean" and (labels == ignore_index).any():
        blocks = [slice(i, i + 1_024) for i in range(0, len(X), 1_024)]
        options = {"ignore_index": ignore_index, "softcap": softcap}
        dz = np.vstack([cross_entropy_grad("", z[rows], labels[rows], **options)[1] for rows in blocks]) / len(blocks)
    used = labels != ignore_index
    penalty = l2 * (len(X) if bug == "a sum has a penalty for each row" and reduction == "sum" else 1)
    loss = loss + penalty * (1 if bug == "the penalty lacks its half" else 0.5) * (wide_W**2).sum()
    dW, db = dz[used].T @ wide_X[used] + penalty * wide_W, dz.sum(0)
    db = dz[-4_096:].sum(0) if bug == "db keeps only the last block" else db
    db = db + l2 * b if bug == "the bias is penalised" and l2 else db
    return tuple(np.asarray(part, X.dtype) for part in (loss, dW, db))


HEAD_BUGS = {
    "the bias follows the cap": "softcap",
    "each block has its own mean": "ignore_index",
    "the penalty lacks its half": "l2",
    "the bias is penalised": "l2",
    "a sum has a penalty for each row": "l2 reduction",
    "db keeps only the last block": "size",
}


def kl_divergence_grad(bug, x, teacher, temperature=1.0, sample_weight=None):
    teacher_temperature = 1 if bug == "the teacher lacks the temperature" else temperature
    log_p = log_probabilities(x.astype(float) / temperature)
    log_q = log_probabilities(teacher.astype(float) / teacher_temperature)
    p, q = np.exp(log_p), np.exp(log_q)
    if bug == "the student's log has an epsilon":
        log_p = np.log(p + 1e-300)
    if bug == "the student's log has a floor":
        log_p = np.where(np.isneginf(log_p), log_p, np.maximum(log_p, -1e4))
    if bug == "the teacher's probability has a floor":
        log_q = np.log(q := np.maximum(q, 1e-10))
    skipped = {
        "a class that the student masks is skipped": np.isneginf(log_p) | (q == 0),
        "a class that the teacher masks gives NaN": (q == 0) & np.isneginf(log_p),
        "small terms are skipped": q < 1e-12,
    }.get(bug, q == 0)
    losses = np.where(skipped & ~np.isnan(p), 0, q * (log_q - log_p)).sum(-1).clip(0)
    weight = np.ones(len(x)) if sample_weight is None else sample_weight.astype(float)
    count = np.float64(len(x) if bug == "the mean lacks the weights" else weight.sum())
    loss = np.where(weight == 0, 0, weight * losses).sum() / count
    loss *= temperature**2 if bug == "the loss has temperature**2" else 1
    grad = (p - q) / (1 if bug == "the gradient lacks the temperature" else temperature)
    grad = np.where(np.isneginf(log_q), 0, grad) if bug == "the teacher's mask clears the gradient" else grad
    grad = np.where(weight[:, None] == 0, 0, weight[:, None] * grad / count)
    return x.dtype.type(loss), grad.astype(x.dtype)


DIVERGENCE_BUGS = {
    "the teacher lacks the temperature": "temperature",
    "the loss has temperature**2": "temperature",
    "the gradient lacks the temperature": "temperature",
    "the mean lacks the weights": "sample_weight",
    "the student's log has an epsilon": "precision",
    "the student's log has a floor": "precision",
    "the teacher's probability has a floor": "precision",
    "small terms are skipped": "special values",
    "a class that the student masks is skipped": "special values",
    "a class that the teacher masks gives NaN": "special values",
    "the teacher's mask clears the gradient": "special values",
}


def linear_log_probs_grad(bug, X, W, b, labels, upstream, entropy_upstream=0.0, temperature=1.0, ignore_index=-100):
    counted = labels != ignore_index
    wide_X = np.where(counted[:, None], X, 0).astype(float)
    log_p = log_probabilities((wide_X @ W.T + b) / temperature)
    p, log_p = np.exp(log_p), np.where(np.isneginf(log_p), 0, log_p)
    of_entropy = -p * (log_p + (1 if bug == "the entropy's gradient is not centred" else -(p * log_p).sum(-1)[:, None]))
    of_entropy *= np.reshape(entropy_upstream, (-1, 1)) * (temperature if bug == "the entropy is not scaled" else 1)
    upstream = {
        "the first row's upstream serves all": upstream[:1],
        "each block takes the first block's upstream": upstream[np.arange(len(X)) % 1_024],
        "the counted rows take the first upstreams": upstream[counted.cumsum() - 1],
    }.get(bug, upstream)
    dz = counted[:, None] * upstream[:, None] * ((labels[:, None] == np.arange(len(W))) - p)
    dz = (dz + of_entropy * (1 if bug == "ignored rows have an entropy" else counted[:, None])) / temperature
    return tuple(part.astype(X.dtype) for part in (dz @ W, dz.T @ wide_X, dz.sum(0)))


LOG_PROB_BUGS = {
    "the first row's upstream serves all": "value",
    "each block takes the first block's upstream": "size",
    "the counted rows take the first upstreams": "ignore_index",
    "the entropy's gradient is not centred": "entropy_upstream",
    "the entropy is not scaled": "entropy_upstream temperature",
    "ignored rows have an entropy": "entropy_upstream ignore_index",
}


def linear_kl_divergence_grad(bug, X, W, b, teacher_X, teacher_W, teacher_b, temperature=1.0):
    """The teacher is frozen."""
    teacher = teacher_X.astype(float) @ teacher_W.T + {"the teacher has the student's bias": b}.get(bug, teacher_b)
    loss, dz = kl_divergence_grad(bug, X.astype(float) @ W.T + b, teacher, temperature)
    return tuple(np.asarray(part, X.dtype) for part in (loss, dz @ W, dz.T @ X, dz.sum(0)))


DISTILLATION_BUGS = {
    "the teacher has the student's bias": "value",
    "the teacher lacks the temperature": "temperature",
    "the gradient lacks the temperature": "temperature",
}


def keep_top_k(bug, z, top_k):
    top_k = {"top_k keeps one more": top_k + 1, "top_k is at most 1,024": min(top_k, 1_024)}.get(bug, top_k)
    if top_k >= z.shape[-1]:
        return np.sort(z)[:, [z.shape[-1] - top_k]] if bug == "top_k past the width wraps" else -np.inf
    return np.sort(z)[:, [-top_k]]


def keep_top_p(bug, z, top_p, uncut):
    ranked = np.sort(z)[:, ::-1][:, : 1_024 if bug == "top_p sees 1,024 classes" else None]
    running = np.exp(ranked - log_sum(uncut if bug == "top_p is not renormalised" else z)).cumsum(-1)
    last = (running < top_p).sum(-1, keepdims=True)
    last = {
        "top_p drops the class that reaches it": (last - 1).clip(0),
        "top_p keeps one more": last + 1,
        "top_p keeps at least two": last.clip(1),
    }.get(bug, last)
    return np.take_along_axis(ranked, last.clip(max=ranked.shape[1] - 1), -1)


def keep_min_p(bug, z, min_p):
    top = log_sum(z) if bug == "min_p is a probability" else z.max(-1, keepdims=True)
    least = top * min_p if bug == "min_p is a share of the logit" else top + np.log(min_p)
    return np.nextafter(least, np.inf) if bug == "min_p excludes its bound" else np.minimum(least, z.max(-1)[:, None])


def draw(bug, z, rng):
    if bug == "the noise is uniform":
        return (z + rng.random(z.shape)).argmax(-1)
    if bug == "the noise has the wrong sign":
        return (z - rng.gumbel(size=z.shape)).argmax(-1)
    p = np.exp(log_probabilities(z * (1.05 if bug == "the logits are 5% too steep" else 1)))
    p = {
        "the softmax is taken twice": lambda: np.exp(p) * (p > 0),
        "small probabilities are dropped": lambda: p * (p >= p.max(-1, keepdims=True) / 1_000),
        "probabilities have an epsilon": lambda: p + 1e-3,
    }.get(bug, lambda: p)()
    generator = np.random.default_rng(0) if bug == "the generator is not used" else rng
    u = generator.random((len(z), 1))
    u = u[np.arange(len(z)) % {"rows share a number": 1, "blocks share their numbers": 1_024}.get(bug, len(z) or 1)]
    running = p.cumsum(-1)
    return (running <= u * running[:, -1:]).sum(-1)


ORDER = ("where", "temperature", "top_k", "top_p", "min_p")


def sample(bug, x, rng, temperature=1.0, where=True, top_k=None, top_p=1.0, min_p=0.0, return_log_prob=False):
    z = x.astype(float)
    if temperature == 0 and bug != "temperature 0 is 1":
        z = z if bug == "temperature 0 lacks the mask" else np.where(where, z, -np.inf)
        drawn = z.shape[1] - 1 - z[:, ::-1].argmax(-1) if bug == "temperature 0 takes the last tie" else z.argmax(-1)
        return (drawn, np.zeros(len(x), x.dtype)) if return_log_prob else drawn
    for step in bug.split(", ") if ", " in bug else ORDER:
        if step == "where":
            z = np.where(where, z, -1e9 if bug == "the mask is -1e9" else -np.inf)
        elif step == "temperature":
            z = uncut = z / (temperature or 1)
        elif step == "top_k" and top_k:
            z = np.where(z >= keep_top_k(bug, z, top_k), z, -np.inf)
            if bug == "top_k breaks ties":
                z = np.where((-z).argsort().argsort() < top_k, z, -np.inf)
        elif step == "top_p" and top_p < 1:
            z = np.where(z >= keep_top_p(bug, z, top_p, uncut if "renormalised" in bug else z), z, -np.inf)
        elif step == "min_p" and min_p:
            z = np.where(z >= keep_min_p(bug, z, min_p), z, 0 if bug == "min_p cuts to a logit of 0" else -np.inf)
    drawn = draw(bug, z, rng)
    z = {"the log-probability precedes the cuts": uncut, "the log-probability lacks the temperature": x}.get(bug, z)
    return (drawn, log_probabilities(z)[np.arange(len(x)), drawn].astype(x.dtype)) if return_log_prob else drawn


SAMPLING_BUGS = {
    "the noise is uniform": "value",
    "the noise has the wrong sign": "value",
    "the logits are 5% too steep": "value",
    "the softmax is taken twice": "value",
    "small probabilities are dropped": "value",
    "probabilities have an epsilon": "value",
    "rows share a number": "value",
    "blocks share their numbers": "value",
    "the generator is not used": "side effect",
    "temperature 0 is 1": "temperature",
    "temperature 0 takes the last tie": "temperature",
    "temperature 0 lacks the mask": "temperature where",
    "the mask is -1e9": "where",
    "top_k keeps one more": "top_k",
    "top_k is at most 1,024": "top_k",
    "top_k past the width wraps": "top_k",
    "top_k breaks ties": "top_k",
    "top_p drops the class that reaches it": "top_p",
    "top_p keeps one more": "top_p",
    "top_p keeps at least two": "top_p",
    "top_p sees 1,024 classes": "top_p",
    "top_p is not renormalised": "top_k top_p",
    "min_p is a probability": "min_p",
    "min_p is a share of the logit": "min_p",
    "min_p excludes its bound": "min_p",
    "min_p cuts to a logit of 0": "min_p",
    "the log-probability precedes the cuts": "top_k return_log_prob",
    "the log-probability lacks the temperature": "temperature return_log_prob",
    # The steps in a wrong order. Each swaps one pair that does not commute.
    "where, top_k, top_p, temperature, min_p": "temperature top_p",
    "where, temperature, top_p, top_k, min_p": "top_k top_p",
    "where, temperature, top_k, min_p, top_p": "top_p min_p",
    "where, top_k, min_p, temperature, top_p": "temperature min_p",
    "temperature, top_k, where, top_p, min_p": "where top_k",
    "temperature, top_p, where, top_k, min_p": "where top_p",
    "temperature, min_p, where, top_k, top_p": "where min_p",
}


def sgd_update(bug, param, grad, lr, l2=0.0, momentum=0.0, nesterov=False, velocity=None):
    if (bug == "lr=0 returns early" and not lr) or (bug == "no gradient returns early" and not grad.any()):
        return
    decay = 0 if bug == "vectors do not decay" and param.ndim == 1 else l2 * param.astype(float)
    step = grad + (0 if bug == "the decay bypasses momentum" else decay)
    if bug == "the decay is added to the caller's gradient" and l2:
        grad[...] = step
    if momentum:
        old = velocity.astype(float)
        new = momentum * old + step * (1 - momentum if bug == "momentum is dampened" else 1)
        ahead = {"Nesterov takes the old velocity": old}.get(bug, new)
        own = grad if bug == "Nesterov lacks the decay" else step
        step = own + momentum * ahead if nesterov else new
        velocity[...] = {"the velocity holds lr": lr * new, "Nesterov stores its step": step}.get(bug, new)
    param -= lr * (step + (decay if bug == "the decay bypasses momentum" else 0))


UPDATE_BUGS = {
    "vectors do not decay": "l2",
    "the decay is added to the caller's gradient": "l2",
    "the decay bypasses momentum": "l2 momentum",
    "momentum is dampened": "momentum",
    "the velocity holds lr": "momentum",
    "lr=0 returns early": "momentum",
    "no gradient returns early": "l2",
    "Nesterov takes the old velocity": "momentum nesterov",
    "Nesterov stores its step": "momentum nesterov",
    "Nesterov lacks the decay": "l2 momentum nesterov",
}

BUGS = {
    softmax: SOFTMAX_BUGS,
    cross_entropy_grad: LOSS_BUGS,
    linear_cross_entropy_grad: HEAD_BUGS,
    kl_divergence_grad: DIVERGENCE_BUGS,
    linear_log_probs_grad: LOG_PROB_BUGS,
    linear_kl_divergence_grad: DISTILLATION_BUGS,
    sample: SAMPLING_BUGS,
    sgd_update: UPDATE_BUGS,
}


def check(function, bug, level, options=None):
    """`verify` the function with this bug. It names only the given options, if there are any, which is quicker."""

    def candidate(*args, **named):
        return function(bug, *args, **named)

    _, *parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.default is p.empty or options is None or p.name in (*options, "velocity")]
    candidate.__signature__ = inspect.Signature(named)
    return verify(candidate, function.__name__, level, dtypes=["float32"], quick=True)


@pytest.mark.parametrize("function", BUGS)
def test_without_a_bug_it_passes(function):
    result = check(function, "", "usual")
    assert result.ok, result


def is_ordinary_or_has_options(case):
    return case.kind == "value" or case.options.keys() - REQUIRED_OPTIONS


def every_bug():
    """`usual` is the harder test, since it allows more. One of each table is tried at the default level, quickly."""
    for function, bugs in BUGS.items():
        for i, (bug, blame) in enumerate(bugs.items()):
            level, marks = ("strict", []) if i == len(bugs) // 2 else ("usual", [pytest.mark.slow])
            yield pytest.param(function, bug, blame, level, id=f"{function.__name__}: {bug}", marks=marks)


@pytest.mark.parametrize(("function", "bug", "blame", "level"), list(every_bug()))
def test_the_bug_is_found_and_blamed(function, bug, blame, level, monkeypatch):
    if level == "usual" and blame not in MENDS:
        # Most of the time would go on hard logits with no option, where this function is sound.
        every_case = Operation.cases
        monkeypatch.setattr(Operation, "cases", lambda *args: filter(is_ordinary_or_has_options, every_case(*args)))
    result = check(function, bug, level, blame.split())
    blamed = [set(failure.at_fault or failure.kind.split()) for failure in result.failures]
    assert set(blame.split()) in blamed, result
    failure = result.failures[blamed.index(set(blame.split()))]
    assert all(name in failure.message for name in failure.at_fault)


def test_a_function_with_every_option_is_told_of_the_two_at_fault():
    (failure,) = check(cross_entropy_grad, "smoothing is unweighted", "usual").failures
    assert (failure.kind, failure.at_fault) == ("options", ("weight", "label_smoothing"))
    assert failure.options.keys() == {"weight", "label_smoothing"}
    assert "`weight` scales each class's term" in failure.mend

    def f(*args, **options):
        return cross_entropy_grad("smoothing is unweighted", *args, **options)

    assert any(np.array_equal(part, failure.actual) for part in eval(failure.code, {"np": np, "f": f}))


def test_a_fault_of_one_option_does_not_hide_that_of_a_pair():
    def loss(x, labels, ignore_index=-100, label_smoothing=0.0):
        bug = "ignored rows are smoothed" if label_smoothing else "ignored rows are multiplied by 0"
        return cross_entropy_grad(bug, x, labels, ignore_index=ignore_index, label_smoothing=label_smoothing)[0]

    failures = verify(loss, "cross_entropy", "usual", dtypes=["float32"], quick=True).failures
    assert [failure.at_fault for failure in failures] == [("ignore_index",), ("ignore_index", "label_smoothing")]


def test_a_biased_sampler_is_called_biased():
    (failure,) = check(sample, "the logits are 5% too steep", "usual").failures
    assert (failure.kind, failure.at_fault) == ("value", ())
    assert "biased" in failure.message
