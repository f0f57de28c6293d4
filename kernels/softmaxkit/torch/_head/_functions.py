"""The log-probabilities and the divergence. The cross-entropy's signature stands with the other losses'."""

from typing import Any

import torch
from torch import Tensor

from .._arguments import compute_dtype, result_dtype
from .._criterion import Criterion, LossOptions
from ._arguments import evaluate, flat_head, one_for_each_row
from ._call import Call, Operands
from ._products import product_dtype


def linear_log_probs(
    X: Tensor,
    W: Tensor,
    b: Tensor | None,
    labels: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    softcap: float | None = None,
    ignore_index: int = -100,
    return_entropy: bool = False,
) -> Any:
    """Each label's log-probability under the scores `X Wᵀ + b`, or with `return_entropy` that and its row's entropy.

    The results have the shape of `labels`, and are float32 unless `W` is float64. An ignored row gives 0 and costs no
    product. Only some rows' scores are held at a time, and every tensor that requires a gradient gets one.

    >>> import torch, softmaxkit.torch
    >>> X, W, labels = torch.ones(2, 3), torch.zeros(4, 3), torch.tensor([1, -100])
    >>> softmaxkit.torch.linear_log_probs(X, W, None, labels, return_entropy=True)
    (tensor([-1.3863,  0.0000]), tensor([1.3863, 0.0000]))
    """
    head, rows = flat_head("", X, W, b), X.shape[:-1]
    options = LossOptions(ignore_index=ignore_index, reduction="none", temperature=temperature, softcap=softcap)
    criterion = Criterion(one_for_each_row("labels", labels, rows), None, None, options)
    products = product_dtype(X, W, W.dtype == torch.float64)
    call = Call(criterion, "log_probs", rows, compute_dtype(W), products, entropy=bool(return_entropy))
    values = evaluate(call, Operands(*head))
    # Negating would give an ignored row -0.
    if return_entropy:
        return 0 - values[0].reshape(rows), values[1].reshape(rows)
    return 0 - values.reshape(rows)


def linear_kl_divergence(
    X: Tensor,
    W: Tensor,
    b: Tensor | None,
    teacher_X: Tensor,
    teacher_W: Tensor,
    teacher_b: Tensor | None,
    *,
    temperature: float | Tensor = 1.0,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`kl_divergence` of two heads' scores, KL(teacher ‖ student), holding only some rows' scores at a time.

    The heads share their rows and classes, but not the number of features. A row whose `sample_weight` is 0 costs no
    product. Every tensor that requires a gradient gets one, so swapping the heads gives the reverse divergence.

    >>> import torch, softmaxkit.torch
    >>> student = torch.ones(1, 3), torch.zeros(2, 3), None
    >>> teacher = torch.ones(1, 5), torch.zeros(2, 5), torch.tensor([0.0, -torch.inf])
    >>> softmaxkit.torch.linear_kl_divergence(*student, *teacher)
    tensor(0.6931)
    """
    student, teacher = flat_head("", X, W, b), flat_head("teacher_", teacher_X, teacher_W, teacher_b)
    rows, dtype = X.shape[:-1], result_dtype("W", W, dtype)
    if teacher_X.shape[:-1] != rows:
        raise ValueError(f"teacher_X has shape {tuple(teacher_X.shape)}, but the rows of X have shape {tuple(rows)}")
    if sample_weight is not None:
        sample_weight = one_for_each_row("sample_weight", sample_weight, rows)
    options = LossOptions(reduction=reduction, temperature=temperature)
    criterion = Criterion(X.new_zeros(student[0].shape[:1], dtype=torch.int64), None, sample_weight, options)
    is_double = torch.float64 in (dtype, W.dtype)
    products = product_dtype(X, W, is_double), product_dtype(teacher_X, teacher_W, is_double)
    loss = evaluate(Call(criterion, "kl_divergence", rows, dtype, *products), Operands(*student, *teacher))
    return loss.reshape(rows) if reduction == "none" else loss
