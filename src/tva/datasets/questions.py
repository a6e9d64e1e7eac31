"""Shared code of the question readers. A sample is one clip with all the questions about it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from pathlib import Path

from tva.datasets.manifest import Manifest, Question, Sample
from tva.errors import TvaError
from tva.storage.files import hash_file


def create_question_sample(
    question: Question,
    name: str,
    path: str,
    start: float | None = None,
    end: float | None = None,
    folder_fps: float | None = None,
) -> Sample:
    """Return a test sample whose id is `name`, or `name@start-end` if it has bounds."""
    if end is not None and end < (start or 0):
        raise TvaError(f"the clip ends at {end:g} s, before it starts")
    if start is not None or end is not None:
        name += "@" + "-".join("" if time is None else f"{time:.10g}" for time in (start, end))
    return Sample(id=name, path=path, split="test", questions=(question,), start=start, end=end, folder_fps=folder_fps)


def find_missing_frame(directory: str, name_format: str, frame_count: int | None = None) -> str | None:
    """Return the path of the first missing image, where images are numbered from 1, to `frame_count` if it is set.

    A reader uses that path as the sample's, so that it is reported with the missing videos.
    """
    if not Path(directory).is_dir():
        return None
    actual_names = {path.name for path in Path(directory).glob(f"[0-9]*{Path(name_format).suffix}")}
    expected_names = map(name_format.format, range(1, (frame_count or len(actual_names)) + 1))
    return next((str(Path(directory, name)) for name in expected_names if name not in actual_names), None)


def create_question_manifest(samples: Iterable[Sample], label_files: Sequence[Path]) -> Manifest:
    checksums = {path.name: hash_file(path) for path in label_files}
    return Manifest(classes=(), samples=merge_samples(samples, attrgetter("id", "split")), label_files=checksums)


def merge_samples(samples: Iterable[Sample], key: Callable[[Sample], Hashable]) -> tuple[Sample, ...]:
    """Merge the samples with equal `key` into the first of them, concatenating their questions."""
    groups = defaultdict(list)
    for sample in samples:
        groups[key(sample)].append(sample)
    return tuple(
        group[0].model_copy(update={"questions": tuple(question for sample in group for question in sample.questions)})
        for group in groups.values()
    )
