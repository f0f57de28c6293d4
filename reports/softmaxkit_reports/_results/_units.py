"""Numbers as people read them. A missing one is a dash."""

from .._ulp import UNBOUNDED

MISSING = "-"
_TIMES = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))


def duration(seconds: float | None) -> str:
    return _scaled(seconds, _TIMES)


def round_duration(seconds: float) -> str:
    """For the ticks of an axis."""
    name, unit = next((pair for pair in _TIMES if seconds >= 0.999 * pair[1]), _TIMES[-1])
    return f"{seconds / unit:g} {name}"


def size(count: float | None) -> str:
    return _scaled(count, (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1.0)))


def ratio(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:.2g}×" if value < 0.095 else f"{_three_digits(value)}×"


def percent(share: float | None) -> str:
    return MISSING if share is None else f"{share:.{int(0.0005 <= share < 0.0095)}%}"


def billions_per_second(count: float, seconds: float | None = 1.0) -> str:
    return _three_digits(count / seconds / 1e9) if count and seconds else MISSING


def ulp(error: float) -> str:
    if error >= UNBOUNDED:
        return "unbounded"
    return (
        f"{error:.1f}"
        if error < 100
        else f"{error:,.0f}"
        if error < 1e5
        else f"{error:.0e}".replace("e+0", "e").replace("+", "")
    )


def worst_error(error: float) -> str:
    return ulp(error) + " ULP" * (error < UNBOUNDED)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def threads(count: int) -> str:
    return counted(count, "thread") if count else "on the GPU"


def _scaled(value: float | None, units: tuple[tuple[str, float], ...]) -> str:
    if value is None:
        return MISSING
    name, unit = next((pair for pair in units if value >= pair[1]), units[-1])
    return f"{_three_digits(value / unit) if value else 0} {name}"


def _three_digits(value: float) -> str:
    return f"{value:.2f}" if value < 9.995 else f"{value:.1f}" if value < 99.95 else f"{value:,.0f}"
