"""What a report concludes. Only a wrong result fails it, never a slow one."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from . import _units as units
from ._records import LIBRARY, Check, Results, Training

# Rounding differs between the two, and the steps carry it along.
_CURVE_TOLERANCE = 2e-3


class Verdict(NamedTuple):
    ok: bool
    text: str


def verdicts(results: Results) -> list[Verdict]:
    names = dict.fromkeys(check.name for check in results.checks)
    found = [_verification(name, [check for check in results.checks if check.name == name]) for name in names]
    wrong = Counter(t.name for m in results.measurements for t in m.timings if t.problem and t.role != "peer")
    for name, count in wrong.items():
        found.append(
            Verdict(False, f"{name} was not timed at {units.counted(count, 'point')}: it was wrong, or raised.")
        )
    if not found:
        found.append(
            Verdict(True, "Every result was checked before it was timed. The hard cases of verify did not run.")
        )
    return found + (_training_verdicts(results.training) if results.training else [])


def _verification(name: str, checks: list[Check]) -> Verdict:
    def listed(field: str, among: list[Check]) -> str:
        return ", ".join(dict.fromkeys(getattr(check, field) for check in among))

    failed, cases = [check for check in checks if check.failures], sum(check.cases for check in checks)
    if name == LIBRARY and failed:
        return Verdict(False, f"The kernels failed verification: {listed('op', failed)}.")
    if name == LIBRARY:
        return Verdict(True, f"The kernels passed all {cases:,} cases.")
    subject, level = f"The candidate {name}", f"at level {listed('level', checks)}"
    if not failed:
        return Verdict(True, f"{subject} passed all {cases:,} cases {level}, in {listed('dtype', checks)}.")
    text = f"{subject} failed verification {level}: {listed('op', failed)} in {listed('dtype', failed)}."
    if passed := [check for check in checks if not check.failures]:
        text += f" It passed in {listed('dtype', passed)}; if it is written for no other, say so with --dtype."
    return Verdict(False, text)


def _training_verdicts(training: Training) -> list[Verdict]:
    kernels, reference = training.runs[:2]
    agree = np.allclose(kernels.losses, reference.losses, rtol=_CURVE_TOLERANCE, atol=1e-6)
    required = training.required_accuracy
    accuracy = f"Held-out accuracy on {training.data} is {kernels.accuracy:.1%}"
    return [
        Verdict(agree, f"Training {'follows' if agree else 'strays from'} the reference's loss curve."),
        Verdict(
            kernels.accuracy >= (required or 0),
            accuracy + (f" (at least {required:.0%} is required)." if required else "."),
        ),
    ]
