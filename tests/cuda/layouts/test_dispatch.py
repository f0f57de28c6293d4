"""Which kernel each size gets. The other tests' sizes are named after these branches."""

import numpy as np
import pytest

import softmaxkit
from softmaxkit.cuda._tuning import (
    DEFAULT_SHARED_BYTES,
    RESERVED_SHARED_BYTES,
    SIMULATOR,
    TWO_PASS_THREADS,
    WARP,
    Tuning,
)
from softmaxkit.cuda.layouts._two_pass import BOTH_PASSES
from support.gpu.offline import HostArray, RecordingQueue, launching_on
from support.gpu.sizes import H100_SHARED_BYTES, LINEAR_SHAPES, WIDTHS

H100 = Tuning(132, H100_SHARED_BYTES)


def recorded(tuning, function, *shapes):
    with launching_on(RecordingQueue()) as queue:
        queue.tuning = tuning
        function(*(HostArray(np.zeros(shape, np.float32)) for shape in shapes))
    return queue


def branch_of(kernel, arguments):
    match kernel.function.__name__:
        case "resident":
            group = arguments[-3]
            return "lanes" if group < WARP else "warp" if group == WARP else "block"
        case "two_pass":
            return "two_pass" if arguments[0] == BOTH_PASSES else "split"
        case name:
            return name


@pytest.mark.parametrize("branch", WIDTHS)
def test_row_widths_reach_their_branch(branch):
    small, large = WIDTHS[branch]
    for tuning, width in [(SIMULATOR, small), *((H100, width) for width in large)]:
        rows = tuning.multiprocessors if branch == "two_pass" else 2
        (launch,) = recorded(tuning, softmaxkit.softmax, (rows, width)).launches.values()
        assert branch_of(*launch) == branch


@pytest.mark.parametrize("branch", LINEAR_SHAPES)
def test_linear_shapes_reach_their_branch(branch):
    for tuning, (rows, features, classes) in zip((SIMULATOR, H100), LINEAR_SHAPES[branch], strict=True):
        launched = recorded(tuning, softmaxkit.linear_scores, (rows, features), (classes, features)).grids
        assert ("few_scores" in launched) == branch.startswith("fused")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_short_rows_need_no_more_shared_memory_than_the_default(dtype):
    with launching_on(RecordingQueue()) as queue:
        queue.tuning = Tuning(multiprocessors=1)
        for classes in range(1, 200):
            x = HostArray(np.zeros((1000, classes), dtype))
            softmaxkit.softmax(x)
            assert max(grid.shared_bytes for grid in queue.grids.values()) <= DEFAULT_SHARED_BYTES
            softmaxkit.softmax_backward(x, x)
            softmaxkit.linear_scores(HostArray(np.zeros((5000, 2), dtype)), HostArray(np.zeros((classes, 2), dtype)))
            assert max(grid.shared_bytes for grid in queue.grids.values()) <= DEFAULT_SHARED_BYTES


@pytest.mark.parametrize("shared_bytes", [DEFAULT_SHARED_BYTES, 99 * 1024, H100_SHARED_BYTES])
def test_the_blocks_that_share_a_multiprocessor_fit_in_its_shared_memory(shared_bytes):
    for classes in range(32_769, 100_000, 1021):
        grid = recorded(Tuning(1, shared_bytes), softmaxkit.softmax, (4, classes)).grids["two_pass"]
        together = TWO_PASS_THREADS // grid.threads * (grid.shared_bytes + RESERVED_SHARED_BYTES)
        assert together <= shared_bytes + RESERVED_SHARED_BYTES
