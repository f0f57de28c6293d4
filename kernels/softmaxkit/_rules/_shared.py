"""What lets one rule serve both Python and jitted code. `cpu.jitted` gives these names their compiled meaning."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

RULES: list[Callable[..., Any]] = []


class OptionTypeError(TypeError, ValueError):
    """An option of the wrong type, which is also a bad value for it."""


def rule(function: _Function) -> _Function:
    """Mark a function that Numba must be able to compile too. It fails only through the functions below."""
    RULES.append(function)
    return function


def refuse(template: str, *values: Any) -> NoReturn:
    raise ValueError(template.format(*values))


def as_real(name: str, value: Any) -> float:
    try:
        # The subtraction turns away text, which float() would parse.
        return value if type(value) is float else float(value - 0)
    except (TypeError, OverflowError):
        raise OptionTypeError(f"{name} must be a real number, got {value!r}") from None


def as_integer(name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise OptionTypeError(f"{name} must be an integer, got {value!r}") from None
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"{name} must fit in 64 bits, got {value}")
    return number
