"""Peers: other libraries doing the same work, each at its best.

A peer's module has a function `forms(op, inputs)`, which yields each way in which it can do that work: a label, and
the call to be timed, with the data already placed. A peer's time at a point is that of its fastest form.
"""

from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec

from ..._arrays import Call
from ..._operations._workloads import Inputs

COMPILED = "torch.compile"
# Each peer's module, and the packages that it needs.
PEERS = {
    "NumPy": ("_numpy", ()),
    "Numba loop": ("_numba", ()),
    "SciPy": ("_scipy", ("scipy",)),
    "scikit-learn": ("_sklearn", ("sklearn",)),
    "torch": ("_torch", ("torch",)),
    COMPILED: ("_torch_compile", ("torch",)),
    "JAX": ("_jax", ("jax",)),
    "ONNX Runtime": ("_onnx", ("onnx", "onnxruntime")),
    "Liger": ("_liger", ("liger_kernel",)),
}
GPU_PEERS = ("torch", COMPILED, "Liger")
CPU_PEERS = tuple(name for name in PEERS if name != "Liger")


def installed(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in names if all(map(find_spec, PEERS[name][1])))


def peer_calls(op: str, inputs: Inputs, names: Sequence[str]) -> Iterator[tuple[str, str, Call]]:
    """The name, form and call of each of these peers that can do the work."""
    for name in names:
        for label, call in import_module(f".{PEERS[name][0]}", __name__).forms(op, inputs):
            yield name, label, call
