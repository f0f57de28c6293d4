"""CUDA's rule for two threads that touch one byte: unless both only read, a barrier of both must lie between.

A shuffle is no such barrier, and blocks of one launch have none in common.
"""

import numpy as np

WARP = 32


class Clock:
    """Counts a block's barriers, and remembers the last that each warp and the whole block passed."""

    def __init__(self, block, threads):
        self.first_thread, self.threads = block * threads, threads
        self.now, self.of_block, self.of_warps = 0, 0, np.zeros(threads // WARP, int)

    def pass_barrier(self):
        self.now += 1
        self.of_block = self.now

    def pass_warp_barrier(self, threads):
        self.now += 1
        self.of_warps[threads // WARP] = self.now

    def comes_after(self, threads, low, high, time):
        """Whether each thread is ordered after what the launch's threads `low` to `high` did at that time."""
        low, high, warps = low - self.first_thread, high - self.first_thread, threads // WARP
        by_warp = (low // WARP == warps) & (high // WARP == warps) & (self.of_warps[warps] > time)
        by_block = (low >= 0) & (high < self.threads) & (self.of_block > time)
        return (time < 0) | ((low == threads) & (high == threads)) | by_warp | by_block


class Accesses:
    """For each byte of an array: the least and the greatest thread that last read it, and when. The same for writes."""

    def __init__(self, size):
        self.reads, self.writes = np.full((2, 3, size), -1, np.int32)

    def races(self, places, threads, clock, storing):
        """Note an access, in which each thread touches a row of `places`."""
        threads, places = threads.repeat(places.shape[1]), places.ravel()
        sound = clock.comes_after(threads, *self.writes[:, places])
        after_reads = clock.comes_after(threads, *self.reads[:, places])
        low, high, time = self.writes if storing else self.reads
        # Earlier readers are forgotten only where they are ordered before these.
        fresh = places if storing else np.setdiff1d(places, places[~after_reads])
        low[fresh], high[fresh], time[places] = np.iinfo(np.int32).max, -1, clock.now
        numbers = (threads + clock.first_thread).astype(np.int32)
        np.minimum.at(low, places, numbers)
        np.maximum.at(high, places, numbers)
        return not (sound & after_reads & (low[places] == high[places]) if storing else sound).all()
