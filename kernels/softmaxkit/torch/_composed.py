"""Every formula in torch's own operations, which torch can batch, trace and differentiate to any order.

Whatever does not count is replaced before any arithmetic, so that a NaN there reaches no derivative.
"""

import contextlib
import math
from typing import Any

import torch
from torch import Tensor

from ._arguments import is_autocasting, widened
from ._objective import Objective


def softmax(x: Tensor, dim: int, temperature: float, where: Tensor | None) -> Tensor:
    z, filled = _scaled(x, dim, temperature, where)
    return _emptied(z.softmax(dim), filled, 0.0).to(x.dtype)


def log_softmax(x: Tensor, dim: int, temperature: float, where: Tensor | None) -> Tensor:
    z, filled = _scaled(x, dim, temperature, where)
    return _emptied(z.log_softmax(dim), filled, -math.inf).to(x.dtype)


def logsumexp(x: Tensor, dim: int, temperature: float, where: Tensor | None) -> Tensor:
    z, filled = _scaled(x, dim, temperature, where)
    return _emptied(z.logsumexp(dim, keepdim=True), filled, -math.inf).squeeze(dim).to(x.dtype)


def entropy(x: Tensor, dim: int, temperature: float, where: Tensor | None) -> Tensor:
    log_p = log_softmax(widened(x), dim, temperature, where)
    return (log_p.exp() * -_finite(log_p)).sum(dim).to(x.dtype)


def _scaled(x: Tensor, dim: int, temperature: float, where: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The masked logits over the temperature, and which rows have a class left. The others hold zeros."""
    if where is None:
        return widened(x) / temperature, None
    where = where.expand_as(x)
    filled = where.any(dim, keepdim=True)
    z = torch.where(where, widened(x), 0.0) / temperature
    return torch.where(where | ~filled, z, -math.inf), filled


def _emptied(result: Tensor, filled: Tensor | None, value: float) -> Tensor:
    return result if filled is None else torch.where(filled, result, value)


def _finite(log_p: Tensor) -> Tensor:
    """For products in which 0 · log 0 is 0."""
    return torch.where(log_p == -math.inf, 0.0, log_p)


def cross_entropy(logits: Tensor, objective: Objective) -> Tensor:
    counted = counted_rows(objective, logits.ndim - 1)
    z = _only(counted, widened(logits))
    if objective.softcap is not None:
        z = torch.where(z == -math.inf, -math.inf, objective.softcap * torch.tanh(_finite(z) / objective.softcap))
    z = z / objective.temperature
    log_p, n_classes, smoothing = z.log_softmax(-1), z.shape[-1], objective.label_smoothing
    weight = z.new_ones(n_classes) if objective.weight is None else objective.weight.to(z)

    if objective.target.ndim == z.ndim:
        losses = _cost(weight * ((1 - smoothing) * objective.target.to(z.dtype) + smoothing / n_classes), log_p)
    else:
        labels = _labels(objective, n_classes).unsqueeze(-1)
        losses = _cost((1 - smoothing) * _pick(weight, labels), log_p.gather(-1, labels))
        if smoothing:
            losses = losses + _cost(smoothing / n_classes * weight, log_p)
    if objective.z_loss:
        losses = losses + objective.z_loss * z.logsumexp(-1).square()
    return _reduced(losses, objective, counted)


def linear_cross_entropy(X: Tensor, W: Tensor, b: Tensor | None, objective: Objective) -> Tensor:
    W = widened(W)
    X = _only(counted_rows(objective, 1), X.to(W.dtype))
    with _without_autocast(W):
        scores = torch.nn.functional.linear(X, W, None if b is None else b.to(W.dtype))
    loss = cross_entropy(scores, objective)
    return loss + objective.l2 / 2 * W.square().sum() if objective.l2 else loss


def kl_divergence(logits: Tensor, objective: Objective) -> Tensor:
    counted, z = counted_rows(objective, logits.ndim - 1), widened(logits)
    log_p, log_q = (
        (_only(counted, x) / objective.temperature).log_softmax(-1) for x in (z, objective.target.to(z.dtype))
    )
    log_ratio = torch.where(log_q == -math.inf, 0.0, log_q - log_p)
    losses = (log_q.exp() * log_ratio).sum(-1)
    # Rounding must not make a loss negative. Clamping it would lose the curvature where the two agree.
    losses = losses - losses.detach().clamp_max(0)
    # A class that only the student masks costs +inf, even where the teacher's probability underflows.
    losses = torch.where((log_ratio == math.inf).any(-1) & losses.isnan(), math.inf, losses)
    return _reduced(losses, objective, counted)


def _cost(t: Tensor, log_p: Tensor) -> Tensor:
    """−Σ t log p, where a masked class costs nothing unless the target asks for it."""
    return -(t * torch.where(t == 0, _finite(log_p), log_p)).sum(-1)


def _labels(objective: Objective, n_classes: int) -> Tensor:
    """0 for an ignored row. A bad label becomes one that torch refuses, rather than wraps around or rounds."""
    labels = objective.target.long()
    ignored, valid = labels == objective.ignore_index, (labels >= 0) & (labels == objective.target)
    return torch.where(ignored, 0, torch.where(valid, labels, n_classes))


def _pick(weight: Tensor, labels: Tensor) -> Tensor:
    return weight.gather(0, labels.reshape(-1)).reshape(labels.shape)


def counted_rows(objective: Objective, ndim: int) -> Tensor | None:
    """For rows with `ndim` axes. None if every row counts."""
    counted = None if objective.sample_weight is None else objective.sample_weight != 0
    if objective.target.ndim != ndim:
        return counted
    labelled = objective.target.long() != objective.ignore_index
    return labelled if counted is None else labelled & counted


def _only(counted: Tensor | None, rows: Tensor) -> Tensor:
    return rows if counted is None else torch.where(counted.unsqueeze(-1), rows, 0.0)


def denominator(objective: Objective, like: Tensor) -> Tensor:
    """Of the mean over rows `like` these. A labelled row counts as much as its class weighs, and any other once."""
    shares = torch.ones_like(like) if objective.sample_weight is None else objective.sample_weight.to(like.dtype)
    if objective.target.ndim != like.ndim:
        return shares.sum()
    if objective.weight is not None:
        shares = shares * _pick(objective.weight.to(like), _labels(objective, len(objective.weight)))
    return torch.where(counted_rows(objective, like.ndim), shares, 0.0).sum()


def _reduced(losses: Tensor, objective: Objective, counted: Tensor | None) -> Tensor:
    if objective.sample_weight is not None:
        losses = losses * objective.sample_weight.to(losses.dtype)
    if counted is not None:
        losses = torch.where(counted, losses, 0.0)
    if objective.reduction == "none":
        return losses
    if objective.reduction == "sum":
        return losses.sum()
    # The mean of nothing is NaN, and its gradient 0.
    total = denominator(objective, losses)
    return torch.where(total == 0, math.nan, losses.sum() / torch.where(total == 0, 1.0, total))


def _without_autocast(tensor: Tensor) -> Any:
    return torch.autocast(tensor.device.type, enabled=False) if is_autocasting(tensor) else contextlib.nullcontext()
