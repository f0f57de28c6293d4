from functools import partial

from ._common import DTYPES, Call, OneCall, normal, public, sizes

SHAPES = ("32x10", "65536x10", "1024x1000", "64x250000")


class Softmax(OneCall):
    params = (("softmax", "log_softmax", "logsumexp"), SHAPES, DTYPES)
    param_names = ("op", "shape", "dtype")

    def prepare(self, op: str, shape: str, dtype: str) -> Call:
        return partial(public(op), normal(sizes(shape), dtype, 3))

    def setup_cache(self) -> None:
        self.compile()
