"""Group measurements by the kind of work, and sum each group up."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean, multimode

from .._arrays import HALVES
from . import _units as units
from ._records import ORDINARY_INPUT, Measurement, Point

ROW_OPERATIONS = ("softmax", "log_softmax", "logsumexp", "cross_entropy", "cross_entropy_grad")
FUSED_OPERATIONS = ("entropy", "softmax_backward", "log_softmax_backward", "kl_divergence", "kl_divergence_grad")
HEAD_OPERATIONS = ("linear_log_probs", "linear_log_probs_grad", "linear_kl_divergence", "linear_kl_divergence_grad")
_THROUGH_TORCH = ("tensors", "autograd", "optimizer", "images", "shifted", "ignored")
_FUSED_VARIANTS = ("causal", "padded", "capped", "with-logsumexp")
_GRADIENT = "linear_cross_entropy_grad"
_FEW_CLASSES = 32
_MEMORY_SIZED_BYTES = 2**26


@dataclass(frozen=True)
class Group:
    title: str
    holds: Callable[[Measurement], bool]
    value: Callable[[Measurement], float | None] = lambda m: m.speedup
    unit: str = "× the fastest peer"
    lower_is_better: bool = False

    def format(self, value: float) -> str:
        """The value and the sign that begins the unit."""
        return units.percent(value) if self.unit.startswith("%") else units.ratio(value)

    @property
    def against(self) -> str:
        return self.unit[2:]


@dataclass(frozen=True)
class Summary:
    group: Group
    points: int
    mean: float
    worst: float
    worst_at: Measurement


def _is(m: Measurement, ops: tuple[str, ...], *variants: str) -> bool:
    """16-bit points are a group of their own."""
    return m.point.op in ops and m.point.variant in variants and m.point.dtype not in HALVES


def _is_fused(m: Measurement) -> bool:
    return (m.point.op in FUSED_OPERATIONS or m.point.variant in _FUSED_VARIANTS) and m.point.dtype not in HALVES


def _is_through_torch(m: Measurement) -> bool:
    return _is(m, (m.point.op,), *_THROUGH_TORCH)


def _has_few_classes(m: Measurement) -> bool:
    return m.point.shape[-1] <= _FEW_CLASSES


def _is_memory_bound(m: Measurement) -> bool:
    return (_is(m, ROW_OPERATIONS, "out") or m.point.op == "sgd_update") and m.bytes >= _MEMORY_SIZED_BYTES


def _over(name: str, m: Measurement) -> float | None:
    return m.speedup_over(m.named(name))


def _share(m: Measurement) -> float | None:
    return m.share_of_limit


_OVER_SKLEARN = partial(_over, "scikit-learn"), "× scikit-learn"

_GROUPS = (
    Group("Softmax and cross-entropy", lambda m: _is(m, ROW_OPERATIONS, "", "soft")),
    Group("SGD update", lambda m: _is(m, ("sgd_update",), "", "momentum")),
    Group(
        "Softmax with out=, K ≥ 64",
        lambda m: _is(m, ("softmax", "log_softmax"), "out") and m.point.shape[-1] >= 64,
        partial(_over, "ONNX Runtime"),
        "× ONNX Runtime",
    ),
    Group("Fused operations and options", _is_fused),
    Group("Sampling", lambda m: m.point.op == "sample" and m.point.dtype not in HALVES),
    Group("16-bit numbers", lambda m: m.point.dtype in HALVES),
    Group("Through softmaxkit.torch", _is_through_torch),
    Group("softmaxkit.torch beside eager torch", _is_through_torch, partial(_over, "torch"), "× torch"),
    Group("A head's log-probabilities and KL", lambda m: _is(m, HEAD_OPERATIONS, m.point.variant)),
    Group("Gradient and SGD epoch, K ≤ 32", lambda m: _is(m, (_GRADIENT, "sgd_epoch"), "") and _has_few_classes(m)),
    Group("Gradient, K > 32", lambda m: _is(m, (_GRADIENT,), "") and not _has_few_classes(m)),
    Group("Sparse gradient", lambda m: _is(m, (_GRADIENT,), "sparse"), *_OVER_SKLEARN),
    Group(
        "Probabilities of one row", lambda m: _is(m, ("predict_proba",), "") and m.point.shape[0] == 1, *_OVER_SKLEARN
    ),
    Group("Memory-sized, with out= or in place", _is_memory_bound, _share, "% of the hardware's limit"),
    Group(
        "Gradient at 60000x784x10",
        lambda m: _is(m, (_GRADIENT,), "") and m.point.shape == (60_000, 784, 10),
        _share,
        "% of the hardware's limit",
    ),
)
_OTHER = Group("Everything else", lambda m: not (m.is_awkward or any(g.holds(m) and g.value(m) for g in _GROUPS)))
_GPU_GROUPS = (
    Group("All points", lambda m: True),
    Group("Softmax and cross-entropy", lambda m: m.point.op in ROW_OPERATIONS, _share, "% of a copy's bandwidth"),
)


def summarise(measurements: Iterable[Measurement], threads: int) -> list[Summary]:
    """The library's: one summary for each group that has points with this many threads."""
    chosen = [m for m in measurements if m.threads == threads]
    yardsticks = map(_beside_yardstick, dict.fromkeys(m.yardstick for m in chosen if m.ordinary_seconds))
    return _summaries((*_GROUPS, *yardsticks, _OTHER) if threads else _GPU_GROUPS, chosen)


def summarise_candidates(measurements: Iterable[Measurement], threads: int) -> list[Summary]:
    """For each candidate and dtype, its speed beside the fastest peer's, and beside the limit."""
    chosen = [m for m in measurements if m.threads == threads]
    entered = dict.fromkeys((t.name, m.point.dtype) for m in chosen for t in m.timings if t.role == "candidate")
    return _summaries([group for name, dtype in sorted(entered) for group in _of_candidate(name, dtype)], chosen)


def _beside_yardstick(name: str) -> Group:
    title = "Masked, widely spread or tiny input" if name == ORDINARY_INPUT else f"Beside {name}"
    return Group(
        title, lambda m: m.yardstick == name, lambda m: m.slowdown_over_ordinary, f"× the time of {name}", True
    )


def _of_candidate(name: str, dtype: str) -> tuple[Group, Group]:
    group = partial(Group, f"{name}, {dtype}", lambda m: m.point.dtype == dtype)
    return (
        group(lambda m: m.speedup_of(timing) if (timing := m.named(name)) else None),
        group(lambda m: m.share_of(timing) if (timing := m.named(name)) else None, "% of the hardware's limit"),
    )


def _summaries(groups: Iterable[Group], measurements: list[Measurement]) -> list[Summary]:
    summaries = []
    for group in groups:
        if values := [(value, m) for m in measurements if group.holds(m) and (value := group.value(m))]:
            worst = (max if group.lower_is_better else min)(values, key=lambda pair: pair[0])
            summaries.append(Summary(group, len(values), geometric_mean(v for v, _ in values), *worst))
    return summaries


def swept_threads(measurements: Iterable[Measurement]) -> list[int]:
    """The numbers of threads that ran the most points. The few points that show thread scaling are not a sweep."""
    return sorted(multimode(m.threads for m in measurements))


def thread_scaling(measurements: Iterable[Measurement]) -> dict[Point, dict[int, float]]:
    """For each point timed with several numbers of threads, its speed relative to that with the fewest."""
    times: dict[Point, dict[int, float]] = {}
    for m in sorted(measurements, key=lambda m: m.threads):
        if m.seconds:
            times.setdefault(m.point, {})[m.threads] = m.seconds
    return {
        point: {threads: by_threads[min(by_threads)] / seconds for threads, seconds in by_threads.items()}
        for point, by_threads in times.items()
        if len(by_threads) > 1
    }
