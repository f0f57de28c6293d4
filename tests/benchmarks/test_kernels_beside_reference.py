"""Time every kernel beside the reference: `pytest --benchmark-only`. Plain `pytest` only checks the results."""

import pytest

from softmaxkit_reports._operations._table import OPERATIONS
from softmaxkit_reports._profile._checking import disagreement
from softmaxkit_reports._profile._pools import settle
from softmaxkit_reports._results._records import Effort

# The reference takes seconds on anything larger.
LARGEST_BYTES = 2**25

POINTS = [
    point
    for operation in OPERATIONS.values()
    for point in operation.points(Effort.USUAL, "float32") + operation.points(Effort.QUICK, "float64")
    if operation.cost(point).bytes < LARGEST_BYTES and point.variant in ("", "sparse")
]


@pytest.mark.benchmark(max_time=0.2, min_rounds=3)
@pytest.mark.parametrize("implementation", ["kernel", "reference"])
@pytest.mark.parametrize("point", POINTS, ids=lambda point: str(point).replace(" ", "-"))
def test_speed(benchmark, point, implementation):
    operation = OPERATIONS[point.op]
    inputs = operation.inputs(point)
    calls = {name: inputs.fresh().bind(getattr(operation, name)) for name in ("kernel", "reference")}
    # This also compiles the kernel, before any timing.
    assert not disagreement(calls["kernel"](), calls["reference"]())
    settle()
    benchmark.group = str(point)
    benchmark(calls[implementation])
