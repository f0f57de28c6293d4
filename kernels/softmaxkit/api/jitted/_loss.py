"""Cross-entropy, the KL divergence and their gradients."""

import functools
import math
from typing import Any

import numpy as np
from numba import types

from ..._calls import MEAN, NONE
from ..._dtypes import compute_dtype
from ...cpu._numba import as_dtype
from ...cpu._tuning import single_max_classes
from ...cpu.formulas import _reduction, _targets
from ...cpu.formulas._reduction import LossPlan, LossTask, LossVariant, loss_body
from ...cpu.formulas._targets import INVALID, Targets, balancing_exponent, for_scaled_classes, sparing_exponent
from ...cpu.layouts._shares import on_one_row
from ...cpu.runtime._linking import linked
from ...cpu.runtime._pointers import call
from ...cpu.runtime._threads import alone
from .._loss import cross_entropy, cross_entropy_grad, kl_divergence, kl_divergence_grad
from ..rules._forms import check_target_shapes
from ..rules._options import LOSS_DEFAULTS, limits_of, loss_options, reduction_code
from ..rules._shared import refuse
from ._arrays import (
    as_array,
    check_output,
    check_short,
    constant,
    deliver,
    destination,
    dtype_of,
    is_one_row,
    keep,
    pointer_to,
    ready,
    rows_of,
)
from ._layouts import by_shape
from ._registration import Bodies, helper, implement, overloads

helper(balancing_exponent)
helper(sparing_exponent)
helper(for_scaled_classes)

# A record of arguments starts with these, in the order that `loss_options` takes them.
_OPTIONS = {name: default for name, default in LOSS_DEFAULTS.items() if name != "reduction"}


def _specialise(teacher: bool, gradient: bool, kinds: dict[str, Any], constants: dict[str, Any]) -> Bodies:
    dtype, reduction = dtype_of("logits", kinds["logits"]), reduction_code(constant(constants, "reduction"))
    real, ndim, limits, n_options = dtype.type, kinds["logits"].ndim, limits_of(dtype), len(_OPTIONS)
    if isinstance(kinds["softcap"], types.Optional):
        raise TypeError("softcap must be always a number or always None in jitted code, since it decides the kernel")
    check_output("out", kinds["out"], dtype, ndim)
    target_ndim = getattr(kinds["target"], "ndim", int(isinstance(kinds["target"], types.Sequence | types.BaseTuple)))
    against = "teacher" if teacher else "distributions" if target_ndim == ndim else "labels"
    labelled, averaged, per_row = against == "labels", reduction == MEAN, reduction == NONE and ndim > 1

    # The kernel needs the code for each number that is known only at run time, and 1/2 switches any of them on.
    checked_later = any(name not in constants for name in _OPTIONS)
    stand_ins = (constants.get(name, default if name == "ignore_index" else 0.5) for name, default in _OPTIONS.items())
    known = loss_options(limits, reduction, *stand_ins)
    variant = LossVariant.of(against, gradient, known)
    has_short = (
        is_one_row(dtype, kinds["logits"], kinds["out"])
        and isinstance(kinds["target"], types.Integer)
        and kinds["weight"] == kinds["sample_weight"] == types.none
        and not (teacher or variant.smoothed)
    )
    unreached = ("tiles", "singles") if has_short else ("tiles",) * (ndim == 1)
    in_registers, most = on_one_row(loss_body(variant, dtype.name, "singles")), single_max_classes(dtype)
    plain, smoothed = (
        by_shape(functools.partial(linked, _reduction, "loss_routine", each, dtype.name), dtype, unreached)
        for each in (variant._replace(smoothed=False), variant)
    )
    census, reduced_loss = linked(_targets, "census", dtype), linked(_reduction, "reduced_loss", dtype)

    variant_has_z_loss, has_out = variant.z_loss, kinds["out"] != types.none

    def loss(a: Any) -> Any:
        options = loss_options(limits, reduction, *a[:n_options]) if checked_later else known
        target, weight, sample_weight = as_array(a.target), as_array(a.weight), as_array(a.sample_weight)
        check_target_shapes(a.logits.shape, target, weight, sample_weight, options, teacher)
        logits = ready(a.logits, real)
        values = (
            _labels(target) if labelled else ready(target, real) if teacher else _weights(target, real, False, False)[0]
        )
        by_class, exponent = _weights(weight, real, averaged and labelled, True)
        by_row, _ = _weights(sample_weight, real, averaged, True)
        options = for_scaled_classes(options, exponent) if variant_has_z_loss else options
        out = destination(a.out, logits, values, by_class, by_row) if gradient else None
        losses = np.zeros(logits.shape[:-1], real) if per_row else None
        n_rows, n_classes = rows_of(logits), logits.shape[-1]
        routine = smoothed(n_rows, n_classes) if options.label_smoothing else plain(n_rows, n_classes)
        plan = LossPlan(census(), 0.0, routine, 0, n_rows, n_classes, options)
        arguments = (
            alone(),
            plan,
            pointer_to(logits, np.uint8),
            pointer_to(out, np.uint8),
            pointer_to(losses, real),
            pointer_to(values if labelled else None, np.int64),
            pointer_to(None if labelled or teacher else values, real),
            pointer_to(values if teacher else None, np.uint8),
            pointer_to(by_class, real),
            pointer_to(by_row, real),
        )
        total = call(reduced_loss(), arguments)
        if total == INVALID:
            refuse("a target is bad")
        keep((logits, values, by_class, by_row))
        result = losses if per_row else real(total)
        return (result, deliver(out, a.out)) if gradient else result

    def short_row(a: Any) -> Any:
        options = loss_options(limits, reduction, *a[:n_options]) if checked_later else known
        check_short(a.logits, a.out, None, most)
        if not 0 <= a.target < len(a.logits) or a.target == options.ignore_index:
            refuse("the row does not count")
        label, loss, nothing = as_array(np.int64(a.target)), as_array(real(0)), pointer_to(None, real)
        targets = Targets(pointer_to(label, np.int64), nothing, nothing, nothing, nothing, options)
        out = None if not gradient else a.out if has_out else np.empty(len(a.logits), real)
        logits, result = pointer_to(a.logits, real), pointer_to(loss, real)
        in_registers(LossTask(logits, pointer_to(out, real), result, targets, 1.0, 1, len(a.logits)))
        return (result[0], out) if gradient else result[0]

    return Bodies(loss, short_row if has_short else None)


def _labels(target: Any) -> Any:
    """As a contiguous int64 array."""


@overloads(_labels)
def _labels_jitted(target: Any) -> Any:
    def checked(target: Any) -> Any:
        for label in target.flat:
            if not (abs(label) < 2.0**63 and label == np.int64(label)):
                refuse("a label is not a whole number")
        return ready(target, np.int64)

    may_change = isinstance(target.dtype, types.Float) or target.dtype == types.uint64
    return checked if may_change else lambda target: ready(target, np.int64)


def _weights(values: Any, real: Any, any_scale: bool, unchecked: bool) -> Any:
    """As `cpu.launch` prepares them. Distributions are not `unchecked` by the kernel, unless they must be rounded."""


@overloads(_weights)
def _weights_jitted(values: Any, real: Any, any_scale: bool, unchecked: bool) -> Any:
    if values == types.none:
        return lambda values, real, any_scale, unchecked: (None, 0)
    exact, limit = compute_dtype(as_dtype(values.dtype)), float(np.finfo(as_dtype(real.dtype)).max)
    largest_weight, wide, is_rounded = (
        linked(_targets, "largest_weight", exact),
        exact.type,
        exact != as_dtype(real.dtype),
    )

    max_exponent = np.finfo(as_dtype(real.dtype)).maxexp

    def weights(values: Any, real: Any, any_scale: bool, unchecked: bool) -> Any:
        given, exponent = ready(values, wide), 0
        if unchecked or is_rounded:
            largest = call(largest_weight(), (pointer_to(given, wide), given.size))
            if largest == INVALID or (largest > limit and not any_scale):
                refuse("a weight is bad")
            exponent = balancing_exponent(largest) if any_scale else 0
            smallest = largest
            for i in range(given.size if exponent < 0 else 0):
                smallest = min(smallest, np.float64(pointer_to(given, wide)[i]) or smallest)
            exponent = sparing_exponent(exponent, smallest, max_exponent) if exponent < 0 else exponent
        if not exponent:
            return ready(given, real), exponent
        scaled = np.empty(given.shape, real)
        for i in range(given.size):
            pointer_to(scaled, real)[i] = math.ldexp(pointer_to(given, wide)[i], exponent)
        keep(given)
        return scaled, exponent

    return weights


for _function in (cross_entropy, cross_entropy_grad, kl_divergence, kl_divergence_grad):
    _name = _function.__name__
    _specialiser = functools.partial(_specialise, _name.startswith("kl"), _name.endswith("grad"))
    implement(_function, _specialiser, _OPTIONS | {"out": None, "weight": None}, 1, teacher_logits="target")
