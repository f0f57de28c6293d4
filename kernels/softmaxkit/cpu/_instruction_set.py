"""The vector unit of the processor that Numba compiles for, which need not be the host's."""

import platform

from ._numba import target_features

FEATURES = target_features()


def _vector_unit() -> tuple[int, int]:
    """A register's bytes, and the number of registers: AVX-512, AVX2, NEON, or any other target."""
    enabled = FEATURES.split(",")
    if "+avx512f" in enabled:
        return 64, 32
    if "+avx2" in enabled:
        return 32, 16
    return 16, 32 if platform.machine().lower() in ("aarch64", "arm64") else 16


VECTOR_BYTES, VECTOR_REGISTERS = _vector_unit()
CACHE_LINE = 64
