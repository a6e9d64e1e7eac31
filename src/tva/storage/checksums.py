"""Checksums of stored artefacts, which are verified on every read.

Each job lists the checksums of its outputs in one file beside them. An artefact is intact if any such file in its
directory lists its SHA-256, so jobs on overlapping shards need no lock. Earlier releases listed none.
"""

import time
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tva.errors import TvaError
from tva.storage.files import hash_file, read_json_or_empty

CHECKSUMS_SUFFIX = "checksums.json"
QUARANTINE_DIRECTORY = "corrupt"

hashing_seconds: list[float] = []
quarantine_messages: list[str] = []


class Checksum(NamedTuple):
    sha256: str
    inputs: str = ""
    """A digest of the checksums of the artefacts that this one was computed from."""
    forced_run: str | None = None
    """The id of the run that wrote it, if that run forced the job."""


def hash_artefact(path: Path) -> str:
    """Return the SHA-256 of a file. Each version of a file is hashed once per process."""
    status = path.stat()
    return _hash_version(path, status.st_ino, status.st_size, status.st_ctime_ns)


@cache
def _hash_version(path: Path, *_version: int) -> str:
    start_time = time.thread_time()
    checksum = hash_file(path)
    hashing_seconds.append(time.thread_time() - start_time)
    return checksum


def read_checksums(path: Path) -> dict[str, Checksum]:
    """A damaged entry is left out, so that its file is recomputed."""
    entries = read_json_or_empty(path).items()
    return {name: Checksum(**fields) for name, fields in entries if fields.keys() == set(Checksum._fields)}


@cache
def _index_checksums(directory: Path) -> dict[str, list[Checksum]]:
    index = defaultdict(list)
    for path in directory.glob(f"*.{CHECKSUMS_SUFFIX}"):
        for name, checksum in read_checksums(path).items():
            index[name].append(checksum)
    return dict(index)


def find_checksums(path: Path, directory: Path | None = None, *, reload: bool = False) -> list[Checksum] | None:
    """Return the listed checksums that match the file's content, or None if no job lists the file.

    `directory` is the job's output directory, by default the file's parent.
    """
    directory = directory or path.parent
    if reload:
        _index_checksums.cache_clear()
    if not (listed := _index_checksums(directory.absolute()).get(str(path.relative_to(directory)))):
        return None
    matches = [checksum for checksum in listed if checksum.sha256 == hash_artefact(path)]
    # Another job may have rewritten the file since the index was read.
    return matches if matches or reload else find_checksums(path, directory, reload=True)


def is_corrupt(path: Path, directory: Path | None = None) -> bool:
    return find_checksums(path, directory) == []


def verify_artefact(path: Path, directory: Path | None = None) -> Path:
    """Return `path` if the file is intact. Otherwise quarantine it and raise."""
    if not path.exists():
        raise TvaError(f"{path} does not exist: run the study again to recompute it")
    if is_corrupt(path, directory):
        raise TvaError(f"{quarantine_artefact(path, directory)}: run the study again to recompute it")
    return path


def quarantine_artefact(path: Path, directory: Path | None = None) -> str:
    """Move a corrupt file from <work_dir>/<rule>/<key>/ to <work_dir>/corrupt/, and return a message that names it."""
    directory = directory or path.parent
    target = directory.parent.parent / QUARANTINE_DIRECTORY / f"{directory.parent.name}-{directory.name}-{path.name}"
    message = f"{path} is corrupt (checksum mismatch)"
    # The store may be read-only, and a concurrent job may have moved the file already.
    with suppress(OSError):
        target.parent.mkdir(exist_ok=True)
        path.replace(target)
        message += f" and was moved to {target}"
    quarantine_messages.append(message)
    return message
