"""The public `sample`, its operator, and the derivative of a drawn class's log-probability."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import softmaxkit

from ._arguments import check_float, check_tensor, compute_dtype, is_learned, numbers_as_tensor, widened
from ._arrays import as_array, as_numbers, as_tensor
from ._composed_rows import masked, shifted
from ._library import operator
from ._routes import is_inspected, must_dispatch


def sample(
    logits: Tensor,
    rng: Any = None,
    *,
    temperature: float | Tensor = 1.0,
    where: Tensor | None = None,
    top_k: int | Tensor | None = None,
    top_p: float | Tensor | None = 1.0,
    min_p: float | Tensor | None = 0.0,
    return_log_prob: bool = False,
) -> Any:
    """`softmaxkit.sample`: one int64 class for each row, or with `return_log_prob` that and its log-probability.

    Without `rng`, `torch.manual_seed` decides the draws. It may be a `torch.Generator`, a NumPy generator, a seed, or a
    sequence with one of those for each row. Each option is a number, or has one for each row. The log-probability is
    in the distribution that the cuts left, and is differentiable with respect to the logits and the temperature.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.sample(torch.tensor([[0.0, 1.0, 9.0], [9.0, 1.0, 0.0]]), top_p=0.9)
    tensor([2, 0])
    """
    check_tensor("logits", logits)
    check_float("logits", logits.dtype)
    if where is not None:
        check_tensor("where", where)
    rng = _draw_seed(None) if rng is None else _without_torchs_generators(rng)
    top_k, top_p, min_p = _without_none(top_k, 0), _without_none(top_p, 1.0), _without_none(min_p, 0.0)
    is_watched = must_dispatch() or is_inspected(logits) or logits.is_meta
    draw = _draw_as_operator if is_watched and _is_seeds(rng) else _unwatched(logits) if is_watched else _draw
    classes, log_prob = draw(logits.detach(), where, rng, temperature, top_k, top_p, min_p, bool(return_log_prob))
    if not return_log_prob:
        return classes
    if is_learned(logits) or is_learned(temperature):
        composed = _composed_log_prob(logits, where, classes, temperature, top_k, top_p, min_p)
        log_prob = log_prob + (composed - composed.detach())
    return classes, log_prob


def _without_none(cut: Any, off: float) -> Any:
    """No tensor can hold None, so the value that switches the cut `off` takes its place."""
    if isinstance(cut, (list, tuple)):
        return [_without_none(each, off) for each in cut]
    return off if cut is None else cut


def _without_torchs_generators(rng: Any) -> Any:
    if isinstance(rng, (list, tuple)):
        return [_without_torchs_generators(each) for each in rng]
    return _draw_seed(rng) if isinstance(rng, torch.Generator) else rng


def _draw_seed(generator: torch.Generator | None) -> Tensor:
    if generator is None:
        return torch.randint(2**62, (), device="cpu")
    return torch.randint(2**62, (), generator=generator, device=generator.device).cpu()


def _is_seeds(rng: Any) -> bool:
    if isinstance(rng, list):
        return False not in [_is_seeds(each) for each in rng]
    return isinstance(rng, (int, Tensor, np.integer)) or (isinstance(rng, np.ndarray) and not _holds_objects(rng))


def _holds_objects(array: np.ndarray) -> bool:
    """TorchDynamo passes on only arrays of numbers, and cannot read their dtype."""
    return not torch.compiler.is_dynamo_compiling() and array.dtype == object


def _unwatched(logits: Tensor) -> Any:
    """No graph can hold a NumPy generator, so torch.compile has to break its graph here."""
    if is_inspected(logits):
        raise TypeError("softmaxkit.torch.sample cannot be traced or transformed with a NumPy generator; pass seeds")
    return torch.compiler.disable(_draw)


def _draw(logits: Tensor, where: Tensor | None, *given: Any) -> tuple[Tensor, Tensor]:
    """The classes, and their log-probabilities or nothing. Only the CPU has a kernel, so the logits go there."""
    rng, temperature, top_k, top_p, min_p, return_log_prob = map(_on_the_host, given)
    drawn = softmaxkit.sample(
        as_array(logits.cpu()),
        rng,
        temperature=temperature,
        where=None if where is None else as_array(where.cpu()),
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        return_log_prob=return_log_prob,
    )
    classes, log_prob = map(as_tensor, drawn) if return_log_prob else (as_tensor(drawn), logits.new_empty(0))
    return classes.to(logits.device), log_prob.to(logits.device, compute_dtype(logits))


def _on_the_host(value: Any) -> Any:
    if isinstance(value, Tensor):
        return as_numbers(value)
    return [_on_the_host(each) for each in value] if isinstance(value, (list, tuple)) else value


def _describe(logits: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    rows, return_log_prob = logits.shape[:-1], others[-1]
    log_prob = logits.new_empty(rows if return_log_prob else 0, dtype=compute_dtype(logits))
    return logits.new_empty(rows, dtype=torch.int64), log_prob


_draw_as_operator = operator(
    "sample",
    "Tensor logits, Tensor? where, SymInt rng, float temperature, SymInt top_k, float top_p, float min_p, "
    "bool return_log_prob",
    "(Tensor, Tensor)",
    _describe,
    waits=True,
    always=True,
)(_draw)


def _composed_log_prob(logits: Tensor, where: Tensor | None, classes: Tensor, temperature: Any, *cuts: Any) -> Tensor:
    """For its derivatives, in which the classes that the cuts kept are constant."""
    x, _ = masked(widened(logits), -1, where)
    places, temperature = classes.unsqueeze(-1), _for_each_row(temperature).to(x)
    is_greedy = temperature == 0
    temperature = torch.where(is_greedy, 1.0, temperature)
    least = _least_kept(x.detach().cpu(), temperature.detach().cpu(), *cuts).to(x)
    # The kernel may round its way to one class more.
    x = torch.where(x >= torch.minimum(least, x.detach().gather(-1, places)), x, -math.inf)
    return torch.where(is_greedy, 0.0, shifted(x, -1, temperature).log_p().gather(-1, places)).squeeze(-1)


def _least_kept(x: Tensor, temperature: Tensor, top_k: Any, top_p: Any, min_p: Any) -> Tensor:
    """Each row's least logit that no cut removes."""
    ranked = x.sort(descending=True).values.double()
    odds = ((ranked - ranked[..., :1]) / temperature).exp()
    top_k, top_p, min_p = (_for_each_row(cut).cpu() for cut in (top_k, top_p, min_p))
    kept = ranked >= _least_of(ranked, (top_k <= 0) | (torch.arange(x.shape[-1], device="cpu") < top_k))
    reached = (odds * kept).cumsum(-1)
    kept = kept & ((top_p == 1) | (reached - odds < top_p * reached[..., -1:]))
    return _least_of(ranked, kept & (odds >= min_p))


def _least_of(logits: Tensor, kept: Tensor) -> Tensor:
    return torch.where(kept, logits, math.inf).amin(-1, keepdim=True)


def _for_each_row(option: Any) -> Tensor:
    """It broadcasts to the logits."""
    return numbers_as_tensor(option).unsqueeze(-1)
