from functools import partial

import numpy as np

import softmaxkit

from ._common import Call, OneCall, model, normal, sizes


class SgdUpdate(OneCall):
    params = (("10x784", "16384x1024"), (0.0, 0.9))
    param_names = ("shape", "momentum")

    def prepare(self, shape: str, momentum: float) -> Call:
        param, grad = (normal(sizes(shape), "float32", seed=seed) for seed in (0, 1))
        velocity = np.zeros_like(param) if momentum else None
        return partial(softmaxkit.sgd_update, param, grad, lr=1e-3, momentum=momentum, velocity=velocity)

    def setup_cache(self) -> None:
        self.compile()


class SgdEpoch(OneCall):
    params = (("20000x784x10", "10000x2000x77 sparse"), (1, 32, 1024))
    param_names = ("shape", "batch")

    def prepare(self, shape: str, batch: int) -> Call:
        X, W, b, y = model(shape, "float32")
        order = np.random.default_rng(0).permutation(len(y))
        return partial(softmaxkit.sgd_epoch, X, W, b, y, lr=1e-4, batch_size=batch, order=order)

    def setup_cache(self) -> None:
        self.compile()
