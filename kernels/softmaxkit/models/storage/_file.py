"""The model file: an `.npz` of plain arrays, with a JSON member `header` that says what they are.

The header holds `format`, `version`, `estimator`, `params` and `fitted`. A value that JSON lacks is an object with
one key, which names its kind. Every later release must read what an earlier one wrote.
"""

import json
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from ..data._blocks import Array
from ..data._moments import Moments
from ..solvers.sgd._stream import Stream

FORMAT = "softmaxkit-model"
VERSION = 1
_RECORDS: dict[str, Any] = {"stream": Stream, "moments": Moments}


def write(path: str | os.PathLike[str], estimator: str, params: dict[str, Any], fitted: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": estimator,
        "params": {name: _encode(name, value, arrays) for name, value in params.items()},
        "fitted": {name: _encode(name, value, arrays) for name, value in fitted.items()},
    }
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {target.parent}")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _encode(name: str, value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_encode(f"{name}.{i}", item, arrays) for i, item in enumerate(value)]
    if isinstance(value, dict):
        return {"pairs": _encode(name, [list(pair) for pair in value.items()], arrays)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode(name, list(value.get_state()), arrays)}
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return {"objects": _encode(name, value.tolist(), arrays)}
        arrays[name] = value
        return {"array": name}
    for kind, record in _RECORDS.items():
        if isinstance(value, record):
            return {kind: {field: _encode(f"{name}.{field}", item, arrays) for field, item in value._asdict().items()}}
    raise TypeError(f"cannot save {name}: a {type(value).__name__} could be stored only by pickling")


def _decode(value: Any, archive: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return archive[content]
    if kind == "objects":
        return np.array(content, object)
    if kind == "pairs":
        return dict(content)
    if kind == "random_state":
        generator = np.random.RandomState()
        generator.set_state(tuple(_decode(content, archive)))
        return generator
    return _RECORDS[kind](**{field: _decode(item, archive) for field, item in content.items()})


def read(file: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The estimator's name, parameters and fitted attributes."""
    if file.read(2) != b"PK":
        raise ValueError("it is not an .npz file")
    file.seek(0)
    with np.load(file, allow_pickle=False) as archive:
        header = json.loads(archive["header"].tobytes()) if "header" in archive else None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError("it was not written by a softmaxkit estimator's save")
        if header["version"] > VERSION:
            raise ValueError(
                f"its format version {header['version']} is newer than this release's {VERSION}; upgrade softmaxkit"
            )
        params, fitted = (
            {name: _decode(v, archive) for name, v in header[key].items()} for key in ("params", "fitted")
        )
    return header["estimator"], params, fitted
