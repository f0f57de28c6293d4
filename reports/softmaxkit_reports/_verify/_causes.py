"""Name the cause of a wrong value by experiment: make the input plainer, a step at a time, until the value is right."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from .._arrays import Array, cast
from .._operations._case import REQUIRED_OPTIONS, SWAPPED, Case
from .._operations._options import Option, without
from .._ulp import float_info
from ._trial import WRONG_VALUE, Fault, Trial

# Each cause and its usual mend, the most fundamental first.
MENDS = {
    "shape": "return one array of the documented shape, or a tuple of them, or name a required parameter `out`",
    "dtype": "allocate the result in the input's dtype, as np.empty_like does",
    "value": "it is wrong on ordinary input too: check the formula, the axis and the reduction",
    "shift": "subtract each row's own maximum, over the whole row and starting from -inf, before exp; take logs as "
    "z - max - log(sum)",
    "size": "check the loops' bounds: the last, partial vector or block, padding, and the split between threads",
    "side effect": "write only to the result, make a new one for each call, and keep no state between calls",
    "exception": "handle this input, or convert it before the kernel",
    "layout": "follow the array's strides, or make a plain copy first, as np.array(x, order='C') does",
    "negative": "clamp the argument of an approximate exp, or the result, so that it cannot fall below 0",
    "options": "compare the option's meaning with softmaxkit_reference",
    "special values": "let -inf give 0 and NaN reach its whole row; fastmath=True assumes that neither occurs, so name "
    "its flags without nnan and ninf",
    "precision": "sum pairwise or in a wider dtype, use an accurate exp, and add no epsilon or clamp; `strict` also "
    "needs z - max left unrounded, and log1p",
}
_UNBIASED = (
    "draw class k with probability softmax(logits)[k], from a new random number for each row: take the first class "
    "whose running sum exceeds it, or the maximum of the logits plus Gumbel noise"
)
_ONLY_2D = "if it is meant for 2-D input alone, pass ndim=2 (--ndim 2)"
_NATIVE_BYTES = "convert with x.astype(x.dtype.newbyteorder('=')); only `strict` asks for this"
# In a function that is inexact everywhere, an error is rounding up to this share, or this many ULP if that is more.
_ROUGH, _FEW_ULP = 0.01, 16
# Logits this close to their maximum give no tiny probability.
_TAME_SPREAD = 8


class Diagnosis:
    """The causes of one function's faults in one dtype, given the fault of each case, or None."""

    def __init__(self, trial: Trial, outcomes: list[tuple[Case, Fault | None]]) -> None:
        self._trial = trial
        self._failing_kinds = {case.kind for case, fault in outcomes if fault}
        ordinary = [f.ulp if f and f.kind == WRONG_VALUE else 0.0 for case, f in outcomes if case.kind == "value"]
        rough_ulp = max(_ROUGH / float(float_info(trial.dtype).eps), _FEW_ULP)
        self._fails_throughout = bool(ordinary) and all(ordinary)
        self._rough_ulp = rough_ulp if self._fails_throughout else 0
        # A bias shows only where there are draws enough, so one ordinary case is proof of it.
        is_random = any("rng" in case.options for case, _ in outcomes)
        self._always_wrong = (max if is_random else min)(ordinary, default=0) > rough_ulp

    def cause(self, case: Case, fault: Fault) -> str:
        if fault.kind != WRONG_VALUE:
            return fault.kind
        if self._always_wrong:
            return "value"
        if self._is_rounding(case, fault) or case.options.get("rng"):  # the last is an extreme random number
            return "precision"
        for kind, plainer in _plainer_cases(case, self._trial.logits):
            found = self._trial.fault_in_variant(plainer)
            if not found or self._is_rounding(plainer, found):
                if kind == "spread":
                    # Far-apart logits either overflow, or lose their small probabilities.
                    kind = "shift" if fault.kind != WRONG_VALUE or _overflowed(fault) else "precision"
                # Such logits may go wrong at this size alone.
                return "size" if case.kind == "size" and kind not in self._failing_kinds else kind
            fault = found
        if self._fails_throughout:
            return "value"
        is_plain = case.layout == "C order" and case.options.keys() <= REQUIRED_OPTIONS
        return case.kind if is_plain and (case.kind == "options" or not self._trial.logits) else "size"

    def fewest_options(self, case: Case, fault: Fault) -> tuple[Case, Fault, list[Option]]:
        """Turn off each option that the fault does not need. Those that are left are at fault."""
        cause = self.cause(case, fault)
        at_fault: list[Option] = []
        for option in reversed(self._trial.operation.verified.options):
            if option.name in case.options:
                plainer = without(case, option.name, *option.brings)
                found = self._trial.fault_in_variant(plainer)
                if found and self.cause(plainer, found) == cause:
                    case, fault = plainer, found
                else:
                    at_fault.insert(0, option)
        return case, fault, at_fault

    def explain(self, at_fault: Collection[str], case: Case) -> bool:
        """Whether these options spoil the case without its others."""
        others = [o.name for o in self._trial.operation.verified.options if o.name in case.options.keys() - at_fault]
        if not set(at_fault) <= case.options.keys():
            return False
        if not others:
            return True
        fault = self._trial.fault_in_variant(plainer := without(case, *others))
        return fault is not None and not self._is_rounding(plainer, fault)

    def _is_rounding(self, case: Case, fault: Fault) -> bool:
        """At worst, a running sum loses one ULP for each term."""
        terms = max(case.args[0].shape, default=1) if self._trial.logits else 0
        return fault.kind == WRONG_VALUE and (fault.ulp_past_usual <= terms or fault.ulp <= self._rough_ulp)


def mend(kind: str, case: Case, at_fault: list[Option]) -> str:
    """The usual mend. An exception's depends on the input that it met."""
    if at_fault and kind in ("options", "exception", "shape"):
        return "; ".join(f"`{option.name}` {option.meaning}" for option in at_fault)
    if kind == "value" and "rng" in case.options:
        return _UNBIASED
    if kind in ("exception", "layout", "shape") and case.kind == "layout":
        return _NATIVE_BYTES if case.layout == SWAPPED else MENDS["layout"] if case.args[0].ndim == 2 else _ONLY_2D
    return MENDS[kind]


def _plainer_cases(case: Case, logits: int) -> Iterator[tuple[str, Case]]:
    """Each step takes one more hard thing out of the case, and names it. The first `logits` arguments are logits."""
    if case.options.keys() - REQUIRED_OPTIONS:
        # What they hid is now seen.
        overflowed = bool(logits) and np.isposinf(case.args[0]).any()
        case = replace(without(case, *case.options.keys() - REQUIRED_OPTIONS), overflowed=overflowed)
        yield "options", case
    if case.layout != "C order" or (case.kind == "layout" and case.args[0].ndim != 2):
        args = tuple(arg.reshape(-1, arg.shape[-1]) if case.args[0].ndim != 2 else arg for arg in case.args)
        yield "layout", (case := replace(case, args=args, layout="C order"))
    for kind, tame in (("special values", _finite), ("shift", _centred), ("spread", _close_together)):
        before = [x.astype(np.float64) for x in case.args[:logits]]
        with np.errstate(all="ignore"):
            after = [np.maximum(tame(x), -float(float_info(case.dtype).max)) for x in before]
        if not all(map(np.array_equal, before, after)):
            args = (*(cast(x, case.dtype) for x in after), *case.args[logits:])
            yield kind, (case := replace(case, args=args, overflowed=False))


def _overflowed(fault: Fault) -> bool:
    return fault.expected is None or bool((np.isfinite(fault.expected) & ~np.isfinite(fault.actual)).any())


def _finite(x: Array) -> Array:
    top = x.max(-1, keepdims=True, initial=-np.inf, where=np.isfinite(x))
    return np.where(np.isfinite(x), x, np.where(np.isfinite(top), top, 0))


def _centred(x: Array) -> Array:
    return x - x.max(-1, keepdims=True, initial=-np.inf)


def _close_together(x: Array) -> Array:
    return np.maximum(x, -_TAME_SPREAD)
