"""Find what got slower or less accurate between two runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import geometric_mean

from . import _units as units
from ._records import LIBRARY, Machine, Results, Timing

# One point may differ this much between two runs of the same code, on top of the spread within the runs.
_POINT_NOISE = 0.25
# However unsteady the rounds were, their best is not this much further off.
_MOST_SPREAD = 0.25
# Over several points of one operation noise averages out, and a smaller slowdown stands out.
_MEAN_NOISE = 0.15
_ENOUGH_POINTS = 4
# Errors are deterministic, but they move a little with the processor and the number of threads.
_ERROR_GROWTH, _ERROR_SLACK_ULP = 1.2, 0.5
_ACCURACY_SLACK = 0.01


@dataclass
class Comparison:
    compared: int = 0
    regressions: list[str] = field(default_factory=list)
    improvements: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def compare(old: Results, new: Results) -> Comparison:
    found = Comparison(warnings=list(_differences(old.machine, new.machine)))
    for name, results in (("old", old), ("new", new)):
        found.warnings += [f"in the {name} run: {results.warning}"] * bool(results.warning)
        found.warnings += [f"the {name} run was stopped early"] * results.unfinished
    _compare_times(old, new, found)
    _compare_errors(old, new, found)
    _compare_training(old, new, found)
    return found


def _differences(old: Machine, new: Machine) -> Iterator[str]:
    def changes(before: dict[str, object], after: dict[str, object]) -> str:
        shared = [key for key in before if key in after and key not in ("versions", LIBRARY)]
        return "; ".join(f"{key} {before[key]} -> {after[key]}" for key in shared if before[key] != after[key])

    if hardware := changes(vars(old), vars(new)):
        yield f"the machines differ, so the times may not be comparable: {hardware}"
    if software := changes(dict(old.versions), dict(new.versions)):
        yield f"the software differs: {software}"


def _timings(results: Results, *, peers: bool) -> dict[tuple[str, str], Timing]:
    """By operation and description."""
    who = _naming(results)
    return {
        (who(timing.name) + m.point.op, f"{who(timing.name)}{m.point}, {units.threads(m.threads)}"): timing
        for m in results.measurements
        for timing in m.timings
        if (timing.role == "peer") == peers
    }


def _naming(results: Results) -> Callable[[str], str]:
    """A run's only candidate is compared with the other run's, whatever it was called there. Several go by name."""
    candidates = set(results.candidates)
    return lambda name: "" if name == LIBRARY else "candidate " if candidates == {name} else f"{name} "


def _compare_times(old: Results, new: Results, found: Comparison) -> None:
    before, after = _timings(old, peers=False), _timings(new, peers=False)
    if missing := len(before.keys() - after.keys()):
        found.warnings.append(f"the new run lacks {missing} of the old run's {len(before)} timings")
    ratios = defaultdict(list)
    for (op, title), now in after.items():
        then = before.get((op, title))
        found.compared += then is not None
        if now.problem and not (then and then.problem):
            found.regressions.append(f"{title}: {now.problem}")
        elif then and then.seconds and now.seconds:
            ratio = now.seconds / then.seconds
            ratios[op].append(ratio)
            noise = _POINT_NOISE + min(then.spread + now.spread, _MOST_SPREAD)
            change = f"{title}: {units.duration(then.seconds)} -> {units.duration(now.seconds)}"
            _note_speed(found, change, ratio, noise)
    for op, values in ratios.items():
        if len(values) >= _ENOUGH_POINTS:
            _note_speed(found, f"{op}, mean of {len(values)} points", geometric_mean(values), _MEAN_NOISE)
    _warn_if_peers_slowed(old, new, found)


def _note_speed(found: Comparison, title: str, ratio: float, noise: float) -> None:
    if ratio > 1 + noise:
        found.regressions.append(f"{title}, {units.ratio(ratio)} slower (noise: up to {units.percent(noise)})")
    elif 1 / ratio > 1 + noise:
        found.improvements.append(f"{title}, {units.ratio(1 / ratio)} faster")


def _warn_if_peers_slowed(old: Results, new: Results, found: Comparison) -> None:
    before, after = _timings(old, peers=True), _timings(new, peers=True)
    pairs = [(before[key].seconds, after[key].seconds) for key in before if key in after]
    ratios = [now / then for then, now in pairs if then and now]
    if ratios and (mean := geometric_mean(ratios)) > 1 + _MEAN_NOISE:
        found.warnings.append(f"the peers are {units.ratio(mean)} slower too, so the machine may have been busy")


def _errors(results: Results) -> dict[str, float]:
    who = _naming(results)
    probes = {
        f"{who(a.name)}{a.op} {a.dtype}, {a.logits} logits": a.worst_ulp for a in results.accuracy if a.role != "peer"
    }
    # The worst error depends on which cases ran, so only runs of the same cases are compared.
    checks = {f"{who(c.name)}{c.op} {c.dtype}, {c.cases} cases": c.worst_ulp for c in results.checks}
    return probes | checks


def _compare_errors(old: Results, new: Results, found: Comparison) -> None:
    before = _errors(old)
    for title, now in _errors(new).items():
        if (then := before.get(title)) is None:
            continue
        found.compared += 1
        change = f"{title}: worst error {units.ulp(then)} -> {units.ulp(now)} ULP"
        if now > then * _ERROR_GROWTH + _ERROR_SLACK_ULP:
            found.regressions.append(f"{change}, a loss of accuracy")
        elif then > now * _ERROR_GROWTH + _ERROR_SLACK_ULP:
            found.improvements.append(change)
    was, is_now = _naming(old), _naming(new)
    failed_before = {(c.op, c.dtype, was(c.name)) for c in old.checks if c.failures}
    for c in new.checks:
        if c.failures and (c.op, c.dtype, is_now(c.name)) not in failed_before:
            found.regressions.append(f"{c.name} {c.op} {c.dtype} now fails verification: {c.failures[0]}")


def _compare_training(old: Results, new: Results, found: Comparison) -> None:
    if not (old.training and new.training and old.training.data == new.training.data):
        return
    for then, now in zip(old.training.runs[:1], new.training.runs[:1], strict=False):
        found.compared += 1
        if now.accuracy < then.accuracy - _ACCURACY_SLACK:
            found.regressions.append(f"held-out accuracy: {then.accuracy:.1%} -> {now.accuracy:.1%}")
