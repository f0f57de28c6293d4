"""Cross-entropy, the KL divergence, their gradients, and one-hot targets."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._calls import Backend, Form, LossCall, OneHotCall, Run
from .._dtypes import compute_dtype, result_dtype
from ._route import into_out, route
from .rules._forms import check_classes, check_real, check_shape, check_writable, element_dtype, objective_of
from .rules._options import in_order, integer, limits_of, loss_options, reduction_code


def one_hot(labels: Any, n_classes: int, *, dtype: DTypeLike = np.float32) -> Any:
    """An array of shape `(..., n_classes)` that holds 1 at each label and 0 elsewhere.

    >>> one_hot([2, 0], 3)
    array([[0., 0., 1.],
           [1., 0., 0.]], dtype=float32)
    """
    return _one_hot((labels,), (n_classes, dtype))


def cross_entropy(
    logits: Any,
    target: Any,
    *,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Any:
    """The negative log-likelihood of `target` under `softmax(logits)`, each row's to 8 ULP.

    `logits` is `(..., K)`. `target` holds labels of shape `(...)`, or distributions of shape `(..., K)`.
    `weight` (per class), `ignore_index`, `label_smoothing` and `reduction` ("mean", "sum" or "none") are
    PyTorch's. `sample_weight` scales a row's loss and its share of the mean's denominator.
    The logits become `softcap * tanh(logits / softcap)`, and are then divided by `temperature`.
    `z_loss` adds that multiple of their squared logsumexp to each row's loss.

    >>> cross_entropy([[0.0, 0.0], [9.0, -np.inf]], [1, 0], reduction="none")
    array([0.69314718, 0.        ])
    """
    options = False, True, reduction, ignore_index, label_smoothing, temperature, softcap, z_loss
    return _against_target((logits, target, None, weight, sample_weight), options)


def cross_entropy_grad(
    logits: Any,
    target: Any,
    *,
    out: Any = None,
    weight: Any = None,
    sample_weight: Any = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> tuple[Any, Any]:
    """`cross_entropy`, and its gradient with respect to `logits`, from one pass.

    With `reduction="none"` the gradient is that of the sum. `out` takes the gradient, and may be `logits` itself.

    >>> loss, grad = cross_entropy_grad([[0.0, 0.0]], [1])
    >>> grad
    array([[ 0.5, -0.5]])
    """
    options = True, True, reduction, ignore_index, label_smoothing, temperature, softcap, z_loss
    return _against_target((logits, target, out, weight, sample_weight), options)


def wide_cross_entropy(
    logits: Any,
    target: Any,
    *,
    gradient: bool,
    out: Any = None,
    weight: Any = None,
    sample_weight: Any = None,
    **options: Any,
) -> tuple[Any, Any]:
    """The loss in the dtype that it was computed in, and its gradient or None. Autocast needs that of 16-bit logits."""
    result = _against_target((logits, target, out, weight, sample_weight), (gradient, False, *in_order(**options)))
    return result if gradient else (result, None)


def kl_divergence(
    logits: Any, teacher_logits: Any, *, temperature: float = 1.0, sample_weight: Any = None, reduction: str = "mean"
) -> Any:
    """KL(q ‖ p) for each row, where q is the softmax of `teacher_logits / temperature` and p that of the `logits`.

    It is never negative, and has no factor of `temperature**2`. The mean is over the rows.

    >>> print(f"{kl_divergence([[0.0, 0.0]], [[0.0, -np.inf]]):.4f}")
    0.6931
    """
    options = in_order(reduction=reduction, temperature=temperature)
    return _against_teacher((logits, teacher_logits, None, None, sample_weight), (False, True, *options))


def kl_divergence_grad(
    logits: Any,
    teacher_logits: Any,
    *,
    out: Any = None,
    temperature: float = 1.0,
    sample_weight: Any = None,
    reduction: str = "mean",
) -> tuple[Any, Any]:
    """`kl_divergence`, and its gradient with respect to `logits`, from one pass. `out` may be `logits` itself.

    >>> kl_divergence_grad([[0.0, 0.0]], [[0.0, -np.inf]])[1]
    array([[-0.5,  0.5]])
    """
    options = in_order(reduction=reduction, temperature=temperature)
    return _against_teacher((logits, teacher_logits, out, None, sample_weight), (True, True, *options))


def wide_kl_divergence(
    logits: Any, teacher_logits: Any, *, gradient: bool, sample_weight: Any = None, **options: Any
) -> tuple[Any, Any]:
    """As `wide_cross_entropy`."""
    result = _against_teacher(
        (logits, teacher_logits, None, None, sample_weight), (gradient, False, *in_order(**options))
    )
    return result if gradient else (result, None)


@route("labels")
def _one_hot(backend: Backend, labels: Form, n_classes: int, dtype: Any) -> Run:
    check_real(labels=labels)
    return backend.one_hot(OneHotCall(labels, integer("n_classes", n_classes, 0), element_dtype(dtype)))


def _route_for(target_name: str) -> Run:
    @route("logits", target_name, "out?!", "weight?", "sample_weight?")
    def plan(
        backend: Backend,
        logits: Form,
        target: Form,
        out: Form | None,
        weight: Form | None,
        sample_weight: Form | None,
        gradient: bool,
        rounded: bool,
        reduction: str,
        *given: Any,
    ) -> Run:
        check_real(logits=logits)
        check_classes("logits", logits)
        dtype = compute_dtype(logits.dtype)
        options = loss_options(limits_of(dtype), reduction_code(reduction), *given)
        objective = objective_of(logits.shape, dtype, target, weight, sample_weight, options, target_name != "target")
        check_writable("out", out, result_dtype(logits.dtype))
        check_shape("out", out, logits.shape)
        call = LossCall(logits, objective, gradient, rounded, out is not None)
        return into_out(backend.loss(call), backend, out, 1)

    return plan


_against_target, _against_teacher = _route_for("target"), _route_for("teacher_logits")
