"""A stand-in for the CUDA driver, whose device is the host and whose kernels run in the PTX interpreter."""

import ctypes
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver

from softmaxkit.cuda.runtime._queue import Grid

from .interpreter import Program, run_words

OK = driver.CUresult.CUDA_SUCCESS
# Everything runs at once here, so these have nothing to do.
IDLE_CALLS = ("cuDevice", "cuFunc", "cuEvent", "cuStream", "cuMemFree")
ATTRIBUTES = {"MAJOR": 9, "MINOR": 0, "COUNT": 2, "OPTIN": 227 * 1024}


def _posing(array, stream):
    interface = array.__array_interface__ | {"stream": stream or None}
    return SimpleNamespace(array=array, gpu_data=array, __cuda_array_interface__=interface)


class HostDriver:
    """Constants come from the real bindings. `log` lists launches and waits, each with its streams."""

    def __init__(self):
        self.memory, self.log, self.contexts, self.recorded_on = [], [], [], None

    def __getattr__(self, name):
        return (lambda *arguments: (OK, 0)) if name.startswith(IDLE_CALLS) else getattr(driver, name)

    def allocate(self, shape, dtype, stream=0):
        """As `numba.cuda.device_array`."""
        array = np.empty(shape, dtype)
        self.memory.append((array.ctypes.data, array.reshape(-1).view(np.uint8)))
        return _posing(array, stream)

    def adopt(self, interface, owner):
        """As `numba.cuda.from_cuda_array_interface`."""
        array = np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}))
        return SimpleNamespace(bind=lambda stream: _posing(array, stream))

    def cuEventRecord(self, event, stream):
        self.recorded_on = stream
        return (OK,)

    def cuStreamWaitEvent(self, stream, event, flags):
        self.log.append(("wait", stream, self.recorded_on))
        return (OK,)

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, ATTRIBUTES[attribute.name.rpartition("_")[2]]

    def cuPointerGetAttribute(self, attribute, address):
        return OK, 0

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    def cuMemHostAlloc(self, size, flags):
        return OK, self.allocate(size, np.uint8).array.ctypes.data

    def cuMemHostGetDevicePointer(self, address, flags):
        return OK, address

    def cuMemsetD8Async(self, address, value, size, stream):
        return OK, ctypes.memset(address, value, size)

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        return OK, ctypes.memmove(target, source, size)

    cuMemcpyDtoHAsync = cuMemcpyHtoDAsync

    def cuModuleLoadData(self, image):
        return OK, image.rstrip(b"\0").decode()

    def cuModuleGetFunction(self, module, name):
        assert f".entry {name.decode()}(" in module
        return OK, Program(module)

    def cuLaunchKernel(self, program, blocks, _y, _z, threads, _ty, _tz, shared_bytes, stream, parameters, extra):
        assert self.contexts, "no context is current"
        pointer_tag, buffer, size_tag, size, end = (ctypes.c_int64 * 5).from_address(extra)
        assert pointer_tag == driver.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT
        assert size_tag == driver.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT
        assert end == driver.CU_LAUNCH_PARAM_END_AS_INT
        words = np.frombuffer(ctypes.string_at(buffer, ctypes.c_size_t.from_address(size).value), np.uint64)
        run_words(program, Grid(blocks, threads, shared_bytes), words, self.memory)
        self.log.append(("launch", stream))
        return (OK,)
