"""Time the public functions on a GPU with device events, beside torch, Liger and a device copy.

So that a short run is of use, the most telling points come first, and no failure ends the run.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._arrays import HALVES, Call, item_bytes
from .._errors import UsageError, describe, require
from .._operations._table import OPERATIONS
from .._operations._workloads import Inputs
from .._results._records import LIBRARY, Effort, Measurement, Point, Results, Timing
from ._checking import disagreement
from ._contenders import Contender, Entry, contenders, fastest_forms
from ._peers import peer_calls
from ._timing import Stopwatch, race

DEVICE = "cuda"
# Twenty times the L2 cache of an H100.
ARRAY_BYTES = 2**30
_ROUNDS = 5
# Calls follow each other for about this long, as they do in a training loop.
_BATCH_SECONDS = 0.005
# About this many entries of each result are checked.
_CHECKED = 2**18
# About this many logits are made on the host, and then repeated on the device.
_SEEDED = 2**22
# The check runs in float64, and autograd keeps several arrays of that size.
_BYTES_PER_ENTRY = 6 * 8
_FIRST_WITH_HALVES = (8, 0)
_UNTIMED_VARIANTS = ("sparse", "causal", "padded", "optimizer", "images", "shifted", "ignored")

_MODEL, _HEAD = (60_000, 784, 10), (4_096, 1_024, 128_256)
# An operation, its classes or its whole shape, a dtype and a variant.
_MOST_TELLING = (
    ("softmax", 4_096, "float32", ""),
    ("softmax", 4_096, "bfloat16", ""),
    ("cross_entropy", 128_256, "bfloat16", "autograd"),
    ("softmax", 128_256, "bfloat16", ""),
    ("cross_entropy_grad", 32_768, "float32", ""),
    ("softmax", 10, "float32", ""),
    ("linear_cross_entropy", _HEAD, "bfloat16", "autograd"),
    ("sgd_epoch", _MODEL, "float32", ""),
    ("linear_cross_entropy_grad", _MODEL, "float32", ""),
    ("softmax", 4_096, "bfloat16", "autograd"),
)
_MAIN = ("softmax", "cross_entropy_grad")
_CLASSES = {
    Effort.QUICK: (),
    Effort.USUAL: (1_024, 32_768, 128_256, 100, 2, 512, 10, 2_500, 33),
    Effort.FULL: (3, 7, 16, 64, 65, 129, 256, 1_000, 1_025, 8_192, 12_289, 16_384, 20_001, 50_257),
}


def profile(
    results: Results,
    points: Sequence[Point],
    peers: tuple[str, ...],
    seconds: float,
    show: Callable[[Measurement], None],
) -> None:
    """Add measurements to `results`, until the next one might end after `seconds`."""
    import torch

    start, longest = time.monotonic(), 0.0
    runnable = _runnable(points, results)
    source = torch.zeros(_array_bytes("float32") // 4, device=DEVICE)
    race([copy := _watch(partial(torch.empty_like(source).copy_, source))], _ROUNDS)
    copy_bytes_per_second = 2 * source.nbytes / copy.seconds
    del source, copy
    for done, point in enumerate(runnable):
        before = time.monotonic()
        if done and before - start + longest > seconds:
            results.skip(f"Time ran out before the last {len(runnable) - done} points; --minutes allows more.")
            break
        results.measurements.append(_measure(point, peers, copy_bytes_per_second))
        show(results.measurements[-1])
        longest = max(longest, time.monotonic() - before)


def require_torch_on_a_gpu() -> None:
    require("peers", "torch")
    import torch
    from numba import config

    if config.ENABLE_CUDASIM or not torch.cuda.is_available():
        raise UsageError("profiling needs a real GPU, and a CUDA build of torch to compare with")


def sweep(operations: Sequence[str], dtypes: Sequence[str], effort: Effort) -> list[Point]:
    """The most telling points, then each operation once, then the main ones across the classes."""
    chosen = operations or [op for op in OPERATIONS if OPERATIONS[op].on_gpu]
    listed: list[tuple[str, Any, str, str]] = [entry for entry in _MOST_TELLING if entry[0] in chosen]
    for op in chosen if operations or effort > Effort.QUICK else ():
        listed.append((op, 4_096 if OPERATIONS[op].dimensions == "NxK" else _MODEL, "float32", ""))
    across = [op for op in chosen if OPERATIONS[op].dimensions == "NxK" and (operations or op in _MAIN)]
    for classes in (k for level, counts in _CLASSES.items() if level <= effort for k in counts):
        listed += [(op, classes, dtype, "") for op in across for dtype in ("bfloat16", "float32")]
    points = (_point(op, size, dtype, variant) for op, size, own, variant in listed for dtype in dtypes or [own])
    return list(dict.fromkeys(points))


def _point(op: str, size: Any, dtype: str, variant: str) -> Point:
    if isinstance(size, int):
        size = max(1, _array_bytes(dtype) // item_bytes(dtype) // size), size
    return Point(op, size, dtype, variant, 256 if op == "sgd_epoch" else None)


def _memory() -> int:
    import torch

    return torch.cuda.mem_get_info()[0]


def _array_bytes(dtype: str) -> int:
    """A small card gets fewer rows, by halves."""
    fitting = 0.9 * _memory() / _BYTES_PER_ENTRY * item_bytes(dtype)
    return min(ARRAY_BYTES, 2 ** int(math.log2(fitting)))


def _runnable(points: Sequence[Point], results: Results) -> list[Point]:
    reasons = {point: _why_not(point) for point in points}
    if all(reasons.values()):
        raise UsageError(f"{points[0]} {reasons[points[0]]}")
    for reason in dict.fromkeys(filter(None, reasons.values())):
        left_out = ", ".join(str(point) for point in points if reasons[point] == reason)
        results.skip(f"Left out, since each {reason}: {left_out}.")
    return [point for point in points if not reasons[point]]


def _why_not(point: Point) -> str:
    import torch

    if point.variant in _UNTIMED_VARIANTS or not OPERATIONS[point.op].on_gpu:
        return "is not timed on a GPU"
    if point.dtype in HALVES and torch.cuda.get_device_capability() < _FIRST_WITH_HALVES:
        return "needs compute capability 8.0"
    entries = max(point.shape[0] * max(point.shape[1:]), math.prod(point.shape[1:]))
    return "needs more than the GPU has free" if _BYTES_PER_ENTRY * entries > _memory() else ""


def _measure(point: Point, peers: tuple[str, ...], copy_bytes_per_second: float) -> Measurement:
    cost = OPERATIONS[point.op].cost(point)
    try:
        timings = fastest_forms(_timings(point, peers))
    except Exception as error:  # such as running out of memory
        timings = (Timing(LIBRARY, "library", None, problem=f"the point raised {describe(error)}"),)
    found = Measurement(point, 0, cost.bytes, cost.flops, timings)
    if len(point.shape) == 3:
        return found
    return replace(found, limit_seconds=cost.bytes / copy_bytes_per_second, limit="copy")


def _timings(point: Point, peers: tuple[str, ...]) -> Iterator[Timing]:
    import torch

    inputs = _inputs(point)
    wide = inputs.map(lambda value: value.double() if torch.is_tensor(value) and value.is_floating_point() else value)
    expected = _on_host(next(peer_calls(point.op, wide, ["torch"]))[2](), point)
    del wide
    entrants = contenders(point, inputs, Entry((), peers))
    problems = [e.problem(lambda result: disagreement(_on_host(result, point), expected)) for e in entrants]
    watches = [_watch(entrant.call, is_peer=entrant.role == "peer") for entrant in entrants]
    race([watch for watch, problem in zip(watches, problems, strict=True) if not problem], _ROUNDS)
    return map(Contender.timing, entrants, watches, problems)


def _inputs(point: Point) -> Inputs:
    """The CPU's inputs. Arrays of gigabytes would take too long to draw, so their rows repeat."""
    import torch

    rows, *rest = point.shape
    seeded = rows if len(rest) == 2 else min(rows, _SEEDED // rest[0] | 1)

    def placed(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return point.dtype if isinstance(value, np.dtype) else value
        tensor = torch.from_numpy(value).to(DEVICE, getattr(torch, point.dtype) if value.dtype.kind == "f" else None)
        return tensor if seeded == rows else tensor[torch.arange(rows, device=DEVICE) % seeded]

    on_host = replace(point, shape=(seeded, *rest), dtype="float32" if point.dtype in HALVES else point.dtype)
    return OPERATIONS[point.op].inputs(on_host).map(placed)


def _on_host(result: Any, point: Point) -> Any:
    """Evenly spread entries of each array in a result, in the precision that they are held to."""
    import torch

    if isinstance(result, tuple | list):
        return [_on_host(part, point) for part in result]
    if result is None:
        return None
    flat = torch.as_tensor(result).detach().reshape(-1)
    # A step that divided the row length would look at a few classes only.
    step = len(flat) // _CHECKED + 1
    while math.gcd(step, point.shape[-1]) > 1:
        step += 1
    held_to = getattr(torch, point.dtype.removeprefix("b")) if flat.is_floating_point() else flat.dtype
    return flat[::step].to(held_to).cpu().numpy()


def _watch(call: Call, is_peer: bool = False) -> Stopwatch:
    return Stopwatch(call, is_peer, _device_seconds, _BATCH_SECONDS)


def _device_seconds(call: Call, repeats: int) -> float:
    import torch

    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(repeats):
        call()
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) / 1000 / repeats
