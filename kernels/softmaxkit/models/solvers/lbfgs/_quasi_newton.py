"""The vector arithmetic of L-BFGS. BLAS would wake a second thread pool between two gradients."""

from typing import Any

from numba import types

from ....cpu.runtime._compile import FASTMATH, jit, kernel
from ....cpu.runtime._threads import TEAM, run_parts
from ....cpu.simd._tracing import share
from ...data._column_passes import Array, reads


def _plain_dot(a: Array, b: Array) -> float:
    total = 0.0
    # Short runs in the arrays' own precision fill the vectors, and float64 adds them up.
    for start in range(0, len(a), 2048):
        x, y, run = a[start : start + 2048], b[start : start + 2048], a.dtype.type(0)
        for i in range(len(x)):
            run += x[i] * y[i]
        total += run
    return total


_dot = jit(_plain_dot, fastmath={*FASTMATH, "reassoc"})


@jit
def _add_multiple(target: Array, factor: float, source: Array) -> None:
    narrow = target.dtype.type(factor)
    for i in range(len(target)):
        target[i] += narrow * source[i]


@kernel(lambda real: types.float64(reads(real), reads(real)))
def dot(a: Array, b: Array) -> float:
    return _dot(a, b)


@kernel(lambda real: types.void(reads(real, 2), reads(real), reads(real), real[:, ::1], real[::1]))
def to_raw(theta: Array, scale: Array, shift: Array, W: Array, b: Array) -> None:
    """The weights and intercepts of the raw columns x, from those of the columns x · scale − shift."""
    for k in range(len(W)):
        for j in range(len(scale)):
            W[k, j] = theta[k, j] * scale[j]
        b[k] = theta[k, -1] - _dot(shift, theta[k])


@kernel(
    lambda real: types.float64(reads(real, 2), *[reads(real)] * 3, reads(real, 2), reads(types.float64), real[:, ::1]),
    fastmath={*FASTMATH, "reassoc"},
)
def from_raw(dW: Array, db: Array, scale: Array, shift: Array, theta: Array, l2: Array, gradient: Array) -> float:
    """The gradient in θ, from the loss's in the raw weights and each column's penalty. Return the whole penalty."""
    total = 0.0
    for k in range(len(dW)):
        gradient[k, -1] = slope = db[k]
        for j in range(len(scale)):
            gradient[k, j] = dW[k, j] * scale[j] - slope * shift[j] + l2[j] * theta[k, j]
            total += l2[j] * theta[k, j] * theta[k, j]
    return total / 2


def _loop_signature(real: Any) -> Any:
    return types.void(reads(real, 3), reads(types.float64), types.int64, types.float64[::1], real[::1])


@kernel(_loop_signature)
def newest_to_oldest(pairs: Array, curvatures: Array, count: int, alphas: Array, q: Array) -> None:
    """The first loop of the two-loop recursion. pairs[n % len(pairs)] holds step n and its change of gradient."""
    for n in range(count - 1, max(count - len(pairs), 0) - 1, -1):
        slot = n % len(pairs)
        alphas[slot] = _dot(pairs[slot, 0], q) / curvatures[slot]
        _add_multiple(q, -alphas[slot], pairs[slot, 1])


@kernel(_loop_signature)
def oldest_to_newest(pairs: Array, curvatures: Array, count: int, alphas: Array, r: Array) -> None:
    for n in range(max(count - len(pairs), 0), count):
        slot = n % len(pairs)
        _add_multiple(r, alphas[slot] - _dot(pairs[slot, 1], r) / curvatures[slot], pairs[slot, 0])


@kernel(lambda real: types.void(TEAM, reads(real, 3), reads(types.int64), reads(real, 2), real[:, ::1]))
def multiply_blocks(team: Any, matrices: Array, group: Array, vectors: Array, out: Array) -> None:
    """out[k] = matrices[group[k]] @ vectors[k]."""
    run_parts(team, _multiply_blocks_part, (matrices, group, vectors, out))


@jit
def _multiply_blocks_part(matrices: Array, group: Array, vectors: Array, out: Array, part: int, parts: int) -> None:
    start, stop = share(matrices.shape[1], 16, part, parts)
    # Sixteen rows of a shared matrix stay in the cache while every class uses them.
    for first in range(start, stop, 16):
        for k in range(len(group)):
            for j in range(first, min(first + 16, stop)):
                out[k, j] = _dot(matrices[group[k], j], vectors[k])


@kernel(lambda real: types.void(*[reads(real, 2)] * 3, real[:, ::1]))
def solve_diagonal(means: Array, inverses: Array, vectors: Array, out: Array) -> None:
    """Divide by the curvature of each class's centred columns. The last column is the intercept's."""
    for k in range(len(vectors)):
        intercept = vectors[k, -1]
        for j in range(vectors.shape[1]):
            out[k, j] = (vectors[k, j] - intercept * means[k, j]) * inverses[k, j]
        out[k, -1] -= _dot(out[k], means[k])
