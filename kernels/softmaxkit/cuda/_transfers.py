"""The queue for a call, and copies between the host and the device."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .._dtypes import name_of
from .formulas._copy import contiguous
from .runtime._arrays import DeviceArray
from .runtime._queue import Queue
from .runtime._toolkit import SIMULATED, cuda
from .runtime._user_arrays import admit, is_tensor

if SIMULATED:
    from .simulator._host_queue import SimulatorQueue

    def queue_for(arrays: dict[str, Any]) -> AbstractContextManager[Queue]:
        for name, array in arrays.items():
            if is_tensor(array):
                raise TypeError(f"{name} is on a real GPU, but NUMBA_ENABLE_CUDASIM is set")
        return nullcontext(SimulatorQueue())

    def start_driver() -> None:
        """The simulator needs none."""

else:
    from .runtime._driver import start_driver
    from .runtime._libraries import queue_for


def open_queue(**arguments: Any) -> AbstractContextManager[Queue]:
    """The queue of the first argument. Those that are None or on the host have no say."""
    return queue_for({name: array.owner for name, array in arguments.items() if type(array) is DeviceArray})


def placed(queue: Queue, array: Any) -> DeviceArray:
    """An argument that may be on the host, in C order on the device."""
    if type(array) is DeviceArray:
        return contiguous(queue, array)
    if name_of(array.dtype) == "bfloat16":
        array = (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return queue.upload(np.require(array, array.dtype.name if array.dtype.itemsize <= 8 else "float64", "C"))


def on_host(queue: Queue, array: Any) -> Any:
    """An argument as NumPy's, unless it is None. From the device, bfloat16 comes as float32."""
    if type(array) is not DeviceArray:
        return array
    host = queue.download(contiguous(queue, array, "float32" if array.dtype == "bfloat16" else None))
    return host.view(bool) if array.dtype == "bool" else host


def to_device(array: Any) -> Any:
    """A copy on the GPU, as a Numba array."""
    start_driver()
    array = np.asarray(array)
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
    if array.ndim and array.size:
        # Numba copies through the buffer protocol, which has no bfloat16.
        is_bfloat16 = array.dtype.name == "bfloat16"
        return cuda.to_device(array.view(np.uint16)).view(array.dtype) if is_bfloat16 else cuda.to_device(array)
    # Numba gives a scalar one axis, and the simulator cannot copy an empty array.
    result = cuda.device_array(array.shape, array.dtype)
    if array.size:
        result.copy_to_device(array)
    return result


def to_host(value: Any) -> Any:
    """A NumPy copy of any array on a GPU. torch's bfloat16, which NumPy does not know, becomes float32."""
    array, _ = admit("array", value)
    with open_queue(array=array) as queue:
        host = on_host(queue, array)
    return host.astype(value.dtype) if array.dtype == "bfloat16" and not is_tensor(value) else host
