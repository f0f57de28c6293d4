"""One-hot targets, cross-entropy and its gradient."""

from typing import Any

import numpy as np

from ...cuda.formulas import _loss as kernels
from ...cuda.formulas import _targets
from ...cuda.formulas._copy import contiguous
from ...cuda.runtime._arrays import ITEMSIZE, absent, computed_in
from .._options import LossOptions
from ._arrays import deliver, destination, open_queue, result_dtype, view, writable
from ._targets import checked_indices, checked_targets


def one_hot(labels: Any, n_classes: int, dtype: Any) -> Any:
    name = str(dtype).removeprefix("torch.") if str(dtype).startswith("torch.") else np.dtype(dtype).name
    if name not in ITEMSIZE:
        raise TypeError(f"dtype must be a type of real numbers of 8 to 64 bits, got {name}")
    with open_queue(labels=labels) as queue:
        labels = view("labels", labels)
        indices = checked_indices(queue, "labels", labels, n_classes)
        result = queue.empty((*labels.shape, n_classes), name)
        _targets.one_hot(queue, indices, result.reshape(labels.size, n_classes))
        return result.owner


def cross_entropy(logits: Any, target: Any, options: LossOptions) -> Any:
    return _loss(logits, target, None, options, gradient=False)[0]


def cross_entropy_grad(logits: Any, target: Any, out: Any, options: LossOptions) -> tuple[Any, Any]:
    return _loss(logits, target, out, options, gradient=True)


def _loss(logits: Any, target: Any, out: Any, options: LossOptions, gradient: bool) -> tuple[Any, Any]:
    weights = {"weight": options.weight, "sample_weight": options.sample_weight}
    with open_queue(logits=logits, target=target, out=out, **weights) as queue:
        logits = view("logits", logits)
        shape, dtype = logits.shape, result_dtype(logits.dtype)
        if not shape:
            raise ValueError("logits has shape (); it needs a last axis of classes")
        out = None if out is None else writable("out", out, shape, dtype)
        targets, confirm = checked_targets(queue, target, shape, computed_in(dtype), options)
        logits, matrix = contiguous(queue, logits, dtype), (targets.codes.size, shape[-1])

        grad = absent(dtype)
        if gradient:
            grad = destination(queue, out, logits, targets.distributions, targets.weight, targets.sample_weight)
        per_row = options.reduction == "none"
        loss = queue.empty(shape[:-1] if per_row else (), dtype)
        losses = loss if per_row else absent(dtype)
        partials = kernels.row_losses(queue, logits.reshape(*matrix), targets, grad.reshape(*matrix), losses)
        if not per_row:
            kernels.reduce_loss(queue, loss, partials, targets, absent("float64"))
        confirm()
        return loss.owner, deliver(queue, grad, out)
