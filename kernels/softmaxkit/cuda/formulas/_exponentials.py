"""The sums of exponentials that softmax, entropy and the losses share: the tuple (ties, rest, mass, cost).

`ties` counts the entries at the maximum and `rest` sums the others' exponentials, so a tiny remainder is not rounded
away. With a target t, mass = Σ t and cost = Σ t (top − x) / 2. Under a mask, `mass` is positive if it admits a class.
For the entropy, cost = Σ exp(x − top) (top − x).
"""

from typing import Any, NamedTuple

from ..layouts._row_formula import Summing, Sums
from ..simt._exp import precision
from ..simt._primitives import Real, device, fma, fmin
from ..simt._reduce import SECOND_SUM_SLOT, SUM_SLOT, group_reductions
from ._adjustment import AdjustmentSteps


class Summary(NamedTuple):
    """A whole row: its maximum, rest = Σ exp(x − top) − 1, mass and cost.

    `lifted_rest` is unit · rest, which keeps its digits where `rest` is subnormal.
    """

    top: Real
    rest: Real
    mass: Real
    cost: Real
    lifted_rest: Real


def exponential_sums(
    dtype: str,
    adjusting: AdjustmentSteps,
    *,
    keeps_logit: bool,
    target: Any = None,
    masked: bool = False,
    entropy: bool = False,
) -> Summing:
    """`target(arguments, context, k)` gives t_k. `emit` gets the adjusted logit, or else e = unit · exp(x − top)."""
    numbers = precision(dtype)
    unit, per_unit, zero, one = numbers.unit, numbers.per_unit, numbers.zero, numbers.one
    exp, finish, (_, group_sums) = adjusting.exp, adjusting.finish, group_reductions(numbers.name)
    # Beyond this gap the exponential is 0, and an infinite gap would turn their product into NaN.
    half, widest_gap = one / 2, one * 4096
    has_target = target is not None
    four_sums = has_target or masked or entropy
    target = target or device(lambda arguments, context, k: zero)

    @device
    def absorb(arguments: Any, context: Any, sums: Sums, k: int, x: Real, u: Real, top: Real) -> tuple[Sums, Real]:
        ties, rest, mass, cost = sums
        e = exp(arguments.adjustment, x, top)
        if e == unit:
            ties += one
        else:
            rest += e
        if has_target:
            t = target(arguments, context, k)
            mass += t
            # Halving keeps the gap finite for any finite logits, and 0 · log 0 = 0.
            cost += zero if t == zero else t * fma(x, -half, half * top)
        if entropy:
            cost += e * fmin(finish(arguments.adjustment, top - x), widest_gap)
        return (ties, rest, mass, cost), x if keeps_logit else e

    @device
    def rebase(arguments: Any, sums: Sums, top: Real, new_top: Real) -> Sums:
        ties, rest, mass, cost = sums
        if new_top > top:
            total, factor = fma(rest, per_unit, ties), exp(arguments.adjustment, top, new_top)
            ties, rest = zero, total * factor
            if has_target:
                cost += mass * fma(top, -half, half * new_top)
            if entropy:
                cost = (
                    fma(cost, per_unit, total * fmin(finish(arguments.adjustment, new_top - top), widest_gap)) * factor
                )
        return ties, rest, mass, cost

    @device
    def merge(sums: Sums, group: int) -> Sums:
        ties, rest = group_sums(sums[0], sums[1], group, SUM_SLOT)
        mass, cost = group_sums(sums[2], sums[3], group, SECOND_SUM_SLOT) if four_sums else (zero, zero)
        return ties, rest, mass, cost

    @device
    def conclude(arguments: Any, top: Real, sums: Sums) -> Summary:
        ties, rest, mass, cost = sums
        cost = cost * per_unit if entropy else cost
        return Summary(top, fma(rest, per_unit, ties - one), mass, cost, fma(ties - one, unit, rest))

    return Summing(absorb, rebase, merge, conclude)
