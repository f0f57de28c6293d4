"""Each rule about arguments is one test, run through every front end that has the function.

Numba fixes the simulator's mode at import, so test_in_the_simulator.py runs this folder again in a process of its own.
"""

import numpy as np
import pytest
from numba import config

from support.fronts import Front, Jitted, Simulator, Threads, Torch


def _fronts(*kinds):
    @pytest.fixture(params=[Simulator] if config.ENABLE_CUDASIM else kinds, ids=lambda kind: kind.__name__.lower())
    def fixture(request):
        return request.param()

    return fixture


front = _fronts(Front, Threads, Jitted, Torch)
# torch has no `out=` and no update, and jitted code has no linear model, float16 or tuple of axes.
writing_front = _fronts(Front, Threads, Jitted)
python_front = _fronts(Front, Threads, Torch)
array_front = _fronts(Front, Threads)


@pytest.fixture
def batch(rng):
    """Logits of five classes, and their labels, at the size that a front end stands for."""
    return lambda front: (rng.normal(0, 2, (front.rows, 5)).astype(np.float32), np.arange(front.rows) % 5)
