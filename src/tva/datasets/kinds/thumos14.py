"""THUMOS14. By convention, its validation videos are the training set."""

import re
from collections import defaultdict

from tva.datasets.layout import FileIndex, Inputs, read_lines, report_parse_errors
from tva.datasets.manifest import Manifest, Sample, Segment, Split
from tva.datasets.opentad import read_opentad
from tva.errors import TvaError
from tva.study.dataset import Thumos14

SPLITS: dict[str, Split] = {"val": "train", "test": "test"}
LABEL_FILE = re.compile(r"(?!Ambiguous_)([A-Z][A-Za-z]+)_(?:val|test)\.txt")
MISLABELLED_VIDEO = "video_test_0000270"
SUGGESTION = "unpack both TH14_Temporal_annotations archives there, or add OpenTAD's thumos_14_anno.json"


def build(settings: Thumos14, inputs: Inputs) -> Manifest:
    files = FileIndex(inputs.root)
    if annotation_file := files.find_path("thumos_14_anno.json"):
        return read_opentad(annotation_file, files, train_on_validation=True)
    classes = sorted({match[1] for name in files.paths_by_name if (match := LABEL_FILE.fullmatch(name))})
    if not classes:
        raise TvaError(f"no THUMOS14 labels under {inputs.root}: {SUGGESTION}")
    samples = (
        Sample(id=video, path=files.get_video_path(f"{video}.mp4"), split=split, segments=tuple(segments))
        for suffix, split in SPLITS.items()
        for video, segments in _read_segments(files, classes, suffix).items()
        if video != MISLABELLED_VIDEO
    )
    return Manifest(classes=tuple(classes), samples=tuple(samples))


def _read_segments(files: FileIndex, classes: list[str], suffix: str) -> dict[str, list[Segment]]:
    segments = defaultdict(list)
    for label, name in enumerate(classes):
        path = files.require_path(f"{name}_{suffix}.txt", SUGGESTION)
        for number, line in read_lines(path):
            with report_parse_errors("a video, a start and an end", f"{path}, line {number}"):
                video, start, end = line.split()
                segments[video].append(Segment(start=float(start), end=float(end), label=label))
    return segments
