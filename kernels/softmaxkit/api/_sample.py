"""Draw classes from logits."""

from typing import Any

import numpy as np

from .._calls import Backend, Form, Plan
from .._dtypes import compute_dtype
from .._rules._forms import check_logits, check_mask
from .._rules._options import limits_of, sample_options
from .._rules._shared import OptionTypeError
from ..cpu import jitted
from ._route import route

__all__ = ["sample"]


@jitted.sample
def sample(
    logits: Any,
    rng: Any = None,
    *,
    temperature: float = 1.0,
    where: Any = None,
    top_k: int | None = None,
    top_p: float | None = 1.0,
    min_p: float | None = 0.0,
) -> Any:
    """One class for each row of `logits`, drawn with the probabilities of its softmax, as int64.

    `rng` is a NumPy Generator or a seed. After the temperature come three cuts, each on what the last one left:
    the `top_k` likeliest classes, the fewest likeliest whose probabilities reach `top_p`, and those at least
    `min_p` times as likely as the likeliest. Classes tied at a cut all stay.
    None is no cut, and so is a `top_k` of 0 or -1. A temperature of 0 takes the first maximum.

    >>> sample([[0.0, 9.0, 1.0], [5.0, 0.0, 1.0]], 0, top_p=0.5)
    array([1, 0])
    """
    return _sample((logits, where), (), (rng, temperature, top_k, top_p, min_p))


@route("logits", "where?")
def _sample(backend: Backend, logits: Form, where: Form | None) -> Plan:
    check_logits(logits)
    check_mask(where, logits.shape)
    plan, rows, limits = backend.sample(logits, where), logits.shape[:-1], limits_of(compute_dtype(logits.dtype))

    def draw(arrays: Any, values: Any) -> Any:
        rng, options = values[0], sample_options(limits, *values[1:])
        try:
            generator = np.random.default_rng(rng)
        except (TypeError, ValueError):
            raise OptionTypeError(f"rng must be a NumPy Generator or a non-negative seed, got {rng!r}") from None
        return plan(arrays, (options, generator.random(rows) if options.temperature else np.zeros(rows)))

    return draw
