"""What surrounds the softmax: masks, the backward pass, entropy, distillation, the soft cap and sampling."""

from functools import partial

import numpy as np

from ._common import Call, OneCall, labels, normal, public, sizes

SHAPES = ("65536x10", "96x50021")


class Attention(OneCall):
    params = (("softmax", "log_softmax"), ("causal", "padded"))
    param_names = ("op", "mask")

    def prepare(self, op: str, mask: str) -> Call:
        where = np.tri(384, dtype=bool) if mask == "causal" else np.arange(384) < 300
        return partial(public(op, temperature=8.0, where=where), normal((8, 384, 384), "float32", 3))

    def setup_cache(self) -> None:
        self.compile()


class Entropy(OneCall):
    params = (SHAPES,)
    param_names = ("shape",)

    def prepare(self, shape: str) -> Call:
        return partial(public("entropy"), normal(sizes(shape), "float32", 3))

    def setup_cache(self) -> None:
        self.compile()


class Backward(OneCall):
    params = (("softmax", "log_softmax"), SHAPES)
    param_names = ("op", "shape")

    def prepare(self, op: str, shape: str) -> Call:
        backward, x = public(f"{op}_backward"), normal(sizes(shape), "float32", 3)
        return partial(backward, public(op)(x, out=x), normal(x.shape, "float32", seed=1))

    def setup_cache(self) -> None:
        self.compile()


class Divergence(OneCall):
    params = (("kl_divergence", "kl_divergence_grad"), SHAPES)
    param_names = ("op", "shape")

    def prepare(self, op: str, shape: str) -> Call:
        return partial(public(op, temperature=2.0), *(normal(sizes(shape), "float32", 3, seed) for seed in (0, 1)))

    def setup_cache(self) -> None:
        self.compile()


class CappedLoss(OneCall):
    params = (("cross_entropy", "cross_entropy_grad"), SHAPES)
    param_names = ("op", "shape")

    def prepare(self, op: str, shape: str) -> Call:
        return partial(public(op, softcap=30.0, z_loss=1e-4), normal(sizes(shape), "float32", 3), labels(*sizes(shape)))

    def setup_cache(self) -> None:
        self.compile()


class Sample(OneCall):
    params = (("plain", "top_k", "top_p", "min_p"), ("1x128000", "65536x10"))
    param_names = ("cut", "shape")

    def prepare(self, cut: str, shape: str) -> Call:
        options = {name: value for name, value in {"top_k": 50, "top_p": 0.9, "min_p": 0.05}.items() if name == cut}
        return partial(public("sample", **options), normal(sizes(shape), "float32", 3), np.random.default_rng(0))

    def setup_cache(self) -> None:
        self.compile()


class Bfloat16(OneCall):
    params = (("softmax", "log_softmax", "logsumexp"),)
    param_names = ("op",)

    def prepare(self, op: str) -> Call:
        try:
            import ml_dtypes

            call = partial(public(op), normal((24_576, 256), "float32", 3).astype(ml_dtypes.bfloat16))
            call()
        except (ImportError, TypeError) as error:  # which older commits raise for this dtype
            raise NotImplementedError("asv skips a benchmark that raises this") from error
        return call

    def setup_cache(self) -> None:
        self.compile()
