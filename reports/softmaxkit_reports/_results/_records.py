"""What a run measures, as plain data. These classes are the format of the results file."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from operator import attrgetter
from statistics import fmean
from typing import Any

LIBRARY = "softmaxkit"
NO_ORACLE = "long double is no wider than float64 here, so there is no exact answer to compare with"
ORDINARY_INPUT = "ordinary input"
# The share of the processor that other programs may use, and the share of a run's points at which they may use more.
_BUSY, _BUSY_POINTS = 0.25, 0.1


class Effort(IntEnum):
    """How much to run. Each level includes the ones below it."""

    QUICK = 0
    USUAL = 1
    FULL = 2


@dataclass(frozen=True)
class Point:
    """One piece of work to time. `shape` is (N, K), or (N, D, K) for the linear functions."""

    op: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    variant: str = ""
    batch: int | None = None

    @property
    def size(self) -> str:
        return "x".join(map(str, self.shape))

    @property
    def options(self) -> str:
        return f"{self.variant} batch {self.batch}".lstrip() if self.batch else self.variant

    def __str__(self) -> str:
        return f"{self.op} {self.size} {self.dtype} {self.options}".rstrip()


@dataclass(frozen=True)
class Timing:
    """One contender at one point."""

    name: str
    role: str  # "library", "candidate" or "peer"
    seconds: float | None  # the best round's; None if there is a problem
    spread: float = 0.0  # how much slower the median round was, as a fraction
    form: str = ""  # which of a peer's ways of doing the work was its fastest
    extra_bytes: int | None = None  # peak memory beyond the inputs and the result
    problem: str = ""  # why it was not timed: a wrong result or an exception


@dataclass(frozen=True)
class Measurement:
    """Every contender at one point, beside the hardware's limit."""

    point: Point
    threads: int  # 0 on a GPU
    bytes: int  # the least traffic that the work needs
    flops: int  # of the matrix products alone
    timings: tuple[Timing, ...]
    limit_seconds: float | None = None
    limit: str = ""  # what sets it: "copy", "read", "multiply-add" or "exp"
    ordinary_seconds: float | None = None  # the time of the yardstick, if the point has one
    yardstick: str = ORDINARY_INPUT  # the simpler work that the library's time is set against
    background_load: float = 0.0  # the share of the cores that other programs took while it was timed

    def timing(self, role: str) -> Timing | None:
        return next((timing for timing in self.timings if timing.role == role), None)

    @property
    def seconds(self) -> float | None:
        """The library's time."""
        library = self.timing("library")
        return library.seconds if library else None

    @property
    def fastest_peer(self) -> Timing | None:
        return self.rival_of("library")

    def rival_of(self, role: str) -> Timing | None:
        """The fastest peer. To a candidate, the library is one of them."""
        peers = [timing for timing in self.timings if timing.role not in (role, "candidate") and timing.seconds]
        return min(peers, key=lambda timing: timing.seconds or 0, default=None)

    def named(self, name: str) -> Timing | None:
        return next((timing for timing in self.timings if timing.name == name), None)

    def speedup_of(self, timing: Timing) -> float | None:
        rival = self.rival_of(timing.role)
        return _ratio(rival.seconds if rival else None, timing.seconds)

    def share_of(self, timing: Timing) -> float | None:
        """The limit's time over this one."""
        return _ratio(self.limit_seconds, timing.seconds)

    def speedup_over(self, other: Timing | None) -> float | None:
        return _ratio(other.seconds if other else None, self.seconds)

    @property
    def speedup(self) -> float | None:
        return self.speedup_over(self.fastest_peer)

    @property
    def share_of_limit(self) -> float | None:
        return _ratio(self.limit_seconds, self.seconds)

    @property
    def slowdown_over_ordinary(self) -> float | None:
        return _ratio(self.seconds, self.ordinary_seconds)

    @property
    def is_awkward(self) -> bool:
        """Whether its data is of a kind that may slow a kernel down."""
        return self.ordinary_seconds is not None and self.yardstick == ORDINARY_INPUT

    @property
    def was_busy(self) -> bool:
        return self.background_load > _BUSY

    @property
    def ok(self) -> bool:
        """Whether the library and the candidate gave right results."""
        return not any(timing.problem for timing in self.timings if timing.role != "peer")


@dataclass(frozen=True)
class Limits:
    """What the machine can do with this many threads."""

    threads: int
    working_sets: tuple[int, ...]  # in bytes
    copy_bytes_per_second: tuple[float, ...]  # read plus written, for each working set
    read_bytes_per_second: tuple[float, ...]
    flops_per_second: dict[str, float]  # of a large BLAS product, by dtype
    blas: str
    background_load: float = 0.0  # the share of the machine's processor time that other programs were using
    peak_flops_per_second: dict[str, float] = field(default_factory=dict)  # of a bare loop, or BLAS if faster

    def peak(self, dtype: str) -> float:
        """Older files have only BLAS's rate, or a peak below it."""
        return max(self.flops_per_second[dtype], self.peak_flops_per_second.get(dtype, 0))


@dataclass(frozen=True)
class Accuracy:
    """A contender's worst error on a fixed input."""

    op: str
    dtype: str
    logits: str  # "ordinary" or "confident"
    name: str
    role: str
    worst_ulp: float


@dataclass(frozen=True)
class SizedError:
    """A contender's worst error at one size of a candidate's operation."""

    point: Point
    name: str
    role: str
    worst_ulp: float
    allowed_ulp: float  # by `strict`


@dataclass(frozen=True)
class Check:
    """The outcome of verifying one operation in one dtype."""

    op: str
    dtype: str
    name: str
    level: str
    cases: int
    worst_ulp: float  # measured as at `strict`
    failures: tuple[str, ...]
    judged_ulp: float | None = None  # the error nearest to its bound, by the measure of `level`
    allowed_ulp: float | None = None  # that bound
    details: tuple[str, ...] = ()  # each cause of failure, with an input that shows it
    options: tuple[str, ...] = ()  # those of the operation that were tried

    @property
    def share_of_bound(self) -> float | None:
        """How near to failing its level the function came, or how far past."""
        return self.judged_ulp / self.allowed_ulp if self.judged_ulp is not None and self.allowed_ulp else None


@dataclass(frozen=True)
class Run:
    """One implementation's training run."""

    name: str
    role: str  # "library", "reference" or "peer"
    losses: tuple[float, ...]  # by epoch
    seconds: float  # the median epoch's
    accuracy: float  # on the held-out rows


@dataclass(frozen=True)
class Training:
    data: str
    train_rows: int
    held_out_rows: int
    features: int
    classes: tuple[str, ...]
    batch: int
    lr: float
    required_accuracy: float | None
    runs: tuple[Run, ...]
    confusion: tuple[tuple[int, ...], ...]  # (true class, predicted class, rows), where rows > 0


@dataclass(frozen=True)
class Machine:
    cpu: str
    cores: int
    target: str  # what Numba compiles for
    system: str
    gpu: str
    versions: dict[str, str]


@dataclass
class Results:
    command: str
    created: str
    machine: Machine
    checks: list[Check] = field(default_factory=list)
    limits: list[Limits] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    accuracy: list[Accuracy] = field(default_factory=list)
    training: Training | None = None
    skipped: list[str] = field(default_factory=list)  # what was asked for and not done, and why
    errors_by_size: list[SizedError] = field(default_factory=list)
    unfinished: bool = False  # the run was stopped, or has not ended yet

    @property
    def candidates(self) -> list[str]:
        timed = (timing.name for m in self.measurements for timing in m.timings if timing.role == "candidate")
        return list(dict.fromkeys([*(check.name for check in self.checks if check.name != LIBRARY), *timed]))

    @property
    def warning(self) -> str:
        """That the machine was busy, if it was."""
        loads = [m.background_load for m in self.measurements if m.was_busy]
        if len(loads) > _BUSY_POINTS * len(self.measurements):
            when = f"at {len(loads)} of {len(self.measurements)} points, so the times are unreliable"
        elif loads := [limits.background_load for limits in self.limits if limits.background_load > _BUSY]:
            when = "while its limits were measured, so they and the times are unreliable"
        else:
            return ""
        return f"The machine was busy: other programs were using {fmean(loads):.0%} of the processor {when}."

    def skip(self, note: str) -> None:
        if note and note not in self.skipped:
            self.skipped.append(note)

    def added_to(self, earlier: "Results", order: list[str]) -> "Results":
        """These results, and the earlier ones of every other operation, with the operations in this order."""
        redone = {check.op for check in self.checks}

        def merged(old: list[Any], new: list[Any], op: Callable[[Any], str] = attrgetter("op")) -> list[Any]:
            kept = [record for record in old if op(record) in order and op(record) not in redone]
            return sorted(kept + new, key=lambda record: order.index(op(record)))

        limits = {limits.threads: limits for limits in earlier.limits + self.limits}
        notes = (
            earlier.skipped + self.skipped + ["An earlier part of this report was stopped early."] * earlier.unfinished
        )
        return replace(
            self,
            checks=merged(earlier.checks, self.checks),
            limits=list(limits.values()),
            measurements=merged(earlier.measurements, self.measurements, attrgetter("point.op")),
            accuracy=merged(earlier.accuracy, self.accuracy),
            training=self.training or earlier.training,
            skipped=list(dict.fromkeys(notes)),
            errors_by_size=merged(earlier.errors_by_size, self.errors_by_size, attrgetter("point.op")),
        )


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None
