"""The row functions. Each has its signature here, its formula in torch's operations, and its derivative."""

import math
from typing import Any

import torch
from torch import Tensor

import softmaxkit

from ._composed_rows import finite_top, gaps_over, half_gaps, is_off, over, shifted, unless_empty
from ._routes import is_final
from ._row_arguments import Dims, for_each_class, for_each_row
from ._row_autograd import along, declare, through_kernel

__all__ = ["entropy", "log_softmax", "logsumexp", "softmax"]

# The exponential of this is 0 in every dtype, and a product with it does not overflow.
_LEAST_LOG_P = -1000.0


def softmax(
    x: Tensor,
    dim: int | tuple[int, ...] = -1,
    *,
    axis: Dims = -1,
    temperature: float | Tensor = 1.0,
    where: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`softmaxkit.softmax` along `dim`, for which `axis` is another name. As in torch, `x` is first cast to `dtype`.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.softmax(torch.zeros(3), where=torch.tensor([True, True, False]))
    tensor([0.5000, 0.5000, 0.0000])
    """
    return for_each_class("softmax", x, dim, axis, temperature, where, dtype)


def _composed_softmax(x: Tensor, dim: int, temperature: Any, filled: Tensor | None) -> Tensor:
    z = x if is_off(temperature, 1) else gaps_over(half_gaps(x, finite_top(x, dim)), temperature)
    return unless_empty(z.softmax(dim), filled, 0.0)


def _through_softmax(p: Tensor, upstream: Tensor, dim: int, temperature: Any, where: Tensor | None) -> Tensor:
    if is_final(upstream):
        return through_kernel("softmax", p, upstream, dim, temperature)
    return p * (upstream - (p * upstream).sum(dim, keepdim=True)) / temperature


declare("softmax", _composed_softmax, _through_softmax, backward=softmaxkit.softmax_backward)


def log_softmax(
    x: Tensor,
    dim: int | tuple[int, ...] = -1,
    *,
    axis: Dims = -1,
    temperature: float | Tensor = 1.0,
    where: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The logarithm of `softmax`.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.log_softmax(torch.tensor([0.0, -30.0]))
    tensor([-9.3576e-14, -3.0000e+01])
    """
    return for_each_class("log_softmax", x, dim, axis, temperature, where, dtype)


def _composed_log_softmax(x: Tensor, dim: int, temperature: Any, filled: Tensor | None) -> Tensor:
    return unless_empty(shifted(x, dim, temperature).log_p(), filled, -math.inf)


def _through_log_softmax(log_p: Tensor, upstream: Tensor, dim: int, temperature: Any, where: Tensor | None) -> Tensor:
    if is_final(upstream):
        gradient = through_kernel("log_softmax", log_p, upstream, dim, temperature)
    else:
        gradient = (upstream - log_p.exp() * upstream.sum(dim, keepdim=True)) / temperature
    return gradient if where is None else torch.where(where, gradient, 0.0)


declare("log_softmax", _composed_log_softmax, _through_log_softmax, backward=softmaxkit.log_softmax_backward)


def logsumexp(
    x: Tensor,
    dim: Dims = -1,
    keepdim: bool = False,
    *,
    axis: Dims = -1,
    keepdims: bool = False,
    temperature: float | Tensor = 1.0,
    where: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """log Σ exp(x / temperature) over one or more dims. `axis` and `keepdims` are NumPy's names for two options.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.logsumexp(torch.zeros(2, 2), keepdim=True)
    tensor([[0.6931],
            [0.6931]])
    """
    return for_each_row("logsumexp", x, dim, axis, keepdim or keepdims, temperature, where, dtype)


def _composed_logsumexp(x: Tensor, dim: int, temperature: Any, filled: Tensor | None) -> Tensor:
    rows = shifted(x, dim, temperature)
    # An infinite maximum is the result itself.
    log_total = torch.where(rows.top.isinf(), 0.0, rows.log_total)
    return unless_empty(over(rows.top, temperature) + log_total, filled, -math.inf)


def _through_logsumexp(x: Tensor, upstream: Tensor, dim: int, temperature: Any, where: Tensor | None) -> Tensor:
    gradient = along("softmax", x, dim, temperature, where) * upstream
    return gradient if is_off(temperature, 1) else gradient / temperature


declare("logsumexp", _composed_logsumexp, _through_logsumexp)


def entropy(
    x: Tensor,
    dim: Dims = -1,
    keepdim: bool = False,
    *,
    axis: Dims = -1,
    keepdims: bool = False,
    temperature: float | Tensor = 1.0,
    where: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The entropy of `softmax(x)`, in nats. The options are those of `logsumexp`.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.entropy(torch.tensor([0.0, 0.0, -torch.inf]))
    tensor(0.6931)
    """
    return for_each_row("entropy", x, dim, axis, keepdim or keepdims, temperature, where, dtype)


def _composed_entropy(x: Tensor, dim: int, temperature: Any, filled: Tensor | None) -> Tensor:
    log_p = shifted(x, dim, temperature).log_p().clamp_min(_LEAST_LOG_P)
    return unless_empty((log_p.exp() * -log_p).sum(dim, keepdim=True), filled, 0.0)


def _through_entropy(x: Tensor, upstream: Tensor, dim: int, temperature: Any, where: Tensor | None) -> Tensor:
    """∂H/∂p = −log p − 1, and a constant does not pass through a softmax."""
    p, log_p = along("softmax", x, dim, temperature, where), along("log_softmax", x, dim, temperature, where)
    return _through_softmax(p, log_p.clamp_min(_LEAST_LOG_P) * -upstream, dim, temperature, where)


declare("entropy", _composed_entropy, _through_entropy)
