"""The vector unit of the processor that Numba compiles for, which need not be the host's."""

import platform

from numba.core import codegen, config

# NUMBA_CPU_NAME=generic empties CPU_FEATURES.
FEATURES: str = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES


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
