"""The kernels that a small call never reaches."""

import itertools

import numpy as np

from ..._dtypes import compute_dtype, name_of
from ..._operations import LOG_SOFTMAX, LOGSUMEXP, SOFTMAX
from .. import _tuning
from ..formulas._reduction import LossVariant, loss_routine
from ..formulas._row_routines import row_routine
from ..layouts._shares import LAYOUTS
from ..linear import _by_class, _dense, _interleaved, _matrix, _panels
from ..runtime._threads import parts_for, team_of


def compile_for_large_arrays(stored: np.dtype, linear: bool) -> None:
    dtype, threaded = compute_dtype(stored), parts_for(cycles=1e18, at_most=2) > 1
    _matrix.transpose(dtype)
    layouts = [*LAYOUTS, *["segments"] * threaded]
    if threaded:
        team_of(2)
    streamed = ["streamed"] * (stored == dtype)
    for operation in (SOFTMAX, LOG_SOFTMAX, LOGSUMEXP):
        for layout in layouts + streamed * operation.per_class:
            row_routine(operation, name_of(stored), layout, False, False)
    targets = [("labels", ()), ("labels", ("label_smoothing",)), ("distributions", ())]
    for (against, on), gradient in itertools.product(targets, (False, True)):
        for layout in layouts + streamed * gradient:
            loss_routine(LossVariant(against, gradient, on), name_of(stored), layout)
    if linear:
        # Which products run depends on the shape.
        for product in (_interleaved.scores, _panels.scores, _panels.gradient):
            product(dtype)
        for n_classes in range(1, max(_tuning.DOT_CLASSES, _tuning.TALL_OUTER_HEIGHT) + 1):
            _dense.scores(dtype, n_classes)
            _dense.gradient(dtype, n_classes)
        if threaded:
            _by_class.loss_and_gradient(dtype)
