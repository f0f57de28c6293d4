"""What the host side of a kernel needs from a device: memory, launches in order, and a way to read a result."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from .._tuning import Tuning
from ._arrays import DeviceArray


class Kernel(NamedTuple):
    """A kernel's Python source. It is compiled at its first launch with each set of argument types.

    `variant` names what its factory built in, and a multiprocessor's registers must hold `min_blocks` of `max_threads`.
    """

    function: Callable[..., None]
    variant: str = ""
    max_threads: int = 1024
    min_blocks: int = 1

    @property
    def name(self) -> str:
        return f"{self.function.__name__}({self.variant})"


class Grid(NamedTuple):
    blocks: int
    threads: int
    shared_bytes: int = 0


class Launch(Protocol):
    def __call__(self, first_argument: int | None = None) -> None:
        """Queue the kernel, with a new first argument if one is given."""


class Algebra(Protocol):
    """A library with NumPy's operators that multiplies matrices on the device."""

    # Whether `matmul` takes bfloat16 factors with a float32 `out`.
    multiplies_bfloat16: bool

    def view(self, array: DeviceArray) -> Any: ...

    def matmul(self, a: Any, b: Any, out: Any, add: bool = False) -> None:
        """out = a @ b, or out += a @ b."""


class Queue(ABC):
    """A stream on one device.

    A kernel's arguments are DeviceArrays, which arrive as pointers, ints, floats, and tuples of these.
    """

    tuning: Tuning

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        """Memory for a result. Its `owner` is an array of the caller's library."""

    def scratch(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        """Memory that the caller never sees. Work queued after its last reference has gone may reuse it."""
        return self.empty(shape, dtype)

    @abstractmethod
    def prepare(self, kernel: Kernel, grid: Grid, *arguments: Any) -> Launch: ...

    def launch(self, kernel: Kernel, grid: Grid, *arguments: Any) -> None:
        self.prepare(kernel, grid, *arguments)()

    @abstractmethod
    def zero(self, array: DeviceArray) -> None: ...

    @abstractmethod
    def upload(self, host: Any) -> DeviceArray:
        """Copy a contiguous NumPy array to the device."""

    @abstractmethod
    def download(self, array: DeviceArray) -> Any:
        """Wait for the queue, and copy a contiguous array to NumPy."""

    @abstractmethod
    def mailbox(self) -> DeviceArray:
        """One float64 that a kernel can write and the host can read with no copy."""

    @abstractmethod
    def post(self) -> Callable[[], float]:
        """Mark this point in the queue. The result waits for it, not for later work, and reads the mailbox."""

    @abstractmethod
    def algebra(self) -> AbstractContextManager[Algebra]: ...


def storage_dtype(dtype: str) -> str:
    """The NumPy type that holds these elements' bits."""
    return {"bfloat16": "uint16", "bool": "uint8"}.get(dtype, dtype)


def flatten(arguments: tuple[Any, ...]) -> list[Any]:
    """The kernel's parameters in order, as Numba lays tuples out."""
    flat: list[Any] = []
    for argument in arguments:
        if isinstance(argument, tuple):
            flat += flatten(argument)
        else:
            flat.append(argument)
    return flat
