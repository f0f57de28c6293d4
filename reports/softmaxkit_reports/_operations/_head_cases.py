"""The cases of a language model's head, made from those of the linear loss."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._results._records import Effort
from ._case import Case
from ._cases import linear_loss_inputs, linear_losses, small_model
from ._combinations import Inputs
from ._logits import normal


def log_probs(dtype: str, effort: Effort) -> Iterator[Case]:
    # Tensors are neither sparse nor of whole numbers here.
    yield from (case for case in linear_losses(dtype, effort) if not (case.kind == "layout" and case.library_only))
    X, W, b = small_model((12, 7, 2_003))
    labels = np.arange(1, 13) * (len(W) - 1) // 12
    yield Case("size", "a wide vocabulary", (X, W, b, labels))
    yield Case("layout", "a batch of sequences", (X.reshape(3, 4, 7), W, b, labels.reshape(3, 4)), library_only=True)


def with_upstream(inputs: Inputs, dtype: str, effort: Effort) -> Iterator[Case]:
    """Each row has a gradient of its own, so that a kernel cannot apply the first row's to all."""
    for case in inputs(dtype, effort):
        yield replace(case, options={"upstream": normal(case.args[-1].shape, seed=9)})


def divergences(dtype: str, effort: Effort) -> Iterator[Case]:
    yield from map(_with_teacher, log_probs(dtype, effort))
    head = small_model((7, 3, 10))
    yield Case("precision", "a student equal to its teacher", (*head, *head))


def divergence_inputs(dtype: str, effort: Effort) -> Iterator[Case]:
    return map(_with_teacher, linear_loss_inputs(dtype, effort))


def _with_teacher(case: Case) -> Case:
    """It has more features than the student, and masks the same classes."""
    X, W, b, _ = case.args
    features = W.shape[1] + 2
    teacher_X, teacher_W = normal((*X.shape[:-1], features), seed=10), normal((len(W), features), seed=11)
    teacher_b = None if b is None else b + normal(b.shape, seed=12)
    return replace(case, args=(X, W, b, teacher_X, teacher_W / features**0.5, teacher_b))
