"""The record of what a loss measures its logits against."""

from typing import Any, NamedTuple

from torch import Tensor


class Objective(NamedTuple):
    """`target` holds labels, distributions or a teacher's logits. `l2` is for the linear model alone."""

    target: Tensor
    weight: Tensor | None = None
    sample_weight: Tensor | None = None
    ignore_index: int = -100
    label_smoothing: float = 0.0
    reduction: str = "mean"
    temperature: float = 1.0
    softcap: float | None = None
    z_loss: float = 0.0
    l2: float = 0.0

    def keywords(self) -> dict[str, Any]:
        """The options that every loss on arrays takes."""
        return {
            "ignore_index": self.ignore_index,
            "label_smoothing": self.label_smoothing,
            "reduction": self.reduction,
            "temperature": self.temperature,
            "softcap": self.softcap,
            "z_loss": self.z_loss,
        }


# The first fields are tensors, and the others plain values.
N_TENSORS = 3
# The fields as an operator's parameters.
OBJECTIVE_SCHEMA = (
    "Tensor target, Tensor? weight, Tensor? sample_weight, SymInt ignore_index, float label_smoothing, "
    "str reduction, float temperature, float? softcap, float z_loss, float l2"
)
