"""Make a failing case as small and plain as it will go, and write it as code."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._arrays import Array, is_float
from .._operations._case import LAYOUTS, Case

# Each attempt may cost a jitted candidate a compile.
_ATTEMPTS = 80
LARGEST_PRINTED = 200
_TOO_LONG = "see Failure.inputs"


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    """Drop rows, then columns, then digits, for as long as the case still fails."""
    x = case.args[0]
    if x.ndim != 2 or len(case.args) > 2 or not is_float(x.dtype):
        return case
    attempts = iter(range(_ATTEMPTS))
    for axis in (0, 1):
        drop = case.args[0].shape[axis] // 2
        while drop:
            smaller = (c for c, _ in zip(_without(case, axis, drop), attempts, strict=False) if fails(c))
            found = next(smaller, None)
            case = found or case
            drop = min(drop, case.args[0].shape[axis] // 2) if found else drop // 2
        case = next(filter(fails, _printable(case)), case)
    return next(filter(fails, _rounded(case)), case)


def as_code(case: Case, args: Sequence[Any], options: dict[str, Any]) -> str:
    """The call with these arguments, as Python that runs with NumPy imported as np and the function named f."""

    def code(value: Any) -> str:
        if isinstance(value, np.random.Generator):
            skipped = case.options["rng"]
            return f"np.random.default_rng({f'np.random.PCG64(0).advance({skipped})' if skipped else 0})"
        layout = "C order" if _is_plain(value) else case.layout
        return LAYOUTS[layout].code.format(_literal(value)) if isinstance(value, np.ndarray) else repr(value)

    return f"f({', '.join([*map(code, args), *(f'{name}={code(value)}' for name, value in options.items())])})"


def _is_plain(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.base is None and value.flags.c_contiguous and value.dtype.isnative


def _without(case: Case, axis: int, count: int) -> Iterator[Case]:
    """The case less `count` rows or columns, taken from the end, the start and the middle."""
    x = case.args[0]
    length = x.shape[axis]
    for start in dict.fromkeys([length - count, 0, (length - count) // 2]):
        kept = np.delete(np.arange(length), slice(start, start + count))
        options = {name: _keep_of_option(name, value, x, kept, axis) for name, value in case.options.items()}
        yield replace(case, args=tuple(_keep(arg, x, kept, axis) for arg in case.args), options=options)


def _keep_of_option(name: str, value: Any, x: Array, kept: Array, axis: int) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    # A 1-D option runs along the classes or along the rows.
    axes = (0, 1) if value.ndim == 2 else (1,) if name in ("weight", "where") else (0,)
    is_along = axis in axes and value.shape[axes.index(axis)] == x.shape[axis]
    return value.take(kept, axes.index(axis)) if is_along else value


def _keep(arg: Array, x: Array, kept: Array, axis: int) -> Array:
    if arg.shape == x.shape or axis == 0:
        return arg.take(kept, axis)
    # A label follows its column, or moves to a neighbour of it.
    return np.where((arg >= 0) & (arg < x.shape[1]), np.searchsorted(kept, arg).clip(max=len(kept) - 1), arg)


def _printable(case: Case) -> Iterator[Case]:
    """If the case has too many values to print, ones like it that a short expression gives."""
    if _is_printable(case):
        return
    for simplify in (_pattern, _mostly_constant, _two_values, _falling_steps):
        plain = replace(case, args=tuple(simplify(arg) if arg.size > LARGEST_PRINTED else arg for arg in case.args))
        if _is_printable(plain):
            yield plain.cast(case.dtype)


def _is_printable(case: Case) -> bool:
    return not any(_TOO_LONG in _literal(arg) for arg in case.args)


def _rounded(case: Case) -> Iterator[Case]:
    for decimals in (0, 1, 3):
        with np.errstate(all="ignore"):
            rounded = [np.where(np.abs(arg) < 1e6, arg.round(decimals), arg) for arg in case.args]
        yield replace(case, args=tuple(rounded)).cast(case.dtype)


def _pattern(like: Array) -> Array:
    return np.resize(np.arange(7 if is_float(like.dtype) else 1).astype(like.dtype), like.shape)


def _mostly_constant(x: Array) -> Array:
    """The median, apart from the entries that stand far from it."""
    with np.errstate(all="ignore"):
        return np.where(np.abs(x - _median(x)) < 30, _median(x), x)


def _two_values(x: Array) -> Array:
    """The median, apart from the largest entry."""
    return np.where(np.arange(x.size).reshape(x.shape) == x.argmax(), x, _median(x))


def _falling_steps(x: Array) -> Array:
    return np.flip(np.sort(x.round()), -1)


def _median(x: Array) -> Any:
    return np.round(np.nan_to_num(np.sort(x, axis=None)[x.size // 2]))


def _literal(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    dtype = repr("bfloat16") if value.dtype.name == "bfloat16" else f"np.{value.dtype.name}"
    if value.size == 0:
        return f"np.empty({value.shape}, {dtype})"
    if value.size <= LARGEST_PRINTED:
        return f"np.array({_numbers(value)}, {dtype})"
    if np.array_equal(value, _pattern(value)):
        return f"np.resize(np.arange({int(value.max()) + 1}, dtype={dtype}), {value.shape})"
    if value.ndim == 2 and len(value) > 1:
        # Runs of equal rows.
        firsts = np.flatnonzero(np.append(True, (value[1:] != value[:-1]).any(-1)))
        if len(firsts) == 1 or firsts.size * value.shape[1] <= LARGEST_PRINTED:
            return f"{_literal(value[firsts])}.repeat({np.diff(firsts, append=len(value)).tolist()}, 0)"
    # Runs of equal values.
    flat = value.ravel()
    starts = np.flatnonzero(np.append(True, (flat[1:] != flat[:-1]) & ~(np.isnan(flat[1:]) & np.isnan(flat[:-1]))))
    if len(starts) <= LARGEST_PRINTED:
        lengths = np.diff(starts, append=len(flat)).tolist()
        return f"np.array({_numbers(flat[starts])}, {dtype}).repeat({lengths}).reshape({value.shape})"
    return f"<{value.dtype.name} array of shape {value.shape}; {_TOO_LONG}>"


def _numbers(array: Array) -> str:
    # bfloat16 prints too few digits to be read back.
    array = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    text = np.array2string(array, separator=", ", formatter={"all": str}, threshold=array.size)
    return re.sub(r"\b(inf|nan)\b", r"np.\1", " ".join(text.split()))
