"""The parts that formulas along rows are composed of, in torch's own operations.

torch can batch and trace those, and differentiate them to any order. Whatever does not count is replaced before any
arithmetic, so that a NaN there reaches no derivative. An option may be a number or a tensor with no dims.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._arguments import compute_dtype


def stretched(x: Tensor, divisor: Tensor, about: Tensor | None = None) -> Tensor:
    """The values of `x`, which stand for `x / divisor` in every derivative, or for `(x − about) / divisor`.

    What is not finite stays out of those, since a masked logit's gradient of 0 would make NaN of it.
    """
    divisor = divisor.to(x)
    lengths = x if about is None else x - about
    return torch.addcmul(x, lengths.nan_to_num(0.0, 0.0, 0.0), divisor.detach() / divisor - 1)


def over(x: Tensor, divisor: Any) -> Tensor:
    return stretched(x / divisor.detach().to(x), divisor) if isinstance(divisor, Tensor) else x / divisor


def number_for(x: Tensor, option: Any) -> Any:
    """A tensor goes to the device and the dtype in which `x` is computed."""
    return option.to(x.device, compute_dtype(x)) if isinstance(option, Tensor) else option


def is_off(option: Any, default: float | None) -> bool:
    """Whether it can be left out of a formula. A tensor cannot, since it may need a gradient."""
    return option is None if default is None else isinstance(option, (int, float)) and option == default


def masked(x: Tensor, dim: int, where: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The logits with -inf where they are masked, and which rows have a class left. The others hold zeros."""
    if where is None:
        return x, None
    where = where.expand_as(x)
    filled = where.any(dim, keepdim=True)
    return torch.where(where, x, torch.where(filled, -math.inf, 0.0).to(x.dtype)), filled


def unless_empty(result: Tensor, filled: Tensor | None, otherwise: float) -> Tensor:
    return result if filled is None else torch.where(filled, result, otherwise)


def finite_top(x: Tensor, dim: int) -> Tensor:
    """A constant to shift each row by: its maximum, or 0 if that is not finite or there is none."""
    if x.ndim and x.shape[dim] == 0:
        return x.detach().sum(dim, keepdim=True)
    return x.detach().amax(dim, keepdim=True).nan_to_num(0.0, 0.0, 0.0)


def half_gaps(x: Tensor, top: Tensor) -> Tensor:
    """`(x − top) / 2`. Halving keeps the gap between two finite logits finite."""
    return torch.add(top * -0.5, x, alpha=0.5)


def gaps_over(halves: Tensor, temperature: Any) -> Tensor:
    """Dividing after the shift overflows only where the result does."""
    return over(halves, temperature * 0.5)


class Shifted(NamedTuple):
    """Rows of logits `x`, measured from their maxima. `top` and `log_total` keep the classes' dim."""

    top: Tensor
    # (x − top) / 2
    halves: Tensor
    # (x − top) / temperature
    z: Tensor
    # log Σ exp(z)
    log_total: Tensor

    def log_p(self) -> Tensor:
        return self.z - self.log_total


def shifted(x: Tensor, dim: int, temperature: Any) -> Shifted:
    """One maximum stays out of the sum and out of the derivatives, so a confident row's remainder keeps its digits."""
    if x.ndim and x.shape[dim] == 0:
        nothing = x.sum(dim, keepdim=True)
        return Shifted(nothing, x, x, nothing)
    place = x.argmax(dim, keepdim=True)
    top = x.gather(dim, place)
    # NaN where the maximum is not finite.
    zero = top.detach() * 0
    halves = half_gaps(x, top).scatter(dim, place, zero)
    z = gaps_over(halves, temperature)
    return Shifted(top, halves, z, z.exp().scatter(dim, place, zero).sum(dim, keepdim=True).log1p())
