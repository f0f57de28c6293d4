"""Print the versions that matter, then compile and run one kernel. `make gpu-check` starts with this."""

import importlib.metadata
import platform
import time

import numpy as np

import softmaxkit

PREFIXES = ("numpy", "numba", "cuda-", "nvidia-nvvm", "cupy", "torch", "liger", "pytest")


def main():
    packages = sorted(f"{package.name} {package.version}" for package in importlib.metadata.distributions())
    print(f"Python {platform.python_version()}, softmaxkit {softmaxkit.__version__}")
    print(*(line for line in packages if line.lower().startswith(PREFIXES)), sep=", ", flush=True)

    from cuda.bindings import driver
    from numba import cuda

    x, gpu = cuda.to_device(np.log(np.float32([[1, 3]]))), cuda.get_current_device()
    print(
        f"{gpu.name}, compute capability {tuple(gpu.compute_capability)}, driver {driver.cuDriverGetVersion()[1]}",
        flush=True,
    )
    start = time.perf_counter()
    np.testing.assert_allclose(softmaxkit.softmax(x).copy_to_host(), [[0.25, 0.75]], rtol=1e-6)
    print(f"The first kernel compiled and gave the right answer in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
