"""What a report concludes. Only a wrong result fails it, never a slow one."""

from typing import NamedTuple

import numpy as np

from . import _units as units
from ._records import LIBRARY, Results, Training

# Rounding differs between the two, and the steps carry it along.
_CURVE_TOLERANCE = 2e-3


class Verdict(NamedTuple):
    ok: bool
    text: str


def verdicts(results: Results) -> list[Verdict]:
    found = []
    for name in dict.fromkeys(check.name for check in results.checks):
        checks = [check for check in results.checks if check.name == name]
        subject = "The kernels" if name == LIBRARY else f"The candidate {name}"
        if failed := dict.fromkeys(check.op for check in checks if check.failures):
            found.append(Verdict(False, f"{subject} failed verification: {', '.join(failed)}."))
        else:
            found.append(Verdict(True, f"{subject} passed all {sum(check.cases for check in checks):,} cases."))
    if wrong := sum(not m.ok for m in results.measurements):
        found.append(Verdict(False, f"A wrong result kept {units.counted(wrong, 'call')} from being timed."))
    return found + (_training_verdicts(results.training) if results.training else [])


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
