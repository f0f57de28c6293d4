"""The public row functions."""

import torch
from torch import Tensor

from ..api import class_axes, integer
from ._arguments import cast, check_tensor, refuse_gradients, result_dtype
from ._row_autograd import along

Dims = int | tuple[int, ...] | None


def softmax(
    x: Tensor,
    dim: int = -1,
    *,
    axis: int = -1,
    temperature: float = 1.0,
    where: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`softmaxkit.softmax` along `dim`, for which `axis` is another name. As in torch, `x` is first cast to `dtype`.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.softmax(torch.zeros(3), where=torch.tensor([True, True, False]))
    tensor([0.5000, 0.5000, 0.0000])
    """
    return along("softmax", _ready(x, temperature, where, dtype), _one_dim(dim, axis), temperature, where)


def log_softmax(
    x: Tensor,
    dim: int = -1,
    *,
    axis: int = -1,
    temperature: float = 1.0,
    where: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The logarithm of `softmax`.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.log_softmax(torch.tensor([0.0, -30.0]))
    tensor([-9.3576e-14, -3.0000e+01])
    """
    return along("log_softmax", _ready(x, temperature, where, dtype), _one_dim(dim, axis), temperature, where)


def logsumexp(
    x: Tensor,
    dim: Dims = -1,
    keepdim: bool = False,
    *,
    axis: Dims = -1,
    keepdims: bool = False,
    temperature: float = 1.0,
    where: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """log Σ exp(x / temperature) over one or more dims. `axis` and `keepdims` are NumPy's names for two options.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.logsumexp(torch.zeros(2, 2), keepdim=True)
    tensor([[0.6931],
            [0.6931]])
    """
    x = _ready(x, temperature, where, dtype)
    return _reduce("logsumexp", x, _either(dim, axis), keepdim or keepdims, temperature, where)


def entropy(
    x: Tensor,
    dim: Dims = -1,
    keepdim: bool = False,
    *,
    axis: Dims = -1,
    keepdims: bool = False,
    temperature: float = 1.0,
    where: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The entropy of `softmax(x)`, in nats. The options are those of `logsumexp`.

    >>> import torch, softmaxkit.torch
    >>> softmaxkit.torch.entropy(torch.tensor([0.0, 0.0, -torch.inf]))
    tensor(0.6931)
    """
    x = _ready(x, temperature, where, dtype)
    return _reduce("entropy", x, _either(dim, axis), keepdim or keepdims, temperature, where)


def _ready(x: Tensor, temperature: float, where: Tensor | None, dtype: torch.dtype | None) -> Tensor:
    check_tensor("x", x)
    if where is not None:
        check_tensor("where", where)
    if type(temperature) is not float:
        refuse_gradients(("temperature",), (temperature,))
    return cast(x, result_dtype("x", x, dtype))


def _either(dim: Dims, axis: Dims) -> Dims:
    if dim != -1 and axis != -1:
        raise TypeError("give dim or axis, not both")
    return dim if axis == -1 else axis


def _one_dim(dim: int, axis: int) -> int:
    return dim if axis == -1 and type(dim) is int else integer("dim", _either(dim, axis))


def _reduce(name: str, x: Tensor, dims: Dims, keep: bool, temperature: float, where: Tensor | None) -> Tensor:
    if isinstance(dims, int):
        result = along(name, x, dims, temperature, where)
        return result.unsqueeze(dims) if keep and x.ndim else result
    axes = class_axes(dims, x.ndim)

    def flat(tensor: Tensor) -> Tensor:
        others = [axis for axis in range(x.ndim) if axis not in axes]
        return tensor.expand_as(x).permute([*others, *axes]).unsqueeze(-1).flatten(len(others))

    result = along(name, flat(x), -1, temperature, None if where is None else flat(where))
    return result.reshape([1 if axis in axes else length for axis, length in enumerate(x.shape)]) if keep else result
