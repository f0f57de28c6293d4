"""The loss options, one at a time and together."""

import numpy as np

from support.accuracy import widen

OPTION_SETS = [
    "labels",
    "labels+weight",
    "labels+sample_weight",
    "labels+ignored",
    "labels+smoothing",
    "labels+weight+sample_weight+ignored+smoothing",
    "one-hot",
    "soft",
    "unnormalised",
    "soft+weight+sample_weight+smoothing",
]


def target_and_options(names, rng, n_rows, n_classes, dtype):
    """A target and the keyword arguments for one of `OPTION_SETS`."""
    kind, *extras = names.split("+")
    target = rng.integers(n_classes, size=n_rows)
    if kind == "one-hot":
        target = (target[:, None] == np.arange(n_classes)).astype(dtype)
    elif kind != "labels":
        target = rng.dirichlet(np.full(n_classes, 0.5), n_rows)
        if kind == "unnormalised":
            target *= rng.uniform(0, 3, (n_rows, 1))
        target = target.astype(dtype)

    options = {}
    if "weight" in extras:
        options["weight"] = rng.uniform(0.2, 3, n_classes).astype(dtype)
    if "sample_weight" in extras:
        options["sample_weight"] = rng.uniform(0.2, 3, n_rows).astype(dtype)
        options["sample_weight"][2::5] = 0
    if "ignored" in extras:
        target[1::3] = -100
    if "smoothing" in extras:
        options["label_smoothing"] = 0.125
    return target, options


def exactly(function, *args, **options):
    """Call a reference function with its floating-point arrays widened."""
    return function(*(widen(arg) if isinstance(arg, np.ndarray) else arg for arg in args), **options)
