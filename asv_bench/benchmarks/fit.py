from functools import partial
from typing import Any

import numpy as np

from ._common import Call, OneCall, model, public


def labelled(shape: str) -> tuple[Any, np.ndarray]:
    """Features, and labels drawn from a softmax model of them."""
    X, W, _, _ = model(shape, "float32")
    scores = X @ W.T
    return X, (3 * scores / scores.std() + np.random.default_rng(0).gumbel(size=scores.shape)).argmax(-1)


class Fit(OneCall):
    """A default fit."""

    params = (("SoftmaxRegression", "SoftmaxSGD"), ("300x4x3", "10000x200x10", "5000x2000x30 sparse"))
    param_names = ("estimator", "shape")

    def prepare(self, estimator: str, shape: str) -> Call:
        make = public(estimator)
        seeded = {"random_state": 0} if estimator == "SoftmaxSGD" else {}
        return partial(make(**seeded).fit, *labelled(shape))

    def setup_cache(self) -> None:
        self.compile()


class ExactFit(OneCall):
    """Two classes with either penalty, and the L1 solver on more."""

    params = ((0, 1), ("5000x20x2", "10000x200x2", "5000x2000x2 sparse", "5000x2000x5 sparse"))
    param_names = ("l1_ratio", "shape")

    def prepare(self, l1_ratio: int, shape: str) -> Call:
        return partial(public("SoftmaxRegression", l1_ratio=l1_ratio)().fit, *labelled(shape))

    def setup_cache(self) -> None:
        self.compile()
