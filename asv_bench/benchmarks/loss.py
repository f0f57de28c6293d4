from functools import partial

import softmaxkit

from ._common import DTYPES, Call, OneCall, labels, normal, public, sizes
from .softmax import SHAPES


class CrossEntropy(OneCall):
    params = (("cross_entropy", "cross_entropy_grad"), SHAPES, DTYPES)
    param_names = ("op", "shape", "dtype")

    def prepare(self, op: str, shape: str, dtype: str) -> Call:
        return partial(public(op), normal(sizes(shape), dtype, 3), labels(*sizes(shape)))

    def setup_cache(self) -> None:
        self.compile()


class OneHot(OneCall):
    params = (("65536x10", "1024x1000"),)
    param_names = ("shape",)

    def prepare(self, shape: str) -> Call:
        rows, classes = sizes(shape)
        return partial(softmaxkit.one_hot, labels(rows, classes), classes)

    def setup_cache(self) -> None:
        self.compile()
