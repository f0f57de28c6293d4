"""Choose, among a peer's functions with softmaxkit's signatures, those that take the options in use."""

import inspect
from collections.abc import Iterator
from dataclasses import replace

from ..._arrays import Call, Function
from ..._operations._workloads import Inputs

Forms = Iterator[tuple[str, Call]]
# By operation: its one function, or several by label.
Table = dict[str, Function | dict[str, Function]]


def suited(table: Table, op: str, inputs: Inputs) -> Iterator[tuple[str, Function, Inputs]]:
    """Each such function, with inputs of its own. One that has no `out` allocates its result."""
    found = table.get(op, {})
    for label, function in (found if isinstance(found, dict) else {"": found}).items():
        names = inspect.signature(function).parameters
        required = {name for name, p in list(names.items())[len(inputs.args) :] if p.default is p.empty}
        kwargs = {name: value for name, value in inputs.kwargs.items() if name != "out" or name in names}
        if required - {"upstream"} <= kwargs.keys() <= names.keys():
            yield label, function, replace(inputs, kwargs=kwargs).fresh()


def is_sparse(inputs: Inputs) -> bool:
    return hasattr(inputs.args[0], "tocsr")


def is_list(inputs: Inputs) -> bool:
    return isinstance(inputs.args[0], list)


def ignores_rows(op: str, inputs: Inputs) -> bool:
    return op == "linear_cross_entropy" and bool((inputs.args[-1] < 0).any())


def is_half(inputs: Inputs) -> bool:
    return any(getattr(arg, "itemsize", 0) == 2 for arg in inputs.args)
