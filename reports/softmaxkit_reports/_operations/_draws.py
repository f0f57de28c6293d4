"""Judge random draws, which have no one right value, against their exact probabilities."""

from collections.abc import Iterator

import numpy as np

from .._arrays import Array

# By Chernoff's bound, a sound sampler fails one comparison with a chance below exp(−this).
_EVIDENCE = 25
# How many rows apart a random number may be used again: by the next row, or by the next vector, block or thread.
_LAGS = 2 ** np.arange(14)


@np.errstate(all="ignore")
def unlikely(drawn: Array, p: Array, repeats: Array | None = None) -> str:
    """Why these classes cannot have been drawn from the rows of `p`, or "" if they can.

    Each row of `p` stands for as many draws in turn as `repeats` says, and by default for one.
    """
    drawn, p = drawn.reshape(-1).astype(np.int64), p.reshape(-1, p.shape[-1]).astype(np.float64)
    repeats = np.ones(len(p), np.int64) if repeats is None else repeats
    classes, starts = p.shape[1], repeats.cumsum() - repeats
    if not drawn.size:
        return ""
    if (outside := (drawn < 0) | (drawn >= classes)).any():
        return f"drew {drawn[outside][0]}, which is not one of {classes} classes"
    chance = p[np.arange(len(p)).repeat(repeats), drawn]
    least = np.minimum.reduceat(chance, starts)
    # The chance of a draw as unlikely as this one, which is about 1 in a flat row however wide.
    if (rare := repeats * p.sum(1, where=p <= least[:, None]) < np.exp(-_EVIDENCE)).any():
        i = rare.argmax()
        row = starts[i] + chance[starts[i] : starts[i] + repeats[i]].argmin()
        return f"drew class {drawn[row]} in row {row}, where its probability is {chance[row]:.3g}"
    for i in np.flatnonzero(repeats > _EVIDENCE):
        run = drawn[starts[i] : starts[i] + repeats[i]]
        if problem := _reused_numbers(run, p[i]) or _bias(run, p[i]):
            return problem if len(p) == 1 else f"{problem}, from the logits of row {starts[i]}"
    return _bias(drawn, repeats @ p / len(drawn))


def _bias(drawn: Array, p: Array) -> str:
    """The set of classes whose count chance explains least, if it does not explain it."""
    counts, n = np.bincount(drawn, minlength=len(p)), len(drawn)
    found = []
    for name, count, share in _sets_of_classes(counts, p):
        evidence = _evidence(count, n, share)
        i = evidence.argmax()
        phrase = name.format(i, i + 1).replace("the 1 likeliest classes", "the likeliest class")
        text = f"drew {phrase} {count[i]} times in {n}, expected about {n * share[i]:.0f}"
        # A class that is never drawn says more about the cause than any bias does.
        is_cut = count[i] == 0 and evidence[i] > _EVIDENCE
        found.append((is_cut, evidence[i], f"{'a class is left out' if is_cut else 'the draws are biased'}: {text}"))
    _, evidence, problem = max(found)
    return problem if evidence > _EVIDENCE else ""


def _sets_of_classes(counts: Array, p: Array) -> Iterator[tuple[str, Array, Array]]:
    """Each class alone, then many at once, since the classes of a wide row are each drawn too seldom to show a bias."""
    yield "class {0}", counts, p
    order = np.argsort(-p, kind="stable")
    yield "the {1} likeliest classes", counts[order].cumsum(), p[order].cumsum()
    yield "classes 0 to {0}", counts.cumsum(), p.cumsum()


def _reused_numbers(drawn: Array, p: Array) -> str:
    """Equal rows that share a random number draw the same class. Each row is in one pair, so pairs are independent."""
    # Judged by the classes' own frequencies, or a bias would pass for this.
    frequencies = np.bincount(drawn) / len(drawn)
    for lag in (*_LAGS[len(drawn) >= 2 * _LAGS], len(drawn) // 2):
        pairs = drawn[: len(drawn) // (2 * lag) * 2 * lag].reshape(-1, 2, lag)
        same, n = np.count_nonzero(pairs[:, 0] == pairs[:, 1]), pairs.size // 2
        if _evidence(np.asarray(same), n, frequencies @ frequencies) > _EVIDENCE:
            return f"the draws depend on each other: {same} of {n} pairs of rows {lag} apart drew the same class"
    if (drawn == drawn[0]).all() and len(drawn) * np.log(p.max()) < -_EVIDENCE:
        return f"all {len(drawn)} rows drew class {drawn[0]}, whose probability is {p[drawn[0]]:.3g}"
    return ""


def _evidence(count: Array, n: int, share: Array) -> Array:
    """The exponent in Chernoff's bound on `count` successes in `n` independent trials whose mean chance is `share`."""
    seen, share = count / n, np.clip(share, 1e-300, 1 - 1e-12)
    hits, misses = seen * np.log(seen / share), (1 - seen) * np.log((1 - seen) / (1 - share))
    return n * (np.where(count > 0, hits, 0) + np.where(count < n, misses, 0))
