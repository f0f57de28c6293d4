"""The `gpu` fixture runs the public functions on each kind of device that this process can have.

Numba fixes the simulator's mode at import, so test_in_the_simulator.py runs those tests again in a process of its own.
"""

import pytest
from numba import config

from support.gpu.backends import CupyArrays, Interpreter, NumbaArrays, TorchArrays

if config.ENABLE_CUDASIM:
    BACKENDS = [pytest.param(NumbaArrays, id="simulator")]
    # It needs the compiler, which the simulator replaces.
    collect_ignore = ["linear/test_products.py"]
else:
    BACKENDS = [
        pytest.param(kind, id=name, marks=pytest.mark.gpu)
        for name, kind in [("numba", NumbaArrays), ("cupy", CupyArrays), ("torch", TorchArrays)]
    ]


@pytest.fixture(params=BACKENDS)
def gpu(request):
    return request.param()


@pytest.fixture
def interpreted():
    with Interpreter() as backend:
        yield backend
