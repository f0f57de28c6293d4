"""Group measurements by the speed target that they fall under, and sum each group up."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from ._records import Measurement, Point

ROW_OPERATIONS = ("softmax", "log_softmax", "logsumexp", "cross_entropy", "cross_entropy_grad")
_FEW_CLASSES = 32
_MEMORY_SIZED_BYTES = 2**26


@dataclass(frozen=True)
class Target:
    title: str
    applies: Callable[[Measurement], bool]
    value: Callable[[Measurement], float | None] = lambda m: m.speedup
    unit: str = "× the fastest peer"
    every_point: float | None = None
    mean: float | None = None
    is_ceiling: bool = False  # whether lower is better

    def format(self, value: float) -> str:
        """The value and the sign that begins the unit."""
        return f"{value:.0%}" if self.unit.startswith("%") else f"{value:.2f}×"

    @property
    def against(self) -> str:
        return self.unit[2:]

    @property
    def goal(self) -> str:
        bound = "≤" if self.is_ceiling else "≥"
        goals = {"mean": self.mean, "each": self.every_point}
        return ", ".join(f"{name} {bound} {self.format(goal)}" for name, goal in goals.items() if goal)


@dataclass(frozen=True)
class Summary:
    target: Target
    threads: int
    points: int
    mean: float
    worst: float
    worst_at: Measurement

    @property
    def met(self) -> bool:
        bound = self.target.every_point
        each = bound is None or (self.worst <= bound if self.target.is_ceiling else self.worst >= bound)
        return each and self.mean >= (self.target.mean or 0)


def _is_row(m: Measurement, *variants: str) -> bool:
    return m.point.op in ROW_OPERATIONS and m.point.variant in variants


def _is_dense(m: Measurement, op: str, *, wide: bool = False) -> bool:
    return m.point.op == op and not m.point.variant and (m.point.shape[-1] > _FEW_CLASSES) == wide


def _is_memory_bound(m: Measurement) -> bool:
    return (_is_row(m, "out") or m.point.op == "sgd_update") and m.bytes >= _MEMORY_SIZED_BYTES


def _over_sklearn(m: Measurement) -> float | None:
    return m.speedup_over(next((timing for timing in m.timings if timing.name == "scikit-learn"), None))


_GRADIENT = "linear_cross_entropy_grad"

TARGETS = (
    Target("Softmax and cross-entropy", lambda m: _is_row(m, "", "soft"), mean=2.0, every_point=1.1),
    Target(
        "Gradient and SGD epoch, K ≤ 32",
        lambda m: _is_dense(m, _GRADIENT) or _is_dense(m, "sgd_epoch"),
        mean=2.5,
        every_point=1.2,
    ),
    Target("Gradient, K > 32", lambda m: _is_dense(m, _GRADIENT, wide=True), every_point=1.0),
    Target(
        "Sparse gradient",
        lambda m: m.point.op == _GRADIENT and m.point.variant == "sparse",
        _over_sklearn,
        "× scikit-learn",
        every_point=4.0,
    ),
    Target(
        "Probabilities of one row",
        lambda m: m.point.op == "predict_proba" and m.point.shape[0] == 1,
        _over_sklearn,
        "× scikit-learn",
        every_point=10.0,
    ),
    Target(
        "Memory-sized, with out= or in place",
        _is_memory_bound,
        lambda m: m.share_of_limit,
        "% of a copy's bandwidth",
        every_point=0.8,
    ),
    Target(
        "Gradient at 60000x784x10",
        lambda m: _is_dense(m, _GRADIENT) and m.point.shape == (60_000, 784, 10),
        lambda m: m.share_of_limit,
        "% of the hardware's limit",
        every_point=0.8,
    ),
    Target(
        "Masked or widely spread logits",
        lambda m: _is_row(m, "masked", "spread"),
        lambda m: m.slowdown_over_ordinary,
        "× the time of ordinary ones",
        every_point=1.2,
        is_ceiling=True,
    ),
)

_OTHER = Target("Everything else", lambda m: not any(target.applies(m) for target in TARGETS))
# The targets above are the CPU's.
_GPU_TARGETS = (
    Target("All points", lambda m: True),
    Target(
        "Softmax and cross-entropy", lambda m: _is_row(m, ""), lambda m: m.share_of_limit, "% of a copy's bandwidth"
    ),
)


def summarise(measurements: Iterable[Measurement], threads: int) -> list[Summary]:
    """One summary for each target that has points with this many threads."""
    chosen = [m for m in measurements if m.threads == threads]
    summaries = []
    for target in (*TARGETS, _OTHER) if threads else _GPU_TARGETS:
        values = [(value, m) for m in chosen if target.applies(m) and (value := target.value(m))]
        if values:
            worst = (max if target.is_ceiling else min)(values, key=lambda pair: pair[0])
            summaries.append(Summary(target, threads, len(values), geometric_mean(v for v, _ in values), *worst))
    return summaries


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
