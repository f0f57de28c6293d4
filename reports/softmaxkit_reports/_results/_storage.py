"""Results as versioned JSON, and files that are replaced whole or not at all."""

import json
import math
import os
import tempfile
from dataclasses import MISSING, asdict, fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from .._errors import UsageError, describe
from ._records import Results

FORMAT = "softmaxkit-results"
FORMAT_VERSION = 1


def to_json(results: Results) -> str:
    document = {"format": FORMAT, "format_version": FORMAT_VERSION, **asdict(results)}
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def load_results(path: Path) -> Results:
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {path} as JSON: {describe(error)}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UsageError(f"{path} is not a softmaxkit results file")
    if (version := document.get("format_version")) != FORMAT_VERSION:
        raise UsageError(f"{path} has format version {version!r}; this softmaxkit reads version {FORMAT_VERSION}")
    try:
        return _build(Results, document, "results")
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{path} is damaged: {error}") from error


def check_writable(*paths: Path) -> None:
    """Fail before a long run, not after it. Nothing is created."""
    for path in paths:
        try:
            if path.is_dir():
                raise UsageError(f"cannot write {path}: it is a folder")
            folder = next(parent for parent in path.absolute().parents if parent.exists())
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from error


def write_files(contents: dict[Path, str]) -> None:
    """Write every file under another name first, so that a failure leaves the earlier ones as they were."""
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}.tmp") for path in contents}
    try:
        for path, text in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path].write_text(text, encoding="utf-8", errors="replace")
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
    finally:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()


def _build(kind: Any, value: Any, where: str) -> Any:
    """Make a `kind` from parsed JSON, checking it against the records' annotations. Unknown keys are passed over."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _build(parts[0], value, where)
    if origin in (list, tuple) and isinstance(value, list):
        return origin(_build(parts[0], item, f"{where}[{i}]") for i, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: _build(parts[1], item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        for field in fields(kind):
            if field.name not in value and field.default is MISSING and field.default_factory is MISSING:
                raise ValueError(f"{where} has no {field.name!r}")
        present = [field for field in fields(kind) if field.name in value]
        return kind(**{f.name: _build(f.type, value[f.name], f"{where}.{f.name}") for f in present})
    if kind in (str, bool) and isinstance(value, kind):
        return value
    if kind in (int, float) and type(value) in (int, float) and 0 <= value < math.inf:
        return kind(value)
    raise ValueError(f"{where} is {json.dumps(value)[:40]}")
