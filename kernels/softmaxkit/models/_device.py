"""Where the training kernels run."""

from typing import Any

import numpy as np

from ..ops._devices import gpu


def place(array: Any, device: str) -> Any:
    return array if device == "cpu" or array is None else gpu().to_device(array)


def fetch(array: Any, device: str) -> Any:
    return array if device == "cpu" or array is None else np.asarray(gpu().to_host(array))
