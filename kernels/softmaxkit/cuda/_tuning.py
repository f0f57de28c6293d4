"""Every size that chooses or shapes a kernel, with the limit behind it."""

from typing import NamedTuple

# A GPU's compute capability, which names its generation.
Capability = tuple[int, int]
# The paired 16-bit conversions arrived with Ampere, and no kernel uses anything newer.
PTX_CAPABILITY = (8, 0)

WARP = 32
# The shared memory that a block gets without asking, and what the hardware keeps for itself for each block.
DEFAULT_SHARED_BYTES, RESERVED_SHARED_BYTES = 48 * 1024, 1024


class RegisterBudget(NamedTuple):
    """A multiprocessor has 65,536 registers, and about half of them can hold a row."""

    # The largest block of the resident kernel, and the values that each of its threads keeps.
    threads: int
    resident_values: int
    # A thread of the two-pass kernel keeps this many packs of 16 bytes, and unpacks this many values at a time.
    two_pass_packs: int
    chunk_values: int


# By the dtype computed in, and by what else a formula needs registers for: nothing, its options, a target for each
# class, or a second input. With these, ptxas spills nothing.
REGISTER_BUDGETS = {
    ("float32", "plain"): RegisterBudget(1024, 32, 16, 16),
    ("float32", "options"): RegisterBudget(1024, 16, 16, 8),
    ("float32", "targets"): RegisterBudget(512, 16, 8, 8),
    ("float32", "paired"): RegisterBudget(1024, 16, 8, 8),
    ("float64", "plain"): RegisterBudget(512, 32, 12, 8),
    ("float64", "options"): RegisterBudget(512, 8, 12, 4),
    ("float64", "targets"): RegisterBudget(512, 8, 8, 4),
    ("float64", "paired"): RegisterBudget(512, 8, 4, 4),
}
# The two-pass kernel's largest block, whose threads get 128 registers each. Smaller ones share a multiprocessor.
TWO_PASS_THREADS = 512

# Up to here each number of classes has a kernel of its own, since looping would cost more than the values.
UNROLLED_CLASSES = 8
# The fused linear kernel keeps this many rows times one of these class counts in each thread's registers.
WARP_ROWS = 4
CLASS_GROUPS = (4, 8, 12)


class Tuning(NamedTuple):
    multiprocessors: int
    # The most that one block may have.
    shared_bytes: int = DEFAULT_SHARED_BYTES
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
    # A thread takes at most this many chunks of a row, which bounds the rounding of its running sum.
    most_chunks: int = 32
    # Up to here the linear model is bound by memory, and one fused kernel beats two matrix products.
    few_classes: int = 32
    # Each block of the fused kernel sums a gradient of its own, and all of them should stay in the L2 cache.
    fused_weights: int = 2**17
    fused_blocks: int = 2
    fused_tile_bytes: int = 2**16
    # A gradient takes this many tiles or products before it is carried into a total, which bounds its rounding error.
    carry_period: int = 8
    # A slab is the rows and scores that are handed to cuBLAS at once.
    slab_values: int = 2**25
    # With fewer rows, adding to dW would take longer than the product that is added.
    least_slab_rows: int = 2048

    @property
    def max_blocks(self) -> int:
        return self.multiprocessors * self.waves


# The simulator starts a Python thread for each CUDA thread, so it stands for a tiny device. Small arrays then reach
# every branch.
SIMULATOR = Tuning(
    multiprocessors=2,
    shared_bytes=4096,
    threads=64,
    max_threads=64,
    waves=1,
    tile_threads=32,
    tile_values=512,
    group_threads=32,
    most_chunks=5,
    fused_blocks=1,
    fused_weights=2**13,
    carry_period=2,
    slab_values=2**13,
    least_slab_rows=16,
)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two_above(n: int) -> int:
    """The least power of two that is at least n."""
    return 1 << max(n - 1, 0).bit_length()
