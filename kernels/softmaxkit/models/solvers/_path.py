"""Where to start the next fit on a path of weakening penalties."""

import numpy as np

from ._exact import Start
from ._goal import Fit


def next_start(log_Cs: list[float], fits: list[Fit], log_C: float) -> Start:
    """Go on as the last two fits did. Weights grow in step with log C, and more slowly as they near a limit."""
    if len(fits) < 3 or not (np.isfinite(log_C) and log_Cs[-3] < log_Cs[-2] < log_Cs[-1]):
        return (fits[-1].coef, fits[-1].intercept) if fits else None
    (first, before, last), gaps = fits[-3:], np.diff([*log_Cs[-3:], log_C])
    change = last.coef - before.coef
    old_pace, pace = abs(before.coef - first.coef).sum() / gaps[0], abs(change).sum() / gaps[1]
    share = min(gaps[2] / gaps[1], 2) * (pace / old_pace if pace < old_pace else 1)
    # A weight that the L1 penalty has removed stays at 0.
    return last.coef + share * change * (last.coef != 0), last.intercept + share * (last.intercept - before.intercept)
