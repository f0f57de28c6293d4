"""Run one case, and say what went wrong."""

import pickle
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._errors import describe
from .._operations._bounds import Exact, Expected
from .._operations._case import LAYOUTS, THE_INPUT, Case
from .._operations._workloads import Array
from .._profile._checking import arrays
from .._ulp import UNBOUNDED, ulp_error, widen


class Fault(NamedTuple):
    kind: str
    message: str
    expected: Any = None
    actual: Any = None


class Outcome(NamedTuple):
    worst_ulp: float = 0.0
    fault: Fault | None = None


@dataclass(frozen=True)
class Trial:
    function: Callable[..., Any]
    reference: Callable[..., Any]
    judge: Callable[[Case, Exact, list[Array]], list[Expected]]
    dtype: str
    strict_ulp: float | None  # None at `usual`

    def run(self, case: Case) -> Outcome:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            args = lay_out(case)
            outcome, outputs = self._attempt(case, args)
            if case.repeat and not outcome.fault:
                return Outcome(outcome.worst_ulp, self._aftermath(case, args, outputs))
            return outcome

    def _attempt(self, case: Case, args: list[Any]) -> tuple[Outcome, list[Array]]:
        options = _own_options(case, args)
        before = _surroundings(case, args, options)
        try:
            with np.errstate(all="warn"):
                result = self.function(*args, **options)
                changed_settings = set(np.geterr().values()) != {"warn"}
            outputs = _outputs(case, result, args, options)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            refusal = LAYOUTS[case.layout].may_refuse and self.strict_ulp is None
            if refusal or (case.raises and isinstance(error, ValueError)):
                return Outcome(), []
            return Outcome(fault=Fault("exception", f"raised {describe(error)}", self._exact(case), error)), []
        if case.raises:
            return Outcome(fault=Fault(case.kind, "did not raise ValueError", ValueError, result)), []
        outcome = self._compare(case, outputs)
        if changed_settings:
            return outcome._replace(fault=Fault("side effect", "changed NumPy's error settings")), outputs
        return outcome._replace(fault=_side_effect(case, args, options, before, outputs) or outcome.fault), outputs

    def _exact(self, case: Case, **overrides: Any) -> list[Array]:
        if case.raises:
            return []
        wide = partial(widen, dtype=self.dtype)
        args = list(map(wide, case.args))
        options = {name: wide(value) for name, value in case.options.items() if name != "out"} | overrides
        return _outputs(case, self.reference(*args, **options), args, options)

    def _compare(self, case: Case, outputs: list[Array]) -> Outcome:
        expectations = self.judge(case, partial(self._exact, case), outputs)
        if len(outputs) != len(expectations):
            message = f"returned {len(outputs)} arrays, expected {len(expectations)}"
            return Outcome(fault=Fault("shape", message, [e.exact for e in expectations], outputs))
        outcomes = [self._compare_one(case, *pair) for pair in zip(outputs, expectations, strict=True)]
        return Outcome(max(o.worst_ulp for o in outcomes), next((o.fault for o in outcomes if o.fault), None))

    def _compare_one(self, case: Case, actual: Array, expected: Expected) -> Outcome:
        name, exact = expected.name, expected.exact
        dtype = np.dtype(self.dtype if exact.dtype.kind == "f" else exact.dtype)

        def fault(kind: str, message: str) -> Fault:
            return Fault(kind, message, exact.astype(dtype), actual.copy())

        if actual.shape != exact.shape:
            return Outcome(fault=fault("shape", f"{name} has shape {actual.shape}, expected {exact.shape}"))
        # A Python float is a float64, so a scalar may be wider even at `strict`.
        wider_will_do = self.strict_ulp is None or not actual.ndim
        is_wider = actual.dtype.kind == dtype.kind and actual.itemsize > dtype.itemsize
        if actual.dtype.type != dtype.type and not (wider_will_do and is_wider):
            hint = " (JAX needs jax_enable_x64)" if (actual.dtype, dtype) == ("float32", "float64") else ""
            return Outcome(fault=fault("dtype", f"{name} is {actual.dtype}, expected {dtype}{hint}"))

        error = ulp_error(actual, exact, self.dtype, expected.strict_scale)
        if self.strict_ulp is not None:
            judged, allowed = error, self.strict_ulp * expected.strict_factor
        else:
            judged, allowed = ulp_error(actual, exact, self.dtype, expected.usual_scale), expected.usual_ulp
            if case.overflowed:
                excused = _visibly_overflowed(case.args[0], actual)
                error, judged = np.where(excused, 0, error), np.where(excused, 0, judged)
        worst = float(error.max(initial=0))
        if not (judged > allowed).any():
            return Outcome(worst)
        at = np.unravel_index(np.argmax(judged - allowed), judged.shape)
        index = f"[{', '.join(map(str, at))}]" if at else ""
        message = f"{name}{index} is {actual[at]!s}, expected {exact.astype(dtype)[at]!s}"
        if judged[at] < UNBOUNDED:
            message += f" ({judged[at]:.3g} ULP off; {np.broadcast_to(allowed, judged.shape)[at]:.0f} allowed)"
        return Outcome(worst, fault(case.kind, message))

    def _aftermath(self, case: Case, args: list[Any], first: list[Array]) -> Fault | None:
        """Call again with the same values, then with new values in the same arrays."""
        kept = [output.copy() for output in first]
        state = np.random.get_state()
        try:
            # Move off any state that seeding would restore.
            np.random.random()
            before = pickle.dumps(np.random.get_state())
            outcome, again = self._attempt(case, lay_out(case) if case.updated else args)
            if before != pickle.dumps(np.random.get_state()):
                return Fault("side effect", "used or seeded NumPy's global random generator")
        finally:
            np.random.set_state(state)
        if outcome.fault:
            return outcome.fault._replace(kind="side effect", message=f"on a second call, {outcome.fault.message}")
        if not all(map(_same, kept, again)):
            return Fault("side effect", "the same call gave different results", kept, again)

        other = replace(case, args=(np.flip(case.args[0]) * 0.75, *case.args[1:]))
        args[0][...] = other.args[0]
        if fault := self._attempt(other, args)[0].fault:
            return fault._replace(kind="side effect", message=f"after the input changed in place, {fault.message}")
        if not case.updated and not all(map(_same, kept, first)):
            return Fault("side effect", "a later call overwrote an earlier call's result", kept, first)
        return None


def lay_out(case: Case) -> list[Any]:
    """The call's own copies of the arguments. One that it updates stays writable."""
    read_only = case.layout == "read-only"
    layouts = ["C order" if read_only and i in case.updated else case.layout for i in range(len(case.args))]
    pairs = zip(layouts, case.args, strict=True)
    return [LAYOUTS[layout].arrange(arg) if isinstance(arg, np.ndarray) else arg for layout, arg in pairs]


def _own_options(case: Case, args: list[Any]) -> dict[str, Any]:
    options = {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in case.options.items()}
    if "out" in options:
        options["out"] = args[0] if case.options["out"] == THE_INPUT else np.full_like(args[0], np.nan)
    return options


def _outputs(case: Case, result: Any, args: list[Any], options: dict[str, Any]) -> list[Array]:
    """The arrays returned, then those updated in place."""
    parts = result if isinstance(result, tuple) else (result,)
    returned = [np.asarray(part) for part in parts if part is not None]
    updated = arrays([*(args[i] for i in case.updated), options.get("velocity")])
    if case.updated == (0,):
        # An update may return its new values instead, as a JAX function must.
        return returned + updated[len(returned) :]
    return returned + updated


def _surroundings(case: Case, args: list[Any], options: dict[str, Any]) -> dict[str, tuple[Array, Array]]:
    """Each array that the call must leave alone, with a copy. For a view, that is the whole array behind it."""
    named = {f"argument {i}": arg for i, arg in enumerate(args) if i not in case.updated} | options
    written = [options.get("out"), options.get("velocity")]
    held = {
        name: value.base if isinstance(value.base, np.ndarray) else value
        for name, value in named.items()
        if isinstance(value, np.ndarray) and not any(value is array for array in written)
    }
    return {name: (array, array.copy()) for name, array in held.items()}


def _side_effect(
    case: Case, args: list[Any], options: dict[str, Any], before: dict[str, tuple[Array, Array]], outputs: list[Array]
) -> Fault | None:
    for name, (array, copy) in before.items():
        if not _same(array, copy):
            return Fault("side effect", f"changed {name}", copy, array)
        if any(np.may_share_memory(array, output) for output in outputs):
            return Fault("side effect", f"returned a view of {name}")
    if case.layout != "read-only" and any(isinstance(arg, np.ndarray) and not arg.flags.writeable for arg in args):
        return Fault("side effect", "made an argument read-only")
    if "out" in options and outputs[-1] is not options["out"]:
        return Fault("options", "did not return `out`")
    return None


def _visibly_overflowed(x: Array, actual: Array) -> Array:
    """Where a row that holds +inf gave NaN somewhere, or an infinite loss."""
    rows = np.isposinf(x).any(-1)
    if actual.ndim == 2:
        return np.expand_dims(rows & np.isnan(actual).any(-1), -1)
    return np.isposinf(actual) & (rows if actual.ndim else rows.any())


def _same(a: Array, b: Array) -> bool:
    return np.array_equal(a, b, equal_nan=True)
