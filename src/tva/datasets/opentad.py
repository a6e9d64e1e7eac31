"""Read an annotation file in OpenTAD's JSON format as a manifest."""

import json
from pathlib import Path
from typing import Any

from tva.datasets.labels import match_class, normalise_class_name
from tva.datasets.layout import FileIndex, add_error_location, read_lines, read_text, report_parse_errors
from tva.datasets.manifest import Manifest, Sample, Segment, Split
from tva.errors import TvaError

CATEGORY_FILE = "category_idx.txt"
# THUMOS14 gives this label to segments that its annotators could not classify.
IGNORED_LABEL_KEY = "ambiguous"
SUBSET_ALIASES = {
    "training": "train",
    "train": "train",
    "validation": "validation",
    "val": "validation",
    "testing": "test",
    "test": "test",
}


def read_opentad(path: Path, files: FileIndex, *, train_on_validation: bool) -> Manifest:
    """With `train_on_validation`, the validation subset is the training split of a file that has a test subset."""
    with report_parse_errors("OpenTAD's `database` of videos with `subset` and `annotations`", str(path)):
        database = json.loads(read_text(path))["database"]
        subsets = {name: str(video["subset"]) for name, video in database.items()}
        labels = {_get_label(annotation) for video in database.values() for annotation in video["annotations"]}
    with add_error_location(str(path)):
        splits = _assign_splits(subsets, train_on_validation)
        classes, class_indices = _index_labels(labels, files.find_path(CATEGORY_FILE))
    samples = []
    for name, video in database.items():
        segments = []
        with report_parse_errors("annotations with a `label` and a `segment` of [start, end]", f"{path}, {name}"):
            for annotation in video["annotations"]:
                if (label := class_indices.get(_get_label(annotation))) is not None:
                    start, end = annotation["segment"]
                    segments.append(Segment(start=start, end=end, label=label))
        # A video with only ambiguous segments is left out, as it is by the reader of THUMOS14's text files.
        if segments or not video["annotations"]:
            video_path = files.get_video_path(f"{name}.mp4")
            samples.append(Sample(id=name, path=video_path, split=splits[name], segments=tuple(segments)))
    return Manifest(classes=classes, samples=tuple(samples))


def _get_label(annotation: dict[str, Any]) -> str:
    if type(label := annotation["label"]) not in (str, int):
        raise TypeError(f"`label` must be a class name or a class index; got {label!r}")
    return str(label)


def _assign_splits(subsets: dict[str, str], train_on_validation: bool) -> dict[str, Split]:
    """Return the split of each video, given its `subset`."""
    roles = {}
    for name, subset in subsets.items():
        if normalise_class_name(subset) not in SUBSET_ALIASES:
            raise TvaError(f"video {name!r} has the unknown subset {subset!r}: use training, validation or testing")
        roles[name] = SUBSET_ALIASES[normalise_class_name(subset)]
    splits: dict[str, Split] = {"train": "train", "test": "test"}
    present_roles = set(roles.values())
    if "test" not in present_roles:
        splits["validation"] = "test"
    elif train_on_validation and "train" not in present_roles:
        splits["validation"] = "train"
    elif "validation" in present_roles:
        names = sorted(set(subsets.values()))
        raise TvaError(f"the subsets {names} do not define two splits: use one for training and one for testing")
    return {name: splits[role] for name, role in roles.items()}


def _index_labels(labels: set[str], category_file: Path | None) -> tuple[tuple[str, ...], dict[str, int]]:
    """Return the classes and the class index of each label. The ambiguous label has no index."""
    if category_file:
        # A checkpoint's outputs are in the order of this file.
        categories = [name for _, name in read_lines(category_file)]
        names = {
            label: categories[match_class(label, categories, f"the classes in {category_file}")]
            for label in sorted(labels)
            if normalise_class_name(label) != IGNORED_LABEL_KEY
        }
    else:
        categories, names = sorted(labels), {label: label for label in labels}
        spellings: dict[str, str] = {}
        for label in categories:
            if not any(map(str.isalpha, label)):
                raise TvaError(f"the label {label} is not a class name: integer labels need a file {CATEGORY_FILE}")
            if (first_spelling := spellings.setdefault(normalise_class_name(label), label)) != label:
                raise TvaError(f"label {label!r} is also spelt {first_spelling!r}: use one spelling")
    classes = tuple(name for name in categories if normalise_class_name(name) != IGNORED_LABEL_KEY)
    return classes, {label: classes.index(name) for label, name in names.items() if name in classes}
