"""One attacked video as the page shows it: frames, the victims' predictions or replies, and a detection timeline."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.special import expit, softmax

from tva.datasets.manifest import Sample
from tva.metrics.questions import UNPARSED

STRIP_FRAME_COUNT, ANIMATION_FRAME_COUNT = 4, 16
FRAME_MILLISECONDS = 250
MAX_FRAME_SIDE = 256
DETECTIONS_PER_SEGMENT = 2
MIN_DETECTIONS = 5
GOLDEN_ANGLE = 137.5


def select_frames(video: np.ndarray, frame_count: int = STRIP_FRAME_COUNT) -> np.ndarray:
    return video[np.linspace(0, len(video) - 1, min(len(video), frame_count)).round().astype(int)]


def compute_margin_drop(clean_logits: np.ndarray, attacked_logits: np.ndarray, label: int | None) -> float:
    """Return the drop in the clean prediction's softmax margin, plus 2 if it flips; -inf if it was incorrect."""
    predicted = int(np.argmax(clean_logits))
    if label not in (None, predicted):
        return -np.inf
    probabilities = softmax([clean_logits, attacked_logits], axis=1)
    before, after = probabilities[:, predicted] - np.delete(probabilities, predicted, axis=1).max(axis=1)
    return float(before - after) + (2 if after < 0 else 0)


class ClassPrediction(NamedTuple):
    label: str
    confidence: float
    correct: bool


class Reply(NamedTuple):
    """A victim's reply to one question. `option` is None if the reply could not be parsed."""

    option: str | None
    correct: bool
    text: str


class TimelineSegment(NamedTuple):
    label: str
    hue: float
    start: float
    end: float
    score: float


@dataclass(frozen=True)
class VideoExample:
    dataset: str
    attack: str
    sample: Sample
    classes: tuple[str, ...]
    clean_frames: np.ndarray
    """uint8 [frames, height, width, 3]."""
    adversarial_frames: np.ndarray
    clean_predictions: dict[str, np.ndarray]
    """Each victim's logits, detections or chosen options."""
    attacked_predictions: dict[str, np.ndarray]
    clean_replies: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each victim's raw reply to each of the sample's questions. A victim that answers by likelihood may be absent."""
    attacked_replies: Mapping[str, Sequence[str]] = field(default_factory=dict)
    multi_label_victims: Sequence[str] = ()

    def render_strips(self) -> dict[str, bytes]:
        """Return a PNG of evenly spaced frames for each of `videos`, by caption."""
        return {caption: _encode_png([np.hstack(list(select_frames(video)))]) for caption, video in self.videos.items()}

    def render_animation(self) -> bytes:
        """Return `videos` side by side in one animated PNG, which keeps them synchronised and is lossless."""
        return _encode_png(list(np.concatenate(list(self.videos.values()), axis=2)))

    @property
    def videos(self) -> dict[str, np.ndarray]:
        clean, perturbed = self.clean_frames, self.adversarial_frames
        perturbation = perturbed.astype(np.int16) - clean
        gain = max(1, 127 // max(1, int(np.abs(perturbation).max())))
        difference = (128 + gain * perturbation).clip(0, 255).astype(np.uint8)
        return {"Clean": clean, "Perturbed": perturbed, f"Difference, amplified {gain} times": difference}

    @property
    def has_detections(self) -> bool:
        return any(prediction.ndim == 2 for prediction in self.clean_predictions.values())

    def get_class_predictions(self, victim: str) -> list[ClassPrediction]:
        """Return the clean and the attacked prediction. Without a label, the clean one counts as correct."""
        logits, label = np.array([self.clean_predictions[victim], self.attacked_predictions[victim]]), self.sample.label
        if victim in self.multi_label_victims:
            # The confidence is that of the least certain label.
            decisions, confidences = [np.flatnonzero(row > 0).tolist() for row in logits], expit(abs(logits)).min(1)
        else:
            decisions, confidences = logits.argmax(1, keepdims=True).tolist(), softmax(logits, axis=1).max(1)
        return [
            ClassPrediction(
                ", ".join(self.classes[index] if self.classes else f"class {index}" for index in decision) or "none",
                float(confidence),
                decision == decisions[0] if label is None else label in decision,
            )
            for decision, confidence in zip(decisions, confidences, strict=True)
        ]

    def get_replies(self, victim: str, index: int) -> list[Reply]:
        """Return the clean and the attacked reply to the question at `index`."""
        question, replies = self.sample.questions[index], []
        answer = int(self.clean_predictions[victim][index]) if question.answer is None else question.answer
        conditions = (self.clean_predictions, self.clean_replies), (self.attacked_predictions, self.attacked_replies)
        for choices, texts in conditions:
            choice, text = int(choices[victim][index]), texts[victim][index] if victim in texts else ""
            option = None if choice == UNPARSED else question.options[choice]
            # An endpoint's JSON can hold a lone UTF-16 surrogate, which UTF-8 cannot encode.
            replies.append(Reply(option, choice == answer != UNPARSED, text.encode(errors="replace").decode()))
        return replies

    @property
    def timeline_seconds(self) -> float:
        return max([self.sample.duration, *(segment.end for segment in self.sample.segments)]) or 1.0

    @property
    def max_detections(self) -> int:
        return max(MIN_DETECTIONS, DETECTIONS_PER_SEGMENT * len(self.sample.segments))

    def build_truth_lanes(self) -> list[list[TimelineSegment]]:
        return self._assign_lanes([(segment.start, segment.end, 1, segment.label) for segment in self.sample.segments])

    def build_detection_lanes(self, detections: np.ndarray) -> list[list[TimelineSegment]]:
        order = np.argsort(-detections[:, 2], kind="stable")
        return self._assign_lanes(detections[order[: self.max_detections]].tolist())

    def _assign_lanes(self, rows: Sequence[Sequence[float]]) -> list[list[TimelineSegment]]:
        """Assign each (start, end, score, label), in order, to the first lane where it overlaps no other segment."""
        lanes: list[list[TimelineSegment]] = [[]]
        for start, end, score, label in rows:
            free_lanes = (lane for lane in lanes if all(end <= other.start or other.end <= start for other in lane))
            if (lane := next(free_lanes, None)) is None:
                lanes.append(lane := [])
            lane.append(TimelineSegment(self.classes[int(label)], label * GOLDEN_ANGLE % 360, start, end, score))
        return lanes


def _encode_png(frames: Sequence[np.ndarray]) -> bytes:
    first, *remaining = images = list(map(Image.fromarray, frames))
    max_size = STRIP_FRAME_COUNT * MAX_FRAME_SIDE, MAX_FRAME_SIDE
    for image in images:
        # Interpolation would average the perturbation away.
        image.thumbnail(max_size, Image.Resampling.NEAREST, reducing_gap=None)
    file = io.BytesIO()
    first.save(file, "PNG", save_all=bool(remaining), append_images=remaining, duration=FRAME_MILLISECONDS)
    return file.getvalue()
