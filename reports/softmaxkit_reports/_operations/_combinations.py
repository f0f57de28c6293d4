"""Derive cases from an operation's options: each alone, each pair, and all at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice

from .._results._records import Effort
from ._case import Case
from ._options import Option

# The inputs on which the options are tried. The first is ordinary and small.
Inputs = Callable[[str, Effort], Iterable[Case]]


def option_cases(options: Sequence[Option], inputs: Inputs, dtype: str, effort: Effort) -> Iterator[Case]:
    """Every setting meets every other on the ordinary input. The other inputs get fewer combinations."""
    ordinary, *others = (replace(case, dtype=dtype) for case in inputs(dtype, effort))
    for option in options:
        yield from option.settings(ordinary)
        yield from option.extremes(ordinary)
        for case in others:
            yield from option.settings(case)
    for first, second in combinations(options, 2):
        for case in first.settings(ordinary):
            yield from second.settings(case)
        for case in others if effort > Effort.QUICK else ():
            if case.kind != "size":
                yield _all_on(case, (first, second))
    if len(options) > 1:
        yield from _all_at_once(options, ordinary, others)


def _all_at_once(options: Sequence[Option], ordinary: Case, others: list[Case]) -> Iterator[Case]:
    yield replace(_all_on(ordinary, options), smoke=True)
    for case in others:
        yield _all_on(case, options)
    # One option may hide another's fault, so each in turn is left off, and then takes its other settings.
    for i, option in enumerate(options if len(options) > 2 else ()):
        before = _all_on(ordinary, options[:i])
        for case in (before, *islice(option.settings(before), 1, None)):
            yield _all_on(case, options[i + 1 :])


def _all_on(case: Case, options: Iterable[Option]) -> Case:
    """Each at its first setting, unless it does not go with those before it."""
    for option in options:
        case = next(iter(option.settings(case)), case)
    return case
