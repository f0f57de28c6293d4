"""Every threshold of the CPU kernels, with the limit behind it."""

from typing import NamedTuple

import numpy as np

from ._instruction_set import CACHE_LINE, MAKER, VECTOR_BYTES, VECTOR_REGISTERS


class Processor(NamedTuple):
    """How wide rows are cut and fetched, which depends on the caches. No result depends on it."""

    # A block's logits, exponentials and results, and the next block's logits, fit a 32 KiB L1 cache together.
    # Smaller blocks wait more often for their sums, which costs more than a wide L2 cache does.
    block_bytes: int
    # Where the outer caches are slow, short rows are always asked into the L1 cache, a little way ahead.
    prefetches_near: bool
    # Beside streaming stores, some memory serves several pages at once sooner than one after another.
    prefetched_pages: int
    # Where the arithmetic is much quicker than memory, a long row's successors are also read while it is written.
    reads_while_writing: bool
    # An output this large, with its input, overflows the last cache that a few cores usually have.
    streamed_bytes: int


PROCESSORS = {
    "AMD": Processor(16 << 10, False, 1, True, 20 << 20),
    # Measured on Intel's.
    "other": Processor(7 << 10, True, 4, False, 36 << 20),
}
PROCESSOR = PROCESSORS[MAKER]

# Threads

# An OpenMP launch costs about 2.5 µs, so a part should last about twice that.
PART_CYCLES = 15_000
THREADED_CYCLES = 2 * PART_CYCLES
# The workqueue layer's threads sleep between launches, which then cost about 125 µs.
WORKQUEUE_PART_CYCLES = 800_000
# A long call returns to Python this often, so that Ctrl-C is seen within a fraction of a second.
CYCLES_PER_CALL = 200_000_000

# Rough costs, for deciding how many threads a call is worth

# All the passes over a register of logits take about 20 cycles.
ROW_CYCLES_PER_BYTE = 20 / VECTOR_BYTES
# Checks and one-hot targets stream from the L2 or L3 cache.
STREAM_BYTES_PER_CYCLE = 24
# The update is worth a second thread once its arrays leave the L1 cache far behind.
UPDATE_BYTES_PER_CYCLE = 16
# Checking this many 4-byte values of the targets is worth a launch of its own.
SURVEY_ALONE_VALUES = THREADED_CYCLES * STREAM_BYTES_PER_CYCLE // 4
# Writing a gradient, or reading one that another core wrote.
MODEL_BYTES_PER_CYCLE = 4


def update_cycles(param_bytes: int, has_velocity: bool) -> float:
    return (2 + has_velocity) * param_bytes / UPDATE_BYTES_PER_CYCLE


# Row operations


def tile_max_classes(dtype: np.dtype) -> int:
    """Up to here, transposing rows into the lanes costs less than horizontal sums and masked tails do."""
    lanes = VECTOR_BYTES // dtype.itemsize
    # Only AVX-512 masks a tail at no cost.
    return lanes + 12 if VECTOR_BYTES == 64 else 5 * lanes


def single_max_classes(dtype: np.dtype) -> int:
    """A lone row of up to this many stays in registers. Each further register is another copy of the formula."""
    return min(16, 2 * VECTOR_BYTES // dtype.itemsize)


# With fewer rows, most of a tile's lanes would idle.
TILE_MIN_ROWS = 8
# Along another axis, fewer adjacent rows than this leave most lanes idle, and a transposed copy is quicker.
COLUMNS_MIN_ROWS = 4
# Classes that lie a multiple of a page apart share a set of the L1 cache, which has about this many ways.
CACHE_WAYS = 8
# They are then copied to the stack, in strips of enough blocks that memory is read in long runs.
STRIP_BYTES, STRIP_BLOCKS = 96 << 10, 9
# Rows with gaps between them are read where they lie if so many bytes are adjacent. Fewer are copied together first.
LEAST_RUN_BYTES = 1024
# Independent chains that hide the latency of exp's polynomial without spilling registers.
TILE_REGISTERS = 2
ROW_REGISTERS = 4
# The update has no long chain; two registers only halve the loop's own cost.
UPDATE_REGISTERS = 2
# A block's size, where a second input shares the L1 cache.
PAIRED_BLOCK_BYTES = 4 << 10
# Where the output cannot hold a row's exponentials, the stack holds this many bytes of them.
KEPT_ROW_BYTES = 16 << 10
# With fewer bytes of logits for a thread, they are likely to be in a cache, and asking for them only costs time.
PREFETCHED_BYTES = 3 << 20
# Covers the latency of the outer caches.
NEAR_PREFETCH_BYTES = 1536
# A long row's results wait until this many more follow them, since a load that spans two recent stores stalls.
OUTBOX_LAG = 256
# Covers the latency of memory at one core's bandwidth.
PREFETCH_BYTES = 4096

# The search for a sampler's cut copies the undecided classes, one by one, once they are this many times fewer.
SAMPLE_SHRINKAGE = 24
# A longer stretch leaves fewer leaders to search, and more logits to read again for each candidate.
STRETCH_REGISTERS = 32
# With fewer classes for each that `top_k` keeps, too many leaders hide another candidate.
CLASSES_PER_CANDIDATE = 2 * STRETCH_REGISTERS
# The search of the leaders costs as much as so many candidates do.
FEWEST_CANDIDATES = 12

# Conversions

# Logits of another dtype or layout are converted this many at a time: enough to split, and within the L2 caches.
STAGED_ELEMENTS = 1 << 17
# Covers the latency of memory for shuffled rows.
CONVERT_PREFETCH_ROWS = 4
# No more streams than a cache has ways, since a power-of-two stride puts them all in one set.
CONVERT_COLUMNS = 8
# The rows that a transposition is filling stay in the L1 cache.
TRANSPOSE_COLUMNS = 128
# Below this NumPy's transposition is done before ours has checked its arguments.
TRANSPOSE_MIN_ELEMENTS = 4096

# Register tiles: nearly all the vector registers, for the fewest loads per multiply-add

DOT_CLASSES = 5 if VECTOR_REGISTERS == 32 else 3
OUTER_HEIGHT = 6
OUTER_REGISTERS = 4 if VECTOR_REGISTERS == 32 else 2
# With X read where it lies, a load often straddles two cache lines. A narrower, taller tile needs fewer.
TALL_OUTER_HEIGHT, TALL_OUTER_REGISTERS = (9, 3) if VECTOR_REGISTERS == 32 else (OUTER_HEIGHT, OUTER_REGISTERS)
# A tile one register wide needs more rows to hide the multiply-add's latency.
NARROW_OUTER_HEIGHT = 8
INTERLEAVED_REGISTERS = 3
INTERLEAVED_HEIGHT = VECTOR_REGISTERS // 4
# With fewer classes too many lanes idle, and with more they are full enough without interleaving.
INTERLEAVED_CLASSES = range(6, 129) if VECTOR_BYTES > 16 else range(0)
# For fewer classes than this, packing W is repaid only if a thread then scores so many rows.
FEW_CLASSES, PACKED_ROWS = 11, 128
SPARSE_REGISTERS = 6
# A feature's weights that span so many bytes fill the processor's window, so a later row's are asked for ahead.
SPARSE_PREFETCH_BYTES, SPARSE_PREFETCH_ROWS = 6 * CACHE_LINE, 2
# What a score's horizontal sum, and transposing a register of W, cost in multiply-adds.
DOT_SUM_CYCLES = 2.5
PACK_CYCLES = 8
# With fewer, the steps across the lanes take longer than comparing the scores one by one.
VECTOR_ARGMAX_CLASSES = 8

# Blocks of the linear model

# A block of X, and the one being prefetched, stay in the L2 cache between the two products.
X_BLOCK_BYTES = 128 << 10
# Each further dozen classes hides the traffic of as much again from the L3 cache.
CLASSES_PER_X_BLOCK = 12
# Whole tiles of the loss, and enough rows to repay the pass over the gradient that ends a block.
MIN_BLOCK_ROWS = 32
# More gains nothing, and the panels on the stack grow with it.
MAX_BLOCK_ROWS = 256
# A strip of a block stays in the L1 cache while the groups of classes take turns on it. With more classes, packing
# W again for each block would cost more than that gains.
STRIP_ROWS, STRIP_CLASSES = 96, range(TALL_OUTER_HEIGHT + 1, 129)
# Even at one row a step, prefetching this far ahead covers the latency of memory.
LOOKAHEAD_ROWS = 4
# Long rows are cut into slabs, so that a tile's rows of W, and the block's piece of X, are reused from a near cache.
SLAB_BYTES = 4096
# A packed panel of W stays in the L1 cache, or close to it.
PANEL_DEPTH = 128
# A block's packed residuals stay in the L2 cache. An odd number of lines spreads their rows over its sets.
RESIDUAL_CHUNK_BYTES = 9 * CACHE_LINE
# From here, packing a large model's X costs under 5% of the arithmetic.
WIDE_CLASSES = 64
# A larger W comes from beyond the L2 cache for each block, so alignment gains nothing and blocks must be tall.
SMALL_MODEL_BYTES = 1 << 20
# Threads divide a large model's classes if each gets this many, which repays its reading all of a block of X.
PART_CLASSES = 128
# With less work, an aligned copy of W costs more than it saves.
REUSE_ROWS = 256
REUSE_CYCLES = 300_000
# With less work, planning for threads and merging their gradients takes as long as the threads save.
SMALL_GRADIENT_CYCLES = 150_000
# On threads, each step moves the gradient and W between the cores' own caches, which is slow between distant cores.
# A larger W comes from a shared cache anyway.
EXCHANGE_CYCLES_PER_BYTE, EXCHANGED_BYTES = 3, 128 << 10
# Whatever its size, the passes over each thread's gradient take as long as a few dozen dense rows.
STEP_ROWS_PER_PART = 48

# A float32 gradient is summed this many times too large, which is exact. Features near 1e-32, which real sentence
# embeddings have, then give no subnormal sums, on which Intel processors stall.
RESIDUAL_BOOST = 2.0**60
# With fewer rows, looking for an overflow costs ordinary data more than the stalls would cost.
BOOSTED_ROWS = 32
# An epoch is boosted only if a few rows show a feature smaller than this, since it must then train copies.
TINY_FEATURE = 2.0**-64


def repays_boost(n_rows: int, model_size: int) -> bool:
    """Whether an epoch is long enough to repay that look, and its parameters small enough to copy."""
    return n_rows >= 128 and n_rows * model_size >= 1 << 22 and 4 * model_size <= COPIED_MODEL_BYTES


# Memory: these keep the linear functions under 64 MB beyond one copy of W for each thread

# All the threads' blocks together.
SCRATCH_BYTES = 40 << 20
# The same for a large dense model, which has no totals, and whose weights are packed again for each block.
LARGE_SCRATCH_BYTES = 54 << 20
# The most padding that a transposed W gets, and the largest W that has float64 totals for its gradient.
COPIED_MODEL_BYTES = 4 << 20
# A float32 running sum of this many terms loses less than a BLAS product does.
ADDITIONS_PER_TOTAL = 64
# The same for a sparse X, where the terms are counted feature by feature, on one row in `TALLIED_ROWS`.
SPARSE_ADDITIONS_PER_TOTAL = 128
TALLIED_ROWS = 8
# A step with momentum on a larger model makes no copy of W that it can do without.
LEAN_MODEL_BYTES = 12 << 20
