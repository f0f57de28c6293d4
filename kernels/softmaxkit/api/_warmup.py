"""Compile ahead of the first call."""

import numpy as np
from numpy.typing import DTypeLike

from ..cpu.formulas import _loss, _softmax
from ..cpu.formulas._targets import Kind
from ..cpu.linear import _by_class, _dense, _matrix, _panels
from ..cpu.runtime import _threads
from ._arrays import compute_dtype
from ._epoch import sgd_epoch
from ._linear import linear_cross_entropy, linear_cross_entropy_grad, predict_proba
from ._loss import cross_entropy, cross_entropy_grad, one_hot
from ._sgd import sgd_update
from ._softmax import log_softmax, logsumexp, softmax


def warmup(*dtypes: DTypeLike, linear: bool = True) -> None:
    """Compile the CPU kernels for these dtypes (default: float32 and float64), or load them from the disk cache.

    Call it when a server starts, or while building a container image. `linear=False` leaves out the
    linear model's kernels. Those for sparse `X`, or `X` of another dtype, compile on first use.

    >>> warmup(np.float32, linear=False)
    """
    chosen = [np.dtype(dtype) for dtype in dtypes or (np.float32, np.float64)]
    if any(dtype.kind != "f" for dtype in chosen):
        raise TypeError(f"warmup takes floating-point dtypes, got {', '.join(map(str, chosen))}")
    threaded = _threads.parts_for(cycles=1e18, at_most=2) > 1
    for dtype in chosen:
        x, labels = np.zeros((8, 8), dtype), np.arange(8)
        targets = [(labels, 0.0), (labels, 0.1), (one_hot(labels, 8, dtype=dtype), 0.0)]
        for function in (softmax, log_softmax, logsumexp):
            function(x)
            function(x, axis=0)
        for target, smoothing in targets:
            cross_entropy(x, target, label_smoothing=smoothing)
            cross_entropy_grad(x, target, label_smoothing=smoothing)
        sgd_update(x, x, lr=0.0)
        _matrix.transpose(compute_dtype(dtype))
        if threaded:
            _compile_for_threads(compute_dtype(dtype))
        if linear:
            # Which products run depends on the shape.
            for product in (_dense.scores, _dense.gradient, _panels.scores, _panels.gradient):
                product(compute_dtype(dtype))
            if threaded:
                _by_class.loss_and_gradient(compute_dtype(dtype))
            predict_proba(x[:1], x)
            predict_proba(x, x)
            linear_cross_entropy(x, x, None, labels)
            linear_cross_entropy_grad(x, x, None, targets[-1][0], l2=1.0, input_grad=True)
            for momentum in (0.0, 0.5):
                sgd_epoch(x, x.copy(), None, labels, lr=0.0, momentum=momentum, order=labels)


def _compile_for_threads(dtype: np.dtype) -> None:
    """The kernels that only large arrays reach."""
    _threads.launcher()
    _loss.total_loss(dtype)
    for formula in (_softmax.softmax, _softmax.log_softmax, _softmax.logsumexp):
        _softmax.long_row_kernel(formula, dtype)
    for gradient in (False, True):
        for kind in Kind:
            _loss.long_row_loss_kernel(dtype, kind, gradient)
