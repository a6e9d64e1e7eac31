"""Charades. Its videos differ in frame rate, so sample it with `fps`."""

import csv
import io
from collections.abc import Iterator

from tva.datasets.layout import FileIndex, Inputs, read_lines, read_text, report_parse_errors
from tva.datasets.manifest import Manifest, Sample, Segment, Split
from tva.datasets.opentad import read_opentad
from tva.study.dataset import Charades

SUGGESTION = "unpack Charades.zip there, or add OpenTAD's charades.json"


def build(settings: Charades, inputs: Inputs) -> Manifest:
    files = FileIndex(inputs.root)
    if annotation_file := files.find_path("charades.json"):
        return read_opentad(annotation_file, files, train_on_validation=False)
    class_file = files.require_path("Charades_v1_classes.txt", SUGGESTION)
    with report_parse_errors("a code and a name on each line", str(class_file)):
        names = dict(line.split(maxsplit=1) for _, line in read_lines(class_file))
    codes = {code: label for label, code in enumerate(names)}
    samples = (*_read_split(files, "train", codes), *_read_split(files, "test", codes))
    return Manifest(classes=tuple(names.values()), samples=samples)


def _read_split(files: FileIndex, split: Split, codes: dict[str, int]) -> Iterator[Sample]:
    path = files.require_path(f"Charades_v1_{split}.csv", SUGGESTION)
    rows = csv.DictReader(io.StringIO(read_text(path)))
    for row in rows:
        with report_parse_errors("an `id`, and `actions` like `c092 11.9 21.2;...`", f"{path}, line {rows.line_num}"):
            actions = (action.split() for action in row["actions"].split(";") if action.strip())
            segments = [Segment(start=float(start), end=float(end), label=codes[code]) for code, start, end in actions]
            video = row["id"]
        yield Sample(id=video, path=files.get_video_path(f"{video}.mp4"), split=split, segments=tuple(segments))
