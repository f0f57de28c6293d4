"""From a row function's arguments, as the user gave them, to a call along one dim."""

from typing import Any

import torch
from torch import Tensor

from ..api import class_axes
from ._arguments import cast, check_tensor, result_dtype
from ._routes import can_read_shapes, is_ordinary
from ._row_autograd import along, ordinarily
from ._rules import check_rows

Dims = int | tuple[int, ...] | None


def for_each_class(
    name: str, x: Tensor, dim: Dims, axis: Dims, temperature: Any, where: Tensor | None, dtype: torch.dtype | None
) -> Tensor:
    """For an operation whose result is like `x`."""
    is_plain = where is None and dtype is None and axis == -1 and type(dim) is int and type(temperature) is float
    if is_plain and is_ordinary(x):
        return ordinarily(name, x, dim, temperature)  # type: ignore[arg-type]
    if dim is None:
        raise TypeError("dim must not be None, for which torch guesses a dim; name the dim, or pass axis=None for all")
    x, dims = _ready(x, where, dtype), _either(dim, axis)
    if isinstance(dims, int):
        return along(name, x, dims, temperature, where)
    order, result = _along_several(name, x, _class_axes(dims, x.ndim), temperature, where)
    return result.reshape([x.shape[axis] for axis in order]).permute([order.index(axis) for axis in range(x.ndim)])


def for_each_row(
    name: str,
    x: Tensor,
    dim: Dims,
    axis: Dims,
    keepdim: bool,
    temperature: Any,
    where: Tensor | None,
    dtype: torch.dtype | None,
) -> Tensor:
    """For an operation that reduces one or more dims."""
    x, dims = _ready(x, where, dtype), _either(dim, axis)
    if isinstance(dims, int):
        result = along(name, x, dims, temperature, where)
        return result.unsqueeze(dims) if keepdim and x.ndim else result
    axes = _class_axes(dims, x.ndim)
    _, result = _along_several(name, x, axes, temperature, where)
    return result.reshape([1 if i in axes else length for i, length in enumerate(x.shape)]) if keepdim else result


def _along_several(
    name: str, x: Tensor, axes: list[int], temperature: Any, where: Tensor | None
) -> tuple[list[int], Tensor]:
    """An order of the dims that has those `axes` last, and the result with them made one."""
    others = [axis for axis in range(x.ndim) if axis not in axes]

    def flat(tensor: Tensor) -> Tensor:
        return tensor.expand_as(x).permute([*others, *axes]).unsqueeze(-1).flatten(len(others))

    if where is not None:
        check_rows(x, 1.0, where)
    return [*others, *axes], along(name, flat(x), -1, temperature, None if where is None else flat(where))


def _ready(x: Tensor, where: Tensor | None, dtype: torch.dtype | None) -> Tensor:
    check_tensor("x", x)
    if where is not None:
        check_tensor("where", where)
    return cast(x, result_dtype("x", x, dtype))


def _either(dim: Dims, axis: Dims) -> Dims:
    if dim != -1 and axis != -1:
        raise TypeError("give dim or axis, not both")
    return dim if axis == -1 else axis


def _class_axes(dims: Any, ndim: int) -> list[int]:
    if can_read_shapes():
        return list(class_axes(dims, ndim))
    # TorchDynamo cannot trace NumPy's check of axes. Here `permute` refuses a dim that is repeated or out of range.
    named = range(ndim) if dims is None else dims if isinstance(dims, (tuple, list)) else [dims]
    return [int(dim) + ndim if -ndim <= dim < 0 else int(dim) for dim in named]
