"""Eager PyTorch, on any device. Gradients are taken by autograd and by hand."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from ..._arrays import Call, Function
from ..._operations._tensors import divergence_grad, log_probs_grad, tensor
from ..._operations._workloads import Inputs
from ._forms import Forms, Table, ignores_rows, is_list, is_sparse, suited

Tensor = Any
_OPTIMIZERS = ("fused", "foreach")


def forms(op: str, inputs: Inputs) -> Forms:
    if is_sparse(inputs):
        return
    if is_list(inputs):
        yield from ((way, optimizer_step(partial(torch.optim.SGD, **{way: True}), inputs)) for way in _OPTIMIZERS)
        return
    for label, function, own in suited(FUNCTIONS, op, inputs):
        yield label, bind(function, own)
    if ignores_rows(op, inputs):
        yield "on the counted rows", bind(_loss_of_counted_rows, inputs)
    for label, function, own in suited(_LOSSES, op.removesuffix("_grad"), inputs) if op.endswith("_grad") else ():
        yield (
            f"autograd {label}".strip(),
            bind(function, replace(own, differentiated=(1, 2) if "linear" in op else (0,))),
        )


def bind(function: Function, inputs: Inputs) -> Call:
    """A call on tensors that share the inputs' memory, with its backward pass if the inputs ask for gradients."""
    inputs = inputs.map(tensor)
    if not inputs.differentiated:
        return inputs.bind(function)
    args = [arg.detach().requires_grad_() if i in inputs.differentiated else arg for i, arg in enumerate(inputs.args)]
    leaves = [args[i] for i in inputs.differentiated]

    def call() -> tuple[Tensor, ...]:
        result = function(*args, **inputs.kwargs)
        return result.detach(), *torch.autograd.grad(result, leaves, inputs.upstream)

    return call


def optimizer_step(make: Function, inputs: Inputs) -> Call:
    """A step of an optimiser with the arguments of torch.optim.SGD, on lists of parameters and gradients."""
    values, grads = inputs.fresh().args
    params = [torch.nn.Parameter(tensor(value)) for value in values]
    for param, grad in zip(params, grads, strict=True):
        param.grad = tensor(grad)
    optimizer = make(params, lr=inputs.kwargs["lr"], momentum=inputs.kwargs["momentum"])
    return lambda: (optimizer.step(), values)


def _along_rows(name: str) -> dict[str, Function]:
    function = getattr(torch, name)

    def plain(x: Tensor, out: Tensor = None) -> Tensor:
        return function(x, -1) if out is None else function(x, -1, out=out)

    def scaled_and_masked(x: Tensor, temperature: float, where: Tensor) -> Tensor:
        bias = torch.where(where, 0.0, -torch.inf).to(x.dtype)
        return function(torch.add(bias, x, alpha=1 / temperature), -1)

    return {"": plain, "mask as a bias": scaled_and_masked}


def _softmax_and_log_sum(x: Tensor, return_logsumexp: bool) -> tuple[Tensor, Tensor]:
    p = x.softmax(-1)
    return p, x.amax(-1) - p.amax(-1).log()


def _entropy(x: Tensor) -> Tensor:
    log_p = x.log_softmax(-1)
    return -log_p.exp().mul_(log_p).sum(-1)


def _softmax_backward(p: Tensor, upstream: Tensor, out: Tensor = None) -> Tensor:
    """The kernel that autograd calls, like the next."""
    return torch._softmax_backward_data(upstream, p, -1, p.dtype, **{} if out is None else {"grad_input": out})


def _log_softmax_backward(log_p: Tensor, upstream: Tensor, out: Tensor = None) -> Tensor:
    return torch._log_softmax_backward_data(upstream, log_p, -1, log_p.dtype, out=out)


def _one_hot(labels: Tensor, n_classes: int, dtype: Any) -> Tensor:
    zeros = labels.new_zeros((len(labels), n_classes), dtype=getattr(torch, str(dtype)))
    return zeros.scatter_(1, labels[:, None], 1.0)


def cross_entropy(x: Tensor, target: Tensor, softcap: float | None = None, z_loss: float = 0.0) -> Tensor:
    z = softcap * torch.tanh(x / softcap) if softcap else x
    if z_loss:
        log_sum = z.logsumexp(-1)
        return (log_sum - z.gather(1, target[:, None])[:, 0] + z_loss * log_sum**2).mean()
    # On a GPU torch's own mean runs in one block, which is slow and inexact for many rows.
    return F.cross_entropy(z, target, reduction="none").mean() if z.is_cuda else F.cross_entropy(z, target)


def _loss_along_axis_1(x: Tensor, target: Tensor, dim: int) -> Tensor:
    return F.cross_entropy(x.movedim(dim, 1), target)


def _loss_of_rows(x: Tensor, target: Tensor, dim: int) -> Tensor:
    return F.cross_entropy(x.movedim(dim, -1).flatten(0, -2), target.flatten())


def kl_divergence(x: Tensor, teacher: Tensor, temperature: float = 1.0) -> Tensor:
    log_p, log_q = ((z if temperature == 1 else z / temperature).log_softmax(-1) for z in (x, teacher))
    return F.kl_div(log_p, log_q, reduction="batchmean", log_target=True)


def _divergence_by_hand(x: Tensor, teacher: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor]:
    log_p, log_q = ((z if temperature == 1 else z / temperature).log_softmax(-1) for z in (x, teacher))
    q = log_q.exp()
    loss = log_q.sub_(log_p).mul_(q).sum() / len(x)
    return loss, log_p.exp_().sub_(q).div_(temperature * len(x))


def _sample(
    x: Tensor,
    rng: None,
    temperature: Any = None,
    top_k: Any = None,
    top_p: Any = None,
    min_p: Any = None,
    return_log_prob: bool = False,
) -> Any:
    temperature, top_k, top_p, min_p = (
        option[:, None] if torch.is_tensor(option) else option for option in (temperature, top_k, top_p, min_p)
    )
    classes = None
    if torch.is_tensor(top_k):
        x, classes = x.topk(min(int(top_k.max()), x.shape[1]))
        x = x.masked_fill(torch.arange(x.shape[1]) >= top_k, -torch.inf)
    elif top_k or top_p:
        x, classes = x.topk(min(top_k, x.shape[1])) if top_k else x.sort(descending=True)
    wide = torch.promote_types(x.dtype, torch.float32)
    p = (x if temperature is None else x.to(wide) / temperature).softmax(-1, dtype=wide)
    if top_p is not None:
        p = p * (p.cumsum(-1) - p < top_p)
    if min_p is not None:
        p = p * (p >= min_p * p.amax(-1, keepdim=True))
    # Quicker than torch.multinomial, which makes a random number for every class.
    running = p.cumsum(-1)
    drawn = torch.searchsorted(running, (1 - torch.rand_like(p[:, :1])) * running[:, -1:])
    result = (drawn if classes is None else classes.gather(1, drawn))[:, 0]
    return (result, (p.gather(1, drawn)[:, 0] / running[:, -1]).log()) if return_log_prob else result


def _loss_by_hand(x: Tensor, target: Tensor, out: Tensor = None) -> tuple[Tensor, Tensor]:
    log_p = torch.log_softmax(x, -1, out=out)
    if target.ndim == 2:
        loss = -torch.dot(log_p.ravel(), target.ravel()) / len(x)
        return loss, log_p.exp_().sub_(target).div_(len(x))
    loss = F.nll_loss(log_p, target)
    grad = log_p.exp_().scatter_add_(1, target[:, None], log_p.new_full((len(x), 1), -1.0))
    return loss, grad.div_(len(x))


def _update(param: Tensor, grad: Tensor, lr: float, momentum: float = 0.0, velocity: Tensor = None) -> None:
    if velocity is not None:
        grad = torch.add(grad, velocity, alpha=momentum, out=velocity)
    param.add_(grad, alpha=-lr)


def _fused_update(param: Tensor, grad: Tensor, lr: float, momentum: float = 0.0, velocity: Tensor = None) -> None:
    """The kernel of torch.optim.SGD(fused=True), without the optimiser's Python."""
    torch._fused_sgd_(
        [param],
        [grad],
        [] if velocity is None else [velocity],
        weight_decay=0.0,
        momentum=momentum,
        lr=lr,
        dampening=0.0,
        nesterov=False,
        maximize=False,
        is_first_step=False,
    )


def linear_cross_entropy(
    X: Tensor, W: Tensor, b: Tensor, target: Tensor, softcap: float | None = None, z_loss: float = 0.0
) -> Tensor:
    return cross_entropy(F.linear(X, W, b), target, softcap, z_loss)


def _loss_of_counted_rows(X: Tensor, W: Tensor, b: Tensor, target: Tensor) -> Tensor:
    counted = target >= 0
    return linear_cross_entropy(X[counted], W, b, target[counted])


def _log_probs(X: Tensor, W: Tensor, b: Tensor, labels: Tensor, return_entropy: bool = False) -> Any:
    log_p = F.linear(X, W, b).log_softmax(-1)
    picked = -F.nll_loss(log_p, labels, reduction="none")
    return (picked, -(log_p.exp() * log_p).sum(-1)) if return_entropy else picked


def _log_probs_grad(
    X: Tensor, W: Tensor, b: Tensor, labels: Tensor, upstream: Tensor, entropy_upstream: Tensor = None
) -> tuple[Tensor, ...]:
    return log_probs_grad(_log_probs, X, W, b, labels, upstream, entropy_upstream)


def _linear_divergence(X: Tensor, W: Tensor, b: Tensor, *teacher: Tensor) -> Tensor:
    return kl_divergence(F.linear(X, W, b), F.linear(*teacher))


def _chunked_linear_loss(X: Tensor, W: Tensor, b: Tensor, target: Tensor) -> Tensor:
    # The default chunks are sized for language models, and are far too small for few classes.
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=max(256, 2**20 // len(W)), chunking_method=None)
    return F.linear_cross_entropy(X, W, target, linear_bias=b, options=options)


def _linear_by_hand(X: Tensor, W: Tensor, b: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    loss, dz = _loss_by_hand(F.linear(X, W, b), target)
    return loss, dz.T @ X, dz.sum(0)


def sgd_step(X: Tensor, W: Tensor, b: Tensor, rows: Tensor, labels: Tensor, lr: float) -> Tensor:
    x = X.index_select(0, rows)
    loss, dz = _loss_by_hand(F.linear(x, W, b), labels)
    W.addmm_(dz.T, x, alpha=-lr)
    b.add_(dz.sum(0), alpha=-lr)
    return loss


@torch.inference_mode()
def _epoch(
    X: Tensor,
    W: Tensor,
    b: Tensor,
    target: Tensor,
    lr: float,
    batch_size: int,
    order: Tensor,
    step: Function = sgd_step,
) -> Tensor:
    """Nothing waits for a GPU: the losses stay there until the end."""
    batches = order.split(batch_size)
    pairs = zip(batches, target[order].split(batch_size), strict=True)
    losses = torch.stack([step(X, W, b, rows, labels, lr) for rows, labels in pairs])
    return (losses[:-1].sum() * batch_size + losses[-1] * len(batches[-1])) / len(order)


_LINEAR_LOSSES: dict[str, Function] = {"": linear_cross_entropy}
if hasattr(F, "linear_cross_entropy"):  # since torch 2.13
    _LINEAR_LOSSES["in chunks"] = _chunked_linear_loss

_LOSSES: Table = {
    "cross_entropy": cross_entropy,
    "kl_divergence": kl_divergence,
    "linear_cross_entropy": _LINEAR_LOSSES,
}

FUNCTIONS: Table = {
    **_LOSSES,
    "cross_entropy": {"": cross_entropy, "classes along axis 1": _loss_along_axis_1, "as rows": _loss_of_rows},
    "softmax": _along_rows("softmax") | {"with logsumexp": _softmax_and_log_sum},
    "log_softmax": _along_rows("log_softmax"),
    "logsumexp": lambda x: x.logsumexp(-1),
    "entropy": _entropy,
    "softmax_backward": _softmax_backward,
    "log_softmax_backward": _log_softmax_backward,
    "cross_entropy_grad": {"by hand": _loss_by_hand},
    "kl_divergence_grad": {"by hand": _divergence_by_hand},
    "sample": _sample,
    "one_hot": _one_hot,
    "sgd_update": {"in place": _update, "fused": _fused_update},
    "linear_scores": lambda X, W, b: F.linear(X, W, b),
    "predict": lambda X, W, b: F.linear(X, W, b).argmax(-1),
    "predict_proba": lambda X, W, b: F.linear(X, W, b).softmax(-1),
    "linear_cross_entropy_grad": {"by hand": _linear_by_hand},
    "sgd_epoch": {"by hand": _epoch},
    "linear_log_probs": _log_probs,
    "linear_log_probs_grad": {"autograd": _log_probs_grad},
    "linear_kl_divergence": _linear_divergence,
    "linear_kl_divergence_grad": {"autograd": lambda *heads: divergence_grad(_linear_divergence, *heads)},
}
