"""One softmax of float32 rows, in six steps. docs/ladder.md tells what each gains and what it breaks."""

from collections.abc import Callable

import numpy as np
from numba import njit, prange

import softmaxkit


def step1_numpy(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def loop(exp: Callable) -> Callable:
    def softmax(x: np.ndarray) -> np.ndarray:
        p = np.empty(x.shape, np.float32)
        for i in prange(x.shape[0]):  # an ordinary range, unless parallel=True
            top = np.float32(-np.inf)
            for k in range(x.shape[1]):
                top = max(top, x[i, k])
            total = np.float32(0)
            for k in range(x.shape[1]):
                p[i, k] = exp(x[i, k] - top)
                total += p[i, k]
            for k in range(x.shape[1]):
                p[i, k] /= total
        return p

    return softmax


step2_loop = njit(loop(np.exp))

step3_parallel = njit(parallel=True)(loop(np.exp))

step4_fastmath = njit(fastmath=True, parallel=True)(loop(np.exp))

LN2 = np.float32(np.log(2))
TAYLOR = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))


@njit(fastmath=True)
def polynomial_exp(z: np.float32) -> np.float32:
    """exp(z) = 2ⁿ exp(r) for z ≤ 0, where z = n ln 2 + r and r is small."""
    z = max(z, np.float32(-88))  # there n = −127, for which the bits below spell 0
    n = np.rint(z / LN2)
    r = z - n * LN2
    series = np.float32(0)
    for coefficient in TAYLOR:
        series = series * r + coefficient
    # A float32 keeps its power of two, plus 127, above its 23 bits of fraction.
    return series * np.int32((np.int32(n) + 127) << 23).view(np.float32)


step5_polynomial = njit(fastmath=True, parallel=True)(loop(polynomial_exp))

step6_softmaxkit = softmaxkit.softmax
