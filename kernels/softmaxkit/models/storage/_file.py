"""The model file: an `.npz` of plain arrays, with a JSON member `header` that says what they are.

The header holds `format`, `version`, `estimator`, `params` and `fitted`. Every later release must read what an
earlier one wrote.
"""

import io
import json
import os
import uuid
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zipfile import ZipFile

import numpy as np

from ._values import decode_each, encode_each

FORMAT = "softmaxkit-model"
VERSION = 2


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
        _decoded(json.loads(text), arrays)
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
    with ZipFile(file) as archive:
        header = json.loads(_member(archive, "header.npy").tobytes()) if "header.npy" in archive.namelist() else None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError("it was not written by a softmaxkit estimator's save")
        if header["version"] > VERSION:
            raise ValueError(
                f"its format version {header['version']} is newer than this release's {VERSION}; upgrade softmaxkit"
            )
        return _decoded(header, {name.removesuffix(".npy"): _member(archive, name) for name in archive.namelist()})


def _member(archive: ZipFile, name: str) -> np.ndarray:
    """zipfile checks a member's checksum only once it is read to its end, which `np.load` does not always do."""
    return np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)


def _decoded(header: dict[str, Any], arrays: dict[str, Any]) -> Contents:
    params, fitted = (decode_each(header[key], arrays, header["version"]) for key in ("params", "fitted"))
    return Contents(header["estimator"], params, fitted)
