"""Run one case, and say what went wrong."""

import pickle
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Function, arrays, as_array, cast, is_float, numpy_dtype
from .._errors import describe
from .._operations._bounds import Expected, allowing_for_options
from .._operations._case import LAYOUTS, THE_INPUT, Case
from .._operations._table import Operation
from .._ulp import UNBOUNDED, has_oracle, oracle_dtype, ulp_error

# The kind of a fault whose cause has still to be found.
WRONG_VALUE = "wrong value"
_DRAWS_THAT_NEVER_RECUR = 64


class Fault(NamedTuple):
    kind: str
    message: str
    expected: Any = None
    actual: Any = None
    # For a wrong value, by the measure of `usual`: the largest error, and the furthest that one is past its bound.
    ulp: float = UNBOUNDED
    ulp_past_usual: float = UNBOUNDED


class Outcome(NamedTuple):
    worst_ulp: float = 0.0  # by the measure of `strict`, over the entries that both levels judge
    judged: tuple[float, float] = (0.0, 0.0)  # the error nearest to its bound, and that bound
    fault: Fault | None = None


def closest(pairs: Iterable[tuple[float, float]]) -> tuple[float, float]:
    """Of pairs of an error and its bound, the one that uses most of its bound."""
    return max(pairs, key=lambda pair: (pair[0] / (pair[1] or 1), pair[1]), default=(0.0, 0.0))


@dataclass(frozen=True)
class Trial:
    function: Function
    operation: Operation
    dtype: str
    level: str
    strict_ulp: float

    @property
    def logits(self) -> int:
        return self.operation.verified.logits

    def run(self, case: Case) -> Outcome:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            args = lay_out(case)
            outcome, outputs = self._attempt(case, args)
            if case.repeat and not outcome.fault:
                return outcome._replace(fault=self._aftermath(case, args, outputs))
            return outcome

    def fault_in_variant(self, case: Case) -> Fault | None:
        """For a case made from another one, which the reference may refuse: then it shows no fault."""
        try:
            return self.run(case).fault
        except (ValueError, FloatingPointError):
            return None

    def _attempt(self, case: Case, args: list[Any]) -> tuple[Outcome, list[Array]]:
        options = own_options(case, args)
        before = _surroundings(case, args, options)
        try:
            with np.errstate(all="warn"):
                result = self.function(*args, **options)
                changed_settings = set(np.geterr().values()) != {"warn"}
            outputs = _outputs(case, result, args, options)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            refusal = LAYOUTS[case.layout].may_refuse and self.level == "usual"
            if refusal or (case.raises and isinstance(error, ValueError)):
                return Outcome(), []
            expected = [cast(value, self.dtype) for value in self._exact(case)]
            return Outcome(fault=Fault("exception", f"raised {describe(error)}", expected, error)), []
        if case.raises:
            return Outcome(fault=Fault(case.kind, "did not raise ValueError", ValueError, result)), []
        outcome = self._compare(case, outputs)
        if changed_settings:
            return outcome._replace(fault=Fault("side effect", "changed NumPy's error settings")), outputs
        return outcome._replace(fault=_side_effect(case, args, options, before, outputs) or outcome.fault), outputs

    def _exact(self, case: Case, **overrides: Any) -> list[Array]:
        if case.raises:
            return []
        wide = case.cast(oracle_dtype(self.dtype), copy=True)
        args, options = list(wide.args), {name: value for name, value in wide.options.items() if name != "out"}
        return _outputs(case, self.operation.reference(*args, **options | overrides), args, options)

    def _compare(self, case: Case, outputs: list[Array]) -> Outcome:
        wide = case.cast(oracle_dtype(self.dtype))
        expectations = self.operation.verified.judge(wide, partial(self._exact, case), outputs)
        if len(outputs) != len(expectations):
            message = f"returned {len(outputs)} arrays, expected {len(expectations)}"
            return Outcome(fault=Fault("shape", message, [e.exact for e in expectations], outputs))
        pairs = zip(outputs, expectations, strict=True)
        outcomes = [self._compare_one(wide, actual, allowing_for_options(wide, e, self.logits)) for actual, e in pairs]
        fault = max((o.fault for o in outcomes if o.fault), key=lambda fault: fault.ulp_past_usual, default=None)
        return Outcome(max(o.worst_ulp for o in outcomes), closest(o.judged for o in outcomes), fault)

    def _compare_one(self, case: Case, actual: Array, expected: Expected) -> Outcome:
        name, exact = expected.name, expected.exact
        dtype = numpy_dtype(self.dtype if is_float(exact.dtype) else exact.dtype)

        def fault(kind: str, message: str, *sizes: float) -> Fault:
            return Fault(kind, message, exact.astype(dtype), actual.copy(), *sizes)

        def entry(at: tuple[Any, ...]) -> str:
            index = f"[{', '.join(map(str, at))}]" if at else ""
            return f"{name}{index} is {actual[at]!s}, expected {exact.astype(dtype)[at]!s}"

        if actual.shape != exact.shape:
            return Outcome(fault=fault("shape", f"{name} has shape {actual.shape}, expected {exact.shape}"))
        if not self._dtype_will_do(actual, dtype, expected.may_be_float32):
            hint = " (JAX needs jax_enable_x64)" if (actual.dtype, dtype) == ("float32", "float64") else ""
            return Outcome(fault=fault("dtype", f"{name} is {actual.dtype}, expected {dtype}{hint}"))
        if expected.problem:
            return Outcome(fault=Fault(WRONG_VALUE, expected.problem, actual=actual))
        if not actual.size:
            return Outcome()

        # Class numbers may be too large for the dtype under test.
        measure = partial(ulp_error, actual, exact, self.dtype if is_float(dtype) else "float64")
        strict = measure(expected.strict_scale) if has_oracle(self.dtype) else measure(expected.usual_scale)
        excused = expected.excused | (case.overflowed and _visibly_overflowed(case.args[0], actual))
        if self.level == "strict":
            judged, allowed = strict, np.full(strict.shape, self.strict_ulp * expected.strict_factor)
        else:
            judged = np.where(excused, 0, measure(expected.usual_scale))
            allowed = np.broadcast_to(expected.usual_ulp, strict.shape)
        at = np.unravel_index(np.argmax(judged / np.where(allowed, allowed, 1)), judged.shape)
        outcome = Outcome(float(np.where(excused, 0, strict).max()), (float(judged[at]), float(allowed[at])))
        if judged[at] > allowed[at]:
            off = f" ({judged[at]:.3g} ULP off; {allowed[at]:.0f} allowed)" if allowed[at] else ""
            usual = measure(expected.usual_scale) if self.level == "strict" else judged
            sizes = usual.max(), (usual - expected.usual_ulp).max()
            outcome = outcome._replace(fault=fault(WRONG_VALUE, entry(at) + off * bool(judged[at] < UNBOUNDED), *sizes))
        is_otherwise_near = not outcome.fault or outcome.fault.ulp_past_usual <= 0
        if self.level in expected.never_negative and is_otherwise_near and (negative := actual < 0).any():
            at = np.unravel_index(np.argmax(negative), actual.shape)
            return outcome._replace(fault=fault("negative", entry(at)))
        return outcome

    def _dtype_will_do(self, actual: Array, dtype: np.dtype, may_be_float32: bool) -> bool:
        if actual.dtype.type == dtype.type or (may_be_float32 and dtype.itemsize == 2 and actual.dtype == np.float32):
            return True
        if not is_float(dtype):
            return self.level == "usual" and actual.dtype.kind in "iu"
        # A Python float is a float64, so a scalar may be wider even at `strict`.
        is_wider = is_float(actual.dtype) and actual.itemsize > dtype.itemsize
        return is_wider and (self.level == "usual" or not actual.ndim)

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

        if "rng" in case.options and len(first[0]) >= _DRAWS_THAT_NEVER_RECUR:
            options = own_options(case, args)
            if _same(*(as_array(self.function(*args, **options)).copy() for _ in range(2))):
                return Fault("side effect", "two calls with one generator drew the same classes")

        other = replace(case, args=(cast(np.flip(case.args[0]) * 0.75, self.dtype), *case.args[1:]))
        for position in {0, *case.updated}:
            args[position][...] = other.args[position]
        # What also goes wrong in new arrays has nothing to do with the earlier calls.
        if (fault := self._attempt(other, args)[0].fault) and not self._attempt(other, lay_out(other))[0].fault:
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


def own_options(case: Case, args: list[Any]) -> dict[str, Any]:
    arrange = LAYOUTS[case.layout].arrange
    options = {name: arrange(value) if isinstance(value, np.ndarray) else value for name, value in case.options.items()}
    if "out" in options:
        options["out"] = args[0] if case.options["out"] == THE_INPUT else np.full_like(args[0], np.nan)
    if "rng" in options:
        options["rng"] = np.random.default_rng(np.random.PCG64(0).advance(case.options["rng"]))
    return options


def _outputs(case: Case, result: Any, args: list[Any], options: dict[str, Any]) -> list[Array]:
    """The arrays returned, then those updated in place."""
    returned = _returned(result)
    updated = arrays([*(args[i] for i in case.updated), options.get("velocity")])
    # An update may return its new values instead, as a JAX function must. An epoch's follow its loss.
    new_values = len(returned) if case.updated == (0,) else sum(part.ndim > 0 for part in returned)
    return returned + updated[new_values:]


def _returned(result: Any) -> list[Array]:
    """A tuple holds several arrays, and a list is one."""
    if isinstance(result, tuple):
        return [array for part in result for array in _returned(part)]
    return [] if result is None else [as_array(result)]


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
