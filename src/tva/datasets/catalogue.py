"""Build a validated manifest from a data set's settings: every video exists, is readable and is listed once."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

from tva import plugins
from tva.datasets.duplicates import (
    check_answer_conflicts,
    check_split_leakage,
    remove_duplicate_questions,
    remove_duplicate_videos,
)
from tva.datasets.inspection import InspectedSample, inspect_samples
from tva.datasets.layout import DerivedManifest, Inputs
from tva.datasets.manifest import Manifest, Sample
from tva.datasets.questions import merge_samples
from tva.errors import TvaError, suggest_name
from tva.study.dataset import KINDS
from tva.study.dataset_common import BaseDataset


def build_manifest(
    settings: BaseDataset, root: Path | None, scratch: Path, source: Manifest | None, threads: int
) -> Manifest:
    """Read the layout under `root`, or generate videos under `scratch`. The samples are sorted by id."""
    if not settings.generated and not (root and root.is_dir()):
        raise TvaError(f"there is no directory {root}: set `data_dir` and the data set's `folder` to the videos' path")
    build = plugins.load_plugin(KINDS, settings.kind)
    inputs = Inputs(root if root and not settings.generated else scratch, source, threads, scratch)
    listing: Manifest = build(settings, inputs)
    listed_samples = list(dict.fromkeys(listing.samples))  # An index may repeat a row.
    _check_ids(listed_samples, settings)
    _check_labels(listing, settings)

    excluded_ids = set(settings.exclude)
    requested = sorted((sample for sample in listed_samples if sample.id not in excluded_ids), key=attrgetter("id"))
    inspected = _inspect_listing(requested, listing, settings, threads)
    usable_ids = {item.sample.id for item in inspected}
    skipped = tuple(sample for sample in listed_samples if sample.id not in usable_ids)

    check_split_leakage(inspected)
    if settings.task == "questions":
        # Results are stored by checksum, so copies of a clip have to be one sample.
        samples = merge_samples((item.sample for item in inspected), key=attrgetter("sha256"))
        if not settings.published:
            check_answer_conflicts(inspected)
            samples = tuple(map(remove_duplicate_questions, samples))
    else:
        # Annotators who are given one video twice mark different segments, and users cannot correct a benchmark.
        allow_conflicts = settings.published and settings.task == "detection"
        samples = remove_duplicate_videos(inspected, listing.classes, allow_conflicts=allow_conflicts)
    _check_splits(samples, settings)
    return Manifest(
        classes=listing.classes, samples=samples, skipped=listing.skipped + skipped, label_files=listing.label_files
    )


def _inspect_listing(
    samples: Sequence[Sample], listing: Manifest, settings: BaseDataset, threads: int
) -> list[InspectedSample]:
    """Return the usable samples. Report all others in one error, unless `settings.skip_missing` is set."""
    reader_errors, source_paths = {}, {}
    if isinstance(listing, DerivedManifest):
        reader_errors, source_paths = listing.errors, listing.source_paths
    # The samples of a generated data set keep the `apply_sar` of their source.
    apply_sar = not (settings.published or settings.generated)
    results = inspect_samples([sample for sample in samples if sample.id not in reader_errors], threads, apply_sar)
    errors = [*sorted(reader_errors.values()), *(result for result in results if isinstance(result, str))]
    if errors and not settings.skip_missing:
        summary = f"{len(errors)} of {len(samples)} videos are missing or unreadable"
        details = "\n  ".join(dict.fromkeys(errors))
        suggestion = "`skip_missing: true`, or an audit's --skip-missing, leaves them out"
        raise TvaError(f"{summary} ({suggestion}):\n  {details}\n{settings.manual_steps}".strip())
    return [
        result._replace(display_path=source_paths.get(result.sample.id, result.display_path))
        for result in results
        if isinstance(result, InspectedSample)
    ]


def _check_ids(samples: Sequence[Sample], settings: BaseDataset) -> None:
    entries_by_id = defaultdict(list)
    for sample in samples:
        entries_by_id[sample.id].append(f"{sample.path} in the {sample.split} split")
    repeated = [f"{name} ({' and '.join(entries)})" for name, entries in entries_by_id.items() if len(entries) > 1]
    if repeated:
        raise TvaError(f"these video ids are listed more than once: {', '.join(repeated)}")
    for name in settings.exclude:
        if name not in entries_by_id:
            raise TvaError(f"`exclude` names the unknown video {name!r}: {suggest_name(name, entries_by_id)}")


def _check_labels(listing: Manifest, settings: BaseDataset) -> None:
    is_unlabelled = not settings.needs_training_split and all(sample.label is None for sample in listing.samples)
    if settings.task == "questions" or is_unlabelled:
        return
    for sample in listing.samples:
        labels = [segment.label for segment in sample.segments] if settings.task == "detection" else [sample.label]
        if any(label not in range(len(listing.classes)) for label in labels):
            raise TvaError(f"video {sample.id!r} needs labels from 0 to {len(listing.classes) - 1}, but has {labels}")


def _check_splits(samples: Sequence[Sample], settings: BaseDataset) -> None:
    task = settings.task
    for split in ("train", "test") if settings.needs_training_split and task != "questions" else ("test",):
        split_samples = [sample for sample in samples if sample.split == split]
        if not split_samples:
            raise TvaError(f"the {split} split has no usable video")
        if task == "detection" and not any(sample.segments for sample in split_samples):
            raise TvaError(f"the {split} split has no labelled segment")
        if task == "verification" and len({sample.label for sample in split_samples}) < 2:
            raise TvaError(f"the {split} split needs at least two identities with a usable clip, but has one")
