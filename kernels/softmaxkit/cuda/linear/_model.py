"""The linear model, as the kernels receive it."""

from typing import NamedTuple

from ..runtime._arrays import computed_in
from ..simt._primitives import DevicePointer


class Model(NamedTuple):
    """z = W x + b for the rows of X, taken in `order` if that is present. X and W may have 16 bits, but b may not."""

    X: DevicePointer
    order: DevicePointer
    W: DevicePointer
    b: DevicePointer
    features: int
    classes: int

    @property
    def dtype(self) -> str:
        """That of the scores and the gradients."""
        return computed_in(self.W.dtype)
