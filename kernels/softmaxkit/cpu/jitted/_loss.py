"""Cross-entropy, the KL divergence and their gradients."""

import functools
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from ..._rules._forms import check_target_shapes
from ..._rules._options import DEFAULT, LOSS_RULES, LossOptions, check_nothing_ignored, limits_of, loss_options
from ..._rules._shared import refuse
from .._tuning import single_max_classes
from ..formulas import _reduction, _targets, _weights
from ..formulas._reduction import UNCOUNTED, LossShape, LossTask, LossVariant, loss_body
from ..formulas._targets import INVALID, Targets, without_text
from ..layouts._shares import Launch, Runs, on_one_row
from ..runtime._linking import linked
from ..runtime._pointers import call
from ..runtime._threads import alone
from . import _arrays as arrays
from ._arrays import addresses, as_array, check_short, deliver, destination, keep, pointer_to, ready, rows_of
from ._registration import Public, by_types, closure, implement
from ._rows import by_shape

_Z_LOSS = LossOptions._fields.index("z_loss")


def _specialise(teacher: bool, gradient: bool, kinds: dict[str, Any], constants: dict[str, Any]) -> tuple[Any, Any]:
    dtype, reduction = arrays.dtype_of("logits", kinds["logits"]), arrays.constant(constants, "reduction")
    real, ndim, limit = dtype.type, kinds["logits"].ndim, float(np.finfo(dtype).max)
    arrays.check_output("out", kinds["out"], dtype, ndim)
    target_ndim = getattr(kinds["target"], "ndim", int(isinstance(kinds["target"], types.Sequence | types.BaseTuple)))
    against = "teacher" if teacher else "distributions" if target_ndim == ndim else "labels"
    labelled, spread = against == "labels", against == "distributions"
    mean, per_row, has_out = reduction == "mean", reduction == "none" and ndim > 1, kinds["out"] != types.none
    weighted, free_classes = not kinds["weight"] == kinds["sample_weight"] == types.none, mean and labelled
    is_rounded = getattr(kinds["target"], "dtype", None) != kinds["logits"].dtype

    checked, on = _checker(dtype, kinds, constants)
    variant = LossVariant.of(against, gradient, on)
    has_short = arrays.is_one_row(dtype, kinds["logits"], kinds["out"]) and isinstance(kinds["target"], types.Integer)
    has_short &= labelled and not (weighted or "label_smoothing" in on)
    unreached = ("tiles", "singles") if has_short else ("tiles",) * (ndim == 1)
    in_registers, most = on_one_row(loss_body(variant, dtype.name, "singles")), single_max_classes(dtype)
    plain, smoothed = (
        by_shape(functools.partial(linked, _reduction, "loss_routine", each, dtype.name), dtype, unreached)
        for each in (LossVariant.of(against, gradient, on - {"label_smoothing"}), variant)
    )
    survey, reduced_loss = linked(_targets, "survey", dtype), linked(_reduction, "reduced_loss", dtype)
    balance: Any = weighted and linked(_weights, "balance", dtype)

    @closure
    def targets_of(values: Any, by_class: Any, by_row: Any, options: Any) -> Any:
        labels = pointer_to(values if labelled else None, np.int64)
        shares, logits = pointer_to(values if spread else None, real), pointer_to(values if teacher else None, np.uint8)
        return Targets(labels, shares, logits, pointer_to(by_class, real), pointer_to(by_row, real), options)

    def loss(a: Any) -> Any:
        target, weight, sample_weight = as_array(a.target), as_array(a.weight), as_array(a.sample_weight)
        check_target_shapes(a.logits.shape, target, weight, sample_weight, teacher)
        options, logits = checked(a), ready(a.logits, real)
        if spread:
            check_nothing_ignored(options)
            if is_rounded and not _are_moderate(target, False, limit):
                refuse("rounding would hide a bad entry")
        values = _labels(target) if labelled else ready(target, real)
        n_rows, n_classes = rows_of(logits), logits.shape[-1]
        by_class, by_row = ready(weight, real), ready(sample_weight, real)
        if weighted and not _are_moderate(weight, free_classes, limit) & _are_moderate(sample_weight, mean, limit):
            wide = ready(weight, np.float64), ready(sample_weight, np.float64)
            by_class, by_row = _zeros_like(by_class), _zeros_like(by_row)
            into = targets_of(values, by_class, by_row, options)
            first, second = pointer_to(wide[0], np.float64), pointer_to(wide[1], np.float64)
            z_loss = call(balance(), (into, first, second, n_rows, n_classes, mean, limit))
            if z_loss == INVALID:
                refuse("a weight is bad")
            options = _replaced(options, _Z_LOSS, z_loss)
            keep(wide)
        out = destination(a.out, logits, values, by_class, by_row) if gradient else None
        losses = np.zeros(logits.shape[:-1], real) if per_row else None
        routine = smoothed(n_rows, n_classes) if options.label_smoothing else plain(n_rows, n_classes)
        shape = LossShape(survey(), np.int64(mean), n_rows, n_classes, 1)
        launch = Launch(alone(), routine, np.int64(0), shape, Runs(n_rows, 0, 0))
        targets, (read, written) = targets_of(values, by_class, by_row, options), addresses(logits, out)
        total = call(reduced_loss(), (launch, UNCOUNTED, read, written, pointer_to(losses, real), targets))
        if total == INVALID:
            refuse("a target is bad")
        keep((logits, values, by_class, by_row))
        result = losses if per_row else real(total)
        return (result, deliver(out, a.out)) if gradient else result

    def short_row(a: Any) -> Any:
        options = checked(a)
        check_short(a.logits, a.out, None, most)
        if not 0 <= a.target < len(a.logits) or a.target == options.ignore_index:
            refuse("the row does not count")
        loss, targets = as_array(real(0)), targets_of(as_array(np.int64(a.target)), None, None, options)
        out = None if not gradient else a.out if has_out else np.empty(len(a.logits), real)
        logits, result = pointer_to(a.logits, real), pointer_to(loss, real)
        in_registers(LossTask(logits, pointer_to(out, real), result, targets, 1.0, 1, len(a.logits), 1))
        return (result[0], out) if gradient else result[0]

    return loss, short_row if has_short else None


def _checker(dtype: np.dtype, kinds: dict[str, Any], constants: dict[str, Any]) -> tuple[Any, set[str]]:
    """A jitted function from the arguments to their checked options, and the names of those that may be on."""
    limits, late = limits_of(dtype), [name for name in LossOptions._fields if name not in constants]
    known, on, _ = loss_options(LossOptions(**{k: v for k, v in constants.items() if k in LOSS_RULES}), limits, "")
    known = without_text(known)

    def with_one_more(earlier: Any, name: str) -> Any:
        if isinstance(kinds[name], types.Optional) and getattr(DEFAULT, name) is None:
            raise TypeError(f"{name} must be always a number or always None in jitted code, as it decides the kernel")
        rule, field = LOSS_RULES[name], LossOptions._fields.index(name)
        place = [each for each, kind in kinds.items() if kind != types.unicode_type].index(name)
        return closure(lambda a: _replaced(earlier(a), field, rule(name, a[place], limits)))

    return functools.reduce(with_one_more, late, closure(lambda a: known)), {*on, *late}


@intrinsic(prefer_literal=True)
def _replaced(typing_context: Any, record: Any, field: Any, value: Any) -> Any:
    signature = record(record, field, record[field.literal_value])
    return signature, lambda context, builder, _, args: builder.insert_value(args[0], args[2], field.literal_value)


@by_types
def _labels(target: Any) -> Any:
    """As a contiguous int64 array."""

    def checked(target: Any) -> Any:
        for label in target.flat:
            if not (abs(label) < 2.0**63 and label == np.int64(label)):
                refuse("a label is not a whole number")
        return ready(target, np.int64)

    may_change = isinstance(target.dtype, types.Float) or target.dtype == types.uint64
    return checked if may_change else lambda target: ready(target, np.int64)


@by_types
def _are_moderate(values: Any, any_scale: bool, limit: float) -> Any:
    """Before they are rounded. None is."""
    if values == types.none:
        return lambda values, any_scale, limit: True
    dtype = np.dtype(np.float32 if values.dtype == types.float32 else np.float64)
    exact, kernel = dtype.type, linked(_weights, "are_moderate", dtype)

    def check(values: Any, any_scale: bool, limit: float) -> Any:
        given = ready(values, exact)
        result = call(kernel(), (pointer_to(given, exact), given.size, any_scale, limit))
        keep(given)
        return result

    return check


@by_types
def _zeros_like(array: Any) -> Any:
    return (lambda array: None) if array == types.none else lambda array: np.zeros(array.shape, array.dtype)


def loss(function: Public) -> Public:
    teacher, gradient = function.__name__.startswith("kl"), function.__name__.endswith("grad")
    absent = DEFAULT._asdict() | {"out": None, "weight": None}
    return implement(function, functools.partial(_specialise, teacher, gradient), absent, 1, teacher_logits="target")
