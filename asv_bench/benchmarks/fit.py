from functools import partial

import numpy as np

from ._common import Call, OneCall, model, public


class Fit(OneCall):
    """A default fit, on labels drawn from a softmax model of the features."""

    params = (("SoftmaxRegression", "SoftmaxSGD"), ("300x4x3", "10000x200x10", "5000x2000x30 sparse"))
    param_names = ("estimator", "shape")

    def prepare(self, estimator: str, shape: str) -> Call:
        make = public(estimator)
        X, W, _, _ = model(shape, "float32")
        scores = X @ W.T
        y = (3 * scores / scores.std() + np.random.default_rng(0).gumbel(size=scores.shape)).argmax(-1)
        seeded = {"random_state": 0} if estimator == "SoftmaxSGD" else {}
        return partial(make(**seeded).fit, X, y)

    def setup_cache(self) -> None:
        self.compile()
