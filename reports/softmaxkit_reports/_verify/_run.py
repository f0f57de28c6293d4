"""Check a function, the library's or a user's, against the exact result on every case of its operation."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._candidates import check_takes_candidates, keywords, taking_lr
from .._operations._case import LAYOUTS, Case
from .._operations._table import DTYPES, OPERATIONS
from .._results import _units as units
from .._results._records import Effort
from .._ulp import has_oracle
from ._shrink import as_code, shrink
from ._trial import Fault, Trial, lay_out

LEVELS = ("strict", "usual")
STRICT_ULP = 8


@dataclass(frozen=True, eq=False, repr=False)
class Failure:
    """The first case to fail in one way and one dtype, made as small as it will go.

    `function(*inputs, **options)` reproduces it, and `code` is that call as Python. `count` is the number of cases
    that failed in this way.
    """

    kind: str
    dtype: str
    case: str
    message: str
    inputs: tuple[Any, ...]
    options: dict[str, Any]
    expected: Any
    actual: Any
    code: str
    count: int

    @property
    def summary(self) -> str:
        return f"{self.kind}: {self.message} ({self.dtype}, {self.case})"

    def __str__(self) -> str:
        lines = [f"{self.kind}: {self.message}", f"  case:     {self.case}, {self.dtype}"]
        lines[-1] += f" (and {self.count - 1} more of this kind)" if self.count > 1 else ""
        lines.append(f"  input:    {self.code}")
        if self.expected is not None:
            lines += [f"  expected: {_short(self.expected)}", f"  actual:   {_short(self.actual)}"]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Failure {self}>"


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    """The result of `verify`. It is true if nothing failed, and prints as a report."""

    op: str
    level: str
    cases: int
    worst_ulp: float
    failures: list[Failure]

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        failed = sum(failure.count for failure in self.failures)
        verdict = f"fails {failed} of" if failed else "passes all"
        headline = (
            f"{self.op} {verdict} {self.cases} cases at {self.level}; worst error {units.ulp(self.worst_ulp)} ULP"
        )
        return "\n".join([headline, *(textwrap.indent(str(failure), "  ") for failure in self.failures)])

    def __repr__(self) -> str:
        return f"<Verification: {self}>"


def verify(
    function: Callable[..., Any],
    op: str = "softmax",
    level: str = "strict",
    *,
    dtypes: Sequence[DTypeLike] = DTYPES,
    quick: bool = False,
) -> Verification:
    """Check your own implementation of an operation.

    `op` is "softmax", "log_softmax", "logsumexp", "cross_entropy", "cross_entropy_grad" or "sgd_update". The
    function gets NumPy arrays as positional arguments, classes last. `level` is "strict", softmaxkit's own
    contract, or "usual", which SciPy, torch and JAX reach.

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
    names = [np.dtype(dtype).name for dtype in ([dtypes] if isinstance(dtypes, str | type | np.dtype) else dtypes)]
    if not names or not set(names) <= set(DTYPES):
        raise ValueError(f"dtypes must be float32, float64 or both, got {dtypes!r}")

    known = keywords(function) | {"lr"}
    call = taking_lr(function) if op == "sgd_update" else function
    effort = Effort.QUICK if quick else Effort.USUAL
    parts = []
    for dtype in names:
        cases = OPERATIONS[op].verified.cases(dtype, effort)
        suitable = (case for case in cases if not case.library_only and set(case.options) <= known)
        parts.append(run_cases(call, op, dtype, level, suitable))
    failures = [failure for part in parts for failure in part.failures]
    return Verification(op, level, sum(p.cases for p in parts), max(p.worst_ulp for p in parts), failures)


def assert_verified(function: Callable[..., Any], op: str = "softmax", level: str = "strict", **options: Any) -> None:
    """`verify` for a test suite: raise AssertionError, with every failure in its message, unless all cases pass."""
    __tracebackhide__ = True
    result = verify(function, op, level, **options)
    if not result.ok:
        raise AssertionError(str(result))


def run_cases(
    function: Callable[..., Any], op: str, dtype: str, level: str, cases: Iterable[Case], strict_ulp: float = STRICT_ULP
) -> Verification:
    operation = OPERATIONS[op]
    level = level if has_oracle(dtype) else "usual"
    trial = Trial(
        function, operation.reference, operation.verified.judge, dtype, strict_ulp if level == "strict" else None
    )
    total, worst = 0, 0.0
    counts: Counter[str] = Counter()
    firsts: dict[str, tuple[Case, Fault]] = {}
    for case in cases:
        if level == "usual" and LAYOUTS[case.layout].strict_only:
            continue
        error, fault = trial.run(case)
        total, worst = total + 1, max(worst, error)
        if fault:
            counts[fault.kind] += 1
            firsts.setdefault(fault.kind, (case, fault))
    failures = [_failure(trial, case, fault, counts[kind]) for kind, (case, fault) in firsts.items()]
    return Verification(op, level, total, worst, failures)


def _failure(trial: Trial, case: Case, fault: Fault, count: int) -> Failure:
    faults = [fault]

    def fails_alike(smaller: Case) -> bool:
        found = trial.run(smaller).fault
        if found and found.kind == fault.kind:
            faults.append(found)
        return faults[-1] is found

    case = shrink(case, fails_alike)
    kind, message, expected, actual = faults[-1]
    inputs = tuple(lay_out(case))
    return Failure(kind, trial.dtype, case.title, message, inputs, case.options, expected, actual, as_code(case), count)


def _short(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_short, value)) or "nothing"
    if not isinstance(value, np.ndarray):
        return repr(value)
    text = np.array2string(value, separator=", ", formatter={"all": str}, threshold=24, edgeitems=3)
    return " ".join(text.split())
