"""Every threshold of the CPU kernels, with its reason. None of them affects accuracy."""

import os
from ._target import VECTOR_BYTES, VECTOR_REGISTERS


def _e(n, d):
    return int(os.environ.get(n, d))


# Threads.
# An OpenMP launch costs about 2.5 µs, so a part should last about twice that.
PART_CYCLES = _e("PC", 15_000)
# The workqueue layer's threads sleep between launches, which then cost about 125 µs.
WORKQUEUE_PART_CYCLES = 800_000

# Row operations.
# Up to here, transposing rows into the lanes costs less than a horizontal maximum and sum for each row.
TILE_MAX_CLASSES = _e("TMC", 48)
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
