"""Find which options a user's function takes."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._arrays import Array, arrays
from .._candidates import Candidate
from .._operations._case import Case
from .._operations._options import without
from .._operations._table import Operation
from .._results._records import Effort
from ._trial import lay_out, own_options


def taken_keywords(candidate: Candidate, operation: Operation, dtype: str) -> set[str]:
    """Those that it names. With `**options`, also each that changes its result, since it may refuse or drop others."""
    taken, verified = set(candidate.keywords), operation.verified
    for option in verified.options if "**" in taken else ():
        ordinary = replace(next(iter(verified.option_inputs(dtype, Effort.QUICK))), dtype=dtype)
        for case in (case.cast(dtype) for case in option.settings(ordinary) if not case.library_only):
            with suppress(Exception), np.errstate(all="ignore"):
                on, off = _result(candidate, case), _result(candidate, without(case, option.name, *option.brings))
                if len(on) != len(off) or not all(map(np.array_equal, on, off)):
                    taken |= case.options.keys()
    return taken


def _result(candidate: Candidate, case: Case) -> list[Array]:
    args = lay_out(case)
    result = candidate(*args, **own_options(case, args))
    return [array.copy() for array in arrays([result, [args[i] for i in case.updated]])]
