"""Match the rows of a user's label table to clips, and the labels to a model's classes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from tva.datasets.layout import add_error_location, read_lines
from tva.datasets.manifest import Split
from tva.datasets.scan import get_directory_labels
from tva.datasets.table import normalise_text, parse_name, parse_split, read_rows
from tva.errors import TvaError, suggest_name


def get_clip_labels(clips: dict[str, Path], table: Path | None, *, from_directories: bool) -> dict[str, str]:
    """Return labels by clip name: from `table`, or else from the class directories if that is enabled."""
    if table:
        return read_labels(table, clips)
    return get_directory_labels(clips) if from_directories else {}


def read_labels(table: Path, clips: dict[str, Path]) -> dict[str, str]:
    """Return the label of each clip that `table` lists."""
    labels: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for location, name, row in _match_rows(table, clips):
        with add_error_location(location):
            label = parse_name("label", row["label"], spellings)
            if labels.setdefault(name, label) != label:
                raise TvaError(f"{row['video']!r} has the label {labels[name]!r} already")
    if not labels:
        raise TvaError(f"{table} lists no video")
    return labels


def read_splits(table: Path, clips: dict[str, Path]) -> dict[str, Split]:
    """Return the split of each clip that `table` lists: "test" for all if it has no column `split`."""
    splits: dict[str, Split] = {}
    for location, name, row in _match_rows(table, clips):
        with add_error_location(location):
            split = parse_split(row.get("split", "test"))
            if splits.setdefault(name, split) != split:
                raise TvaError(f"{clips[name]} is in both the training and the test split")
    if "test" not in splits.values():
        raise TvaError(f"{table} has no row whose `split` is test")
    return splits


def _match_rows(table: Path, clips: dict[str, Path]) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Yield each row's location, clip name and cells. A row gives a path or file name, with optional suffix."""
    names_by_alias = defaultdict(set)
    for name, path in clips.items():
        suffix = path.suffix if path.is_file() else ""
        for alias in (name, path.name, str(path.absolute())):
            names_by_alias[normalise_text(alias)].add(name)
            names_by_alias[normalise_text(alias.removesuffix(suffix))].add(name)
    for location, row in read_rows(table, ("video", "label"), optional="split"):
        video = str(PurePosixPath(row["video"].replace("\\", "/")))
        matches = [video] if video in clips else sorted(names_by_alias[normalise_text(video)])
        if not matches:
            raise TvaError(f"{location}: there is no video {video!r}: {suggest_name(video, clips)}")
        if len(matches) > 1:
            raise TvaError(f"{location}: {video!r} may be {matches[0]!r} or {matches[1]!r}: give its path")
        yield location, matches[0], row


def parse_class_names(arguments: Sequence[str]) -> list[str]:
    """Parse `--classes`: names, one comma-separated list, or a file with one name per line."""
    if len(arguments) != 1:
        return list(arguments)
    if Path(arguments[0]).suffix.lower() == ".txt":
        names = [line for _, line in read_lines(Path(arguments[0]))]
    else:
        names = [name.strip() for name in arguments[0].split(",") if name.strip()]
    if len(names) < 2:
        raise TvaError(
            f"--classes takes two or more names, or a .txt file of them, and {arguments[0]!r} has {len(names)}"
        )
    return names


def assign_class_indices(labels: dict[str, str], classes: Sequence[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """Return the classes (by default, the sorted labels) and the class index of each clip."""
    label_names = sorted(set(labels.values()))
    if not classes and all(map(str.isdecimal, label_names)) and label_names != sorted(label_names, key=int):
        raise TvaError("the labels are numbers, and as text 10 sorts before 2: list the classes in the victim's order")
    classes = tuple(classes or label_names)
    class_indices = {label: match_class(label, classes, "the victim's classes") for label in label_names}
    return classes, {name: class_indices[label] for name, label in labels.items()}


def match_class(label: str, classes: Sequence[str], description: str) -> int:
    """Return the index of `label` in `classes`, which `description` names in errors.

    `JumpingJack` matches the class `jumping jack`. A number that is not a class name is a zero-based index.
    """
    key = normalise_class_name(label)
    exact_matches = [index for index, name in enumerate(classes) if name == label]
    match exact_matches or [index for index, name in enumerate(classes) if normalise_class_name(name) == key]:
        case [index]:
            return index
        case [] if label.isdecimal() and int(label) < len(classes):
            return int(label)
        case []:
            raise TvaError(f"the label {label!r} is none of {description}: {suggest_name(label, classes)}")
    raise TvaError(f"the label {label!r} matches several of {description}: give its index instead")


def normalise_class_name(name: str) -> str:
    """Normalise a class name for comparison: ignore case, whitespace, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", normalise_text(name))
