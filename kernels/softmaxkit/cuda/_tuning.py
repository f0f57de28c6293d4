"""Every size that chooses or shapes a kernel, with the limit behind it."""

from typing import NamedTuple

WARP = 32


class RegisterBudget(NamedTuple):
    """A multiprocessor has 65,536 registers, and about half of them can hold a row."""

    threads: int
    # Values that a thread keeps of a resident row, and loads at once from a streamed one.
    resident_values: int
    streamed_values: int


# By the dtype computed in, and whether each class has a target, which takes registers of its own.
REGISTER_BUDGETS = {
    ("float32", False): RegisterBudget(1024, 32, 16),
    ("float32", True): RegisterBudget(512, 16, 16),
    ("float64", False): RegisterBudget(512, 32, 16),
    ("float64", True): RegisterBudget(512, 8, 8),
}

# Up to here each number of classes has a kernel of its own, since looping would cost more than the values.
UNROLLED_CLASSES = 8
# The fused linear kernel keeps this many rows times one of these class counts in each thread's registers.
WARP_ROWS = 4
CLASS_GROUPS = (4, 8, 12)


class Tuning(NamedTuple):
    multiprocessors: int
    # Threads in a block, where the row's length does not decide.
    threads: int = 256
    max_threads: int = 1024
    # Grids are capped at this many blocks per multiprocessor: enough to balance the load, few enough to total quickly.
    waves: int = 128
    # Up to here a thread takes a whole row from shared memory, since shuffles would cost more than the values.
    tile_classes: int = 64
    tile_threads: int = 128
    # Short rows fill a tile of this many values, so that each thread has several loads in flight.
    tile_values: int = 4096
    # Threads in a block whose warps hold whole rows.
    group_threads: int = 128
    # Fewer lanes to a row would read pieces too short for the memory system.
    least_group: int = 4
    # A block streams at most this many values per thread, which bounds the rounding of its running sum.
    stream_values: int = 256
    # Up to here the linear model is bound by memory, and one fused kernel beats two matrix products.
    few_classes: int = 32
    # Each block of the fused kernel sums a gradient of its own, and all of them should stay in the L2 cache.
    fused_weights: int = 2**17
    fused_blocks: int = 2
    fused_tile_bytes: int = 2**16
    # The rows and scores handed to cuBLAS at once.
    block_values: int = 2**25

    @property
    def max_blocks(self) -> int:
        return self.multiprocessors * self.waves


# The simulator starts a Python thread for each CUDA thread, so it stands for a tiny device. Small arrays then reach
# every branch.
SIMULATOR = Tuning(
    multiprocessors=2,
    threads=64,
    max_threads=64,
    waves=1,
    tile_threads=32,
    tile_values=512,
    group_threads=32,
    stream_values=64,
    fused_blocks=1,
    fused_weights=2**13,
    block_values=2**13,
)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two_above(n: int) -> int:
    """The least power of two that is at least n."""
    return 1 << max(n - 1, 0).bit_length()
