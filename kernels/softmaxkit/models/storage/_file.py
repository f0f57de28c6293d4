"""The model file: an `.npz` of plain arrays, with a JSON member `header` that says what they are.

The header holds `format`, `version`, `estimator`, `params` and `fitted`. Every later release must read what an
earlier one wrote.
"""

import json
import os
import uuid
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zipfile import ZipFile

import numpy as np

from ._members import Members
from ._values import decode_each, encode_each

FORMAT = "softmaxkit-model"
VERSION = 3
_FOREIGN = "it was not written by a softmaxkit estimator's save"


class Contents(NamedTuple):
    estimator: str
    params: dict[str, Any]
    fitted: dict[str, Any]


def write(path: str | os.PathLike[str], contents: Contents) -> None:
    arrays: dict[str, Any] = {}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": contents.estimator,
        "params": encode_each(contents.params, arrays),
        "fitted": encode_each(contents.fitted, arrays),
    }
    text = json.dumps(header, allow_nan=False)
    try:
        _decoded(json.loads(text), dict(arrays))
    except Exception as error:
        raise ValueError(f"cannot save this model, since load could not read it back: {error}") from error
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {target.parent}")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(file: BinaryIO) -> Contents:
    if file.read(2) != b"PK":
        raise ValueError("it is not an .npz file")
    file_size = file.seek(0, os.SEEK_END)
    with ZipFile(file) as archive:
        if "header.npy" not in archive.namelist():
            raise ValueError(_FOREIGN)
        members = Members(archive, file_size)
        header = json.loads(members.header())
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError(_FOREIGN)
        version = header["version"]
        if type(version) is not int or version < 1:
            raise ValueError(f"it is damaged: {version!r} is no format version")
        if version > VERSION:
            raise ValueError(f"its format version {version} is newer than this release's {VERSION}; upgrade softmaxkit")
        fitted = header["fitted"]
        classes = fitted["classes_"].get("objects")
        return _decoded(header, members.arrays(fitted["n_features_in_"], None if classes is None else len(classes)))


def _decoded(header: dict[str, Any], arrays: dict[str, Any]) -> Contents:
    params, fitted = (decode_each(header[key], arrays, header["version"]) for key in ("params", "fitted"))
    if arrays:
        raise ValueError(f"it is damaged: its header does not mention the member {next(iter(arrays))}")
    _check(fitted)
    return Contents(header["estimator"], params, fitted)


def _check(fitted: dict[str, Any]) -> None:
    coef, intercept, classes = fitted["coef_"], fitted["intercept_"], fitted["classes_"]
    if not (
        coef.dtype.kind == intercept.dtype.kind == "f" and np.isfinite(coef).all() and np.isfinite(intercept).all()
    ):
        raise ValueError("it is damaged: coef_ and intercept_ are not finite real numbers")
    if not len(set(classes.tolist())) == len(classes) > 1:
        raise ValueError("it is damaged: classes_ must hold two or more different labels")
    if "feature_names_in_" in fitted and fitted["feature_names_in_"].shape != coef.shape[1:]:
        raise ValueError("it is damaged: feature_names_in_ and coef_ do not fit together")
    if "_stream" in fitted:
        fitted["_stream"].check()
