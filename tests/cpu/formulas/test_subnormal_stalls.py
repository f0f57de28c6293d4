"""Intel's processors stall on subnormal numbers. Every x86 sets a flag when it reads one, so this needs no timing."""

import ctypes
import platform
import sys

import numpy as np
import pytest

import softmaxkit
from support.threads import one_thread

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="reads the layout of Linux's fenv_t"
)

MXCSR_WORD, SUBNORMAL_OPERAND = 7, 2

CALLS = {
    "softmax": lambda x, labels: softmaxkit.softmax(x),
    "log_softmax": lambda x, labels: softmaxkit.log_softmax(x),
    "logsumexp": lambda x, labels: softmaxkit.logsumexp(x, -1),
    "entropy": lambda x, labels: softmaxkit.entropy(x),
    "cross_entropy": softmaxkit.cross_entropy,
    "cross_entropy_grad": softmaxkit.cross_entropy_grad,
    "kl_divergence_grad": lambda x, labels: softmaxkit.kl_divergence_grad(np.zeros_like(x), x),
    "sample": lambda x, labels: softmaxkit.sample(x, top_p=0.9, rng=0),
}


def reads_a_subnormal(call):
    libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(environment)
    environment[MXCSR_WORD] &= ~SUBNORMAL_OPERAND
    libm.fesetenv(environment)
    # Each thread has its own flags.
    with one_thread():
        call()
    libm.fegetenv(environment)
    return bool(environment[MXCSR_WORD] & SUBNORMAL_OPERAND)


def test_the_flag_tells_subnormal_operands_from_normal_ones():
    normal, subnormal = np.float32([1e-30]), np.float32([1e-40])
    assert reads_a_subnormal(lambda: subnormal + normal)
    assert not reads_a_subnormal(lambda: normal + normal)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_classes", [10, 1000])
@pytest.mark.parametrize("others", ["masked", "far below"])
def test_rows_that_one_class_dominates(rng, name, dtype, n_classes, others):
    """The other classes' exponentials are then the smallest that a kernel forms, and so is their sum's error."""
    x, labels = rng.normal(0, 3, (200, n_classes)).astype(dtype), rng.integers(n_classes, size=200)
    x[np.arange(n_classes) != labels[:, None]] -= np.inf if others == "masked" else 1000
    CALLS[name](x, labels)
    assert not reads_a_subnormal(lambda: CALLS[name](x, labels))
