"""Verify the kernels and the candidates, an operation and a dtype at a time, and record the outcomes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from softmaxkit.cpu.runtime._notice import compile_notice

from .._candidates import load_candidate
from .._errors import WorkerDied
from .._results._records import LIBRARY, Check, Effort, Results
from .._ulp import UNBOUNDED
from .._verify._library import verify_kernel
from .._verify._outcome import by_cause
from .._verify._run import verify
from ._console import print_check


class Subject(NamedTuple):
    name: str  # LIBRARY, or a candidate's module:function
    op: str
    dtype: str
    level: str
    effort: Effort
    backend: str = "cpu"
    ndim: int | None = None


class Checked(NamedTuple):
    check: Check
    causes: set[str]
    skipped: str = ""


Checker = Callable[[Subject, set[str]], Checked]


@compile_notice()
def check(subject: Subject, explained: set[str]) -> Checked:
    """The causes that are `explained` already get one line each."""
    name, op, dtype, level, effort, backend, ndim = subject
    if name == LIBRARY:
        v = verify_kernel(op, dtype, level, effort, backend)
    else:
        v = verify(load_candidate(name), op, level, dtypes=[dtype], quick=effort == Effort.QUICK, ndim=ndim)
    failures, details = tuple(failure.summary for failure in v.failures), tuple(by_cause(v.failures, explained))
    errors = v.judged_ulp, v.allowed_ulp
    record = Check(op, dtype, name, v.level, v.cases, v.worst_ulp, failures, *errors, details, tuple(v.options))
    return Checked(record, {failure.kind for failure in v.failures}, v.skipped)


def record(subjects: Sequence[Subject], results: Results, save: Callable[[], None], checker: Checker = check) -> None:
    explained: dict[tuple[str, str], set[str]] = defaultdict(set)
    for done, subject in enumerate(subjects):
        if not done or subject.name != subjects[done - 1].name:
            print(f"Verifying {subject.name}" + (f" on {results.machine.gpu}" if results.machine.gpu else ""))
        checked = checker(subject, explained[subject.name, subject.op])
        explained[subject.name, subject.op] |= checked.causes
        results.checks.append(checked.check)
        results.skip(checked.skipped)
        save()
        print_check(checked.check, done + 1, len(subjects))


def record_apart(subjects: Sequence[Subject], results: Results, save: Callable[[], None], threads: int) -> None:
    """In another process, so that a function which crashes is a result, and one which hangs can be interrupted."""
    from .._profile._worker import Worker, worker

    run: Worker | None = None

    def in_worker(subject: Subject, explained: set[str]) -> Checked:
        nonlocal run
        run = run or stack.enter_context(worker(threads))
        try:
            return run(check, subject, explained)
        except WorkerDied as error:
            run, crash = None, (f"crash: {error}; in Numba, NUMBA_BOUNDSCHECK=1 finds an index out of range",)
            name, op, dtype, level, *_ = subject
            return Checked(Check(op, dtype, name, level, 0, UNBOUNDED, crash, details=crash), set())

    with ExitStack() as stack:
        record(subjects, results, save, in_worker)
