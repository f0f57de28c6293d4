"""Time every kernel beside the reference: `pytest --benchmark-only`. Plain `pytest` only checks the results."""

import pytest

from softmaxkit_reports._operations._table import OPERATIONS
from softmaxkit_reports._operations._workloads import TORCH_VARIANTS
from softmaxkit_reports._profile._checking import checker
from softmaxkit_reports._profile._pools import settle
from softmaxkit_reports._results._records import Effort

# The reference takes seconds on anything larger.
LARGEST_BYTES = 2**26


def points(operation):
    quick = operation.points(Effort.QUICK, "float32")
    others = operation.points(Effort.QUICK, "float64") + operation.points(Effort.USUAL, "bfloat16", lambda s: s.half)
    for point in operation.points(Effort.USUAL, "float32") + others:
        if operation.cost(point).bytes < LARGEST_BYTES and point.variant not in (*TORCH_VARIANTS, "masked", "spread"):
            yield pytest.param(point, id=str(point).replace(" ", "-"), marks=[] if point in quick else pytest.mark.slow)


@pytest.mark.benchmark(max_time=0.2, min_rounds=3)
@pytest.mark.parametrize("implementation", ["kernel", pytest.param("reference", marks=pytest.mark.slow)])
@pytest.mark.parametrize("point", [point for operation in OPERATIONS.values() for point in points(operation)])
def test_speed(benchmark, point, implementation):
    operation = OPERATIONS[point.op]
    inputs = operation.inputs(point)
    call = inputs.fresh().bind(getattr(operation, implementation))
    # This also compiles the kernel, before any timing.
    assert checker(point.op, inputs)(call()) == ""
    benchmark.group = str(point)
    settle()
    benchmark(call)
