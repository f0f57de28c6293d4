"""Other libraries doing the same work, each at its best.

A peer's module has a table, `FORMS`, of the ways in which it can do each operation. A form takes the
arguments of softmaxkit's function, places the data and compiles, and returns the call to be timed, or None
if it cannot do that case. A peer's time at a point is that of its fastest form.
"""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

from ..._operations._workloads import Call, Inputs

# NumPy comes first, since the others' results are checked against its own.
_MODULES = {"NumPy": "numpy", "SciPy": "scipy", "scikit-learn": "sklearn", "torch": "torch", "JAX": "jax"}


def peer_calls(op: str, inputs: Inputs) -> Iterator[tuple[str, str, Call]]:
    """The name, form and call of every installed peer that can do this work."""
    for name, module in _MODULES.items():
        if find_spec(module) is None:
            continue
        for label, form in import_module(f"._{module}", __name__).FORMS.get(op, {}).items():
            own = inputs.fresh()
            if call := form(*own.args, **own.kwargs):
                yield name, label, call
