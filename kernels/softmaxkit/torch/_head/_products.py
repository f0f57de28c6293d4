"""A head's three matrix products on the CPU, and the choice of the dtype that they are made in."""

import math
import os
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor

import softmaxkit

from .._arguments import cast
from .._arrays import as_array, as_tensor

# The limits on oneDNN, torch's library of products, under which it only emulates bfloat16.
_LIMITS_WITHOUT_BFLOAT16 = {"SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI"}
MULTIPLIES_BFLOAT16 = (
    get_host_cpu_features().get("avx512bf16", False)
    and torch.backends.mkldnn.is_available()
    and os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() not in _LIMITS_WITHOUT_BFLOAT16
)

# A thread's share of a block or a strip, in elements: 2 MB of float32, which stays in the caches between two passes.
_CACHED_ELEMENTS = 2**19
# From this size the C library never reuses memory. NumPy asks Linux for huge pages then, and torch does not.
_HUGE_BYTES = 2**25
# A dW of up to so many elements is still in the last cache when it is widened.
_WIDENED_WHOLE = 2**22
_CACHE_LINE = 64
CPU = torch.device("cpu")
_ZERO = torch.zeros((), dtype=torch.bfloat16, device=CPU)


def product_dtype(X: Tensor, W: Tensor, is_double: bool) -> torch.dtype:
    """bfloat16 if the caller has asked for it and the device multiplies it quickly."""
    if is_double:
        return torch.float64
    device = "cpu" if W.is_cpu and MULTIPLIES_BFLOAT16 else "cuda" if W.is_cuda else None
    if device is None:
        return torch.float32
    if torch.is_autocast_enabled(device):
        is_asked = torch.get_autocast_dtype(device) == torch.bfloat16
    else:
        is_asked = X.dtype == W.dtype == torch.bfloat16
    return torch.bfloat16 if is_asked and (device == "cuda" or torch.backends.mkldnn.enabled) else torch.float32


def gains_by_bfloat16(W: Tensor, n_rows: int, least_work: int) -> bool:
    """The float32 kernel would also convert W and dW, which takes as long as the products of 32 rows."""
    return W.numel() * (n_rows + 32) >= least_work


def allocate(shape: Sequence[int], dtype: torch.dtype, *, zeroed: bool = False) -> Tensor:
    """torch's own large tensors lie on small pages, whose first use costs more than a product with a few rows."""
    n_bytes = math.prod(shape) * dtype.itemsize
    if n_bytes < _HUGE_BYTES:
        return (torch.zeros if zeroed else torch.empty)(shape, dtype=dtype, device=CPU)
    memory = (np.zeros if zeroed else np.empty)(n_bytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return torch.from_numpy(memory[start : start + n_bytes]).view(dtype).view(shape)


def converted(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    is_huge = tensor.numel() * dtype.itemsize >= _HUGE_BYTES and tensor.is_cpu
    return allocate(tensor.shape, dtype).copy_(tensor) if is_huge else tensor.to(dtype)


def rows_in_cache(width: int) -> int:
    return max(_CACHED_ELEMENTS * torch.get_num_threads() // max(width, 1), 1)


def blocks(W: Tensor, n_rows: int = 0) -> Iterator[slice]:
    """The scores of a block's classes in `n_rows` rows stay in cache too."""
    # The products' register tiles divide 64 classes evenly.
    step = -(-rows_in_cache(max(W.shape[1], n_rows)) // 64) * 64
    return (slice(start, start + step) for start in range(0, len(W), step))


def bias_as(dtype: torch.dtype, b: Tensor | None) -> Tensor | None:
    """A finite bias, such as padding at `finfo.min`, must not be rounded to −inf, which would mask its class."""
    if b is None or b.dtype == dtype:
        return b
    rounded = b.to(dtype)
    return torch.where(b.isinf(), rounded, rounded.clamp_min(torch.finfo(dtype).min))


class BFloat16Products:
    """torch's products. Each sums in float32 and rounds once. `G` is the gradient with respect to the scores."""

    dtype = torch.bfloat16

    def __init__(self, W: Tensor, b: Tensor | None) -> None:
        self.W, self.b = converted(W, self.dtype), bias_as(self.dtype, b)

    def scores(self, X: Tensor, out: Tensor | None = None) -> Tensor:
        out = _if_huge(X.shape[0], self.W.shape[0]) if out is None else out
        return torch.mm(X, self.W.t(), out=out) if self.b is None else torch.addmm(self.b, X, self.W.t(), out=out)

    def input_gradient(self, G: Tensor, factor: float = 1.0) -> Tensor:
        return _multiply(G, self.W, factor, _if_huge(G.shape[0], self.W.shape[1]))

    def weight_gradient(self, G: Tensor, X: Tensor, dtype: torch.dtype, factor: float = 1.0) -> Tensor:
        if dtype == self.dtype or self.W.numel() <= _WIDENED_WHOLE:
            return converted(_multiply(G.t(), X, factor, _if_huge(*self.W.shape)), dtype)
        dW = allocate(self.W.shape, dtype)
        for block, part in self._weight_gradient_blocks(G, X, factor):
            dW[block] = part
        return dW

    def bias_gradient(self, G: Tensor, factor: float) -> Tensor:
        return _multiply(G.new_ones((1, len(G))), G, factor, None)[0]

    def add_weight_gradient(self, G: Tensor, X: Tensor, total: Tensor) -> None:
        wide = None
        for block, part in self._weight_gradient_blocks(G, X, 1.0):
            # A sum of mixed dtypes would allocate its own copy each time.
            wide = part.to(total.dtype) if wide is None else wide[: len(part)].copy_(part)
            total[block].add_(wide)

    def _weight_gradient_blocks(self, G: Tensor, X: Tensor, factor: float) -> Iterator[tuple[slice, Tensor]]:
        part = None
        for block in blocks(self.W):
            columns = G[:, block].T
            part = _multiply(columns, X, factor, None if part is None else part[: len(columns)])
            yield block, part


def _if_huge(n_rows: int, n_columns: int) -> Tensor | None:
    """Memory for a bfloat16 product, unless torch's own will do."""
    return None if 2 * n_rows * n_columns < _HUGE_BYTES else allocate((n_rows, n_columns), torch.bfloat16)


def _multiply(A: Tensor, B: Tensor, factor: float, out: Tensor | None) -> Tensor:
    """The factor comes before the rounding."""
    return torch.mm(A, B, out=out) if factor == 1 else torch.addmm(_ZERO, A, B, beta=0, alpha=factor, out=out)


class WideProducts:
    """Products in float32 or float64, a block at a time, so that a narrower W is never converted whole.

    Our own product is twice as fast as torch's on AMD's processors, but has no quick way to read a transposed W.
    """

    def __init__(self, W: Tensor, b: Tensor | None, dtype: torch.dtype) -> None:
        self.W, self.b, self.dtype = W, None if b is None else cast(b, dtype), dtype

    def scores(self, X: Tensor, out: Tensor) -> Tensor:
        for block in blocks(self.W, len(X)):
            b = None if self.b is None else self.b[block]
            out[:, block] = _our_product(X, cast(self.W[block], self.dtype), b)
        return out

    def input_gradient(self, G: Tensor) -> Tensor:
        dX = allocate((len(G), self.W.shape[1]), self.dtype, zeroed=True)
        for block in blocks(self.W):
            dX.addmm_(G[:, block], cast(self.W[block], self.dtype))
        return dX

    def add_weight_gradient(self, G: Tensor, X: Tensor, total: Tensor) -> None:
        features = X.T.contiguous()
        for block in blocks(self.W):
            total[block].add_(_our_product(G[:, block].T, features))


def _our_product(X: Tensor, W: Tensor, b: Tensor | None = None) -> Tensor:
    return as_tensor(softmaxkit.linear_scores(as_array(X), as_array(W), as_array(b)))
