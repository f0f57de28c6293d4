"""The losses in torch's own operations, under the rules of `_composed_rows`."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._arguments import compute_dtype, widened
from ._composed_rows import gaps_over, is_off, number_for, over, shifted
from ._criterion import Criterion, replaced


class _Weights(NamedTuple):
    """A criterion's weights, ready to multiply by. A mean is the same at any scale, so there they are at most 1."""

    by_class: Tensor | None
    by_row: Tensor | None
    # What the class weights were divided by.
    class_scale: Any


def cross_entropy(logits: Tensor, criterion: Criterion) -> Tensor:
    target, options, n_classes = criterion.target, criterion.options, logits.shape[-1]
    weights, kept = scaled_weights(criterion, logits, n_classes), _kept_rows(criterion, logits, logits)
    x = _only(kept, widened(logits))
    smoothing, temperature = number_for(x, options.label_smoothing), number_for(x, options.temperature)
    if options.softcap is not None:
        x = capped(x, number_for(x, options.softcap))
    rows, (shares, total) = shifted(x, -1, temperature), _shares(criterion, weights, x)
    weight = x.new_ones(n_classes) if weights.by_class is None else weights.by_class

    def cost(t: Tensor, halves: Tensor) -> Tensor:
        """Each row's share of −Σ t log p."""
        return shares * t.sum(-1) * rows.log_total.squeeze(-1) - _weighted_gaps(shares, t, halves, temperature)

    if target.ndim == x.ndim:
        t = target.to(x.dtype)
        t = t if is_off(smoothing, 0) else (1 - smoothing) * t + smoothing / n_classes
        # The slope at a padded class's target of 0 would overflow, and a teacher's softmax would spread that as NaN.
        halves = torch.where((t == 0) & (rows.halves < torch.finfo(x.dtype).min / 4), 0.0, rows.halves)
        losses = cost(t if weights.by_class is None else weight * t, halves)
    else:
        labels = _labels(target, options.ignore_index, n_classes).unsqueeze(-1)
        losses = cost((1 - smoothing) * _pick(weight, labels), rows.halves.gather(-1, labels))
        if not is_off(smoothing, 0):
            losses = losses + cost(smoothing / n_classes * weight, rows.halves)
    if not is_off(options.z_loss, 0):
        logsumexp = (over(rows.top, temperature) + rows.log_total).squeeze(-1)
        losses = losses + _times(
            _times(shares, logsumexp) / weights.class_scale, number_for(x, options.z_loss) * logsumexp
        )
    return _reduced(losses, criterion, kept, total)


def kl_divergence(logits: Tensor, teacher_logits: Tensor, criterion: Criterion) -> Tensor:
    logits = widened(logits)
    kept, temperature = _kept_rows(criterion, logits, logits, teacher_logits), criterion.options.temperature
    temperature = number_for(logits, temperature)
    own, teacher = (shifted(_only(kept, x), -1, temperature) for x in (logits, teacher_logits.to(logits.dtype)))
    shares, total = _shares(criterion, scaled_weights(criterion, logits, logits.shape[-1]), logits)
    q = teacher.log_p().exp()
    losses = _weighted_gaps(shares, q, torch.where(q == 0, 0.0, teacher.halves - own.halves), temperature)
    losses = losses + shares * (own.log_total - teacher.log_total).squeeze(-1)
    # Rounding must not make a loss negative. Clamping it would lose the curvature where the two agree.
    losses = losses - losses.detach().clamp_max(0)
    # A class that only the student masks costs +inf, even where the teacher's probability underflows.
    is_infinite = ((own.halves == -math.inf) & (teacher.halves > -math.inf)).any(-1) & (shares != 0)
    return _reduced(losses + torch.where(is_infinite, math.inf, 0.0).to(losses.dtype), criterion, kept, total)


def _weighted_gaps(shares: Tensor, t: Tensor, halves: Tensor, temperature: Any) -> Tensor:
    """`shares · Σ t · gaps / temperature`. A temperature above 1 divides first and any other last, to stay in range."""
    if isinstance(temperature, Tensor):
        is_high = temperature > 1
        halves, temperature = (
            over(halves, torch.where(is_high, temperature, 1.0)),
            torch.where(is_high, 1.0, temperature),
        )
    elif temperature > 1:
        halves, temperature = halves / temperature, 1.0
    return gaps_over(_times(shares, _times(t, halves).sum(-1)), temperature)


def capped(x: Tensor, softcap: Any) -> Tensor:
    ratio = over(x, softcap)
    # Here tanh is the identity, and going through a huge cap and back could overflow a gradient.
    is_unchanged = (ratio.abs() < torch.finfo(x.dtype).eps ** 0.5) | (x == -math.inf)
    return torch.where(is_unchanged, x, softcap * ratio.tanh())


def _times(weight: Tensor, value: Tensor) -> Tensor:
    """A product in which 0 · ∞ is 0."""
    return weight * torch.where((weight == 0) & value.isinf(), 0.0, value)


def _labels(target: Tensor, ignore_index: int, n_classes: int) -> Tensor:
    """0 for an ignored row. A bad label becomes one that torch refuses, rather than wraps around or rounds."""
    labels = target.long()
    ignored, valid = labels == ignore_index, (labels >= 0) & (labels == target)
    return torch.where(ignored, 0, torch.where(valid, labels, n_classes))


def _pick(weight: Tensor, labels: Tensor) -> Tensor:
    return weight.gather(0, labels.reshape(-1)).reshape(labels.shape)


def _labelled_rows(criterion: Criterion, ndim: int) -> Tensor | None:
    return criterion.target.long() != criterion.options.ignore_index if criterion.target.ndim == ndim else None


def _both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first & second


def counted_rows(criterion: Criterion, ndim: int) -> Tensor | None:
    """For rows with `ndim` axes. None if every row counts."""
    weighted = None if criterion.sample_weight is None else criterion.sample_weight != 0
    return _both(_labelled_rows(criterion, ndim), weighted)


def _kept_rows(criterion: Criterion, like: Tensor, *bounded_above: Tensor) -> Tensor | None:
    """The counted rows, and those of weight 0 whose values can do no harm: such a weight has a gradient too."""
    labelled = _labelled_rows(criterion, like.ndim - 1)
    if criterion.sample_weight is None or like.shape[-1] == 0:
        return labelled
    is_sound = torch.stack([x.detach().amax(-1).isfinite() for x in bounded_above]).all(0)
    return _both(labelled, (criterion.sample_weight != 0) | is_sound)


def _only(kept: Tensor | None, rows: Tensor) -> Tensor:
    return rows if kept is None else torch.where(kept.unsqueeze(-1), rows, 0.0)


def scaled_weights(criterion: Criterion, like: Tensor, n_classes: int) -> _Weights:
    """For rows with the leading shape of `like`. A weight that no counted row uses has no effect, whatever it is."""
    target, by_class, by_row, options, _ = criterion
    dtype, is_mean, class_scale = compute_dtype(like), options.reduction == "mean", 1.0
    labelled = _labelled_rows(criterion, like.ndim - 1)
    if by_row is not None:
        by_row = by_row.to(torch.promote_types(by_row.dtype, dtype))
        by_row = by_row if labelled is None else torch.where(labelled, by_row, 0.0)
        by_row = (by_row / _largest(by_row) if is_mean else by_row).to(dtype)
    if by_class is not None:
        by_class = by_class.to(like.device, torch.promote_types(by_class.dtype, dtype))
        counted = counted_rows(criterion, like.ndim - 1)
        if labelled is None:
            used = (_only(counted, target.detach()) != 0).unsqueeze(0).flatten(0, -2).any(0)
        else:
            labels, uses = _labels(target, options.ignore_index, n_classes).flatten(), counted.flatten().long()  # type: ignore[union-attr]
            used = uses.new_zeros(n_classes).scatter_add(0, labels, uses) > 0
            if is_mean:
                class_scale = _largest(torch.where(used, by_class, 0.0))
                by_class, class_scale = by_class / class_scale, class_scale.to(dtype)  # type: ignore[attr-defined]
        by_class = by_class.to(dtype)
        by_class = torch.where(used | (options.label_smoothing != 0) | by_class.isfinite(), by_class, 0.0)
    return _Weights(by_class, by_row, class_scale)


def _largest(weights: Tensor) -> Tensor:
    """A constant. It is 1 if there is no weight above 0."""
    largest = torch.cat([weights.detach().flatten(), weights.new_zeros(1)]).amax()
    return torch.where(largest == 0, 1.0, largest)


def denominator(criterion: Criterion, like: Tensor) -> Tensor:
    """Of the mean over rows `like` these. A labelled row counts as much as its class weighs, and any other once."""
    target, weight, sample_weight, options, _ = criterion
    shares = torch.ones_like(like) if sample_weight is None else sample_weight.to(like.dtype)
    if (labelled := _labelled_rows(criterion, like.ndim)) is None:
        return shares.sum()
    if weight is not None:
        shares = _times(shares, _pick(weight.to(like), _labels(target, options.ignore_index, weight.shape[0])))
    return torch.where(labelled, shares, 0.0).sum()


def _shares(criterion: Criterion, weights: _Weights, logits: Tensor) -> tuple[Tensor, Tensor | None]:
    """What each row's loss counts for, and a mean's denominator. A loss may be too large where its share is not."""
    shares = logits.new_ones(logits.shape[:-1]) if weights.by_row is None else weights.by_row
    if criterion.options.reduction != "mean":
        return shares, None
    total = denominator(replaced(criterion, weight=weights.by_class, sample_weight=weights.by_row), shares)
    return shares / torch.where(total == 0, 1.0, total), total


def _reduced(losses: Tensor, criterion: Criterion, kept: Tensor | None, total: Tensor | None) -> Tensor:
    if kept is not None:
        losses = torch.where(kept, losses, 0.0)
    if total is None:
        return losses if criterion.options.reduction == "none" else losses.sum()
    # The mean of nothing is NaN, and its gradient 0.
    return torch.where(total == 0, math.nan, losses.sum())
