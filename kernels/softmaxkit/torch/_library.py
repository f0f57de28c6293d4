"""Make a function of tensors an opaque operator in `torch.ops.softmaxkit`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._arguments import numbers_as_tensor
from ._arrays import as_numbers
from ._routes import IS_RECENT, must_dispatch

_NUMBER_TYPES = ("float", "SymInt")


def operator(
    name: str, parameters: str, results: str, describe: Callable[..., Any], *, waits: bool = False, always: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`describe` builds empty results for tracing. One that `waits` for the GPU cannot be part of a CUDA graph.

    A `float` or `SymInt` parameter may also be given a tensor, an array or a list, which the function gets as a number
    or an array. Unless it is `always` an operator, ordinary calls go around the dispatcher, which costs more than a
    small kernel.
    """
    qualified = f"softmaxkit::{name}"
    declared = [parameter.split() for parameter in parameters.split(", ")]
    numbers = {i: kind.startswith("float") for i, (kind, _) in enumerate(declared) if kind.rstrip("?") in _NUMBER_TYPES}
    # Each number has a tensor that can take its place.
    schema = "".join(f"Tensor? {declared[place][1]}_values, " for place in numbers) + parameters
    tags = [torch.Tag.pt2_compliant_tag, *([torch.Tag.cudagraph_unsafe] if waits and IS_RECENT else [])]

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*given: Any) -> Any:
            tensors, arguments = zip(numbers, given, strict=False), given[len(numbers) :]
            values = {place: as_numbers(tensor) for place, tensor in tensors if tensor is not None}
            results = function(*(values.get(place, each) for place, each in enumerate(arguments)))
            return _as_described(results, describe(*arguments))

        torch.library.define(qualified, f"({schema}) -> {results}", tags=tags)
        torch.library.impl(qualified, "default", run)
        torch.library.register_fake(qualified, lambda *given: describe(*given[len(numbers) :]))
        registered = getattr(torch.ops.softmaxkit, name).default

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            return registered(*_with_varying(numbers, arguments)) if always or must_dispatch() else function(*arguments)

        return call

    return decorate


def _as_described(results: Any, described: Any) -> Any:
    """A compiled graph relies on the strides and dtypes that it was promised."""
    if not isinstance(results, Tensor):
        return type(results)(map(_as_described, results, described))
    is_alike = results.stride() == described.stride() and results.dtype == described.dtype
    return results if is_alike else described.copy_(results)


def _with_varying(numbers: dict[int, bool], arguments: tuple[Any, ...]) -> list[Any]:
    """Move to tensors the numbers that the schema cannot carry. `numbers` says which places are for floats."""
    places = [place for place, is_float in numbers.items() if not _fits_schema(arguments[place], is_float)]
    tensors = [numbers_as_tensor(arguments[place]).detach() if place in places else None for place in numbers]
    return [*tensors, *[0 if place in places else each for place, each in enumerate(arguments)]]


def _fits_schema(value: Any, is_float: bool) -> bool:
    """torch.compile would give an operator the value that a float had while compiling, and guard nothing."""
    if not isinstance(value, (int, float)):
        return value is None
    if not is_float:
        return isinstance(value, int)
    return not is_dynamo_compiling() or (IS_RECENT and torch.fx.experimental.symbolic_shapes.has_static_value(value))
