"""Each option of the operations: what it means, and the values at which it is tried.

A setting is a case with the option turned on. Most take their shape from the case, and some also change its input.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, cast
from .._ulp import float_info
from ._case import REQUIRED_OPTIONS, Case
from ._logits import normal

Settings = Callable[[Case], Iterable[Case]]


class Option(NamedTuple):
    name: str
    meaning: str  # told to the author of a function that gets it wrong
    settings: Settings  # each is combined with the other options; the first is the most usual
    extremes: Settings = lambda case: ()  # tried alone, on ordinary input
    brings: tuple[str, ...] = ()  # other options that mean nothing without this one


def without(case: Case, *names: str) -> Case:
    """The case with these options off. A row that they ignored gets class 0, if its label is no class."""
    args = case.args
    if "ignore_index" in names and "ignore_index" in case.options:
        *first, labels = args
        args = (*first, np.where((labels < 0) | (labels >= _classes(case)), 0, labels))
    return replace(case, args=args, options={name: value for name, value in case.options.items() if name not in names})


def _on(case: Case, phrase: str, **options: Any) -> Case:
    joint = "and" if case.options.keys() - REQUIRED_OPTIONS else "with"
    return replace(case, title=f"{case.title} {joint} {phrase}", options=case.options | options)


def _values(name: str, *values: Any, strict_only: bool = False, library_only: bool = False) -> Settings:
    def settings(case: Case) -> Iterator[Case]:
        case = replace(
            case, strict_only=case.strict_only or strict_only, library_only=case.library_only or library_only
        )
        return (_on(case, f"{name}={value!r}", **{name: value}) for value in values)

    return settings


def _each(*kinds: Settings) -> Settings:
    return lambda case: (setting for settings in kinds for setting in settings(case))


def _with_input(case: Case, x: Array, **flags: Any) -> Case:
    return replace(case, args=(x, *case.args[1:]), **flags)


def _rows(case: Case) -> int:
    return case.args[0].shape[0]


def _classes(case: Case) -> int:
    return len(case.args[1]) if len(case.args) > 2 else case.args[0].shape[-1]


def _lowest(case: Case) -> float:
    return -float(float_info(case.dtype).max)


def _tiny(case: Case) -> float:
    """A factor smaller than any epsilon that a kernel might add, as far as the dtype has room."""
    return 2.0 ** (-8 if case.dtype == "float16" else -44)


def _hidden_values(case: Case, hidden: Array, phrase: str) -> Iterator[Case]:
    """What a mask or an ignored row hides must not reach the result, as it does if it is multiplied by 0."""
    for value in (np.nan, np.inf, -np.inf, -_lowest(case) / 2):
        title = f"{case.title}, and {value:.3g} {phrase}"
        yield _with_input(case, np.where(hidden, value, case.args[0]), title=title)


def _extreme_temperatures(case: Case, logits: int) -> Iterator[Case]:
    for temperature in (_tiny(case), 1 / _tiny(case)) * bool(logits):
        args = (*(x * temperature for x in case.args[:logits]), *case.args[logits:])
        yield _on(replace(case, args=args), f"temperature={temperature:.3g}, on that scale", temperature=temperature)
    yield from _values("temperature", 1.0, 2.0**-6)(case)
    if logits:
        # Attention code pads with the lowest number, which overflows if it is divided before the maximum is taken off.
        padding = np.arange(_rows(case))[:, None] < _rows(case) // 5 + 1
        args = (*(np.where(padding, _lowest(case), x) for x in case.args[:logits]), *case.args[logits:])
        padded = replace(case, title=f"rows of {_lowest(case):.3g}", args=args)
        yield from _values("temperature", 0.5, strict_only=True)(padded)


def _masks(case: Case) -> Iterator[Case]:
    n_rows, classes = shape = case.args[0].shape
    row, column = np.indices(shape)
    yield _on(case, "a causal `where`", where=column <= (row % 7 + 1) * (classes - 1) // 8)
    yield _on(case, "a `where` over the first classes", where=np.arange(classes) >= classes * 3 // 5)
    scattered = (normal(shape, seed=5) > 0) & (row != n_rows // 2)
    yield _on(case, "a `where` that hides a whole row", where=scattered)


def _hard_masks(case: Case) -> Iterator[Case]:
    x = case.args[0]
    for masked in _masks(case):
        where = masked.options["where"]
        yield from _hidden_values(masked, ~where, "under the mask")
        # A finite number in place of the hidden logits outweighs these, or ties with them.
        for level in (_lowest(case) / 4, _lowest(case)):
            yield _with_input(masked, np.where(where, level, x), title=f"{masked.title}, and logits of {level:.3g}")
        visible_nan = np.where(np.arange(len(x))[:, None] == 1, np.nan, x)
        yield _with_input(masked, visible_nan, title=f"{masked.title}, and NaN in one row")
    yield _on(case, "a `where` that hides nothing", where=np.ones(x.shape, bool))
    yield _on(case, "a `where` that hides everything", where=np.zeros(x.shape, bool))
    yield _on(case, "a `where` of one flag for each row", where=np.arange(len(x))[:, None] % 2 == 0)
    matrices = _with_input(case, 3 * normal((3, 3, x.shape[1])))
    yield _on(matrices, "a `where` for each matrix", where=normal((3, 1, x.shape[1]), seed=1) < 0.5)
    yield _on(matrices, "a `where` that the matrices share", where=np.tri(3, x.shape[1], dtype=bool))


def _uneven(size: int, seed: int) -> Array:
    """Positive weights in no order, whose mean is not 1."""
    return 0.25 + 3 * np.random.default_rng(seed).random(size)


def _class_weights(case: Case) -> Iterator[Case]:
    yield _on(case, "`weight`", weight=_uneven(_classes(case), 6))


def _extreme_class_weights(case: Case) -> Iterator[Case]:
    weight = _uneven(_classes(case), 6)
    yield _on(case, "a `weight` of 0", weight=np.where(np.arange(len(weight)) % 3, weight, 0))
    yield from _scales_of(case, "weight", weight)
    *first, labels = case.args
    absent = replace(case, args=(*first, np.where(labels == 1, 0, labels)), library_only=True)
    yield _on(
        absent, "an infinite `weight` that no row uses", weight=np.where(np.arange(len(weight)) == 1, np.inf, weight)
    )


def _sample_weights(case: Case) -> Iterator[Case]:
    weight = _uneven(_rows(case), 7)
    yield _on(case, "`sample_weight`", sample_weight=np.where(np.arange(len(weight)) % 5 == 3, 0, weight))


def _extreme_sample_weights(case: Case) -> Iterator[Case]:
    (weighted,) = _sample_weights(case)
    weight = weighted.options["sample_weight"]
    yield from _hidden_values(weighted, weight[:, None] == 0, "in the rows of weight 0")
    yield from _scales_of(case, "sample_weight", weight)
    yield _on(case, "`sample_weight` 0 in every row", sample_weight=0 * weight)


def _scales_of(case: Case, name: str, weight: Array) -> Iterator[Case]:
    """A mean's denominator with an epsilon or a floor of 1 shows at small weights."""
    for scale in (2.0**-6, _tiny(case), 1 / _tiny(case)):
        yield _on(case, f"`{name}` near {scale:.3g}", **{name: weight * scale})


def _ignoring(case: Case, ignored: Array, index: int) -> Case:
    *first, labels = case.args
    case = replace(case, args=(*first, np.where(ignored, index, labels)))
    return _on(case, f"ignore_index={index}", ignore_index=index)


def _ignored_rows(case: Case) -> Iterator[Case]:
    """A prompt, whose rows fill whole blocks, and some later rows. The label may also be a class, as padding's is."""
    row = np.arange(_rows(case))
    for index in (-100, 0):
        yield _ignoring(case, (row < len(row) * 2 // 7) | (row % 7 == 5), index)


def _extreme_ignored_rows(case: Case) -> Iterator[Case]:
    row = np.arange(_rows(case))
    for index in (-1, _classes(case) - 1, _classes(case), 255):
        yield _ignoring(case, row % 3 == 0, index)
    for phrase, ignored in (("no", row < 0), ("all but one", row != 2), ("every", row >= 0)):
        setting = _ignoring(case, ignored, -100)
        yield replace(setting, title=f"{setting.title} in {phrase} row")
    yield from _hidden_values(_ignoring(case, row % 3 == 1, -100), row[:, None] % 3 == 1, "in the ignored rows")


def _extreme_uncounted_rows(case: Case) -> Iterator[Case]:
    yield from _extreme_ignored_rows(case)
    ignored = np.arange(_rows(case)) % 3 == 1
    for value in (-_lowest(case), np.inf):
        weight = np.where(ignored, value, _uneven(len(ignored), 7) * _tiny(case))
        unused = replace(_ignoring(case, ignored, -100), library_only=True)
        yield _on(unused, f"a `sample_weight` of {value:.3g} there", sample_weight=weight)


def _smoothing(case: Case) -> Iterator[Case]:
    # Smoothing asks for a masked class too, so the loss is infinite, and other options cannot show.
    if not (np.isneginf(case.args[0]).any() and case.options.keys() - REQUIRED_OPTIONS):
        yield from _values("label_smoothing", 0.125)(case)


def _soft_targets(case: Case) -> Iterator[Case]:
    if "ignore_index" not in case.options:
        *first, labels = case.args
        target = np.abs(normal((len(labels), _classes(case)), seed=4))
        target = np.where(np.isneginf(first[0]), 0, target) if len(first) == 1 else target
        args = (*first, target / target.sum(-1, keepdims=True))
        yield replace(_on(case, "soft targets"), args=args, library_only=True)


def _entropy_upstream(case: Case) -> Iterator[Case]:
    yield _on(case, "`entropy_upstream`", entropy_upstream=normal((_rows(case),), seed=13))


def _penalty(case: Case) -> Iterable[Case]:
    return () if case.options.get("reduction") == "none" else _values("l2", 0.125)(case)


def _momentum(case: Case) -> Iterator[Case]:
    velocity = normal(case.args[0].shape, seed=3)
    yield _on(case, "momentum=0.875", momentum=0.875, velocity=velocity)
    yield _on(case, "momentum=0.5, from rest", momentum=0.5, velocity=0 * velocity)


def _extreme_momentum(case: Case) -> Iterator[Case]:
    velocity = normal(case.args[0].shape, seed=3)
    for momentum in (2.0**-8, 1 - 2.0**-8):
        yield _on(case, f"momentum={momentum:.3g}", momentum=momentum, velocity=velocity)


def _nesterov(case: Case, momentum: Settings) -> Iterator[Case]:
    for moving in [case] if "momentum" in case.options else momentum(case):
        yield _on(moving, "nesterov=True", nesterov=True)


def _sampling_masks(case: Case) -> Iterator[Case]:
    """None hides a whole row, since nothing could be drawn from it."""
    x = case.args[0]
    yield _on(case, "a `where` over the likeliest class", where=x < x.max(-1, keepdims=True))
    yield _on(case, "a `where` over some classes", where=np.arange(x.shape[1]) % 4 > 0)


def _hard_sampling_masks(case: Case) -> Iterator[Case]:
    for masked in _sampling_masks(case):
        where = masked.options["where"]
        yield from _hidden_values(masked, ~where, "under the mask")
        lowest = np.where(where, _lowest(case), case.args[0])
        yield _with_input(masked, lowest, title=f"{masked.title}, and logits of {_lowest(case):.3g}")


def _top_k(case: Case) -> Iterable[Case]:
    """A wide row keeps more classes than a kernel's buffer may hold."""
    classes = _classes(case)
    return _values("top_k", classes // 2, *([40] if classes > 100 else [2]))(case)


def _extreme_top_k(case: Case) -> Iterable[Case]:
    classes = _classes(case)
    off = _each(_values("top_k", 0, strict_only=True), _values("top_k", -1, library_only=True))
    return _each(_values("top_k", 1, classes - 1, classes, classes + 3), off)(case)


def _top_p(case: Case) -> Iterable[Case]:
    """Libraries cut the sorted row, and so part tied classes."""
    ranked = np.sort(cast(case.args[0][[0, -1]], case.dtype).astype(float))
    has_ties = ((ranked[:, 1:] == ranked[:, :-1]) & np.isfinite(ranked[:, 1:])).any()
    return _values("top_p", 0.85, 0.6, strict_only=bool(has_ties) and _classes(case) < 100)(case)


def _temperature(meaning: str, logits: int, *values: float) -> Option:
    """The first `logits` arguments are logits."""
    extremes = partial(_extreme_temperatures, logits=logits)
    return Option("temperature", meaning, _values("temperature", *values or (0.7, 2.5)), extremes)


_DIVIDES = "divides the logits, and so their gradient"
_DIVIDES_BOTH = "divides both logits, with no factor of temperature**2"
_ENTROPY = "each row's entropy, after the cap and the temperature, which is 0 in an ignored row"
_WHERE = Option(
    "where",
    "acts as -inf where it is False, whatever the logit, and a row that it hides whole has no probability",
    _masks,
    _hard_masks,
)
_WEIGHT = Option(
    "weight",
    "scales each class's term, smoothing's too, and a mean divides by the sum of the counted labels' weights",
    _class_weights,
    _extreme_class_weights,
)
_SAMPLE_WEIGHT = Option(
    "sample_weight",
    "scales a row's loss and its share of a mean's denominator, and a row of weight 0 adds nothing",
    _sample_weights,
    _extreme_sample_weights,
)
_IGNORE_INDEX = Option(
    "ignore_index",
    "is the label of rows that add nothing, whatever they hold, to any term or to a mean's denominator",
    _ignored_rows,
    _extreme_ignored_rows,
)
_SMOOTHING = Option(
    "label_smoothing",
    "is the share of each target that is spread over all K classes, the label included",
    _smoothing,
    _values("label_smoothing", 0.0, 2.0**-10, 1.0),
)
_SOFTCAP = Option(
    "softcap",
    "makes the logits softcap * tanh(logits / softcap) before the temperature, and -inf stays masked",
    _values("softcap", 5.0),
    _values("softcap", 0.5, 30.0),
)
_Z_LOSS = Option(
    "z_loss",
    "adds z_loss * logsumexp(z)**2 to each counted row, after the cap and the temperature; `weight` does not scale it",
    _values("z_loss", 2.0**-5),
    _values("z_loss", 0.0, 2.0**-13),
)
_REDUCTION = Option(
    "reduction",
    "is 'mean' over the counted rows, 'sum', or 'none', with which the gradient is that of the sum",
    _values("reduction", "mean", "sum", "none"),
)
_SOFT_TARGETS = Option("soft targets", "are distributions in place of labels", _soft_targets)
_L2 = Option("l2", "adds l2 / 2 * sum(W**2) once, and leaves the bias alone", _penalty)
_NESTEROV = "steps along grad + momentum * velocity, with the new velocity"
_MOMENTUM = "makes velocity = momentum * velocity + grad, in place, and steps by lr times that"
_EPOCH_MOMENTUM = _values("momentum", 0.5)

# An option is turned on after those before it, so that it may depend on them.
ROWS = (_temperature(_DIVIDES, 1), _WHERE)
SOFTMAX = (
    *ROWS,
    Option("return_logsumexp", "adds the logsumexp of the same logits", _values("return_logsumexp", True)),
)
BACKWARD = (_temperature("divides the gradient", 0),)
DIVERGENCE = (_temperature(_DIVIDES_BOTH, 2), _SAMPLE_WEIGHT, _REDUCTION)
LINEAR_DIVERGENCE = (_temperature(_DIVIDES_BOTH, 0), _SAMPLE_WEIGHT, _REDUCTION)
_OF_LOG_PROBS = (_temperature(_DIVIDES, 0), _SOFTCAP, _IGNORE_INDEX)
LOG_PROBS = (
    *_OF_LOG_PROBS,
    Option("return_entropy", f"adds {_ENTROPY}", _values("return_entropy", True)),
)
LOG_PROBS_GRADIENT = (
    *_OF_LOG_PROBS,
    Option("entropy_upstream", f"is the gradient that reaches {_ENTROPY}", _entropy_upstream),
)
_OF_SCORES = (
    _SOFTCAP,
    _Z_LOSS,
    _WEIGHT,
    _SAMPLE_WEIGHT,
    _IGNORE_INDEX._replace(extremes=_extreme_uncounted_rows),
    _REDUCTION,
    _SMOOTHING,
    _SOFT_TARGETS,
)
LOSS = (_temperature(_DIVIDES, 1), *_OF_SCORES)
LINEAR_LOSS = (_temperature(_DIVIDES, 0), *_OF_SCORES, _L2)
LINEAR_GRADIENT = (*LINEAR_LOSS, Option("input_grad", "adds the gradient of X", _values("input_grad", True)))
UPDATE = (
    Option("l2", "adds l2 * param to the gradient, before momentum", _penalty, _values("l2", 0.0, 2.0**-12)),
    Option("momentum", _MOMENTUM, _momentum, _extreme_momentum, brings=("velocity", "nesterov")),
    Option("nesterov", _NESTEROV, partial(_nesterov, momentum=_momentum)),
)
EPOCH = (
    _WEIGHT._replace(extremes=_each()),
    _SAMPLE_WEIGHT._replace(extremes=_each()),
    _SMOOTHING,
    _SOFT_TARGETS,
    _L2,
    Option("momentum", _MOMENTUM, _EPOCH_MOMENTUM, brings=("nesterov",)),
    Option("nesterov", _NESTEROV, partial(_nesterov, momentum=_EPOCH_MOMENTUM)),
)
SAMPLING = (
    _temperature("divides the logits before any cut, and 0 takes the first maximum", 1, 0.6, 2.0, 0.0),
    Option("where", "hides classes before any cut, whatever their logits", _sampling_masks, _hard_sampling_masks),
    Option("top_k", "is the first cut, and keeps that many classes and their ties", _top_k, _extreme_top_k),
    Option(
        "top_p",
        "is the second cut, and keeps the fewest classes, and their ties, that reach this share of what top_k left",
        _top_p,
        _each(_values("top_p", 1e-3, 0.97, 1.0), _values("top_p", None, library_only=True)),
    ),
    Option(
        "min_p",
        "is the last cut, and keeps the classes at least this share as likely as the likeliest",
        _values("min_p", 0.12, 0.4),
        _each(_values("min_p", 0.0, 0.03, 1.0), _values("min_p", None, library_only=True)),
    ),
    Option(
        "return_log_prob",
        "adds the drawn class's log-probability in the distribution that it was drawn from, after every cut",
        _values("return_log_prob", True),
    ),
)
