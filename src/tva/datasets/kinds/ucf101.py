"""UCF101: split 1 of the official lists, or the clips that an index CSV names."""

from collections.abc import Iterator

from tva.datasets.index import Entry, find_index, read_index, to_manifest
from tva.datasets.layout import FileIndex, Inputs, read_lines, report_parse_errors
from tva.datasets.manifest import Manifest
from tva.study.dataset import Ucf101

SUGGESTION = "unpack UCF101TrainTestSplits-RecognitionTask.zip there, or list the videos in an index.csv"


def build(settings: Ucf101, inputs: Inputs) -> Manifest:
    index = find_index(inputs.root)
    entries = read_index(index, inputs.root) if index else list(_read_official_lists(FileIndex(inputs.root)))
    return to_manifest(entries, settings.classes)


def _read_official_lists(files: FileIndex) -> Iterator[Entry]:
    for split in ("train", "test"):
        list_file = files.require_path(f"{split}list01.txt", SUGGESTION)
        for number, line in read_lines(list_file):
            with report_parse_errors("Class/video.avi", f"{list_file}, line {number}"):
                label, name = line.split()[0].split("/")
            yield Entry(f"{label}/{name.removesuffix('.avi')}", files.get_video_path(name), label, split)
