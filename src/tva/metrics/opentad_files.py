"""Score detections against annotations, both in OpenTAD's JSON formats."""

import codecs
import logging
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from pydantic import FiniteFloat, TypeAdapter, ValidationError

from tva.datasets.labels import normalise_class_name
from tva.datasets.opentad import IGNORED_LABEL_KEY, SUBSET_ALIASES
from tva.errors import TvaError, suggest_name
from tva.metrics.detection import compute_map_by_threshold, match_detections

type Label = str | int

NO_CLASS = -1
# The `difflib` ratios from which an unknown name is taken for a misspelling.
SUBSET_SIMILARITY = 0.7
LABEL_SIMILARITY = 0.85


@dataclass(slots=True)
class Annotation:
    segment: tuple[FiniteFloat, FiniteFloat]
    label: Label


@dataclass(slots=True)
class Detection(Annotation):
    score: FiniteFloat


@dataclass
class Video:
    annotations: tuple[Annotation, ...] | None = None
    subset: str = ""


@dataclass
class AnnotationFile:
    database: dict[str, Video]


@dataclass
class DetectionFile:
    results: dict[str, list[Detection]]


def score_files(
    detections: Path, annotations: Path, tiou: Sequence[float], subset: str | None = None
) -> dict[str, Any]:
    """Return mAP at each threshold, and its average, as fractions. `subset` defaults to that of the detected videos.

    As in OpenTAD, the segments of a video without detections are false negatives, and detections in a video outside
    the subset are false positives. The result counts both kinds of video.
    """
    results = _read_json(detections, DetectionFile).results
    database = _read_json(annotations, AnnotationFile).database
    subset = _select_subset(database, results, subset, annotations)
    truth = _select_annotations(database, subset, annotations)
    try:
        _validate_video_names(results, truth, database)
        classes = _match_labels(results, truth, database)
    except TvaError as error:
        raise TvaError(f"{detections} does not match {annotations}: {error}") from error

    names = list(results | truth)
    rankings = match_detections(
        [np.array([(*row.segment, classes[row.label]) for row in truth.get(name, ())]) for name in names],
        [np.array([(*row.segment, row.score, classes[row.label]) for row in results.get(name, ())]) for name in names],
        tiou,
    )
    scores = compute_map_by_threshold(rankings)
    return {
        "tiou": list(tiou),
        "mAP": scores.tolist(),
        "average_mAP": float(scores.mean()),
        "subset": subset,
        "videos": len(truth),
        "videos_without_detections": sum(not results.get(name) for name in truth),
        "videos_outside_subset": len(results.keys() - truth.keys()),
    }


def _read_json[File](path: Path, schema: type[File]) -> File:
    try:
        return TypeAdapter(schema).validate_json(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except OSError as error:
        raise TvaError(f"cannot read {path}: {error.strerror}") from error
    except ValidationError as error:
        details = error.errors(include_input=False)[0]
        location = ".".join(map(str, details["loc"])) or "the file"
        raise TvaError(f"{path} is not in OpenTAD's format: {location}: {details['msg']}") from error


def _normalise_subset(subset: str) -> str:
    return SUBSET_ALIASES.get(normalise_class_name(subset), normalise_class_name(subset))


def _normalise_label(label: Label) -> str:
    text = str(label).strip()
    return str(int(text)) if text.removeprefix("-").isdecimal() else normalise_class_name(text)


def _select_subset(database: dict[str, Video], detected: Iterable[str], subset: str | None, path: Path) -> str:
    """Return the name of the subset to score, as the annotation file spells it."""
    spellings = {_normalise_subset(video.subset): video.subset for video in reversed(database.values())}
    if not spellings:
        raise TvaError(f"{path} lists no video")
    if subset is None:
        keys = {_normalise_subset(database[name].subset) for name in detected if name in database} or set(spellings)
        if len(candidates := sorted(spellings[key] for key in keys)) > 1:
            raise TvaError(
                f"the detections are not for exactly one subset of {path}: name one of {candidates} in --subset"
            )
        return candidates[0]
    if _normalise_subset(subset) not in spellings:
        raise TvaError(f"{path} has no subset {subset!r}: {suggest_name(subset, spellings.values())}")
    return spellings[_normalise_subset(subset)]


def _select_annotations(database: dict[str, Video], subset: str, path: Path) -> dict[str, list[Annotation]]:
    """Return the ground truth of each video in `subset`. A video that may be omitted by mistake is an error."""
    selected_key, truth = _normalise_subset(subset), {}
    aliases = [alias for alias, key in SUBSET_ALIASES.items() if key == selected_key]
    for name, video in database.items():
        key = _normalise_subset(video.subset)
        if key == selected_key:
            truth[name] = [row for row in video.annotations or () if _normalise_label(row.label) != IGNORED_LABEL_KEY]
        elif not key:
            raise TvaError(f"{path}: video {name!r} has no `subset`, but others have {subset!r}")
        elif key not in SUBSET_ALIASES and key.isalpha() and get_close_matches(key, aliases, 1, SUBSET_SIMILARITY):
            raise TvaError(f"{path}: video {name!r} has the unknown subset {video.subset!r}: did you mean {subset!r}?")
    if not any(truth.values()):
        raise TvaError(f"subset {subset!r} of {path} has no ground-truth segment, so mAP is undefined")
    if unannotated := [name for name in truth if database[name].annotations is None]:
        raise TvaError(f"{path}: video {unannotated[0]!r} has no `annotations`: use [] if it has no segment")
    return truth


def _validate_video_names(detected: Collection[str], scored: Collection[str], annotated: Collection[str]) -> None:
    """Mismatched names would lower mAP, which looks like a successful attack."""
    if detected and not any(name in scored for name in detected):
        raise TvaError(f"no video is in both: the detections have {min(detected)!r}, the subset has {min(scored)!r}")

    def get_name_keys(name: str) -> set[str]:
        # A Windows path accepts both separators.
        return {normalise_class_name(PureWindowsPath(name).name), normalise_class_name(PureWindowsPath(name).stem)}

    unknown_names = [name for name in detected if name not in annotated]
    undetected = {name for name in scored if name not in detected}
    for first, second in ((unknown_names, undetected), (undetected, unknown_names)):
        names_by_key = {normalise_class_name(name): name for name in second}
        for name in sorted(first):
            if keys := get_name_keys(name) & names_by_key.keys():
                raise TvaError(f"video {name!r} is also spelt {names_by_key[min(keys)]!r}: use one spelling")


def _match_labels(
    results: dict[str, list[Detection]], truth: dict[str, list[Annotation]], database: dict[str, Video]
) -> dict[Label, int]:
    """Return the class index of each label in `results` and `truth`, or NO_CLASS if it has no ground truth."""
    true_labels = dict.fromkeys(row.label for rows in truth.values() for row in rows)
    detected_labels = dict.fromkeys(row.label for rows in results.values() for row in rows)
    keys = {label: _normalise_label(label) for label in true_labels | detected_labels}
    spellings: dict[str, Label] = {}
    for label in true_labels:
        if str(spelling := spellings.setdefault(keys[label], label)) != str(label):
            raise TvaError(f"the annotated label {label!r} is also spelt {spelling!r}: use one spelling")

    valid_keys = {_normalise_label(row.label) for video in database.values() for row in video.annotations or ()}
    unknown = [label for label in detected_labels if keys[label] not in {*valid_keys, IGNORED_LABEL_KEY}]
    _validate_unknown_labels(unknown, {keys[label] for label in detected_labels}, spellings)
    indices = {key: index for index, key in enumerate(spellings)}
    return {label: indices.get(key, NO_CLASS) for label, key in keys.items()}


def _validate_unknown_labels(unknown: list[Label], detected_keys: set[str], spellings: dict[str, Label]) -> None:
    """A class without ground truth does not affect mAP, so reject a label that may stand for a scored class."""
    undetected = [str(label) for key, label in spellings.items() if key not in detected_keys]
    overlapping = not detected_keys.isdisjoint(spellings)
    patterns = {re.sub(r"\d+", "0", key) for key in spellings}
    for label in unknown:
        key = _normalise_label(label)
        # Numbered classes, such as `c11` and `c12`, are similar without being misspelt.
        if overlapping and re.sub(r"\d+", "0", key) in patterns and not _is_off_by_one(detected_keys, spellings):
            continue
        advice = f"Use the same class names or integers in both files, or remove the detections of {label!r}"
        if undetected:
            candidate = (get_close_matches(str(label), undetected, 1) or undetected)[0]
            raise TvaError(
                f"{'not every' if overlapping else 'no'} label of the detections is annotated: {label!r} is not, "
                f"and {candidate!r} is never detected. {advice}"
            )
        if matches := get_close_matches(key, spellings, 1, LABEL_SIMILARITY):
            raise TvaError(f"the label {label!r} is not annotated: did you mean {spellings[matches[0]]!r}? {advice}")
    if unknown:
        logging.getLogger(__name__).warning("Ignoring the detections of labels that are not annotated: %s", unknown)


def _is_off_by_one(detected_keys: set[str], true_keys: Collection[str]) -> bool:
    """Return whether the labels are integers that one file may count from 0 and the other from 1."""
    if not all(map(str.isdecimal, [*detected_keys, *true_keys])):
        return False
    detected, true = set(map(int, detected_keys)), set(map(int, true_keys))
    return any({index + offset for index in detected} <= true for offset in (-1, 1))
