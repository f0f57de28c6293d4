"""Where the training kernels run."""

from typing import Any

import numpy as np

from ...api import to_device, to_host


def place(array: Any, device: str) -> Any:
    return array if device == "cpu" or array is None else to_device(array)


def fetch(array: Any, device: str) -> Any:
    return array if device == "cpu" or array is None else np.asarray(to_host(array))
