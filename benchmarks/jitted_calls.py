"""Time softmax inside a user's @njit loop, beside the loop they would write. Run: python benchmarks/jitted_calls.py"""

import timeit

import numba
import numpy as np

import softmaxkit


@numba.njit(fastmath=True)
def by_hand(x: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(x)):
        top, total = x[i].max(), np.float32(0)
        for k in range(x.shape[1]):
            out[i, k] = np.exp(x[i, k] - top)
            total += out[i, k]
        for k in range(x.shape[1]):
            out[i, k] /= total


@numba.njit
def row_by_row(x: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(x)):
        softmaxkit.softmax(x[i], out=out[i])


@numba.njit
def whole_batch(x: np.ndarray, out: np.ndarray) -> None:
    softmaxkit.softmax(x, out=out)


def nanoseconds_per_row(function: numba.core.registry.CPUDispatcher, x: np.ndarray) -> float:
    out = np.empty_like(x)
    function(x, out)
    np.testing.assert_allclose(out, softmaxkit.softmax(x), rtol=1e-4)
    return min(timeit.repeat(lambda: function(x, out), number=20, repeat=15)) / 20 / len(x) * 1e9


if __name__ == "__main__":
    print("| classes | loop over `np.exp`, ns a row | a call for each row | one call for all rows |")
    print("| --- | --- | --- | --- |")
    for width in (3, 10, 100, 1000):
        x = np.random.default_rng(0).normal(0, 3, (50_000 // width, width)).astype(np.float32)
        times = (nanoseconds_per_row(function, x) for function in (by_hand, row_by_row, whole_batch))
        print(f"| {width:,} | " + " | ".join(f"{time:,.1f}" for time in times) + " |")
