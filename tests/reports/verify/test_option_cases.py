"""The cases cover every option, and every pair of options, where it changes the right answer."""

import inspect
from itertools import combinations

import numpy as np
import pytest

import softmaxkit_reference as reference
from softmaxkit_reports._arrays import arrays
from softmaxkit_reports._operations._case import REQUIRED_OPTIONS
from softmaxkit_reports._operations._options import without
from softmaxkit_reports._operations._table import OPERATIONS
from softmaxkit_reports._results._records import Effort

# These say where the values lie, and change none.
PLACEMENT = {"axis", "keepdims", "out", "velocity"}


def right_answer(operation, case):
    case = case.cast("float64", copy=True)
    if operation.name == "sample":
        options = {name: value for name, value in case.options.items() if name not in ("rng", "return_log_prob")}
        return [reference.sampling_distribution(*case.args, **options)] * (1 + ("return_log_prob" in case.options))
    return arrays([operation.reference(*case.args, **case.options), [case.args[i] for i in case.updated]])


def matters(operation, case, option):
    """Whether the answer changes by far more than any bound allows when this option is turned off."""
    on, off = (right_answer(operation, c) for c in (case, without(case, option.name, *option.brings)))
    if [a.shape for a in on] != [a.shape for a in off]:
        return True
    pairs = zip(on, off, strict=True)
    return any((np.abs(a - b) > 1e-3 * np.abs(a).max(initial=0, where=np.isfinite(a))).any() for a, b in pairs)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=list(OPERATIONS))
def test_every_option_of_a_function_is_declared(operation):
    parameters = inspect.signature(operation.reference).parameters.values()
    options = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY} - PLACEMENT - REQUIRED_OPTIONS
    assert options <= {option.name for option in operation.verified.options}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=list(OPERATIONS))
def test_each_option_and_each_pair_changes_the_right_answer(operation):
    options = [option for option in operation.verified.options if option.name.isidentifier()]
    names = {option.name for option in options}
    cases = [c for c in operation.cases("float32", Effort.QUICK, {*names, "velocity"}) if not c.strict_only]
    for group in (*combinations(options, 1), *combinations(options, 2)):
        # A function that takes these options alone must meet such a case. Nesterov's step needs momentum.
        wanted = {option.name for option in group} | ({"momentum"} if options[-1].name == "nesterov" else set())
        fitting = (c for c in cases if {option.name for option in group} <= c.options.keys() & names <= wanted)
        assert any(all(matters(operation, case, option) for option in group) for case in fitting), wanted
