"""Mean average precision of temporal detections, as OpenTAD defines it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tva.errors import TvaError

DUPLICATE_TOLERANCE_SECONDS = 1e-3


@dataclass(frozen=True)
class Ranking:
    """The detections of one class, by descending score, matched to its ground truth."""

    videos: np.ndarray
    """Each detection's video."""
    true_positives: np.ndarray
    """Whether each detection is a true positive, [thresholds, detections]."""
    truth_videos: np.ndarray
    """Each ground-truth segment's video."""


def match_detections(
    truth: Sequence[np.ndarray], detections: Sequence[np.ndarray], tiou: Sequence[float]
) -> list[Ranking]:
    """Return a ranking for each class that has ground truth. Of two equal scores, the later one ranks first.

    For each video, `truth` has rows of start, end and class, and `detections` has rows of start, end, score and class.
    """
    if not tiou or not all(0 < threshold <= 1 for threshold in tiou):
        raise TvaError(f"tIoU thresholds must be above 0 and at most 1; got tiou={list(tiou)}")
    truth = [_drop_duplicates(np.asarray(rows, float).reshape(-1, 3)) for rows in truth]
    if not any(len(rows) for rows in truth):
        raise TvaError(f"none of the {len(truth)} videos has a ground-truth segment, so mAP is undefined")
    detections = [np.asarray(rows, float).reshape(-1, 4) for rows in detections]
    if not all(np.isfinite(rows).all() for rows in detections):
        raise TvaError("a detection contains NaN or infinity")

    true_positives = np.hstack([_match_video(*video, tiou) for video in zip(truth, detections, strict=True)])
    scores, labels = np.concatenate([rows[:, 2:] for rows in detections]).T
    truth_labels = np.concatenate(truth)[:, 2]
    videos, truth_videos = _get_video_indices(detections), _get_video_indices(truth)
    order = np.lexsort((scores, labels))
    classes = np.unique(truth_labels)
    starts, stops = (np.searchsorted(labels[order], classes, side) for side in ("left", "right"))
    rankings = []
    for label, start, stop in zip(classes, starts, stops, strict=True):
        ranked = order[start:stop][::-1]
        rankings.append(Ranking(videos[ranked], true_positives[:, ranked], truth_videos[truth_labels == label]))
    return rankings


def compute_map_by_threshold(rankings: Sequence[Ranking]) -> np.ndarray:
    """Return mAP at each threshold, as a fraction."""
    precisions = [
        [
            sum_precisions(np.ones(mask.sum()), np.flatnonzero(mask) + 1) / len(ranking.truth_videos)
            for mask in ranking.true_positives
        ]
        for ranking in rankings
    ]
    return np.mean(precisions, axis=0)


def sum_precisions(counts: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Sum, over the true positives along axis 0, the highest precision at that rank or a later one.

    Each true positive counts `counts` times, and its last occurrence has the rank in `ranks`, counted from 1.
    """
    precision = counts.cumsum(0) / np.maximum(ranks, 1)
    return (counts * np.maximum.accumulate(precision[::-1])[::-1]).sum(0)


def _get_video_indices(videos: Sequence[np.ndarray]) -> np.ndarray:
    return np.repeat(np.arange(len(videos)), [len(rows) for rows in videos])


def _drop_duplicates(truth: np.ndarray) -> np.ndarray:
    """Drop empty segments, and those that duplicate an earlier one."""
    truth = truth[truth[:, 1] > truth[:, 0]]
    kept = np.zeros(len(truth), bool)
    for index, segment in enumerate(truth):
        kept[index] = not (np.abs(truth[kept] - segment).max(1) <= DUPLICATE_TOLERANCE_SECONDS).any()
    return truth[kept]


def _match_video(truth: np.ndarray, detections: np.ndarray, tiou: Sequence[float]) -> np.ndarray:
    """Greedily match each detection, by descending score, to the unmatched segment of its class with the best tIoU."""
    detection_indices, truth_indices = np.nonzero(detections[:, 3, None] == truth[:, 2])
    (start, end), (true_start, true_end) = detections[detection_indices, :2].T, truth[truth_indices, :2].T
    intersection = (np.minimum(end, true_end) - np.maximum(start, true_start)).clip(0)
    overlap = intersection / np.maximum((true_end - true_start) + (end - start) - intersection, 1e-8)
    mask = overlap >= min(tiou)
    detection_indices, truth_indices, overlap = detection_indices[mask], truth_indices[mask], overlap[mask]
    order = np.lexsort((overlap, detection_indices, detections[detection_indices, 2]))[::-1]

    true_positives = np.zeros((len(tiou), len(detections)), bool)
    for row, threshold in zip(true_positives, tiou, strict=True):
        pairs = order[overlap[order] >= threshold]
        matches: dict[int, int] = {}
        last_matched = -1
        for detection, segment in zip(detection_indices[pairs].tolist(), truth_indices[pairs].tolist(), strict=True):
            if detection != last_matched and segment not in matches:
                matches[segment] = last_matched = detection
        row[list(matches.values())] = True
    return true_positives
