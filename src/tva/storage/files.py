"""Atomic, versioned files: a reader sees a complete file or none."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tva.errors import TvaError

FORMAT_VERSION = 1


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a unique temporary path with the same suffix, and move it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def check_version(version: int, path: Path, max_version: int = FORMAT_VERSION) -> None:
    if version > max_version:
        raise TvaError(f"{path} has format version {version}, but this release reads up to {max_version}: upgrade")


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any], version: int = FORMAT_VERSION) -> None:
    write_text(path, json.dumps({"format_version": version, **content}))


def read_json(path: Path, max_version: int = FORMAT_VERSION) -> dict[str, Any]:
    content = json.loads(path.read_bytes())
    check_version(content.pop("format_version"), path, max_version)
    return content


def read_json_or_empty(path: Path, max_version: int = FORMAT_VERSION) -> dict[str, Any]:
    """Return {} for a missing or corrupt file, where that only means that work is repeated."""
    try:
        return read_json(path, max_version)
    except FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError, KeyError:
        return {}


def resolve_model_path(model: str) -> str:
    """Return a local path as an absolute path, and a hub id unchanged."""
    path = Path(model).expanduser()
    return str(path.absolute()) if path.exists() else model


def compute_digest(value: Any) -> str:
    """Return a short, stable hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
