"""Find videos with identical content: reject those that leak between splits, and count the others once."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from tva.datasets.inspection import InspectedSample
from tva.datasets.manifest import Question, Sample
from tva.errors import TvaError
from tva.storage.files import hash_file
from tva.video.image_sequence import list_images


def check_split_leakage(inspected: Iterable[InspectedSample]) -> None:
    """Raise if a training clip and a test clip overlap in time in files with identical content."""
    items_by_checksum = defaultdict(list)
    for item in inspected:
        items_by_checksum[item.source_checksum].append(item)
    leaks = []
    for items in items_by_checksum.values():
        train_items = [item for item in items if item.sample.split == "train"]
        test_items = [item for item in items if item.sample.split == "test"]
        leaks += [
            f"train: {_describe_sample(train)}; test: {_describe_sample(test)}"
            for train, test in product(train_items, test_items)
            if train.span == test.span or (train.span[0] < test.span[1] and test.span[0] < train.span[1])
        ]
    if leaks:
        summary = "the same video content is in both the training and the test split"
        raise TvaError("\n  ".join([f"{summary}: remove one of each pair, or list its id in `exclude`", *leaks]))


def remove_duplicate_videos(
    inspected: Iterable[InspectedSample], classes: Sequence[str], *, allow_conflicts: bool
) -> tuple[Sample, ...]:
    """Keep the first copy of each clip. Copies with different labels are an error unless `allow_conflicts` is set."""
    originals: dict[tuple[str, tuple[float, float]], InspectedSample] = {}
    conflicts = []
    for item in inspected:
        original = originals.setdefault((item.source_checksum, item.span), item)
        if original is item:
            continue
        print(f"Ignoring {_describe_sample(item)}, a copy of {_describe_sample(original)}", file=sys.stderr)
        first, second = original.sample, item.sample
        pair = f"{_describe_sample(original)} and {_describe_sample(item)}"
        if first.label is not None and second.label is not None and first.label != second.label:
            conflicts.append(f"{pair}: {classes[first.label]!r} and {classes[second.label]!r}")
        elif set(first.segments) != set(second.segments):
            conflicts.append(f"{pair}: different segments")
    if conflicts and not allow_conflicts:
        summary = "copies of a video have conflicting labels: correct or remove one, or list its id in `exclude`"
        raise TvaError("\n  ".join([summary, *conflicts]))
    return tuple(item.sample for item in originals.values())


def remove_duplicate_questions(sample: Sample) -> Sample:
    """Keep one of identical questions. The same options in another order are a separate question."""
    questions: dict[tuple[str, str, tuple[str, ...]], Question] = {}
    for question in sample.questions:
        questions.setdefault((question.task, question.text, question.options), question)
    return sample.model_copy(update={"questions": tuple(questions.values())})


def check_answer_conflicts(inspected: Iterable[InspectedSample]) -> None:
    """Raise if one question has different answers for one clip or for its copies."""
    first_answers: dict[tuple[object, ...], tuple[str, InspectedSample]] = {}
    for item in inspected:
        for question in item.sample.questions:
            if question.answer is None:
                continue
            answer = question.options[question.answer]
            key = (item.sample.sha256, question.task, question.text, frozenset(question.options))
            first_answer, original = first_answers.setdefault(key, (answer, item))
            if answer != first_answer:
                raise TvaError(
                    f"the question {question.text!r} has conflicting answers for the same video content: "
                    f"{first_answer!r} for {_describe_sample(original)} and {answer!r} for {_describe_sample(item)}"
                )


def group_copies(clips: dict[str, Path]) -> list[list[str]]:
    """Group the names of `clips` by content, in order. Only clips with equal sizes are opened."""
    names_by_size = defaultdict(list)
    for name, path in clips.items():
        # An unreadable clip forms its own group. The inspection reports it if it is selected.
        with suppress(OSError, TvaError):
            names_by_size[sum(file.stat().st_size for file in _list_files(path))].append(name)
    checksums = {}
    for byte_count, names in names_by_size.items():
        if byte_count and len(names) > 1:
            for name in names:
                with suppress(OSError):
                    checksums[name] = tuple(map(hash_file, _list_files(clips[name])))
    groups = defaultdict(list)
    for name in clips:
        groups[checksums.get(name, name)].append(name)
    return list(groups.values())


def _list_files(clip: Path) -> list[Path]:
    return list_images(clip) if clip.is_dir() else [clip]


def _describe_sample(item: InspectedSample) -> str:
    sample = item.sample
    if sample.start is None and sample.end is None:
        return f"{item.display_path} (id {sample.id!r})"
    start = max(sample.start or 0, 0)
    return f"{item.display_path} (id {sample.id!r}, {start:g} to {start + sample.duration:g} s)"
