"""The inputs of a data set reader, and shared functions that find and read its files."""

import os
import re
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tva.datasets.manifest import Manifest
from tva.errors import TvaError, suggest_name

MAX_TEXT_BYTES = 10**9


@dataclass(frozen=True)
class Inputs:
    root: Path
    """The data set's directory. A kind that generates its videos writes them here."""
    source: Manifest | None = None
    """The manifest of the data set that the setting `source` names."""
    threads: int = 1
    scratch: Path = Path()
    """The output directory for videos that a kind derives from those in `root`."""

    def get_labelled_source(self, name: str) -> Manifest:
        if self.source is None or any(sample.label is None for sample in self.source.samples):
            raise TvaError(f"`source` must name a labelled classification data set; got {name!r}")
        return self.source


class DerivedManifest(Manifest, frozen=True):
    """The manifest of a reader that has decoded the user's videos and derived one video from each."""

    source_paths: dict[str, str]
    """The path of the user's video by sample id, for error messages."""
    errors: dict[str, str]
    """The error message of each unusable video, by sample id."""


def walk_directory(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Like `os.walk`, following symlinks but visiting each directory once. Skip Snakemake directories below `root`."""
    visited = set[Path]()
    for directory, subdirectories, file_names in os.walk(root, followlinks=True):
        subdirectories.sort()
        if (real_path := Path(directory).resolve()) in visited or (visited and ".snakemake" in subdirectories):
            subdirectories.clear()
            continue
        visited.add(real_path)
        yield Path(directory), subdirectories, file_names


class FileIndex:
    """The files and directories under `root` by name, since archives and users nest them differently."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.paths_by_name: dict[str, list[Path]] = defaultdict(list)
        for directory, subdirectories, file_names in walk_directory(root):
            for name in (*file_names, *subdirectories):
                self.paths_by_name[name].append(directory / name)

    def find_paths(self, name: str) -> list[Path]:
        """Return the paths that end in `name`, which may include parent directories."""
        parts = PurePosixPath(name).parts
        return [path for path in self.paths_by_name.get(parts[-1], []) if path.parts[-len(parts) :] == parts]

    def find_path(self, name: str) -> Path | None:
        paths = self.find_paths(name)
        if len(paths) > 1 and not all(paths[0].samefile(path) for path in paths):
            raise TvaError(f"{name} matches several paths, so keep one: {', '.join(map(str, paths))}")
        return paths[0] if paths else None

    def require_path(self, name: str, suggestion: str) -> Path:
        if path := self.find_path(name):
            return path
        raise TvaError(f"no {name} under {self.root}: {suggestion}")

    def get_video_path(self, name: str) -> str:
        """Return a path even if the video is missing, so that all missing videos are reported together."""
        return str(self.find_path(name) or self.root / name)


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent`, then delete it. It follows the umask, whereas `tempfile` uses mode 0700."""
    directory = parent / f".partial-{uuid.uuid4().hex}"
    directory.mkdir(parents=True)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def parse_relative_path(video: str) -> PurePosixPath:
    """Parse a video path from a label file, and reject one that leaves the data set's directory."""
    relative_path = PurePosixPath(video.replace("\\", "/"))
    if not relative_path.name or relative_path.is_absolute() or ".." in relative_path.parts:
        raise TvaError(f"video {video!r} must be a path inside the data set's directory, relative to it")
    if re.search(r"[\x00-\x1f]", video):
        raise TvaError(f"remove the control character from {video!r}")
    return relative_path


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise TvaError(f"{path} is larger than {MAX_TEXT_BYTES // 10**6} MB, the limit for a label file")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise TvaError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the line number and the stripped text of each non-blank line."""
    return [(number, line.strip()) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()]


@contextmanager
def add_error_location(location: str) -> Iterator[None]:
    try:
        yield
    except TvaError as error:
        raise TvaError(f"{location}: {error}") from None


@contextmanager
def report_parse_errors(expected_format: str, location: str) -> Iterator[None]:
    """Convert a parsing exception into a TvaError that names `location` and `expected_format`."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise TvaError(f"{location}: expected {expected_format} ({error})") from None


def get_class_index(name: str, classes: Sequence[str]) -> int:
    if name not in classes:
        raise TvaError(f"unknown class {name!r}: {suggest_name(name, classes)}")
    return classes.index(name)
