"""Make a function of tensors an opaque operator in `torch.ops.softmaxkit`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._routes import must_dispatch

# torch 2.7 has no such tag, and cannot tell a traced constant from a traced variable.
_IS_RECENT = hasattr(torch.Tag, "cudagraph_unsafe")


def operator(
    name: str, parameters: str, results: str, describe: Callable[..., Any], *, waits: bool = False, always: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`describe` builds empty results for tracing. One that `waits` for the GPU cannot be part of a CUDA graph.

    Unless it is `always` an operator, ordinary calls go around the dispatcher, which costs more than a small kernel.
    """
    qualified = f"softmaxkit::{name}"
    floats = [i for i, parameter in enumerate(parameters.split(", ")) if parameter.startswith("float")]
    tags = [torch.Tag.pt2_compliant_tag, *([torch.Tag.cudagraph_unsafe] if waits and _IS_RECENT else [])]

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def run(varying: Tensor | None, *arguments: Any) -> Any:
            values = {} if varying is None else dict(zip(floats, varying.tolist(), strict=True))
            results = function(*(None if each is None else values.get(i, each) for i, each in enumerate(arguments)))
            return _as_described(results, describe(*arguments))

        torch.library.define(qualified, f"(Tensor? varying, {parameters}) -> {results}", tags=tags)
        torch.library.impl(qualified, "default", run)
        torch.library.register_fake(qualified, lambda varying, *arguments: describe(*arguments))
        registered = getattr(torch.ops.softmaxkit, name).default

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            return registered(*_with_varying(floats, arguments)) if always or must_dispatch() else function(*arguments)

        return call

    return decorate


def _as_described(results: Any, described: Any) -> Any:
    """A compiled graph relies on the strides and dtypes that it was promised."""
    if not isinstance(results, Tensor):
        return type(results)(map(_as_described, results, described))
    is_alike = results.stride() == described.stride() and results.dtype == described.dtype
    return results if is_alike else described.copy_(results)


def _with_varying(floats: list[int], arguments: tuple[Any, ...]) -> list[Any]:
    """Put the floats in a tensor if any can change between calls.

    torch.compile would give an operator the value that the float had while compiling, and guard nothing.
    """
    numbers = [0.0 if arguments[i] is None else arguments[i] for i in floats]
    if all([_is_constant(number) for number in numbers]):  # noqa: C419  (torch 2.7 cannot trace the generator)
        return [None, *arguments]
    varying = torch.stack([_on_the_host(number) for number in numbers])
    return [varying, *[0.0 if i in floats and each is not None else each for i, each in enumerate(arguments)]]


def _on_the_host(number: Any) -> Tensor:
    if isinstance(number, int | float):
        # torch.as_tensor would fix a traced float at the value that it has now.
        return torch.ones((), dtype=torch.float64, device="cpu") * number
    return torch.as_tensor(number).to("cpu", torch.float64).reshape(())


def _is_constant(number: Any) -> bool:
    if not torch.compiler.is_dynamo_compiling():
        return True
    return (
        _IS_RECENT
        and isinstance(number, int | float)
        and torch.fx.experimental.symbolic_shapes.has_static_value(number)
    )
