from functools import partial

from ._common import Call, OneCall, model, public

SHAPES = ("20000x784x10", "2048x256x1000", "10000x2000x77 sparse")


class Prediction(OneCall):
    params = (("linear_scores", "predict", "predict_proba"), ("1x784x10", *SHAPES[:2]))
    param_names = ("op", "shape")

    def prepare(self, op: str, shape: str) -> Call:
        return partial(public(op), *model(shape, "float32")[:3])

    def setup_cache(self) -> None:
        self.compile()


class LinearLoss(OneCall):
    params = (("linear_cross_entropy", "linear_cross_entropy_grad"), ("100000x16x3", *SHAPES))
    param_names = ("op", "shape")

    def prepare(self, op: str, shape: str) -> Call:
        return partial(public(op), *model(shape, "float32"))

    def setup_cache(self) -> None:
        self.compile()
