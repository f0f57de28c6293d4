"""How much of the processor other programs take while this one is timing."""

import os
import time

import psutil

# The system counts processor time in ticks, and a count for one core may be off by a couple.
_COUNTING_ERROR_SECONDS = 0.02


class LoadMeter:
    """Counts from when it is made, on the cores that this process may use."""

    def __init__(self) -> None:
        self._start, self._taken = time.perf_counter(), _taken_by_others()[0]

    def share(self) -> float:
        taken, cores = _taken_by_others()
        seconds_a_core = (taken - self._taken) / cores - _COUNTING_ERROR_SECONDS
        return min(max(seconds_a_core / (time.perf_counter() - self._start), 0.0), 1.0)


def _taken_by_others() -> tuple[float, int]:
    """Processor seconds, and the number of cores. On Linux they include what a virtual machine's host gave away."""
    cores = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        # A container may number its cores anew.
        cores = [core for i, core in enumerate(cores) if i in os.sched_getaffinity(0)] or cores
    kinds = ("user", "nice", "system", "irq", "softirq", "steal")
    return sum(getattr(core, kind, 0) for core in cores for kind in kinds) - time.process_time(), len(cores)
