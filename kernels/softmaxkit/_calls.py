"""What the front end and a back end say to each other.

The front end checks the forms of a call's arrays, and hands them to the back end's entry point of that kind. That
returns a plan: a function of the arrays and of the options' values, which the front end keeps for calls alike.
An `out` that reaches a plan is contiguous, has the result's dtype, and is safe to write at once.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ._operations import RowOperation

Plan = Callable[[Any, Any], Any]
# `record(Model, fields)` is `Model(*fields)` in a third of the time, which a small call notices.
record: Any = tuple.__new__


class Form(NamedTuple):
    """An array without its values, on any device. Strides are in bytes, and None for a sparse matrix."""

    shape: tuple[int, ...]
    strides: Any
    dtype: np.dtype
    writable: bool
    owns_memory: bool = False

    @property
    def contiguous(self) -> bool:
        return 0 in self.shape or all(
            length == 1 or stride == self.dtype.itemsize * math.prod(self.shape[axis + 1 :])
            for axis, (length, stride) in enumerate(zip(self.shape, self.strides, strict=True))
        )


class Csr(NamedTuple):
    """A sparse matrix whose contiguous arrays are known to keep every index in range."""

    shape: tuple[int, int]
    indptr: Any
    indices: Any
    values: Any


class RowCall(NamedTuple):
    """`axes` are the classes', non-negative and ascending. `where` broadcasts to `x`."""

    operation: RowOperation
    x: Form
    upstream: Form | None
    where: Form | None
    axes: tuple[int, ...]
    reduced_shape: tuple[int, ...]
    tempered: bool
    has_out: bool


class LossForm(NamedTuple):
    """What logits of `shape` are measured against: "labels", "distributions" or a "teacher".

    `on` names the options that are not at their defaults.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    against: str
    target: Form
    weight: Form | None
    sample_weight: Form | None
    reduction: str = "mean"
    on: tuple[str, ...] = ()

    def scales_freely(self, name: str) -> bool:
        """Whether those weights are in the mean's denominator too, so that their scale makes no difference."""
        return self.reduction == "mean" and (name == "sample_weight" or self.against == "labels")


class LinearGradient(NamedTuple):
    """The result of `linear_cross_entropy_grad`. `db` and `dX` are None where absent."""

    loss: Any
    dW: Any
    db: Any
    dX: Any


class Backend(Protocol):
    """`cpu._backend` or `cuda._backend`. Only they see values, and they refuse bad ones before they write."""

    def along_rows(self, call: RowCall) -> Plan:
        """`(x, upstream, out, where), temperature` to the operation's result, or the pair of them."""

    def loss(self, logits: Form, form: LossForm, gradient: bool, wide: bool, has_out: bool) -> Plan:
        """`(logits, target, out, weight, sample_weight), options` to the loss, or it and the gradient.

        A `wide` loss stays in the dtype that it was computed in. Its last bits, and the gradient's layout, may
        depend on the layout of the logits.
        """

    def one_hot(self, dtype: np.dtype) -> Plan:
        """`(labels,), n_classes`."""

    def sample(self, logits: Form, where: Form | None, with_log_p: bool) -> Plan:
        """`(logits, where), (options, shares)`, which are float64 arrays on the host.

        The options' last axis is `SampleOptions`, for each row or for all. Each row has a share in [0, 1).
        """

    def predict(self, X: Form, W: Form, b: Form | None, result: str) -> Plan:
        """`(X, W, b), None` to "scores", "probabilities" or "classes"."""

    def linear_loss(self, X: Form, W: Form, b: Form | None, form: LossForm, wanted: LinearGradient) -> Plan:
        """`(X, W, b, target, weight, sample_weight, l2), options`. `wanted` holds the loss's dtype, and flags."""

    def update(self, param: Form, grad: Form, velocity: Form | None) -> Plan:
        """`(param, grad, velocity), step`. Writing an element never changes another element of `grad`."""

    def epoch(self, X: Form, W: Form, form: LossForm) -> Plan:
        """`(X, W, b, target, weight, sample_weight, order, vW, vb, step, batch_size), options` to the mean loss."""

    def copy_of(self, array: Any) -> Any:
        """Of an argument."""

    def with_zero_row(self, array: Any) -> Any:
        """A contiguous copy of an argument, after a row of zeros."""

    def fill(self, out: Any, result: Any) -> Any:
        """Copy a result into an argument of any layout, and return that as a result."""


def is_weight(value: Any, largest: Any) -> Any:
    """For a number or an array, in Python or compiled. Each entry of a distribution must be one too."""
    return (value >= 0) & (value <= largest)


def is_label(value: Any, n_classes: Any, ignore_index: Any) -> Any:
    """For a whole number or an array of them, in Python or compiled."""
    return ((value >= 0) & (value < n_classes)) | (value == ignore_index)
