"""How autograd and torch.compile get the gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arguments import cast, savable
from .._criterion import CRITERION_SCHEMA, Criterion, criterion_of
from .._gradients import Gradients, chosen, with_gaps
from .._library import operator
from .._routes import is_final, must_dispatch
from .._torch import direct_apply
from . import _composed
from ._call import CALL_SCHEMA, OPERANDS_SCHEMA, Call, Operands
from ._methods import finished, method_for, start

_N_OPERANDS, _N_SETTINGS = len(Operands._fields), len(Call._fields) - 1
# The criterion's target and two weights, and the operands.
_N_SAVED = _N_OPERANDS + 3


def evaluate(call: Call, operands: Operands) -> Tensor:
    recording = torch.is_grad_enabled()
    wanted = [recording and tensor is not None and tensor.requires_grad for tensor in operands]
    if not must_dispatch():
        if True not in wanted:
            return start(call, operands, wanted)[0]
        # Autograd takes time over each argument, even if it is None.
        is_one_head = operands.teacher_X is None and operands.learned_temperature is None
        return _apply_directly((call, wanted, operands), *(operands[:3] if is_one_head else operands))
    if True not in wanted:
        return _as_operator(None, wanted, call, operands)[0]
    # TorchDynamo refuses one tensor in two places, as when the teacher shares the student's W.
    return _Dispatched.apply((call, wanted), *[None if each is None else each.view_as(each) for each in operands])


def _unpacked(fields: Sequence[Any]) -> tuple[Call, Operands]:
    operands, fields = Operands(*fields[:_N_OPERANDS]), fields[_N_OPERANDS:]
    return Call(criterion_of(*fields[_N_SETTINGS:]), *fields[:_N_SETTINGS]), operands


def _describe(upstream: Tensor | None, wanted: Sequence[bool], *fields: Any) -> list[Tensor]:
    call, operands = _unpacked(fields)
    trained = chosen(wanted, operands)
    if upstream is not None:
        return [tensor.new_empty(tensor.shape) for tensor in trained]
    rows = () if call.is_reduced() else operands.X.shape[:1]
    shapes = [(2, *rows) if call.entropy else rows, *(tensor.shape for tensor in trained)]
    return [operands.W.new_empty(shape, dtype=call.dtype()) for shape in shapes]


_PARAMETERS = f"Tensor? upstream, bool[] wanted, {OPERANDS_SCHEMA}, {CALL_SCHEMA}, {CRITERION_SCHEMA}"


@operator("head", _PARAMETERS, "Tensor[]", _describe, waits=True)
def _operator(upstream: Tensor | None, wanted: Sequence[bool], *fields: Any) -> list[Tensor]:
    """With `upstream`, the wanted gradients. Without, the result and then those gradients, unrounded."""
    call, operands = _unpacked(fields)
    if True not in wanted:
        return [start(call, operands, wanted)[0]]
    result, gradients = method_for(call, operands, wanted).gradients(upstream)
    results = [result, *gradients] if upstream is None else finished(gradients, operands)
    return [each for each in results if each is not None]


def _as_operator(upstream: Tensor | None, wanted: Sequence[bool], call: Call, operands: Operands) -> list[Tensor]:
    return _operator(upstream, wanted, *operands, *call[1:], *call.criterion.flat())


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: tuple[Call, list[bool], Operands], *tensors: Any) -> Tensor:
        call, wanted, operands = request
        _save(ctx, call, wanted, tensors)
        result, ctx.finish = start(call, operands, wanted)
        # Rounding here spares autograd a node, which a small call notices.
        return cast(result, call.result_dtype)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # Unpacking finds a tensor that has been changed in place.
        saved, finish, ctx.finish = ctx.saved_tensors, ctx.finish, None
        if finish is None or not is_final(upstream):
            return None, *_from_the_start(ctx, saved, upstream)
        return None, *finish(upstream)


_apply_directly = direct_apply(_Direct)


class _Dispatched(torch.autograd.Function):
    """Nothing but tensors of known shapes passes between two operators, so no slab is kept."""

    @staticmethod
    def forward(ctx: Any, request: tuple[Call, list[bool]], *tensors: Any) -> Tensor:
        call, wanted = request
        early = wanted if call.is_reduced() else [False] * _N_OPERANDS
        result, *gradients = _as_operator(None, early, call, Operands(*tensors))
        _save(ctx, call, wanted, tensors, *gradients)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        if len(saved) == _N_SAVED or not is_final(upstream):
            return None, *_from_the_start(ctx, saved, upstream)
        return None, *with_gaps(ctx.request[0], [gradient * upstream for gradient in saved[_N_SAVED:]])


def _save(ctx: Any, call: Call, wanted: list[bool], operands: Sequence[Any], *gradients: Tensor) -> None:
    target, weight, sample_weight, options, l2 = call.criterion
    ctx.request = wanted, options, l2, call[1:]
    tensors = [None if each is None else savable(each) for each in (target, weight, sample_weight, *operands)]
    ctx.save_for_backward(*tensors, *gradients)


def _from_the_start(ctx: Any, saved: Sequence[Any], upstream: Tensor) -> Gradients:
    operands, (target, weight, sample_weight) = Operands(*saved[3:_N_SAVED]), saved[:3]
    wanted, options, l2, settings = ctx.request
    call = Call(Criterion(target, weight, sample_weight, options, l2), *settings)
    if is_final(upstream):
        return with_gaps(wanted, _as_operator(cast(upstream, call.dtype()), wanted, call, operands))
    return _composed.gradients(call, operands, wanted, upstream)
