"""What makes a row operation a differentiable function of tensors, on every route."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

import softmaxkit

from .._operations import ROW_OPERATIONS
from ..api import LossOptions, gradient_from_logits
from ._arguments import HALVES, are_plain, as_scalar, is_learned, plain_number, savable, widened
from ._arrays import as_array, as_tensor, ordinary_array
from ._composed_rows import masked, number_for
from ._library import operator
from ._routes import is_final, is_ordinary_gradient, must_compose
from ._rules import check_rows
from ._torch import direct_apply

# A 16-bit gradient is found in float32, this many logits at a time, so that the copies stay in the processor's cache.
_WIDENED_LOGITS = 2**18
# The array functions do not check this very object.
_NO_TEMPERATURE = LossOptions().temperature
_GRADIENT_PARAMETERS = "Tensor x, Tensor upstream, str name, int dim, float temperature, Tensor? where"


class RowFunction(NamedTuple):
    """`on_arrays` and `backward_on_arrays` are array functions, and the two kernels are those as operators."""

    on_arrays: Callable[..., Any]
    kernel: Callable[..., Tensor]
    composed: Callable[..., Tensor]
    derivative: Callable[..., Tensor]
    backward_on_arrays: Callable[..., Any] | None
    backward_kernel: Callable[..., Tensor] | None


_FUNCTIONS: dict[str, RowFunction] = {}


def declare(
    name: str,
    composed: Callable[..., Tensor],
    derivative: Callable[..., Tensor],
    *,
    backward: Callable[..., Any] | None = None,
) -> None:
    """Let `along` run the array function of that name. Neither formula is given 16-bit floats.

    `composed(x, dim, temperature, filled)` keeps the dim. Its arguments are the results of `_composed_rows.masked`.
    `derivative(x, upstream, dim, temperature, where)` must be differentiable itself. Its `upstream` has the dim too.
    If an array function finds the gradient from the result, that is `backward`, and `derivative` is given the result
    in place of `x`.
    """
    operation, function = ROW_OPERATIONS[name], getattr(softmaxkit, name)
    if len(operation.inputs) != 1 or (operation.per_class and operation.per_row):
        raise TypeError(f"{operation} needs one input and one result to be a row function of tensors")
    describe = _one_for_each_row if operation.per_row else _like

    @operator(name, "Tensor x, int dim, float temperature, Tensor? where", "Tensor", describe)
    def kernel(x: Tensor, dim: int, temperature: float, where: Tensor | None) -> Tensor:
        return as_tensor(function(as_array(x), dim, temperature=temperature, where=as_array(where)))

    def composed_from_mask(x: Tensor, dim: int, temperature: Any, where: Tensor | None) -> Tensor:
        if operation.per_row and x.ndim and x.shape[dim] == 0:
            return x.sum(dim) + operation.of_no_classes
        logits, filled = masked(widened(x), dim, where)
        result = composed(logits, dim, number_for(x, temperature), filled).to(x.dtype)
        return result.squeeze(dim) if operation.per_row else result

    backward_kernel = None if backward is None else _as_operator(backward)
    _FUNCTIONS[name] = RowFunction(function, kernel, composed_from_mask, derivative, backward, backward_kernel)


def _as_operator(backward: Callable[..., Any]) -> Callable[..., Tensor]:
    @operator(backward.__name__, "Tensor result, Tensor upstream, int dim, float temperature", "Tensor", _like)
    def kernel(result: Tensor, upstream: Tensor, dim: int, temperature: float) -> Tensor:
        return as_tensor(backward(as_array(result), as_array(upstream), dim, temperature=temperature))

    return kernel


def through_kernel(name: str, result: Tensor, upstream: Tensor, dim: int, temperature: float) -> Tensor:
    """The gradient, by the `backward` that the function of that name was declared with."""
    return _FUNCTIONS[name].backward_kernel(result, upstream, dim, temperature)  # type: ignore[misc]


def _like(x: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x)


@operator("row_gradient", _GRADIENT_PARAMETERS, "Tensor", _like)
def _from_logits(x: Tensor, upstream: Tensor, name: str, dim: int, temperature: float, where: Tensor | None) -> Tensor:
    arrays = as_array(x), as_array(upstream)
    return as_tensor(gradient_from_logits(name, *arrays, dim, temperature=temperature, where=as_array(where)))


def _one_for_each_row(x: Tensor, dim: int, *_: Any) -> Tensor:
    return x.new_empty(x.movedim(dim, -1).shape[:-1])


def along(name: str, x: Tensor, dim: int, temperature: Any, where: Tensor | None) -> Tensor:
    """The row function of that name, by the route that the call needs."""
    is_plain = are_plain(temperature)
    if must_compose(x) or (not is_plain and is_learned(temperature)):
        temperature = as_scalar("temperature", temperature)
        check_rows(x, temperature, where)
        return _FUNCTIONS[name].composed(x, dim, temperature, where)
    if not is_plain:
        temperature = plain_number("temperature", temperature)
    if x.requires_grad and torch.is_grad_enabled():
        call = name, dim, temperature, where
        return AlongRows.apply(x, call) if is_dynamo_compiling() else _apply(x, call)
    return _FUNCTIONS[name].kernel(x, dim, temperature, where)


class AlongRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, call: tuple[str, int, float, Tensor | None]) -> Tensor:
        name, dim, temperature, where = call
        result = _FUNCTIONS[name].kernel(x, dim, temperature, where)
        # A result that was rounded to 16 bits has lost digits that its derivative needs.
        from_result = _FUNCTIONS[name].backward_kernel is not None and x.dtype not in HALVES
        ctx.save_for_backward(result if from_result else x, savable(where))
        ctx.call = name, dim, temperature
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (saved, where), (name, dim, temperature) = ctx.saved_tensors, ctx.call
        if upstream.ndim < saved.ndim:
            upstream = upstream.unsqueeze(dim)
        if saved.dtype in HALVES:
            return _rounded_once(name, saved, upstream, dim, temperature, where), None
        return _FUNCTIONS[name].derivative(saved, upstream, dim, temperature, where), None


def ordinarily(name: str, x: Tensor, dim: int, temperature: float) -> Tensor:
    """`along`, for an ordinary tensor and no mask. It has nothing left to decide."""
    function, temperature = _FUNCTIONS[name], _NO_TEMPERATURE if temperature == 1 else temperature
    if not (x.requires_grad and torch.is_grad_enabled()):
        return as_tensor(function.on_arrays(ordinary_array(x), dim, temperature=temperature))
    if function.backward_on_arrays is None:
        return _apply(x, (name, dim, temperature, None))
    return _apply_from_result(x, (function, dim, temperature))


class FromResult(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, call: tuple[RowFunction, int, float]) -> Tensor:
        function, dim, temperature = ctx.call = call
        result = as_tensor(function.on_arrays(ordinary_array(x), dim, temperature=temperature))
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (result,), (function, dim, temperature) = ctx.saved_tensors, ctx.call
        if not is_ordinary_gradient(upstream):
            return function.derivative(result, upstream, dim, temperature, None), None
        result, upstream = ordinary_array(result), ordinary_array(upstream)
        return as_tensor(function.backward_on_arrays(result, upstream, dim, temperature=temperature)), None


_apply, _apply_from_result = direct_apply(AlongRows), direct_apply(FromResult)


def _rounded_once(name: str, x: Tensor, upstream: Tensor, dim: int, temperature: float, where: Tensor | None) -> Tensor:
    """The gradient of 16-bit logits."""
    function = _FUNCTIONS[name]
    if function.backward_kernel is not None and x.is_cpu and is_final(upstream):
        return _from_logits(x, upstream, name, dim, temperature, where)

    def wide_gradient(x: Tensor, upstream: Tensor, where: Tensor | None) -> Tensor:
        start = along(name, x.float(), dim, temperature, where) if function.backward_kernel is not None else x.float()
        return function.derivative(start, upstream.float(), dim, temperature, where)

    if is_dynamo_compiling() or not (x.is_cpu and x.ndim > 1 and x.numel() > _WIDENED_LOGITS and is_final(upstream)):
        return wide_gradient(x, upstream, where).to(x.dtype)
    cut = max((axis for axis in range(x.ndim) if axis != dim % x.ndim), key=x.size)
    step, gradient = max(1, x.size(cut) * _WIDENED_LOGITS // x.numel()), torch.empty_like(x)
    for start in range(0, x.size(cut), step):
        slab = (*[slice(None)] * cut, slice(start, start + step))
        gradient[slab] = wide_gradient(x[slab], upstream[slab], None if where is None else where.expand_as(x)[slab])
    return gradient
