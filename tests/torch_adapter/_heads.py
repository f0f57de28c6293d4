"""A language model's head in plain torch, which in float64 is the standard for the fused one."""

import math

import torch
from torch.nn import functional


def scores(X, W, b, temperature=1.0, softcap=None):
    z = functional.linear(X, W, b)
    z = z if z.dtype == torch.float64 else z.float()
    return (z if softcap is None else softcap * torch.tanh(z / softcap)) / temperature


def log_probs(X, W, b, labels, *, return_entropy=False, **options):
    log_p, counted = scores(X, W, b, **options).log_softmax(-1), labels != -100
    picked = log_p.gather(-1, (labels * counted).unsqueeze(-1)).squeeze(-1) * counted
    return (picked, -(log_p.exp() * log_p).sum(-1) * counted) if return_entropy else picked


def kl_divergence(X, W, b, *teacher, temperature=1.0, sample_weight=None, reduction="mean"):
    log_p, log_q = (scores(*head, temperature).log_softmax(-1) for head in ((X, W, b), teacher))
    rows = (log_q.exp() * (log_q - log_p)).sum(-1)
    weights = torch.ones_like(rows) if sample_weight is None else sample_weight
    rows = rows * weights
    return {"mean": rows.sum() / weights.sum(), "sum": rows.sum(), "none": rows}[reduction]


def cross_entropy(X, W, b, target, *, temperature=1.0, softcap=None, **options):
    return functional.cross_entropy(scores(X, W, b, temperature, softcap), target, **options)


def random_head(rng, rows, n_features, n_classes, dtype=torch.float64, device="cpu", spread=1.0):
    """Leaves `X`, `W` and `b`, whose scores have about that `spread`."""
    W = rng.normal(size=(n_classes, n_features)) * spread / math.sqrt(n_features)
    arrays = rng.normal(size=(*rows, n_features)), W, rng.normal(size=n_classes) / 4
    return [torch.tensor(array, dtype=dtype, device=device, requires_grad=True) for array in arrays]


def results_and_gradients(function, *arguments, **options):
    """Under upstream gradients of mixed signs that no dtype holds exactly."""
    results = function(*arguments, **options)
    results = results if isinstance(results, tuple) else (results,)
    upstreams = [
        torch.linspace(1.3 - 3 * i, -0.7, result.numel(), dtype=torch.float64).reshape(result.shape).to(result)
        for i, result in enumerate(results)
    ]
    leaves = [each for each in (*arguments, *options.values()) if getattr(each, "requires_grad", False)]
    return [*results, *torch.autograd.grad(results, leaves, upstreams)]


def in_float64(function, *arguments, **options):
    def wide(value):
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value.detach().double().requires_grad_(value.requires_grad) if is_float else value

    return results_and_gradients(
        function, *map(wide, arguments), **{name: wide(each) for name, each in options.items()}
    )
