"""The report's plots, as SVG. No text of the user's goes into them."""

import base64
import io
from collections.abc import Callable, Iterable
from math import prod
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from .._results import _units as units
from .._results._records import Limits, Measurement, Training
from .._results._summaries import ROW_OPERATIONS, thread_scaling

Axes = Any

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999", "#7b3294")
_GREY = "#6b7280"
# Small enough to be read whole on a phone.
_PANEL_INCHES = (4.3, 3.1)
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "font.size": 10,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "softmaxkit",
}
_FAMILIES = {
    "gradient": ("linear_cross_entropy_grad",),
    "SGD epoch": ("sgd_epoch",),
    "softmax and loss": ROW_OPERATIONS,
}
_LEAST_ERROR_DRAWN = 0.1


class Line(NamedTuple):
    colour: str
    width: float
    dashed: bool = False


# Each line, and its value at each shape.
Series = list[tuple[Line, list[float | None]]]


def image(draw: Callable[..., None], *args: Any) -> str:
    """For an `img` element's `src`."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg(draw, *args).encode()).decode()


def svg(draw: Callable[..., None], *args: Any, inches: tuple[float, float] = _PANEL_INCHES) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=inches, layout="constrained")
        draw(figure.subplots(), *args)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def speedup(axes: Axes, measurements: list[Measurement]) -> None:
    """One operation's speed-up over the fastest peer, against its number of classes, features or weights."""
    position, is_update = 1 if len(measurements[0].point.shape) == 3 else -1, measurements[0].point.op == "sgd_update"
    sizes = [prod(m.point.shape) if is_update else m.point.shape[position] for m in measurements]
    for dtype, marker, colour in (
        ("float32", "o", _COLOURS[0]),
        ("float64", "s", _COLOURS[1]),
        ("bfloat16", "^", _COLOURS[2]),
        ("float16", "v", _COLOURS[3]),
    ):
        pairs = [(size, m.speedup) for size, m in zip(sizes, measurements, strict=True) if m.point.dtype == dtype]
        _scatter(axes, pairs, marker=marker, label=dtype, color=colour)
    axes.axhline(1, color=_GREY, linestyle="--", linewidth=1, label="fastest peer")
    across = "weights" if is_update else "features, D" if position == 1 else "classes, K"
    axes.set(xscale="log", yscale="log", xlabel=across, ylabel="speed-up")
    _ratio_ticks(axes.yaxis, axes.get_ylim())
    _plain_ticks(axes.xaxis)
    _legend_above(axes)


def headline(axes: Axes, by_operation: dict[str, list[Measurement]], was_busy: bool) -> None:
    """Every point of each operation, and their geometric mean."""
    for row, measurements in enumerate(by_operation.values()):
        values = np.array([m.speedup for m in measurements])
        jitter = np.random.default_rng(0).uniform(-0.17, 0.17, len(values))
        mean, first = np.exp(np.log(values).mean()), row == 0
        axes.plot(values, row + jitter, "o", ms=4, mew=0, alpha=0.5, color=_COLOURS[0], label="one timed call" * first)
        axes.plot(mean, row, "|", ms=19, mew=2.5, color=_COLOURS[1], label="geometric mean" * first)
        axes.text(
            1.01,
            row,
            f"{mean:.{1 if mean >= 2 else 2}f}×",
            transform=axes.get_yaxis_transform(),
            va="center",
            weight="bold",
        )
    axes.axvline(1, color=_GREY, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(by_operation)), list(by_operation))
    label = "speed-up over the fastest peer" + " (unreliable: the machine was busy)" * was_busy
    axes.set(xscale="log", xlabel=label, ylim=(max(len(by_operation), 1) - 0.5, -0.5))
    axes.grid(False, axis="y")
    _ratio_ticks(axes.xaxis, axes.get_xlim())
    _legend_above(axes)


def roofline(axes: Axes, measurements: list[Measurement], limits: Limits) -> None:
    """The float32 linear functions under the roofs that bandwidth and the multiply-add rate set."""
    chosen = [m for m in measurements if m.flops and m.seconds and m.point.dtype == "float32" and m.point.shape[0] > 1]
    families = {name: _FAMILIES[name] for name in ("gradient", "SGD epoch")}
    families["scores"] = ("linear_scores", "predict", "predict_proba", "linear_cross_entropy")
    for name, ops in families.items():
        pairs = [(m.flops / m.bytes, m.flops / m.seconds / 1e9) for m in chosen if m.point.op in ops and m.seconds]
        _scatter(axes, pairs, label=name)
    intensity = np.geomspace(0.3, 2 * max([30, *(m.flops / m.bytes for m in chosen)]), 200)
    peak = limits.peak("float32")
    for name, rate, style in _roofs(limits.read_bytes_per_second):
        axes.plot(intensity, np.minimum(intensity * rate, peak) / 1e9, style, color=_GREY, linewidth=1.2, label=name)
    axes.set(xscale="log", yscale="log", xlabel="operations per byte", ylabel="GFLOP/s")
    _plain_ticks(axes.xaxis)
    _plain_ticks(axes.yaxis, steps=(1, 2, 5))
    _legend_above(axes)


def bandwidth(axes: Axes, measurements: list[Measurement], limits: Limits) -> None:
    """The row operations beside bare loops over as many bytes."""
    reading = ("logsumexp", "cross_entropy")
    for name, reads in (("read and write", False), ("read only", True)):
        chosen = [m for m in measurements if m.point.op in ROW_OPERATIONS and (m.point.op in reading) == reads]
        large = [m for m in chosen if m.bytes >= limits.working_sets[0]]
        _scatter(axes, [(m.bytes / 1e6, m.bytes / m.seconds / 1e9) for m in large if m.seconds], label=name)
    megabytes = np.array(limits.working_sets) / 1e6
    axes.plot(megabytes, np.array(limits.copy_bytes_per_second) / 1e9, color=_COLOURS[0], label="a bare copy")
    axes.plot(megabytes, np.array(limits.read_bytes_per_second) / 1e9, "--", color=_COLOURS[1], label="a bare read")
    axes.set(xscale="log", xlabel="MB moved", ylabel="GB/s", ylim=(0, None))
    _plain_ticks(axes.xaxis)
    _legend_above(axes, columns=2)


def scaling(axes: Axes, measurements: list[Measurement]) -> None:
    speeds = thread_scaling(measurements)
    for colour, (name, ops) in zip(_COLOURS, _FAMILIES.items(), strict=False):
        for i, line in enumerate(line for point, line in speeds.items() if point.op in ops):
            axes.plot(list(line), list(line.values()), "o-", ms=4, color=colour, label=name * (i == 0))
    counts = sorted({threads for line in speeds.values() for threads in line})
    axes.plot(counts, np.array(counts) / counts[0], "--", color=_GREY, linewidth=1, label="ideal")
    axes.set(xlabel="threads", ylabel="speed relative to one thread", xticks=counts)
    _legend_above(axes, columns=2)


def errors(axes: Axes, worst: dict[str, dict[str, float]], bound: float) -> None:
    """`worst` maps each contender to its error by operation."""
    ops = list(dict.fromkeys(op for by_op in worst.values() for op in by_op))
    shown = [(name, by_op, f"C{i}") for i, (name, by_op) in enumerate(worst.items()) if by_op]
    height = 0.8 / len(shown)
    for i, (name, by_op, colour) in enumerate(shown):
        rows = [ops.index(op) + (i + 0.5) * height - 0.4 for op in by_op]
        axes.barh(rows, np.maximum(list(by_op.values()), 0.2), height, label=name, color=colour)
    axes.axvline(bound, color=_GREY, linestyle="--", linewidth=1, label=f"bound, {bound:g} ULP")
    axes.set_yticks(range(len(ops)), [op.replace("cross_entropy_grad", "its gradient") for op in ops])
    axes.set(xscale="log", xlabel="error, ULP", xlim=(0.1, None), ylim=(len(ops) - 0.5, -0.5))
    axes.grid(False, axis="y")
    _legend_above(axes)


def time_by_size(axes: Axes, shapes: list[str], series: Series) -> None:
    _by_size(axes, shapes, series, "time of a call")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda seconds, _: units.round_duration(seconds)))


def error_by_size(axes: Axes, shapes: list[str], series: Series) -> None:
    floored = [(line, [e if e is None else max(e, _LEAST_ERROR_DRAWN) for e in errors]) for line, errors in series]
    _by_size(axes, shapes, floored, "error, ULP")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda error, _: f"{error:g}"))


def _by_size(axes: Axes, shapes: list[str], series: Series, label: str) -> None:
    """The first line lies on top."""
    for line, values in reversed(series):
        marks = {"ls": "--", "marker": "_", "ms": 12} if line.dashed else {"marker": "o", "ms": 1.5 + 1.5 * line.width}
        axes.plot(np.array(values, float), color=line.colour, linewidth=line.width, **marks)
    axes.set_xticks(range(len(shapes)), shapes, rotation=30, ha="right", rotation_mode="anchor", fontsize=8.5)
    axes.set(yscale="log", ylabel=label, xlim=(-0.3, len(shapes) - 0.7))
    low, high = axes.get_ylim()
    _plain_ticks(axes.yaxis, steps=(1,) if high / low > 300 else (1, 2, 5))


def loss_curves(axes: Axes, training: Training) -> None:
    kernels, reference = training.runs[:2]
    epochs = range(1, len(kernels.losses) + 1)
    axes.plot(epochs, kernels.losses, linewidth=2, label="kernels")
    axes.plot(epochs, reference.losses, "o", ms=4.5, mfc="none", label="reference")
    axes.set(xlabel="epoch", ylabel="mean training loss", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend_above(axes)


def _roofs(rates: tuple[float, ...]) -> list[tuple[str, float, str]]:
    return [("from memory", rates[-1], "-"), ("from cache", max(rates), "--")]


def _scatter(axes: Axes, pairs: Iterable[tuple[float, float | None]], marker: str = "o", **style: Any) -> None:
    if points := list(pairs):
        axes.plot(*zip(*points, strict=True), marker, ms=5, alpha=0.7, **style)


def _ratio_ticks(axis: Any, limits: tuple[float, float]) -> None:
    span = limits[1] / limits[0]
    _plain_ticks(axis, steps=(1, 1.5, 2, 3, 5, 7) if span < 6 else (1, 2, 3, 5) if span < 60 else (1, 3), suffix="×")


def _plain_ticks(axis: Any, steps: tuple[float, ...] = (1,), suffix: str = "") -> None:
    axis.set_major_locator(LogLocator(subs=steps, numticks=20))
    axis.set_major_formatter(FuncFormatter(lambda x, _: _short(x) + suffix))
    axis.set_minor_formatter(NullFormatter())


def _short(number: float) -> str:
    return f"{number / 1e6:g}M" if number >= 1e6 else f"{number / 1e3:g}k" if number >= 1e4 else f"{number:g}"


def _legend_above(axes: Axes, columns: int = 3) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.figure.legend(loc="outside upper center", ncols=columns, columnspacing=1.2, handletextpad=0.4)
