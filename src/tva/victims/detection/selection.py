"""Post-processing of points into detections: rows of start (s), end (s), score and class."""

import heapq
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from tva.victims.detection.windows import Timeline

MIN_CANDIDATE_SCORE = 0.001
CANDIDATES_PER_WINDOW = 2000


def select_candidates(scores: Tensor, segments: Tensor, start: int, timeline: Timeline) -> np.ndarray:
    """The highest of a window's `scores` [points, classes], with their `segments` [points, 1 or classes, 2].

    The window begins at step `start` of the video.
    """
    top_scores, indices = scores.flatten().topk(min(CANDIDATES_PER_WINDOW, scores.numel()))
    keep = top_scores > MIN_CANDIDATE_SCORE
    point, label = torch.unravel_index(indices[keep], scores.shape)
    steps = segments.expand(*scores.shape, 2)[point, label].cpu().numpy()
    seconds = timeline.to_seconds(steps.astype(np.float64) + start)
    return round_detections(np.column_stack([seconds, top_scores[keep].cpu().numpy(), label.cpu().numpy()]))


def round_detections(rows: np.ndarray) -> np.ndarray:
    """OpenTAD rounds both before and after soft-NMS, and its results depend on it."""
    rows = rows.astype(np.float64)
    return np.column_stack([rows[:, :2].round(2), rows[:, 2].round(4), rows[:, 3]])


def apply_soft_nms(rows: np.ndarray, *, sigma: float, min_score: float, limit: int) -> np.ndarray:
    """Gaussian soft-NMS within each class, and the `limit` best results in descending order.

    Each class yields its results lazily by descending score, so none beyond `limit` is computed.
    """
    rows = rows[rows[:, 3].argsort(kind="stable")].astype(np.float32)
    groups = np.split(rows, np.flatnonzero(np.diff(rows[:, 3])) + 1)
    merged = heapq.merge(*(_iterate_soft_nms(group, sigma, min_score) for group in groups), key=lambda row: -row[2])
    return np.array(list(islice(merged, limit)), dtype=np.float32).reshape(-1, 4)


def _iterate_soft_nms(rows: np.ndarray, sigma: float, min_score: float) -> Iterator[list[float]]:
    """Rows are permuted as in OpenTAD's in-place loop, because their order breaks the ties that rounding creates."""
    while len(rows):
        index = rows[:, 2].argmax()
        best = rows[index].copy()
        yield best.tolist()
        rows[index] = rows[0]
        rows = rows[1:]
        starts, ends, scores, _ = rows.T
        intersection = np.maximum(np.minimum(ends, best[1]) - np.maximum(starts, best[0]), 0)
        iou = intersection / ((best[1] - best[0] + 1e-6) + (ends - starts + 1e-6) - intersection)
        scores *= np.exp(-(iou * iou) / sigma)
        dropped = scores < min_score
        if drop_count := np.count_nonzero(dropped):
            # The last remaining rows replace the first dropped rows.
            length = len(rows) - drop_count
            rows[:length][dropped[:length]] = rows[length:][~dropped[length:]][::-1]
            rows = rows[:length]
