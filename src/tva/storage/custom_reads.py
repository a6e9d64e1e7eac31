"""What a user's code read during a job: files, directory listings and environment variables that hold paths."""

import os
from pathlib import Path
from typing import NamedTuple

from tva.storage.checksums import hash_artefact
from tva.storage.files import compute_digest, read_json_or_empty
from tva.storage.path_roots import PathRoots

READS_SUFFIX = "reads.json"
VARIABLE_PREFIX = "$"
# A study creates these in its working directory, which custom code may list.
GENERATED_NAMES = {"__pycache__", "reports", "work"}


class Read(NamedTuple):
    content: str | None
    """A hash of what was read, or None if the path did not exist."""
    file_status: list[int] | None = None
    """While it is unchanged, the file is not hashed again."""
    absolute_path: str | None = None
    """Set if the code opened it by that path, which may not follow a copy of the study."""


def get_file_status(path: Path) -> list[int] | None:
    if not path.is_file():
        return None
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def hash_path(path: Path) -> str | None:
    if path.is_dir():
        names = (child.name for child in path.iterdir())
        return compute_digest(
            sorted(name for name in names if name not in GENERATED_NAMES and not name.startswith("."))
        )
    return hash_artefact(path) if path.is_file() else None


def load_reads(directory: Path, job_name: str = "*") -> dict[str, Read]:
    paths = sorted(directory.glob(f"{job_name}.{READS_SUFFIX}"))
    return {name: Read(*fields) for path in paths for name, fields in read_json_or_empty(path).items()}


def find_changed_reads(reads: dict[str, Read], roots: PathRoots) -> dict[str, str | None]:
    """Return the current hash of each read whose content has changed."""
    changed: dict[str, str | None] = {}
    for name, read in reads.items():
        if name.startswith(VARIABLE_PREFIX):
            hashes: list[str | None] = [compute_digest(os.environ.get(name.removeprefix(VARIABLE_PREFIX)))]
        else:
            paths = [Path(roots.expand(name))]
            if read.absolute_path and Path(read.absolute_path).exists():
                paths.append(Path(read.absolute_path))
            hashes = [
                hash_path(path) for path in paths if not read.file_status or get_file_status(path) != read.file_status
            ]
        if differing := [content for content in hashes if content != read.content]:
            changed[name] = differing[-1]
    return changed
