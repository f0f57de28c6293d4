"""Which of three routes a call takes.

An ordinary call runs a kernel directly. Under torch.compile or a dispatch mode it runs the kernel as an operator, which
they can see. Where torch has to look inside the call, or there is no kernel, it is composed of torch's own operations.
"""

import functools
import sys
from typing import Any

import torch
from torch import Tensor, is_grad_enabled, strided
from torch.compiler import is_dynamo_compiling
from torch.jit import is_tracing
from torch.overrides import has_torch_function_unary

from ..cuda import _support
from ._torch import (
    constant_when_compiled,
    has_dispatch_mode,
    is_batch_of_gradients,
    is_stand_in,
    is_transforming,
    is_watched,
)

# torch 2.7 has no such tag, and its compiler cannot ask what is known of a traced number.
IS_RECENT = hasattr(torch.Tag, "cudagraph_unsafe")
PLAIN_CLASSES = (Tensor, torch.nn.Parameter)
_WIDE_FLOATS = (torch.float32, torch.float64)


def is_ordinary(tensor: Any) -> bool:
    """Dense float32 or float64 on the CPU, with nothing to compile, trace or transform the call: one quick look."""
    return (
        not is_dynamo_compiling()
        and is_plain_on_cpu(tensor)
        and tensor.dtype in _WIDE_FLOATS
        and not (is_watched() or has_torch_function_unary(tensor) or is_tracing())
    )


def is_plain_on_cpu(tensor: Any) -> bool:
    return type(tensor) in PLAIN_CLASSES and tensor.is_cpu and tensor.layout is strided and not tensor.is_nested


def is_ordinary_gradient(upstream: Tensor) -> bool:
    """As `is_ordinary`, and nothing will differentiate or batch it."""
    return is_ordinary(upstream) and not (is_grad_enabled() or is_batch_of_gradients(upstream))


def must_compose(tensor: Tensor) -> bool:
    return is_inspected(tensor) or not (tensor.is_cpu or has_kernels(tensor))


def is_inspected(tensor: Tensor) -> bool:
    """True under torch.func and forward mode, and while a graph is traced or exported."""
    if is_transforming():
        return True
    if is_dynamo_compiling():
        return torch.compiler.is_exporting()
    return is_tracing() or _is_making_fx(tensor) or (type(tensor) is not Tensor and is_stand_in(tensor))


def _is_making_fx(tensor: Tensor) -> bool:
    """Whether `make_fx` or `torch.export` is recording. Their module takes a second to import, so we never do."""
    if not (has_dispatch_mode() or has_torch_function_unary(tensor)):
        return False
    recorder = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return recorder is not None and recorder.get_proxy_mode() is not None


def has_kernels(tensor: Tensor) -> bool:
    """For its device and dtype."""
    if tensor.is_cpu:
        return True
    return tensor.is_cuda and gpu_has_kernels(
        tensor.device, tensor.dtype if tensor.is_floating_point() else torch.float32
    )


@constant_when_compiled
def gpu_has_kernels(device: torch.device, dtype: torch.dtype) -> bool:
    return _ask_of_gpu(device, dtype)


@functools.cache
def _ask_of_gpu(device: torch.device, dtype: torch.dtype) -> bool:
    # ROCm's devices have the type "cuda" too, and capabilities that look like NVIDIA's.
    return torch.version.hip is None and _support.has_kernels(
        str(dtype).removeprefix("torch."), torch.cuda.get_device_capability(device)
    )


def must_compose_backward(upstream: Tensor) -> bool:
    """As `must_compose`, in a backward pass."""
    return not is_dynamo_compiling() and (must_compose(upstream) or is_batch_of_gradients(upstream))


def is_final(upstream: Tensor) -> bool:
    """Whether a kernel can take this gradient, since nothing will differentiate or batch it."""
    return not (torch.is_grad_enabled() or must_compose_backward(upstream))


def must_dispatch() -> bool:
    return is_dynamo_compiling() or has_dispatch_mode()


def can_read_shapes() -> bool:
    """TorchScript's tracer turns a shape into tensors, and TorchDynamo would have to trace the code that reads it."""
    return not (is_dynamo_compiling() or is_tracing())


def can_read_values(tensor: Tensor) -> bool:
    return not (is_dynamo_compiling() or is_inspected(tensor) or tensor.is_meta)
