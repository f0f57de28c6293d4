"""Python values as strict JSON. One that JSON lacks is an object with one key, which names its kind."""

import inspect
import math
from typing import Any

import numpy as np

from ..data._blocks import Array
from ..data._moments import Moments
from ..solvers.sgd._stream import Stream
from . import _version1

_RECORDS: dict[str, Any] = {"stream": Stream, "moments": Moments}
_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"
_SPLITTERS = (
    "GroupKFold", "GroupShuffleSplit", "KFold", "LeaveOneGroupOut", "LeaveOneOut", "LeavePGroupsOut", "LeavePOut",
    "PredefinedSplit", "RepeatedKFold", "RepeatedStratifiedKFold", "ShuffleSplit", "StratifiedGroupKFold",
    "StratifiedKFold", "StratifiedShuffleSplit", "TimeSeriesSplit",
)  # fmt: skip


def encode(name: str, value: Any, arrays: dict[str, Array]) -> Any:
    """Arrays go into `arrays`, under names that start with `name`."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"scalar": encode(name, np.array(value), arrays)}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    for kind, record in _RECORDS.items():
        if isinstance(value, record):
            return {kind: encode_each(value._asdict(), arrays, f"{name}.")}
    if isinstance(value, list):
        return [encode(f"{name}.{i}", item, arrays) for i, item in enumerate(value)]
    if isinstance(value, tuple | range):
        return {"tuple": encode(name, list(value), arrays)}
    if isinstance(value, dict):
        return {"pairs": encode(name, [list(pair) for pair in value.items()], arrays)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": encode(name, value.get_state(legacy=False), arrays)}
    if hasattr(value, "__array__") and (array := np.asarray(value)).ndim + (not array.dtype.hasobject):
        if array.dtype.hasobject:
            return {"objects": encode(name, array.tolist(), arrays)}
        arrays[name] = array
        return {"array": name}
    if type(value).__module__.startswith("sklearn.") and type(value).__name__ in _SPLITTERS:
        # The repeated splitters keep some of their arguments in `cvargs`.
        known = getattr(value, "cvargs", {}) | vars(value)
        arguments = {key: known[key] for key in inspect.signature(type(value)).parameters}
        return {"splitter": [type(value).__name__, encode_each(arguments, arrays, f"{name}.")]}
    raise TypeError(
        f"cannot save {name}: a {type(value).__name__} could be stored only by pickling. Replace it, or use pickle"
    )


def encode_each(values: dict[str, Any], arrays: dict[str, Array], prefix: str = "") -> dict[str, Any]:
    return {name: encode(prefix + name, value, arrays) for name, value in values.items()}


def decode_each(values: dict[str, Any], arrays: dict[str, Array], version: int) -> dict[str, Any]:
    return {name: decode(value, arrays, version) for name, value in values.items()}


def decode(value: Any, arrays: dict[str, Array], version: int) -> Any:
    """Arrays are taken out of `arrays`, so that a header cannot multiply one."""
    if isinstance(value, list):
        return [decode(item, arrays, version) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in _RECORDS:
        record = _version1.Stream if (kind, version) == ("stream", 1) else _RECORDS[kind]
        # Version 2 counted the far rows that it had left out.
        fields = {name: field for name, field in content.items() if (name, version) != ("n_left_out", 2)}
        return record(**decode_each(fields, arrays, version))
    if kind == "splitter":
        return _splitter(content[0], decode_each(content[1], arrays, version))
    if kind in ("objects", "pairs", "tuple") and not isinstance(content, list):
        raise ValueError(f"it is damaged: its {kind} are no list")
    builders: dict[str, Any] = {
        "array": arrays.pop,
        "float": float,
        "objects": lambda items: np.array(items, object),
        "pairs": dict,
        "random_state": _random_state,
        "scalar": lambda array: array[()],
        "tuple": tuple,
    }
    return builders[kind](decode(content, arrays, version))


def _splitter(name: str, arguments: dict[str, Any]) -> Any:
    from sklearn import model_selection

    if name not in _SPLITTERS:
        raise ValueError(f"it is damaged: {name!r} is no splitter")
    return getattr(model_selection, name)(**arguments)


def _random_state(state: Any) -> np.random.RandomState:
    """Version 1 holds NumPy's tuple as a list, and later versions its dict."""
    name = state["bit_generator"] if isinstance(state, dict) else state[0]
    if name not in _BIT_GENERATORS:
        raise ValueError(f"random_state has the unknown bit generator {name!r}")
    generator = np.random.RandomState(getattr(np.random, name)())
    generator.set_state(state if isinstance(state, dict) else tuple(state))
    # NumPy reads its table at this position unchecked.
    taken: Any = generator.get_state(legacy=False)
    if not 0 <= taken["state"].get("pos", taken.get("buffer_pos", 0)) <= 624:
        raise ValueError("it is damaged: its random_state is not one that NumPy makes")
    return generator
