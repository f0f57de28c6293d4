"""The type in which a kernel receives an array."""

from typing import Any

from llvmlite import ir

from ._arrays import HALVES, ITEMSIZE
from ._toolkit import models, register_model, types


class DevicePointerType(types.Type):
    """A bare pointer. It costs one parameter where a Numba array costs seven, and 16-bit floats load as float32."""

    def __init__(self, stored: str) -> None:
        self.stored = stored
        self.value = types.float32 if stored in HALVES else getattr(types, "uint8" if stored == "bool" else stored)
        super().__init__(f"{stored}_pointer")

    @property
    def element(self) -> ir.Type:
        floats = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
        return floats.get(self.stored) or ir.IntType(8 * ITEMSIZE[self.stored])


@register_model(DevicePointerType)
class _DevicePointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pointer: DevicePointerType) -> None:
        super().__init__(manager, pointer, pointer.element.as_pointer())
