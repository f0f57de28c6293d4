"""The vector unit of the processor that Numba compiles for, which need not be the host's."""

import platform

from ._numba import target_features

FEATURES = target_features().split(",")
IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
# No maker but AMD has this extension.
MAKER = "AMD" if "+sse4a" in FEATURES else "other"
# Whether a multiply-add rounds only once.
FUSES = IS_ARM or "+fma" in FEATURES


def _vector_unit() -> tuple[int, int]:
    """A register's bytes, and the number of registers: AVX-512, AVX2, NEON, or any other target."""
    if "+avx512f" in FEATURES:
        return 64, 32
    if "+avx2" in FEATURES:
        return 32, 16
    return 16, 32 if IS_ARM else 16


VECTOR_BYTES, VECTOR_REGISTERS = _vector_unit()
CACHE_LINE = 64
PAGE_BYTES = 4096
