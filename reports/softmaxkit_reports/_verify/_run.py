"""Check a function, the library's or a user's, against the exact result on every case of its operation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._arrays import DTYPES, HALVES, Function, is_float, numpy_dtype
from .._candidates import Candidate, check_takes_candidates
from .._operations._case import SWAPPED, Case
from .._operations._table import OPERATIONS
from .._results._records import NO_ORACLE, Effort
from .._ulp import has_oracle
from ._causes import MENDS, Diagnosis, mend
from ._keywords import taken_keywords
from ._outcome import Failure, Verification
from ._shrink import LARGEST_PRINTED, as_code, shrink
from ._trial import Fault, Trial, closest, lay_out, own_options

LEVELS = ("strict", "usual")
STRICT_ULP = 8
# A 16-bit result is computed in float32, and rounded once.
_STRICT_HALF_ULP = 1


def verify(
    function: Function,
    op: str = "softmax",
    level: str = "strict",
    *,
    dtypes: Sequence[DTypeLike] = DTYPES,
    quick: bool = False,
    ndim: int | None = None,
) -> Verification:
    """Check your own implementation of an operation.

    `op` names any of softmaxkit's array functions. The function gets NumPy arrays as
    positional arguments, classes last, and an array to fill if it requires `out`. It is also tried with each of
    softmaxkit's options that it takes by name, alone and combined. `level` is "strict", softmaxkit's own contract, or
    "usual", which SciPy, torch and JAX reach. `dtypes` may also name float16 and bfloat16. With `ndim=2`, the function
    is given 2-D input only.

    >>> import numpy as np
    >>> result = verify(lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True), "softmax", "usual", quick=True)
    >>> result.ok, result.failures[0].kind
    (False, 'shift')
    """
    check_takes_candidates(op)
    if level not in LEVELS:
        raise ValueError(f"level must be 'strict' or 'usual', got {level!r}")
    if not callable(function):
        raise TypeError(f"function must be callable, got {function!r}")
    if ndim not in (None, 2):
        raise ValueError(f"ndim must be 2 or None, got {ndim!r}")

    candidate = Candidate(function, op)
    parts = []
    for dtype in _dtype_names(dtypes):
        keywords = taken_keywords(candidate, OPERATIONS[op], dtype)
        cases = OPERATIONS[op].cases(dtype, Effort.QUICK if quick else Effort.USUAL, keywords)
        parts.append(run_cases(candidate, op, dtype, level, (c for c in cases if ndim in (None, _ndim(c)))))
    return Verification(
        op,
        "usual" if any(part.skipped for part in parts) else level,
        sum(part.cases for part in parts),
        max(part.worst_ulp for part in parts),
        _in_order(failure for part in parts for failure in part.failures),
        *closest((part.judged_ulp, part.allowed_ulp) for part in parts),
        max(part.skipped for part in parts),
        tuple(dict.fromkeys(name for part in parts for name in part.options)),
    )


def assert_verified(function: Function, op: str = "softmax", level: str = "strict", **options: Any) -> None:
    """`verify` for a test suite: raise AssertionError, with the causes in its message, unless all cases pass."""
    __tracebackhide__ = True
    result = verify(function, op, level, **options)
    if not result.ok:
        raise AssertionError(str(result))


def strict_bound(dtype: str, strict_ulp: float = STRICT_ULP) -> float:
    return _STRICT_HALF_ULP if dtype in HALVES else strict_ulp


def run_cases(
    function: Function, op: str, dtype: str, level: str, cases: Iterable[Case], strict_ulp: float = STRICT_ULP
) -> Verification:
    skipped = f"{dtype} was checked at usual, and strict was skipped: {NO_ORACLE}."
    level, skipped = (level, "") if level == "usual" or has_oracle(dtype) else ("usual", skipped)
    trial = Trial(function, OPERATIONS[op], dtype, level, strict_bound(dtype, strict_ulp))
    outcomes = [(case, trial.run(case)) for case in cases if _applies(case, level)]

    diagnosis = Diagnosis(trial, [(case, outcome.fault) for case, outcome in outcomes])
    by_cause = defaultdict(list)
    for case, outcome in outcomes:
        if outcome.fault:
            by_cause[diagnosis.cause(case, outcome.fault)].append((case, outcome.fault))
    failures = _in_order(f for kind, found in by_cause.items() for f in _failures(trial, diagnosis, kind, found))
    worst = max((outcome.worst_ulp for case, outcome in outcomes if _applies(case, "usual")), default=0.0)
    judged = closest(outcome.judged for _, outcome in outcomes)
    tried = tuple(name for name in OPERATIONS[op].defaults if any(name in case.options for case, _ in outcomes))
    return Verification(op, level, len(outcomes), worst, failures, *judged, skipped, tried)


def _ndim(case: Case) -> int:
    """Labels lack the axis of the classes."""
    return case.args[0].ndim + (not is_float(case.args[0].dtype))


def _applies(case: Case, level: str) -> bool:
    if case.layout == SWAPPED:
        return level == "strict" and case.dtype != "bfloat16"  # which has no swapped form
    return level == "strict" or not case.strict_only


def _dtype_names(dtypes: Any) -> list[str]:
    given = [dtypes] if isinstance(dtypes, str | type | np.dtype) else dtypes
    try:
        names = [numpy_dtype(dtype).name for dtype in given]
    except TypeError:
        names = []
    if not names or not set(names) <= {*DTYPES, *HALVES}:
        raise ValueError(f"dtypes must be among {', '.join(DTYPES + HALVES)}; got {dtypes!r}")
    return names


def _in_order(failures: Iterable[Failure]) -> list[Failure]:
    return sorted(failures, key=lambda failure: list(MENDS).index(failure.kind))


def _failures(trial: Trial, diagnosis: Diagnosis, kind: str, found: list[tuple[Case, Fault]]) -> Iterator[Failure]:
    """One failure, or among those of the options, one for each set of options that is at fault."""
    found = sorted(found, key=lambda pair: (len(pair[0].options), max(pair[0].args[0].size, LARGEST_PRINTED)))
    while found:
        failure = _failure(trial, diagnosis, kind, *found[0])
        is_split = kind == "options" and failure.at_fault
        others = [pair for pair in found[1:] if is_split and not diagnosis.explain(failure.at_fault, pair[0])]
        yield replace(failure, count=len(found) - len(others))
        found = others


def _failure(trial: Trial, diagnosis: Diagnosis, kind: str, case: Case, fault: Fault) -> Failure:
    case, fault, at_fault = diagnosis.fewest_options(case, fault)
    faults = [fault]

    def fails_alike(smaller: Case) -> bool:
        fault = trial.fault_in_variant(smaller)
        if fault and diagnosis.cause(smaller, fault) == kind:
            faults.append(fault)
        return faults[-1] is fault

    case = shrink(case, fails_alike)
    fault, inputs = faults[-1], lay_out(case)
    options = own_options(case, inputs)
    if isinstance(trial.function, Candidate):
        inputs, options = trial.function.arguments(inputs, options)
    code = as_code(case, inputs, options)
    details = tuple(inputs), options, fault.expected, fault.actual, code
    names = tuple(option.name for option in at_fault)
    message = f"with {' and '.join(names)}, {fault.message}" if names else fault.message
    return Failure(kind, trial.dtype, case.title, message, *details, 1, mend(kind, case, at_fault), names)
