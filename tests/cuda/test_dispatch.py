"""Which kernel each size gets. The other tests' sizes are named after these branches."""

import numpy as np
import pytest

import softmaxkit
from softmaxkit.cuda._tuning import SIMULATOR, WARP, Tuning
from softmaxkit.cuda.layouts._streamed import BOTH_PASSES
from support.gpu.offline import HostArray, RecordingQueue, launching_on
from support.gpu.sizes import LINEAR_SHAPES, WIDTHS

H100 = Tuning(multiprocessors=132)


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
        case "streamed":
            return "streamed" if arguments[0] == BOTH_PASSES else "split"
        case name:
            return name


@pytest.mark.parametrize("branch", WIDTHS)
def test_row_widths_reach_their_branch(branch):
    small, large = WIDTHS[branch]
    for tuning, width in [(SIMULATOR, small), *((H100, width) for width in large)]:
        rows = tuning.multiprocessors if branch == "streamed" else 2
        (launch,) = recorded(tuning, softmaxkit.softmax, (rows, width)).launches.values()
        assert branch_of(*launch) == branch


@pytest.mark.parametrize("branch", LINEAR_SHAPES)
def test_linear_shapes_reach_their_branch(branch):
    for tuning, (rows, features, classes) in zip((SIMULATOR, H100), LINEAR_SHAPES[branch], strict=True):
        launched = recorded(tuning, softmaxkit.linear_scores, (rows, features), (classes, features)).grids
        assert ("few_scores" in launched) == branch.startswith("fused")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_no_block_needs_more_shared_memory_than_the_default(dtype):
    with launching_on(RecordingQueue()) as queue:
        queue.tuning = H100._replace(multiprocessors=1)
        for classes in range(1, 200):
            softmaxkit.softmax(HostArray(np.zeros((5000, classes), dtype)))
            softmaxkit.linear_scores(HostArray(np.zeros((5000, 2), dtype)), HostArray(np.zeros((classes, 2), dtype)))
            assert max(grid.shared_bytes for grid in queue.grids.values()) <= 48 * 1024
