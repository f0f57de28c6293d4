"""Judge random draws, which have no one right value, against their exact probabilities."""

import numpy as np

from .._arrays import Array

# By Chernoff's bound, a sound sampler fails one comparison with a chance below exp(−this).
_EVIDENCE = 25
_GROUPS = 8


@np.errstate(all="ignore")
def unlikely(drawn: Array, p: Array) -> str:
    """Why these classes cannot have been drawn from the rows of `p`, or "" if they can."""
    drawn, p = drawn.reshape(-1).astype(np.int64), p.reshape(-1, p.shape[-1]).astype(np.float64)
    classes = p.shape[1]
    if (outside := (drawn < 0) | (drawn >= classes)).any():
        return f"drew {drawn[outside][0]}, which is not one of {classes} classes"
    chance = np.take_along_axis(p, drawn[:, None], 1)
    # The chance of a draw as unlikely as this one, which is about 1 in a flat row however wide.
    if (rare := p.sum(1, where=p <= chance) < np.exp(-_EVIDENCE)).any():
        row = rare.argmax()
        return f"drew class {drawn[row]} in row {row}, where its probability is {chance[row, 0]:.3g}"
    counts, means = np.bincount(drawn, minlength=classes), p.sum(0)
    # Each class alone, then in groups, since the classes of a wide row are each drawn too seldom to show a bias.
    by_likelihood = np.argsort(np.argsort(-means, kind="stable"))
    groupings = {
        "class": np.arange(classes),
        f"classes of positional group (of {_GROUPS})": np.arange(classes) * _GROUPS // classes,
        f"classes of likelihood group (of {_GROUPS})": by_likelihood * _GROUPS // classes,
    }
    for name, group in groupings.items():
        count, mean = np.bincount(group, counts), np.bincount(group, means)
        evidence = np.where(count, count * np.log(count / mean), 0) - count + mean
        if evidence.max(initial=0) > _EVIDENCE:
            i = evidence.argmax()
            return f"drew {name} {i} {count[i]:.0f} times in {len(drawn)}, expected about {mean[i]:.0f}"
    return ""
