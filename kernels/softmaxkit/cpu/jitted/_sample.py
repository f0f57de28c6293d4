"""Draw classes from logits."""

from typing import Any

import numpy as np
from numba import types

from ..._rules._forms import check_booleans, check_shape
from ..._rules._options import SAMPLE_RULES, limits_of
from ..._rules._shared import refuse
from ..formulas import _sample
from ..formulas._sample import SCRATCH_ARRAYS, SampleTask, scratch_size
from ..layouts._shares import whole_rows
from ..runtime._linking import linked
from ..runtime._pointers import call
from ._arrays import addresses, as_array, constant, dtype_of, form_of, keep, ready, rows_of
from ._registration import Public, by_types, helper, implement
from ._rows import described_mask

helper(scratch_size)
_TEMPERATURE, _TOP_K, _TOP_P, _MIN_P = SAMPLE_RULES.values()


def _specialise(kinds: dict[str, Any], constants: dict[str, Any]) -> tuple[Any, Any]:
    dtype, with_log_p, rng = dtype_of("logits", kinds["logits"]), constant(constants, "return_log_prob"), kinds["rng"]
    real, limits, ndim = dtype.type, limits_of(dtype), kinds["logits"].ndim
    own_stream, streams = rng != types.none, isinstance(rng, types.UniTuple | types.List | types.ListType)
    if own_stream and not isinstance(rng.dtype if streams else rng, types.NumPyRandomGeneratorType):
        raise TypeError(f"rng must be None, a NumPy Generator or a sequence of them in jitted code, got {rng}")
    check_booleans(form_of("where", kinds["where"]))
    routine, one_row = linked(_sample, "sample_routine", dtype.name, kinds["where"] != types.none), ndim == 1
    step = len(SAMPLE_RULES) * any(_varies(kinds[name]) for name in SAMPLE_RULES)

    def draw(a: Any) -> Any:
        logits, rows = ready(a.logits, real), a.logits.shape[:-1]
        n_rows, n_classes = rows_of(logits), logits.shape[-1]
        table, shares = np.empty((n_rows if step else 1, 4)), np.zeros(n_rows)
        for i in range(len(table)):
            table[i, 0] = _TEMPERATURE("temperature", _of_row(a.temperature, rows, i), limits)
            table[i, 1] = _TOP_K("top_k", _of_row(a.top_k, rows, i), limits)
            table[i, 2] = _TOP_P("top_p", _of_row(a.top_p, rows, i), limits)
            table[i, 3] = _MIN_P("min_p", _of_row(a.min_p, rows, i), limits)
        flags, steps = described_mask(a.where, logits.shape, ndim - 1)
        if streams and len(a.rng) != n_rows:
            refuse("rng has another length")
        for i in range(n_rows):
            if table[i if step else 0, 0]:
                shares[i] = a.rng[i].random() if streams else a.rng.random() if own_stream else np.random.random()
        drawn, log_p = np.empty(rows, np.int64), np.zeros(rows, real) if with_log_p else None
        scratch = np.empty(SCRATCH_ARRAYS * scratch_size(n_classes), real)
        places = addresses(logits, flags, steps, table, shares, drawn, log_p, scratch)
        task = SampleTask(n_rows, n_classes, np.int64(step), *places)
        if call(routine(), (task, whole_rows(0, n_rows))):
            refuse("a row has no class to draw")
        keep((logits, flags, steps, table, shares, scratch))
        if with_log_p:
            return (drawn[()], log_p[()]) if one_row else (drawn, log_p)  # type: ignore[index]
        return drawn[()] if one_row else drawn

    return draw, None


@by_types
def _of_row(option: Any, rows: Any, row: Any) -> Any:
    """For a number, or an array or a sequence with one for each row."""

    def entry(option: Any, rows: Any, row: int) -> Any:
        values = as_array(option)
        if len(rows) or values.shape != (1,):
            check_shape("an option", values, rows)
        return values.flat[row]

    return entry if _varies(option) else lambda option, rows, row: option


def _varies(kind: Any) -> bool:
    return bool(getattr(kind, "ndim", isinstance(kind, types.BaseTuple | types.List | types.ListType)))


def sample(function: Public) -> Public:
    return implement(function, _specialise, {})
