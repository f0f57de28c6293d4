"""The vector unit of the processor that Numba compiles for, which need not be the host's."""

import platform

from numba.core import codegen, config

# NUMBA_CPU_NAME=generic empties CPU_FEATURES.
FEATURES: str = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES


def _vector_unit() -> tuple[str, int, int]:
    enabled = FEATURES.split(",")
    if "+avx512f" in enabled:
        return "AVX-512", 64, 32
    if "+avx2" in enabled:
        return "AVX2", 32, 16
    if platform.machine().lower() in ("aarch64", "arm64"):
        return "NEON", 16, 32
    return "generic", 16, 16


NAME, VECTOR_BYTES, VECTOR_REGISTERS = _vector_unit()
CACHE_LINE = 64
