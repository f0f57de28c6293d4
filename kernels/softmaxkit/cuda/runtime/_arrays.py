"""An array in device memory, whichever library owns it."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

# Types go by name, since NumPy has no bfloat16.
ITEMSIZE = {
    "bool": 1,
    **{f"{kind}{8 * size}": size for kind in ("int", "uint") for size in (1, 2, 4, 8)},
    "bfloat16": 2,
    "float16": 2,
    "float32": 4,
    "float64": 8,
}
HALVES = ("float16", "bfloat16")

# The widest access that a thread can make. It must be aligned.
PACK_BYTES = 16


def computed_in(dtype: str) -> str:
    return "float32" if dtype == "float32" or dtype in HALVES else "float64"


def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class DeviceArray:
    """`strides` count elements, and are None for C order. `owner` keeps the memory alive."""

    __slots__ = ("address", "dtype", "owner", "shape", "size", "strides")

    def __init__(
        self,
        address: int,
        shape: tuple[int, ...],
        dtype: str,
        owner: Any = None,
        strides: tuple[int, ...] | None = None,
    ) -> None:
        self.address, self.shape, self.dtype, self.owner = address, shape, dtype, owner
        self.size = math.prod(shape)
        if strides is not None and (
            self.size == 0
            or all(n == 1 or a == b for n, a, b in zip(shape, strides, contiguous_strides(shape), strict=True))
        ):
            strides = None
        self.strides = strides

    @property
    def present(self) -> bool:
        return self.address != 0

    @property
    def all_strides(self) -> tuple[int, ...]:
        """The strides, spelled out even for C order."""
        return self.strides or contiguous_strides(self.shape)

    def extent(self) -> tuple[int, int]:
        """The lowest address in the array, and the one just past the highest."""
        itemsize = ITEMSIZE[self.dtype]
        if self.strides is None:
            return self.address, self.address + self.size * itemsize
        reaches = [(n - 1) * stride * itemsize for n, stride in zip(self.shape, self.strides, strict=True)]
        return (
            self.address + sum(min(reach, 0) for reach in reaches),
            self.address + sum(max(reach, 0) for reach in reaches) + itemsize,
        )

    def overlaps(self, other: "DeviceArray") -> bool:
        (start, stop), (other_start, other_stop) = self.extent(), other.extent()
        return start < other_stop and other_start < stop

    def shares_elements(self, other: "DeviceArray") -> bool:
        """Exact, unlike `overlaps`: strided arrays may interleave."""
        return self.size > 0 and other.size > 0 and np.shares_memory(self._never_read(), other._never_read())

    def _never_read(self) -> Any:
        """A NumPy array at the same addresses."""
        size = ITEMSIZE[self.dtype]
        strides = tuple(stride * size for stride in self.all_strides)
        interface = {"shape": self.shape, "strides": strides, "typestr": f"u{size}", "data": (self.address, True)}
        return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}))

    def broadcast_to(self, shape: tuple[int, ...]) -> "DeviceArray":
        own = [0 if length == 1 else stride for length, stride in zip(self.shape, self.all_strides, strict=True)]
        return DeviceArray(self.address, shape, self.dtype, self.owner, (0,) * (len(shape) - len(own)) + tuple(own))

    def reshape(self, *shape: int) -> "DeviceArray":
        """The leading elements of a contiguous array, in another shape."""
        return DeviceArray(self.address, shape, self.dtype, self.owner) if self.present or 0 in shape else self

    def transpose(self, axes: tuple[int, ...]) -> "DeviceArray":
        every = self.all_strides
        shape, strides = tuple(self.shape[axis] for axis in axes), tuple(every[axis] for axis in axes)
        return DeviceArray(self.address, shape, self.dtype, self.owner, strides)

    def rows(self, start: int, stop: int) -> "DeviceArray":
        """`array[start:stop]` of a contiguous array."""
        # An empty array on a GPU has no address either, but still has rows.
        if not self.present and self.shape == (0,):
            return self
        address = self.address + start * math.prod(self.shape[1:]) * ITEMSIZE[self.dtype]
        return DeviceArray(address, (min(stop, self.shape[0]) - start, *self.shape[1:]), self.dtype, self.owner)


_ABSENT = {dtype: DeviceArray(0, (0,), dtype) for dtype in ITEMSIZE}


def absent(dtype: str) -> DeviceArray:
    """An optional argument left out: a null pointer of the right type, so that one kernel serves both cases."""
    return _ABSENT[dtype]
