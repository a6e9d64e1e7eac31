"""Labelled clips, and the index CSV that lists them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tva.datasets.layout import add_error_location, get_class_index, parse_relative_path
from tva.datasets.manifest import Manifest, Sample, Split
from tva.datasets.table import find_table, parse_name, parse_split, read_rows

COLUMNS = ("video", "label", "split")


class Entry(NamedTuple):
    id: str
    path: str
    label: str
    split: Split


def to_manifest(entries: Sequence[Entry], selected_classes: Sequence[str]) -> Manifest:
    """Number the classes alphabetically. Unless `selected_classes` is empty, leave out all other classes."""
    all_classes = sorted({entry.label for entry in entries})
    for name in selected_classes:
        get_class_index(name, all_classes)
    class_indices = {name: index for index, name in enumerate(sorted(set(selected_classes)) or all_classes)}
    samples = (
        Sample(id=entry.id, path=entry.path, split=entry.split, label=class_indices[entry.label])
        for entry in entries
        if entry.label in class_indices
    )
    return Manifest(classes=tuple(class_indices), samples=tuple(samples))


def find_index(root: Path) -> Path | None:
    return find_table(root, "index")


def read_index(index: Path, root: Path) -> list[Entry]:
    entries = []
    spellings: dict[str, str] = {}
    for location, row in read_rows(index, COLUMNS):
        with add_error_location(location):
            path = parse_relative_path(row["video"])
            label = parse_name("label", row["label"], spellings)
            entries.append(Entry(str(path.with_suffix("")), str(root / path), label, parse_split(row["split"])))
    return entries
