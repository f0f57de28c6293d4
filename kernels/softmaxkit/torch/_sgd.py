"""torch's SGD optimiser, with one kernel launch for all the parameters that the kernels can take."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.optim.sgd import sgd

from .. import api
from ._routes import is_ordinary, is_plain_on_cpu

_DTYPES = {torch.float32: np.dtype(np.float32), torch.float64: np.dtype(np.float64)}
_BUFFER = "momentum_buffer"
_OPTIONS = "weight_decay", "momentum", "lr", "dampening", "nesterov", "maximize", "foreach", "fused"
_grad = attrgetter("grad")
_nbytes, _is_cpu = attrgetter("nbytes"), attrgetter("is_cpu")


class SGD(torch.optim.SGD):
    """`torch.optim.SGD`, with its arguments, groups and state. Float32 and float64 on the CPU take our kernel.

    >>> import torch, softmaxkit.torch
    >>> w = torch.ones(2, requires_grad=True)
    >>> optimiser = softmaxkit.torch.SGD([w], lr=0.25)
    >>> w.sum().backward()
    >>> optimiser.step()
    >>> w.detach()
    tensor([0.7500, 0.7500])
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        # A gradient scaler leaves unscaling to a fused optimiser, through this attribute.
        only_torch = self.defaults["differentiable"] or hasattr(self, "found_inf") or not is_ordinary(_PROBE)
        for number, group in enumerate(self.param_groups):
            if left := _with_gradients(group["params"]) if only_torch else self._step_with_kernels(number, group):
                with torch.set_grad_enabled(self.defaults["differentiable"]):
                    self._step_with_torch(group, left)
        return loss

    def _step_with_kernels(self, number: int, group: dict[str, Any]) -> list[Tensor]:
        """Returns the parameters that are left."""
        # Not made in `__init__`, which a copy or a pickle does not run.
        divisions, state = self.__dict__.setdefault("_divisions", {}), self.state if group["momentum"] else None
        division = divisions.get(number)
        if not (division and division.refresh(group["params"], state)):
            division = divisions[number] = _Division(group["params"], state)
        numbers = float(group["lr"]), float(group["weight_decay"]), float(group["momentum"])
        step, sign = api.StepOptions(*numbers, bool(group["nesterov"])), -1.0 if group["maximize"] else 1.0
        for table in division.tables:
            api.update_table(table.dtype, table.rows, step, sign, 1.0 - group["dampening"])
            # Autograd then refuses a backward pass that needs the old values.
            increment_version(table.params)
        return division.left

    def _step_with_torch(self, group: dict[str, Any], params: list[Tensor]) -> None:
        grads = [param.grad for param in params]
        buffers = [self.state[param].get(_BUFFER) for param in params] if group["momentum"] else []
        scaling = {name: getattr(self, name, None) for name in ("grad_scale", "found_inf")}
        options = {name: group[name] for name in _OPTIONS}
        # torch's fused update needs all the buffers or none.
        if len({buffer is None for buffer in buffers}) > 1 and scaling["found_inf"] is None:
            options["fused"] = False
        sgd(params, grads, buffers, any(grad.is_sparse for grad in grads), **scaling, **options)
        for param, buffer in zip(params, buffers, strict=False):
            self.state[param][_BUFFER] = buffer


_PROBE = torch.empty(0, dtype=torch.float32, device="cpu")


class _Division:
    """A group's parameters that have gradients: a table for each dtype of the kernels, and those `left` for torch."""

    def __init__(self, params: list[Tensor], state: Any) -> None:
        self._everyone, self._has_state = list(params), state is not None
        self._ids, params = list(map(id, params)), _with_gradients(params)
        self._idle = [param for param in self._everyone if param.grad is None]
        # torch's first step makes a buffer.
        self._is_settled = state is None or all(state[param].get(_BUFFER) is not None for param in params)
        sets = [(param, param.grad, *([] if state is None else [state[param].get(_BUFFER)])) for param in params]
        taken = [tensors for tensors in sets if _suits_kernel(tensors)]
        # Tensors that share memory need torch's steps, which come one after another.
        if _overlap(taken):
            taken = []
        ours = {id(tensors[0]) for tensors in taken}
        self.left = [param for param in params if id(param) not in ours]
        by_dtype = ([tensors[0] for tensors in taken if tensors[0].dtype == dtype] for dtype in _DTYPES)
        self.tables = [_Table(own, state) for own in by_dtype if own]

    def refresh(self, params: list[Tensor], state: Any) -> bool:
        """Take the gradients' new addresses. False if anything else has changed."""
        return (
            self._is_settled
            and self._has_state == (state is not None)
            and list(map(id, params)) == self._ids
            and not _with_gradients(self._idle)
            and len(_with_gradients(self.left)) == len(self.left)
            and all(table.refresh(state) for table in self.tables)
        )


class _Table:
    """What the kernel knows of some parameters of one dtype."""

    def __init__(self, params: list[Tensor], state: Any) -> None:
        self.params, self.dtype = params, _DTYPES[params[0].dtype]
        grads, buffers = list(map(_grad, params)), _buffers(params, state)
        # A flag is quicker to get than strides are.
        self._order = Tensor.is_contiguous if all(param.is_contiguous() for param in params) else Tensor.stride
        # torch holds a gradient to its parameter's dtype and device, unless `.data` is assigned. Another dtype shows
        # in the size.
        self._looks = _nbytes, self._order, *[_is_cpu] * torch.accelerator.is_available()
        self._first_facts = self._facts(grads, buffers)
        # While these are held, an address that is unchanged is not that of another, smaller tensor.
        self._memory = [tensor.untyped_storage() for tensor in (*params, *buffers)]
        ends, nowhere = np.cumsum([param.numel() for param in params]), [0] * len(params)
        self.rows = np.array([ends, _addresses(params), _addresses(grads), _addresses(buffers) or nowhere], np.int64)

    def refresh(self, state: Any) -> bool:
        grads = list(map(_grad, self.params))
        try:
            if self._facts(grads, _buffers(self.params, state)) != self._first_facts:
                return False
            self.rows[2] = addresses = _addresses(grads)
        except (AttributeError, RuntimeError, TypeError):
            # A gradient or a buffer has gone, or a gradient has become sparse.
            return False
        return all(addresses)

    def _facts(self, grads: list[Tensor], buffers: list[Tensor]) -> tuple[Any, ...]:
        """Each look at a tensor takes 50 ns, and those are most of a step on small ones."""
        of_gradients = [list(map(look, grads)) for look in self._looks]
        written = self.params + buffers
        return _addresses(written), list(map(self._order, written)), of_gradients


def _with_gradients(params: list[Tensor]) -> list[Tensor]:
    return [param for param in params if param.grad is not None]


def _addresses(tensors: list[Tensor]) -> list[int]:
    return list(map(Tensor.data_ptr, tensors))


def _buffers(params: list[Tensor], state: Any) -> list[Any]:
    return [] if state is None else [state[param].get(_BUFFER) for param in params]


def _suits_kernel(tensors: Sequence[Any]) -> bool:
    """Whether a parameter, its gradient and its buffer have no gaps, and their elements in one order."""
    param = tensors[0]
    if not (param.dtype in _DTYPES and all(is_plain_on_cpu(each) for each in tensors)):
        return False
    order = sorted(range(param.ndim), key=param.stride, reverse=True)
    return all(
        (each.dtype, each.shape) == (param.dtype, param.shape)
        and each.data_ptr()
        and not each.is_neg()
        and ((each.is_contiguous() and param.is_contiguous()) or each.detach().permute(order).is_contiguous())
        for each in tensors
    )


def _overlap(sets: list[Any]) -> bool:
    """Whether a tensor that is written shares memory with any other."""
    tensors = [(each, i != 1) for tensors in sets for i, each in enumerate(tensors)]
    extents = [(each.data_ptr(), each.data_ptr() + each.nbytes) for each, _ in tensors]
    return any(tensors[i][1] or tensors[j][1] for i, j in api.overlapping_pairs(extents))
