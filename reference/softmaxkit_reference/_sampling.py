"""Drawing a class from each row, after cutting off the unlikely ones."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, floats
from ._options import check, check_non_negative, check_share
from ._softmax import masked, softmax


def sample(
    logits: ArrayLike,
    rng: Any = None,
    *,
    temperature: Any = 1.0,
    where: ArrayLike | None = None,
    top_k: Any = None,
    top_p: Any = 1.0,
    min_p: Any = 0.0,
    return_log_prob: bool = False,
) -> Any:
    """The first class at which the running sum of the probabilities exceeds a random share of their total.

    Each row takes one `random()` of its generator, in C order. At temperature 0 it takes none.
    """
    p = sampling_distribution(logits, temperature=temperature, where=where, top_k=top_k, top_p=top_p, min_p=min_p)
    rows = p.shape[:-1]
    is_random, share = np.broadcast_to(np.asarray(temperature) > 0, rows), np.zeros(rows)
    if np.ndim(rng) == 0:
        share[is_random] = np.random.default_rng(rng).random(is_random.sum())
    else:
        check("rng", rng, "one generator or seed for each row", lambda each: np.size(each) == share.size)
        share[is_random] = [np.random.default_rng(each).random() for each in np.reshape(rng, rows)[is_random]]
    running = p.cumsum(-1)
    drawn = (running <= share[..., None] * running[..., -1:]).sum(-1, dtype=np.int64)
    if not return_log_prob:
        return drawn
    is_drawn = np.arange(p.shape[-1]) == np.expand_dims(drawn, -1)
    # −log(1 + others / own) keeps the digits of a class that is nearly certain.
    log_p = -np.log1p(p.sum(-1, where=~is_drawn) / p.sum(-1, where=is_drawn))
    return drawn, log_p.astype(np.promote_types(floats(logits)[0].dtype, np.float32))[()]


@np.errstate(all="ignore")
def sampling_distribution(
    logits: ArrayLike,
    *,
    temperature: Any = 1.0,
    where: ArrayLike | None = None,
    top_k: Any = None,
    top_p: Any = 1.0,
    min_p: Any = 0.0,
) -> Array:
    """The probabilities with which `sample` draws each class, in at least float64.

    Each option is a number, or an array with one for each row.
    """
    z, _ = floats(logits)
    z = masked(z.astype(np.promote_types(z.dtype, np.float64)), where)
    _check_rows(z)
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    if not any(map(np.ndim, options.values())):
        return _after_cuts(z, **options)
    for name, value in options.items():
        check(name, value, "a number, or one for each row", lambda each: np.shape(each) in ((), z.shape[:-1]))
    p = np.empty_like(z)
    for row in np.ndindex(z.shape[:-1]):
        own: Any = {name: np.array(each, object)[row] if np.ndim(each) else each for name, each in options.items()}
        p[row] = _after_cuts(z[row], **own)
    return p


def _after_cuts(z: Array, temperature: float, top_k: Any, top_p: Any, min_p: Any) -> Array:
    """Each cut masks the classes below some score, so those tied at it all stay. The next softmax renormalises."""
    check_non_negative("temperature", temperature)
    top_k, top_p, min_p = 0 if top_k is None else top_k, 1 if top_p is None else top_p, 0 if min_p is None else min_p
    check("top_k", top_k, "None or an integer of at least -1", lambda k: operator.index(k) >= -1)
    check("top_p", top_p, "a number in (0, 1]", lambda share: 0 < share <= 1)
    check_share("min_p", min_p)
    if z.size == 0:
        return z
    if temperature == 0:
        return (np.arange(z.shape[-1]) == z.argmax(-1, keepdims=True)).astype(z.dtype)

    if 0 < top_k < z.shape[-1]:
        z = masked(z, z >= _descending(z)[..., top_k - 1, None])
    if top_p < 1:
        ranked = _descending(z)
        running = softmax(ranked, temperature=temperature).cumsum(-1)
        last_kept = (running >= top_p * running[..., -1:]).argmax(-1, keepdims=True)
        z = masked(z, z >= np.take_along_axis(ranked, last_kept, -1))
    if min_p > 0:
        share_of_likeliest = np.exp((z / 2 - z.max(-1, keepdims=True) / 2) / temperature * 2)
        z = masked(z, share_of_likeliest >= min_p)
    return softmax(z, temperature=temperature)


def _descending(z: Array) -> Array:
    return np.sort(z)[..., ::-1]


def _check_rows(z: Array) -> None:
    if z.ndim == 0:
        raise ValueError("logits must have an axis of classes")
    top = z.max(-1, initial=-np.inf)
    for bad, fault in (
        (np.isnan(top), "holds NaN"),
        (top == np.inf, "holds +inf"),
        (top == -np.inf, "has no class left"),
    ):
        if bad.any():
            row = "".join(f"[{index}]" for index in np.argwhere(bad)[0])
            raise ValueError(f"logits{row} {fault}, so nothing can be drawn from it")
