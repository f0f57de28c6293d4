"""The kernels that a small call never reaches."""

import itertools

import numpy as np

from ..._calls import LossOptions
from ..._dtypes import compute_dtype, name_of
from .. import _tuning
from ..formulas._reduction import LossVariant, loss_routine
from ..formulas._softmax import row_routine
from ..layouts._shares import LAYOUTS
from ..linear import _by_class, _dense, _interleaved, _matrix, _panels
from ..runtime._threads import parts_for, team_of


def compile_for_large_arrays(stored: np.dtype, linear: bool) -> None:
    dtype, threaded = compute_dtype(stored), parts_for(cycles=1e18, at_most=2) > 1
    _matrix.transpose(dtype)
    layouts = [*LAYOUTS, *["segments"] * threaded]
    if threaded:
        team_of(2)
    for operation, layout in itertools.product(("softmax", "log_softmax", "logsumexp"), layouts):
        row_routine(operation, name_of(stored), layout, False, False)
    for operation in ("softmax", "log_softmax") * (stored == dtype):
        row_routine(operation, name_of(stored), "streamed", False, False)
    targets = [
        ("labels", LossOptions()),
        ("labels", LossOptions(label_smoothing=0.1)),
        ("distributions", LossOptions()),
    ]
    for (against, options), gradient, layout in itertools.product(targets, (False, True), layouts):
        loss_routine(LossVariant.of(against, gradient, options), name_of(stored), layout)
    for against, options in targets * (stored == dtype):
        loss_routine(LossVariant.of(against, True, options), name_of(stored), "streamed")
    if linear:
        # Which products run depends on the shape.
        for product in (_interleaved.scores, _panels.scores, _panels.gradient):
            product(dtype)
        for n_classes in range(1, max(_tuning.DOT_CLASSES, _tuning.TALL_OUTER_HEIGHT) + 1):
            _dense.scores(dtype, n_classes)
            _dense.gradient(dtype, n_classes)
        if threaded:
            _by_class.loss_and_gradient(dtype)
