"""The sizes at which operations are timed, and the least effort at which each is included."""

from typing import NamedTuple

from .._results._records import Effort

QUICK, USUAL, FULL = Effort.QUICK, Effort.USUAL, Effort.FULL


class Size(NamedTuple):
    effort: Effort
    shape: tuple[int, ...]
    variant: str = ""
    batch: int | None = None
    half: bool = False  # also timed in bfloat16
    compiled: bool = False  # torch.compile takes part, at the price of some seconds of compiling
    rival: str = ""  # the peer beside which pytest times it. asv tracks such a size too


Sweep = tuple[Size, ...]

ROWS: Sweep = (
    # Small enough that the call's own overhead counts.
    Size(FULL, (1, 10)),
    Size(QUICK, (32, 10)),
    Size(FULL, (1, 1_000)),
    Size(FULL, (256, 37)),
    # Within the cache, from the narrowest rows to the longest.
    Size(USUAL, (200_000, 2)),
    Size(FULL, (100_000, 3)),
    Size(FULL, (30_000, 7)),
    Size(QUICK, (65_536, 10), compiled=True),
    Size(FULL, (20_000, 17)),
    Size(FULL, (8_192, 47)),
    Size(USUAL, (8_192, 100)),
    Size(FULL, (2_000, 257)),
    Size(QUICK, (1_024, 1_000), half=True),
    Size(FULL, (128, 4_099)),
    Size(USUAL, (16, 50_257), half=True, compiled=True),
    Size(USUAL, (1, 250_000)),
    # Larger than the cache.
    Size(FULL, (1_500_000, 10)),
    Size(USUAL, (16_384, 1_000), compiled=True),
    Size(FULL, (64, 250_000)),
)

# A result of 64 MB, whose pages fault as it is written.
LARGE_RESULT: Sweep = (Size(FULL, (512, 32_000), rival="torch"),)

OUT: Sweep = (Size(FULL, (1_500_000, 10), "out"), Size(USUAL, (16_384, 1_000), "out"))

# Where ONNX Runtime, with its input and output bound, is at its best.
WIDE_OUT: Sweep = (
    Size(USUAL, (2_000, 64), "out"),
    Size(FULL, (1_024, 512), "out"),
    Size(QUICK, (128, 1_024), "out"),
    Size(FULL, (1, 4_099), "out"),
    Size(USUAL, (4, 32_000), "out"),
    Size(FULL, (1, 250_000), "out"),
    Size(FULL, (64, 250_000), "out"),
)

ATTENTION: Sweep = (Size(USUAL, (3_072, 384), "causal", compiled=True), Size(FULL, (3_072, 384), "padded"))

WITH_LOGSUMEXP: Sweep = (Size(FULL, (1_024, 1_000), "with-logsumexp"),)

ON_TENSORS: Sweep = (
    Size(USUAL, (24_576, 256), "tensors", half=True),
    Size(FULL, (1_024, 1_000), "autograd"),
    Size(USUAL, (24_576, 256), "autograd", half=True, compiled=True),
)

# From where autograd's own overhead is most of the time, to where the kernel's is.
THROUGH_AUTOGRAD: Sweep = (
    Size(USUAL, (32, 10), "autograd", rival="torch"),
    Size(FULL, (256, 100), "autograd", rival="torch"),
    Size(USUAL, (160, 1_000), "autograd", rival="torch"),
    Size(FULL, (2_048, 1_000), "autograd", rival="torch"),
)

LOSS_ON_TENSORS: Sweep = (
    *THROUGH_AUTOGRAD,
    Size(FULL, (65_536, 10), "autograd"),
    Size(USUAL, (256, 50_257), "autograd", half=True, compiled=True),
    Size(FULL, (65_536, 19), "images", rival="torch"),
    Size(USUAL, (8_192, 150), "images", rival="torch"),
    Size(USUAL, (256, 8_000), "shifted", rival="torch"),
)

CAPPED: Sweep = (Size(USUAL, (96, 50_021), "capped", compiled=True),)

# For the operations that mostly meet a language model's vocabulary.
VOCABULARY: Sweep = (
    Size(FULL, (65_536, 10)),
    Size(QUICK, (256, 1_000)),
    Size(USUAL, (96, 50_021), half=True, compiled=True),
)

DISTILLATION: Sweep = (Size(FULL, (96, 50_021), "temperature"),)

BACKWARD: Sweep = (
    Size(FULL, (65_536, 10)),
    Size(QUICK, (1_024, 1_000)),
    Size(USUAL, (24_576, 256), half=True, compiled=True),
    Size(FULL, (24_576, 256), "out"),
)

DRAWS: Sweep = (
    Size(FULL, (65_536, 10)),
    Size(USUAL, (1, 128_000)),
    Size(USUAL, (1, 128_000), "top-k", compiled=True),
    Size(QUICK, (1, 128_000), "top-p", half=True),
    Size(FULL, (1, 128_000), "min-p"),
    Size(FULL, (32, 32_000), "top-p"),
    Size(USUAL, (1, 150_000), "chain", rival="NumPy"),
    Size(FULL, (1, 150_000), "log-prob", rival="NumPy"),
    Size(FULL, (32, 32_000), "per-row", rival="torch"),
)

HARD_LOGITS: Sweep = (
    Size(FULL, (16_384, 10), "masked"),
    Size(FULL, (16_384, 10), "spread"),
    Size(USUAL, (256, 1_000), "masked"),
    Size(USUAL, (256, 1_000), "spread"),
)

SOFT_TARGETS: Sweep = (Size(FULL, (65_536, 10), "soft"), Size(FULL, (1_024, 1_000), "soft"))

ONE_HOT: Sweep = (Size(QUICK, (65_536, 10)), Size(USUAL, (1_024, 1_000)))

UPDATE: Sweep = (
    Size(QUICK, (10, 784)),
    Size(USUAL, (1_000, 1_024)),
    Size(USUAL, (16_384, 1_024)),
    Size(USUAL, (10, 10), "momentum", rival="Numba loop"),
    Size(FULL, (10, 784), "momentum", rival="Numba loop"),
    Size(USUAL, (100, 1_000), "momentum", rival="Numba loop"),
    Size(FULL, (1_000, 1_024), "momentum", rival="Numba loop"),
    Size(FULL, (20_000, 1_024), "momentum", rival="Numba loop"),
    Size(USUAL, (200, 256), "optimizer", rival="torch"),
    Size(FULL, (4, 2_000_000), "optimizer", rival="torch"),
)

SCORES: Sweep = (Size(QUICK, (10_000, 128, 10)), Size(FULL, (1_024, 256, 1_000)))

# A head's training step: the loss, and the gradients of the features and the weights.
HEAD: Sweep = (
    Size(USUAL, (1_024, 784, 10), "autograd", compiled=True),
    Size(FULL, (4_000, 128, 1_000), "autograd", half=True, rival="torch"),
    Size(FULL, (16, 64, 150_000), "autograd", half=True, rival="torch"),
    Size(FULL, (256, 256, 32_000), "autograd", half=True, rival="torch"),
    Size(FULL, (512, 768, 50_257), "autograd"),
    Size(FULL, (512, 256, 8_000), "ignored", half=True, rival="torch"),
)

SMALL_HEAD: Sweep = (Size(QUICK, (256, 64, 1_000)),)
LOG_PROBS_ALONE: Sweep = (*SMALL_HEAD, Size(FULL, (256, 256, 16_000), "entropy"))
LOG_PROBS: Sweep = (*SMALL_HEAD, Size(FULL, (256, 256, 16_000), "entropy", half=True, rival="torch"))
# The teacher is frozen.
HEAD_DISTILLATION: Sweep = (*SMALL_HEAD, Size(FULL, (256, 256, 16_000), "autograd", half=True, rival="torch"))

ONE_ROW: Sweep = (Size(QUICK, (1, 784, 10)), Size(FULL, (1, 64, 3)))

GRADIENT: Sweep = (
    Size(FULL, (256, 64, 10)),
    Size(USUAL, (100_000, 16, 3)),
    Size(FULL, (50_000, 16, 32)),
    Size(FULL, (50_000, 54, 7)),
    Size(QUICK, (10_000, 128, 10)),
    Size(FULL, (20_000, 300, 2)),
    Size(USUAL, (10_000, 300, 26), compiled=True),
    Size(FULL, (10_000, 300, 26), "tiny"),
    Size(USUAL, (60_000, 784, 10), compiled=True),
    Size(FULL, (2_000, 4_096, 5)),
    Size(USUAL, (2_000, 4_096, 32)),
    # Wide enough that the matrix products are nearly all the work.
    Size(USUAL, (8_192, 256, 100)),
    Size(FULL, (2_048, 512, 1_000)),
    Size(FULL, (1_024, 128, 1_000), "capped"),
    Size(FULL, (256, 128, 50_000)),
    # The size of banking77 as TF-IDF.
    Size(USUAL, (10_003, 2_320, 77), "sparse"),
)

EPOCH: Sweep = (
    Size(USUAL, (10_000, 16, 3), batch=1),
    Size(FULL, (50_000, 16, 3), batch=32),
    Size(FULL, (50_000, 16, 32), batch=1_024),
    Size(FULL, (20_000, 54, 7), batch=8),
    Size(QUICK, (10_000, 128, 10), batch=32),
    Size(FULL, (10_000, 300, 26), batch=128),
    Size(FULL, (4_000, 784, 10), batch=1),
    Size(USUAL, (60_000, 784, 10), batch=32),
    Size(USUAL, (60_000, 784, 10), batch=256),
    Size(FULL, (1_000, 4_096, 32), batch=4),
    Size(USUAL, (4_096, 4_096, 5), batch=1_024),
    Size(FULL, (10_003, 2_320, 77), "sparse", batch=32),
)
