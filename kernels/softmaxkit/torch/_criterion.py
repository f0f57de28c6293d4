"""The record of what a loss measures its logits against."""

from typing import Any, NamedTuple

from torch import Tensor

from ..api import LossOptions


class Criterion(NamedTuple):
    """`target` holds labels, distributions or a teacher's logits. `l2` is for the linear model alone."""

    target: Tensor
    weight: Tensor | None
    sample_weight: Tensor | None
    options: LossOptions
    l2: float = 0.0

    def flat(self) -> tuple[Any, ...]:
        """As an operator takes it."""
        return self.target, self.weight, self.sample_weight, self.l2, *self.options


def replaced(record: Any, **changes: Any) -> Any:
    """A named tuple's `_replace`, which torch 2.7 cannot compile."""
    return type(record)(*[changes.get(name, record[i]) for i, name in enumerate(type(record)._fields)])


def criterion_of(target: Tensor, weight: Any, sample_weight: Any, l2: float, *options: Any) -> Criterion:
    """The inverse of `Criterion.flat`."""
    return Criterion(target, weight, sample_weight, LossOptions(*options), l2)


# The options that torch's own loss lacks, with the values that switch them off.
OWN_OPTIONS = tuple(
    each
    for each in LossOptions._field_defaults.items()
    if each[0] not in ("ignore_index", "label_smoothing", "reduction")
)

_SCHEMA_TYPES = {int: "SymInt", float: "float", float | None: "float?", str: "str", bool: "bool"}
CRITERION_SCHEMA = "Tensor target, Tensor? weight, Tensor? sample_weight, float l2, " + ", ".join(
    f"{_SCHEMA_TYPES[kind]} {name}" for name, kind in LossOptions.__annotations__.items()
)
