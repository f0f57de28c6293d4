"""Time the public functions on a GPU with device events, beside torch and a device copy."""

import math
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

from .._errors import UsageError, describe, require
from .._operations._table import OPERATIONS
from .._operations._workloads import Call
from .._results._records import LIBRARY, Effort, Measurement, Point, Timing
from ._checking import disagreement

DEVICE = "cuda"
# Twenty times the L2 cache of an H100.
ARRAY_BYTES = 2**30
ROUNDS = 5
# Calls follow each other for about this long, as they do in a training loop.
ROUND_SECONDS = 0.005
# About this many entries of each result are checked.
SAMPLE = 2**18

_MAIN = ("softmax", "cross_entropy", "cross_entropy_grad")
_CLASSES = {
    Effort.QUICK: (10, 4096),
    Effort.USUAL: (2, 33, 100, 512, 1024, 2500, 32_768, 128_256),
    Effort.FULL: (3, 7, 16, 64, 65, 129, 256, 1000, 1025, 8192, 12_289, 16_384, 20_001, 50_257),
}
_LINEAR_SHAPES = ((60_000, 784, 10), (16_384, 1024, 8192))


def device_name() -> str:
    from numba import config, cuda

    if config.ENABLE_CUDASIM:
        return "Numba's simulator"
    require("cuda", "numba_cuda")
    if not cuda.is_available():
        raise UsageError("--backend cuda needs an NVIDIA GPU and its driver, and none was found")
    name = cuda.get_current_device().name
    return name.decode() if isinstance(name, bytes) else name


def _require_torch_on_a_gpu() -> None:
    require("peers", "torch")
    import torch
    from numba import config

    if config.ENABLE_CUDASIM or not torch.cuda.is_available():
        raise UsageError("profiling needs a real GPU, and a CUDA build of torch to compare with")


def profile(
    points: list[Point] | None, *, operations: list[str], dtypes: list[str], effort: Effort
) -> Iterator[Measurement]:
    _require_torch_on_a_gpu()
    import torch

    points = points or [point for op in operations for point in _sweep(op, dtypes, effort)]
    for point in points:
        _check_runnable(point)
    source = torch.randn(ARRAY_BYTES // 4, device=DEVICE)
    ((copy_seconds, _),) = _time([partial(torch.empty_like(source).copy_, source)])
    del source
    for point in points:
        yield _measure(point, 2 * ARRAY_BYTES / copy_seconds)


def _sweep(op: str, dtypes: list[str], effort: Effort) -> Iterator[Point]:
    for dtype in dtypes or (["float32", "bfloat16", "float64"] if op == "softmax" else ["float32"]):
        if op == "sgd_epoch":
            yield Point(op, _LINEAR_SHAPES[0], dtype, batch=256)
        elif OPERATIONS[op].dimensions == "NxDxK":
            usual = op == "linear_cross_entropy_grad"
            for shape in _LINEAR_SHAPES if effort == Effort.FULL or (usual and effort == Effort.USUAL) else ():
                yield Point(op, shape, dtype)
        else:
            whole_range = effort == Effort.FULL or (op in _MAIN and (dtypes or dtype == "float32"))
            classes = [k for level, ks in _CLASSES.items() if level <= effort for k in ks] if whole_range else [4096]
            itemsize = 2 if "16" in dtype else 4 if "32" in dtype else 8
            yield from (Point(op, (ARRAY_BYTES // itemsize // k, k), dtype) for k in sorted(classes))


def _check_runnable(point: Point) -> None:
    import torch

    if point.variant:
        raise UsageError(f"--backend cuda times plain inputs only, not the variant {point.variant}")
    if len(point.shape) == 3 and "16" in point.dtype:
        raise UsageError(f"{point.op} computes in float32 or float64, not {point.dtype}")
    # The check runs in float64, and autograd keeps several arrays of that size.
    needed = 6 * 8 * max(point.shape[0] * max(point.shape[1:]), math.prod(point.shape[1:]))
    if needed > torch.cuda.mem_get_info()[1]:
        raise UsageError(f"{point} needs about {needed / 2**30:.0f} GiB, more than the GPU has")


def _measure(point: Point, copy_bytes_per_second: float) -> Measurement:
    from ._peers import _torch_cuda as peers

    inputs = peers.inputs(point, DEVICE)
    expected = _sample(peers.exact(point, inputs), point)
    contenders = [(LIBRARY, "", OPERATIONS[point.op].kernel), *peers.contenders(point)]
    calls, timings = {}, {}
    for name, form, function in contenders:
        call = peers.bind(function, inputs)
        try:
            problem = disagreement(_sample(call(), point), expected)
        except Exception as error:  # A contender that fails is a result, and the others still run.
            problem = describe(error)
        if problem:
            timings[name] = Timing(name, _role(name), None, form=form, problem=problem)
        else:
            calls[name, form] = call
    for (name, form), (seconds, spread) in zip(calls, _time(list(calls.values())), strict=True):
        if name not in timings or seconds < (timings[name].seconds or math.inf):
            timings[name] = Timing(name, _role(name), seconds, spread, form)

    cost = OPERATIONS[point.op].cost(point)
    limit = {"limit_seconds": cost.bytes / copy_bytes_per_second, "limit": "copy"} if len(point.shape) == 2 else {}
    ordered = sorted(timings.values(), key=lambda timing: (timing.role, timing.name))
    return Measurement(point, 0, cost.bytes, cost.flops, tuple(ordered), **limit)  # type: ignore[arg-type]


def _role(name: str) -> str:
    return "library" if name == LIBRARY else "peer"


def _sample(result: Any, point: Point) -> Any:
    """Evenly spread entries of each array in a result, on the host, in the precision that they are held to."""
    import torch

    if isinstance(result, tuple | list):
        return [_sample(part, point) for part in result]
    if result is None:
        return None
    flat = torch.as_tensor(result).detach().reshape(-1)
    # A step that divided the row length would look at a few classes only.
    step = len(flat) // SAMPLE + 1
    while math.gcd(step, point.shape[-1]) > 1:
        step += 1
    held_to = getattr(torch, point.dtype.removeprefix("b")) if flat.is_floating_point() else flat.dtype
    return flat[::step].to(held_to).cpu().numpy()


def _time(calls: list[Call]) -> list[tuple[float, float]]:
    """Each call's best time, and how much slower its median was. The calls take turns."""
    repeats = [max(min(round(ROUND_SECONDS / min(_seconds(call, 1), _seconds(call, 1))), 100), 1) for call in calls]
    rounds = [[_seconds(call, n) for call, n in zip(calls, repeats, strict=True)] for _ in range(ROUNDS)]
    return [(min(times), statistics.median(times) / min(times) - 1) for times in zip(*rounds, strict=True)]


def _seconds(call: Call, repeats: int) -> float:
    import torch

    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(repeats):
        call()
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) / 1000 / repeats
