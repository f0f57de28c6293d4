"""Judge one point from the ratios of its paired rounds.

A process keeps its luck, in where its code and its objects lie, for all its rounds. So a pair of processes counts as
one observation, however many rounds it ran.
"""

import math
from dataclasses import dataclass, field
from enum import Enum

import numpy as np
from scipy.special import stdtrit

from .._results._records import Point

# The slowdown that must be found. The line is drawn half way, so that luck must be as great for a miss as for an alarm.
SLOWDOWN = 0.15
_MUST_FIND = math.log1p(SLOWDOWN)
_LINE = _MUST_FIND / 2
FEWEST_PAIRS = 3
# Any one point can raise an alarm, while a miss usually needs several to err.
_SURE_OF_ALARM, _SURE_OF_PASS = 0.999, 0.99
# Turns a median absolute deviation into the standard error of a median of one number, if the noise is normal.
_DEVIATION_TO_ERROR = 1.86


class Finding(Enum):
    SLOWER = "REGRESSION"
    FASTER = "faster"
    NOT_SLOWER = "not slower"
    UNDECIDED = "undecided"


@dataclass
class Evidence:
    point: Point
    threads: int
    # For each pair of processes, a row for each pair of rounds: the old revision's seconds, and the new one's.
    pairs: list[np.ndarray] = field(default_factory=list)

    @property
    def old_seconds(self) -> float:
        return float(np.median(np.concatenate(self.pairs)[:, 0]))

    @property
    def ratio(self) -> float:
        """The new time over the old."""
        return math.exp(np.mean([np.median(logs) for logs in self._logs()]))

    @property
    def noise(self) -> float:
        """The share by which the true ratio may differ."""
        return math.expm1(min(self._margin(_SURE_OF_PASS), 10))

    @property
    def looks_slower(self) -> bool:
        return math.log(self.ratio) > _LINE

    @property
    def finding(self) -> Finding:
        if len(self.pairs) < FEWEST_PAIRS:
            return Finding.UNDECIDED
        change = math.log(self.ratio)
        if self.looks_slower:
            return Finding.SLOWER if change > self._margin(_SURE_OF_ALARM) else Finding.UNDECIDED
        if -change > max(_LINE, margin := self._margin(_SURE_OF_PASS)):
            return Finding.FASTER
        return Finding.NOT_SLOWER if change + margin < _MUST_FIND else Finding.UNDECIDED

    def _logs(self) -> list[np.ndarray]:
        return [np.log(rounds[:, 1] / rounds[:, 0]) for rounds in self.pairs]

    def _margin(self, confidence: float) -> float:
        """Student's, in logs. A few pairs can agree by chance, so their rounds set a floor to their deviation."""
        logs = self._logs()
        between = np.std([np.median(each) for each in logs], ddof=1)
        within = np.median([np.median(abs(each - np.median(each))) / math.sqrt(len(each)) for each in logs])
        deviation = max(between, _DEVIATION_TO_ERROR * within)
        return float(stdtrit(len(logs) - 1, confidence) * deviation / math.sqrt(len(logs)))
