"""What `verify` returns, and how it reads."""

import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._results import _units as units

# Later causes are often the work of the first ones, so they get a line each.
_LEADING_CAUSES = 2


@dataclass(frozen=True, eq=False, repr=False)
class Failure:
    """One cause of failure in one dtype, with its input made as small as it will go.

    `function(*inputs, **options)` reproduces it, and `code` is that call as Python. `count` is the number of cases
    that failed for this cause, and `mend` is what usually removes it. `at_fault` names the options without which
    the failure is gone.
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
    mend: str = ""
    at_fault: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        return f"{self.kind}: {self.message} ({self.dtype}, {self.case})"

    def __str__(self) -> str:
        lines = [f"{self.kind}: {self.message}", f"  case:     {self.case}, {self.dtype}"]
        lines[-1] += f" (and {self.count - 1} more of this kind)" if self.count > 1 else ""
        lines.append(f"  input:    {self.code}")
        if self.expected is not None:
            lines += [f"  expected: {_short(self.expected)}", f"  actual:   {_short(self.actual)}"]
        return "\n".join([*lines, f"  mend:     {self.mend}"])

    def __repr__(self) -> str:
        return f"<Failure {self}>"


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    """The result of `verify`. It is true if nothing failed, and prints as a report.

    `worst_ulp` is the worst error: the largest over all cases, by one measure at both levels. `judged_ulp` is the error
    that came nearest to its bound, or went furthest past it, by the measure of `level`, and `allowed_ulp` is that
    bound. `skipped` says what could not be checked, and `options` names those that were tried.
    """

    op: str
    level: str
    cases: int
    worst_ulp: float
    failures: list[Failure]
    judged_ulp: float = 0.0
    allowed_ulp: float = 0.0
    skipped: str = ""
    options: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        failed = sum(failure.count for failure in self.failures)
        verdict = f"fails {failed} of" if failed else "passes all"
        error = units.worst_error(self.worst_ulp)
        if self.ok and self.allowed_ulp:
            error += f"; uses {self.judged_ulp / self.allowed_ulp:.0%} of what {self.level} allows"
        headline = f"{self.op} {verdict} {self.cases} cases at {self.level}; worst error {error}"
        tried = f"options tried: {', '.join(self.options)}" * bool(self.options)
        details = [*filter(None, [self.skipped]), *by_cause(self.failures), *filter(None, [tried])]
        return "\n".join([headline, *(textwrap.indent(text, "  ") for text in details)])

    def __repr__(self) -> str:
        return f"<Verification: {self}>"


def by_cause(failures: list[Failure], explained: Collection[str] = ()) -> list[str]:
    """The leading causes in full, and a line for each other one. A cause that several dtypes share stands once."""
    firsts: dict[tuple[str, ...], Failure] = {}
    for failure in failures:
        firsts.setdefault((failure.kind, *failure.at_fault * (failure.kind == "options")), failure)
    return [
        str(failure) if i < _LEADING_CAUSES and failure.kind not in explained else f"also {failure.summary}"
        for i, failure in enumerate(firsts.values())
    ]


def _short(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_short, value)) or "nothing"
    if isinstance(value, BaseException):
        return type(value).__name__
    if not isinstance(value, np.ndarray):
        return repr(value)
    text = np.array2string(value, separator=", ", formatter={"all": str}, threshold=24, edgeitems=3)
    return " ".join(text.split())
