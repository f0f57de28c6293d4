"""Every threshold of the CPU kernels, with its reason. None of them affects accuracy."""

import os

from ._target import VECTOR_BYTES, VECTOR_REGISTERS


def _e(n, d):
    return int(os.environ.get(n, d))


# Threads.
# An OpenMP launch costs about 2.5 µs, so a part should last about twice that.
PART_CYCLES = _e("PC", 15_000)
THREADED_CYCLES = 2 * PART_CYCLES
# The workqueue layer's threads sleep between launches, which then cost about 125 µs.
WORKQUEUE_PART_CYCLES = 800_000


# Row operations.
def tile_max_classes(dtype):
    return _e("TMC", 5) * VECTOR_BYTES // dtype.itemsize


WIDE_CLASSES = 48
SPLIT_ROW_CYCLES = _e("SRC", 60000)
# With fewer rows, most of a tile's lanes would idle.
TILE_MIN_ROWS = 8
# Independent chains that hide the latency of exp's polynomial without spilling registers.
TILE_REGISTERS = _e("TR", 2)
ROW_REGISTERS = _e("RR", 4)
# A block's logits and exponentials stay in a 32 KiB L1 cache between passes.
BLOCK_BYTES = _e("BB", 8192)
# Covers the latency of memory at one core's bandwidth.
PREFETCH_BYTES = _e("PB", 4096)
# For estimating work: all passes over a register of logits take about 20 cycles.
ROW_CYCLES_PER_BYTE = 20 / VECTOR_BYTES
# Along another axis, fewer adjacent rows than this leave most lanes idle, and a transposed copy is quicker.
COLUMNS_MIN_ROWS = 4
# Input of another dtype is converted this many elements at a time: enough to split, and within the L2 caches.
STAGED_ELEMENTS = 1 << 17

# Streaming passes: checks, one-hot targets and the update.
UPDATE_REGISTERS = 2
STREAM_BYTES_PER_CYCLE = 24

# Products. The register tiles use nearly all the vector registers, for the fewest loads per multiply-add.
DOT_CLASSES = _e("DC", 5 if VECTOR_REGISTERS == 32 else 3)
OUTER_HEIGHT = 6
OUTER_REGISTERS = 4 if VECTOR_REGISTERS == 32 else 2
# A tile one register wide needs more rows to hide the multiply-add's latency.
NARROW_OUTER_HEIGHT = 8
SPARSE_REGISTERS = 6
# A packed panel of W stays in the L1 cache, or close to it.
PANEL_DEPTH = _e("PD", 128)
PRODUCT_PREFETCH_LEVEL = _e("PPL", 2)
# Even at one row a step, prefetching this far ahead covers the latency of memory.
LOOKAHEAD_ROWS = 4
CONVERT_PREFETCH_ROWS = 4
# No more streams than a cache has ways, since a power-of-two stride puts them all in one set.
CONVERT_COLUMNS = 8
# A float32 running sum of this many blocks loses less than a BLAS product does.
BLOCKS_PER_TOTAL = 64
# A block of X, and the one being prefetched, stay in the L2 cache between the two products.
X_BLOCK_BYTES = _e("XB", 128 << 10)
MIN_BLOCK_ROWS = 32
MAX_BLOCK_ROWS = _e("MBR", 256)
# A larger W comes from beyond the L2 cache for each block, and is not worth an aligned copy or float64 totals.
SMALL_MODEL_BYTES = 1 << 20
# That traffic, and the packing, need this many rows to hide behind.
WIDE_BLOCK_ROWS = _e("WBR", 192)
# All the threads' blocks together.
SCRATCH_BYTES = 40 << 20
# A call returns to Python this often, so that Ctrl-C is seen: a small fraction of a second.
CYCLES_PER_CALL = 200_000_000
# What a score's horizontal sum, and transposing a register of W, cost in multiply-adds.
DOT_SUM_CYCLES = 2.5
PACK_CYCLES = 8
# With fewer rows, an aligned copy of W costs more than it saves.
REUSE_ROWS = 256
REUSE_CYCLES = 300_000
# Writing a gradient, or reading one that another core wrote.
MODEL_BYTES_PER_CYCLE = 4
