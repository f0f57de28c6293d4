"""Draw classes from logits."""

from typing import Any

import numpy as np
from numba import types

from ..._rules._forms import check_booleans
from ..._rules._options import limits_of, sample_options
from ..._rules._shared import refuse
from ..formulas import _sample
from ..formulas._sample import SampleTask, sample_plan, scratch_size
from ..layouts._shares import whole_rows
from ..runtime._linking import linked
from ..runtime._pointers import call
from ._arrays import addresses, dtype_of, form_of, keep, pointer_to, ready, rows_of
from ._registration import Public, helper, implement
from ._rows import described_mask

helper(sample_plan)
helper(scratch_size)


def _specialise(kinds: dict[str, Any], constants: dict[str, Any]) -> tuple[Any, Any]:
    dtype = dtype_of("logits", kinds["logits"])
    real, limits, ndim, own_stream = dtype.type, limits_of(dtype), kinds["logits"].ndim, kinds["rng"] != types.none
    if own_stream and not isinstance(kinds["rng"], types.NumPyRandomGeneratorType):
        raise TypeError(f"rng must be a NumPy Generator or None in jitted code, got {kinds['rng']}")
    check_booleans(form_of("where", kinds["where"]))
    rows, one_row = linked(_sample, "sample_routine", dtype.name, kinds["where"] != types.none), ndim == 1

    def draw(a: Any) -> Any:
        logits, options = ready(a.logits, real), sample_options(limits, a.temperature, a.top_k, a.top_p, a.min_p)
        n_rows, n_classes = rows_of(logits), logits.shape[-1]
        flags, steps = described_mask(a.where, logits.shape, ndim - 1)
        shares, drawn = np.zeros(n_rows), np.empty(logits.shape[:-1], np.int64)
        for row in range(n_rows if options.temperature else 0):
            shares[row] = a.rng.random() if own_stream else np.random.random()
        scratch = np.empty(5 * scratch_size(n_classes), real)
        plan = sample_plan(n_rows, n_classes, options, pointer_to(steps, np.int64))
        x, where, room = addresses(logits, flags, scratch)
        task = SampleTask(x, where, pointer_to(shares, np.float64), pointer_to(drawn, np.int64), room, plan)
        if call(rows(), (task, whole_rows(0, n_rows))):
            refuse("a row has no class to draw")
        keep((logits, flags, steps, shares, scratch))
        return drawn[()] if one_row else drawn

    return draw, None


def sample(function: Public) -> Public:
    return implement(function, _specialise, {})
