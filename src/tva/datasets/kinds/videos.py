"""A directory of videos, class directories or frame directories, with no index."""

from tva.datasets.duplicates import group_copies
from tva.datasets.labels import assign_class_indices, get_clip_labels, read_splits
from tva.datasets.layout import Inputs
from tva.datasets.manifest import Manifest, Sample, Split
from tva.datasets.scan import find_clips
from tva.errors import TvaError
from tva.storage.files import compute_digest
from tva.study.dataset import Videos


def build(settings: Videos, inputs: Inputs) -> Manifest:
    clips = find_clips(inputs.root)
    classes, labels = assign_class_indices(
        get_clip_labels(clips, settings.labels, from_directories=settings.labelled), settings.classes
    )
    splits: dict[str, Split] = dict.fromkeys(labels or clips, "test")
    if settings.labels:
        splits = read_splits(settings.labels, clips)
    if settings.train_share and "train" in splits.values():
        raise TvaError(f"train_share must be 0, as {settings.labels} has a training split; got {settings.train_share}")

    # Copies are selected together: they count once towards `limit`, and `train_share` cannot separate them.
    groups = group_copies({name: clips[name] for name in sorted(splits, key=compute_digest)})
    train_groups = [group for group in groups if all(splits[name] == "train" for name in group)][: settings.limit]
    test_groups = [group for group in groups if any(splits[name] == "test" for name in group)][: settings.limit]
    for group in test_groups[: round(len(test_groups) * settings.train_share)]:
        splits.update(dict.fromkeys(group, "train"))
    samples = (
        Sample(id=name, path=str(clips[name]), split=splits[name], label=labels.get(name))
        for group in (*train_groups, *test_groups)
        for name in group
    )
    return Manifest(classes=classes, samples=tuple(samples))
