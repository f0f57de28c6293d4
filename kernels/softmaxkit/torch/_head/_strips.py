"""What happens to a strip of scores between the products: the row kernels, on float32 or float64.

The criterion here is the strip's own, with no reduction and no sample weights.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import softmaxkit

from ... import api
from .._arrays import as_array, as_tensor
from .._criterion import Criterion, LossOptions

# Scratch space: two tensors of the strip's shape.
Spares = Sequence[Tensor]


def values(scores: list[Tensor], criterion: Criterion, entropy: bool) -> Tensor:
    """Each row's loss, and its entropy in a second row if that is asked for. The scores stay as they are."""
    z = scores[0]
    if len(scores) == 2:
        return as_tensor(softmaxkit.kl_divergence(*map(as_array, scores), **_divergence_options(criterion)))
    if not entropy:
        return _row_losses(z, criterion, gradient=False)
    if criterion.options.softcap is not None:
        z = z.clone()
        criterion = _cap(z, criterion)
    entropies = softmaxkit.entropy(as_array(z), temperature=criterion.options.temperature)
    return torch.stack([_row_losses(z, criterion, gradient=False), as_tensor(entropies)])


def differentiate(
    scores: list[Tensor], criterion: Criterion, factors: Tensor, spares: Spares, *, teacher: bool, temperature: bool
) -> tuple[Tensor, float]:
    """Overwrite the scores with the gradient of Σ factors · values; a teacher's only if `teacher` or `temperature`.

    Returns each row's loss, and the gradient with respect to the temperature if that is asked for.
    """
    # An entropy that is only logged has factors of 0.
    factors, slope = factors if len(factors) == 2 and factors[1].any() else factors[:1], None
    if criterion.options.softcap is not None and (temperature or len(factors) == 2):
        # The slope of tanh is 4 σ(2x) σ(−2x), which keeps its digits in the tails.
        tail = torch.mul(scores[0], 2 / criterion.options.softcap).abs_().neg_().sigmoid_()
        slope, criterion = tail.addcmul_(tail, tail, value=-1).mul_(4), _cap(scores[0], criterion)
    logits = [_centred(z, criterion) for z in scores] if temperature else []

    if len(scores) == 2:
        losses = _divergence_gradients(scores, criterion, factors[0, :, None], spares, teacher or temperature)
    else:
        losses = _cross_entropy_gradient(scores[0], criterion, factors[..., None], spares)

    # Every value depends on the temperature T only through z / T.
    moments = [z.mul_(G).sum(1).sum(dtype=torch.float64).item() for z, G in zip(logits, scores, strict=False)]
    if slope is not None:
        scores[0].mul_(slope)
    return losses, -sum(moments) / criterion.options.temperature


def _cross_entropy_gradient(z: Tensor, criterion: Criterion, factors: Tensor, spares: Spares) -> Tensor:
    if with_entropy := len(factors) == 2:
        # Minus the entropy is Σ p log p, whose gradient is that of Σ p u at u = log p.
        # A masked class's 0 · ∞ is 0.
        log_p = _into(spares[0], softmaxkit.log_softmax, criterion, z).clamp_min_(torch.finfo(z.dtype).min)
        of_minus_entropy = _into(spares[1], functools.partial(api.gradient_from_logits, "softmax"), criterion, z, log_p)
    losses = _row_losses(z, criterion, gradient=True)
    z.mul_(factors[0])
    if with_entropy:
        z.addcmul_(of_minus_entropy, factors[1], value=-1)
    return losses


def _divergence_gradients(
    scores: list[Tensor], criterion: Criterion, factors: Tensor, spares: Spares, both: bool
) -> Tensor:
    z, teacher = scores
    if both:
        # The gradient of Σ q (log q − log p) is that of Σ q u at u = log q − log p.
        log_ratio = _into(spares[0], softmaxkit.log_softmax, criterion, teacher)
        log_ratio -= _into(spares[1], softmaxkit.log_softmax, criterion, z)
        q = _into(spares[1], softmaxkit.softmax, criterion, teacher)
        of_teacher = _into(q, softmaxkit.softmax_backward, criterion, q, log_ratio.masked_fill_(q == 0, 0.0))
    logits = _writable(z)
    losses, _ = softmaxkit.kl_divergence_grad(logits, as_array(teacher), out=logits, **_divergence_options(criterion))
    z.mul_(factors)
    if both:
        torch.mul(of_teacher, factors, out=teacher)
    return as_tensor(losses)


def cross_entropy(scores: Tensor, target: Any, options: LossOptions, weight: Any = None, *, gradient: bool) -> Any:
    """The loss against an array, in at least float32. The scores become its gradient, if that is asked for."""
    z = _writable(scores)
    return api.wide_loss((z, target, z if gradient else None, weight, None), options, gradient)[0]


def _row_losses(z: Tensor, criterion: Criterion, *, gradient: bool) -> Tensor:
    target, weight = as_array(criterion.target), as_array(criterion.weight)
    return as_tensor(cross_entropy(z, target, criterion.options, weight, gradient=gradient))


def _writable(scratch: Tensor) -> Any:
    return scratch.view(torch.int16).numpy().view(api.BFLOAT16) if scratch.dtype == torch.bfloat16 else scratch.numpy()


def _cap(z: Tensor, criterion: Criterion) -> Criterion:
    """Apply the soft cap in place, for the kernels that have none, and return the criterion without it."""
    softcap = criterion.options.softcap
    masked = None if z.amin() > -math.inf else z == -math.inf
    z.div_(softcap).tanh_().mul_(softcap)
    if masked is not None:
        z.masked_fill_(masked, -math.inf)
    return criterion._replace(options=criterion.options._replace(softcap=None))


def _centred(z: Tensor, criterion: Criterion) -> Tensor:
    """A finite copy. Only a z-loss depends on a row's offset, which would otherwise cost digits."""
    offset = 0.0 if criterion.options.z_loss else z.amax(1, keepdim=True)
    return (z - offset).clamp_min_(torch.finfo(z.dtype).min)


def _divergence_options(criterion: Criterion) -> dict[str, Any]:
    return {"temperature": criterion.options.temperature, "reduction": "none"}


def _into(out: Tensor, function: Callable[..., Any], criterion: Criterion, *tensors: Tensor) -> Tensor:
    function(*map(as_array, tensors), out=_writable(out), temperature=criterion.options.temperature)
    return out
