"""Compile ahead of the first call."""

import numpy as np
from numpy.typing import DTypeLike

from .._dtypes import is_float, result_dtype
from ..cpu.launch._warmup import compile_for_large_arrays
from ._epoch import sgd_epoch
from ._linear import predict_proba
from ._loss import cross_entropy, cross_entropy_grad, linear_cross_entropy, linear_cross_entropy_grad, one_hot
from ._rows import log_softmax, logsumexp, softmax
from ._update import sgd_update


def warmup(*dtypes: DTypeLike, linear: bool = True) -> None:
    """Compile the CPU kernels for these dtypes (default: float32 and float64), or load them from the disk cache.

    Call it when a server starts, or while building a container image. `linear=False` leaves out the
    linear model's kernels. Those for other options and functions, for sparse `X`, or for `X` of another dtype
    compile on first use.

    >>> warmup(np.float32, linear=False)
    """
    chosen = [np.dtype(dtype) for dtype in dtypes or (np.float32, np.float64)]
    if not all(is_float(dtype) for dtype in chosen):
        raise TypeError(f"warmup takes floating-point dtypes, got {', '.join(map(str, chosen))}")
    for dtype in chosen:
        x, labels = np.zeros((8, 8), dtype), np.arange(8)
        targets = [(labels, 0.0), (labels, 0.1), (one_hot(labels, 8, dtype=dtype), 0.0)]
        for function in (softmax, log_softmax, logsumexp):
            function(x)
            function(x, axis=0)
        for target, smoothing in targets:
            cross_entropy(x, target, label_smoothing=smoothing)
            cross_entropy_grad(x, target, label_smoothing=smoothing)
        cross_entropy(x, labels, sample_weight=x[0])
        sgd_update(x, x, lr=0.0)
        compile_for_large_arrays(result_dtype(dtype), linear)
        if linear:
            predict_proba(x, x)
            linear_cross_entropy(x, x, None, labels)
            linear_cross_entropy_grad(x, x, None, targets[-1][0], l2=1.0, input_grad=True)
            for momentum in (0.0, 0.5):
                sgd_epoch(x, x.copy(), None, labels, lr=0.0, momentum=momentum, order=labels)
