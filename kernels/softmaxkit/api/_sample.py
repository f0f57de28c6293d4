"""Draw classes from logits."""

from operator import is_
from typing import Any

from .._calls import Backend, Form, Plan
from .._dtypes import compute_dtype
from .._rules._draws import options_table, random_shares
from .._rules._forms import check_logits, check_mask
from .._rules._options import CONSTANTS, limits_of
from ..cpu import jitted
from ._route import route

__all__ = ["sample"]


@jitted.sample
def sample(
    logits: Any,
    rng: Any = None,
    *,
    temperature: Any = 1.0,
    where: Any = None,
    top_k: Any = None,
    top_p: Any = 1.0,
    min_p: Any = 0.0,
    return_log_prob: bool = False,
) -> Any:
    """One class for each row of `logits`, drawn with the probabilities of its softmax, as int64.

    After the temperature come three cuts, each on what the last one left: the `top_k` likeliest classes, the fewest
    likeliest whose probabilities reach `top_p`, and those at least `min_p` times as likely as the likeliest. Classes
    tied at a cut all stay. None is no cut, and so is a `top_k` of 0 or -1. A temperature of 0 takes the first maximum.

    Each of those is a number, or an array with one for each row. `rng` is a NumPy Generator or a seed, or a sequence
    with one for each row. `return_log_prob` adds each drawn class's log-probability, after the temperature and cuts.

    >>> sample([[0.0, 9.0, 1.0], [5.0, 0.0, 1.0]], 0, top_p=0.5)
    array([1, 0])
    """
    return _sample((logits, where), (bool(return_log_prob),), (rng, (temperature, top_k, top_p, min_p)))


@route("logits", "where?")
def _sample(backend: Backend, logits: Form, where: Form | None, with_log_p: bool) -> Plan:
    check_logits(logits)
    check_mask(where, logits.shape)
    plan = backend.sample(logits, where, with_log_p)
    rows, limits = logits.shape[:-1], limits_of(compute_dtype(logits.dtype))

    latest: Any = (object(),), None

    def draw(arrays: Any, values: Any) -> Any:
        nonlocal latest
        (rng, given), (seen, table) = values, latest
        if False in map(is_, given, seen):
            table = options_table(given, rows, limits)
            latest = (given, table) if CONSTANTS.issuperset(map(type, given)) else latest
        return plan(arrays, (table, random_shares(rng, rows, table)))

    return draw
