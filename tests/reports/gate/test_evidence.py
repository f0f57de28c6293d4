"""The gate's judgement, on simulated rounds."""

import numpy as np
import pytest

from softmaxkit_reports._gate._evidence import Evidence, Finding
from softmaxkit_reports._results._records import Point


def findings(rng, slowdown, luck, noise, runs=100):
    """`luck` stays with a process, and `noise` changes from round to round. Both are deviations of a time's log."""
    found = []
    for _ in range(runs):
        evidence = Evidence(Point("softmax", (32, 10)), 1)
        while evidence.finding == Finding.UNDECIDED and len(evidence.pairs) < 12:
            logs = rng.normal(0, luck, 2) + rng.normal(0, noise, (24, 2))
            evidence.pairs.append(np.exp(logs) * [1, slowdown])
        found.append(evidence.finding)
    return found


@pytest.mark.parametrize(
    ("slowdown", "right"), [(1, Finding.NOT_SLOWER), (1.15, Finding.SLOWER), (0.5, Finding.FASTER)]
)
def test_a_change_stands_out_from_ordinary_noise(rng, slowdown, right):
    assert set(findings(rng, slowdown, luck=0.02, noise=0.05)) == {right}


@pytest.mark.parametrize(("luck", "noise"), [(0.1, 0.001), (0.02, 1.0)])
def test_neither_a_lucky_process_nor_a_busy_machine_decides(rng, luck, noise):
    assert findings(rng, 1, luck, noise).count(Finding.SLOWER) <= 2
    assert findings(rng, 1.15, luck, noise).count(Finding.NOT_SLOWER) <= 6
