"""Track one face with dlib. This runs as a script, in an interpreter that has dlib but may not have tva.

Each request is a `HEADER` and a frame. Each response is `NO_FACE`, or `FACE` and the aligned face.
"""

import math
import struct
import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

SIZE, PADDING = 200, 0.5
"""The centre 150 pixels are the chip of dlib's ResNet, and the other models' wider templates fit around it."""
HEADER = struct.Struct("<?II")
"""Whether the frame is the first of a video, then its height and width."""
NO_FACE, FACE = b"0", b"1"

# The detector finds faces from about 80 pixels up, and its run time grows with the area.
SEARCH_AREA, MAX_ZOOM = 960 * 540, 2
TRACKED_SIDE = 100
# Offsets are in units of the tracked box's side.
SEARCH_RADIUS, MAX_OFFSET_PER_FRAME, MAX_DUPLICATE_OFFSET = 0.9, 0.25, 0.5
# On GRID and CREMA-D clips, consecutive thumbnails differ by less than 0.05. Those of one person differ by up to
# 0.104, and those of two people by more than 0.093 in 99% of pairs.
MAX_DIFFERENCE_PER_FRAME, MAX_DIFFERENCE = 0.05, 0.1
OFFSET_WEIGHT, MAX_REACQUISITION_COST = 0.05, 0.125
"""Together, these limit the difference to 0.075 for a face that reappears at another position."""
MAX_HIDDEN_FRAMES = 12
"""How many frames with a possible replacement give no face before the replacement becomes the subject."""
MAX_BYSTANDERS = 64


class Box(NamedTuple):
    x: float
    y: float
    side: float

    def compute_offset(self, other: Box) -> float:
        return math.hypot(other.x - self.x, other.y - self.y) / self.side


@dataclass(eq=False)
class Face:
    box: Box
    chip: np.ndarray
    thumbnail: np.ndarray
    """The chip's centre at 12 x 12 pixels, divided by its mean to be independent of exposure."""


@dataclass(eq=False)
class Track:
    """One person. The first face is kept because the last one before an occlusion is often partly covered."""

    first: Face
    last: Face
    can_replace_subject: bool = False

    def compute_difference(self, face: Face) -> float:
        return min(float(np.abs(face.thumbnail - seen.thumbnail).mean()) for seen in (self.first, self.last))

    def compute_cost(self, face: Face) -> float:
        """Return the cost of assigning `face` to this track. The position decides between similar faces."""
        return self.compute_difference(face) + OFFSET_WEIGHT * min(self.last.box.compute_offset(face.box), 1)

    def is_similar(self, face: Face) -> bool:
        return self.compute_difference(face) <= MAX_DIFFERENCE

    def can_reacquire(self, face: Face) -> bool:
        return self.is_similar(face) and self.compute_cost(face) <= MAX_REACQUISITION_COST


class FaceDetector:
    def __init__(self, landmarks: str) -> None:
        import dlib

        self.dlib = dlib
        self.predictor = dlib.shape_predictor(landmarks)
        if (point_count := self.predictor(np.zeros((8, 8), np.uint8), dlib.rectangle(0, 0, 7, 7)).num_parts) != 5:
            raise RuntimeError(f"it has {point_count} points")
        self.detector = dlib.get_frontal_face_detector()

    def detect_faces(self, frame: np.ndarray, excluded: Face | None = None) -> list[Face]:
        """Search the whole frame, and return every face except `excluded`."""
        boxes = self._detect_boxes(frame, min(MAX_ZOOM, math.sqrt(SEARCH_AREA / math.prod(frame.shape[:2]))))
        if excluded:
            boxes = [box for box in boxes if excluded.box.compute_offset(box) > MAX_DUPLICATE_OFFSET]
        return [self._align_face(frame, box) for box in boxes]

    def detect_nearest_face(self, frame: np.ndarray, last_box: Box) -> Face | None:
        """Search only a window around `last_box`, which is much faster."""
        radius = SEARCH_RADIUS * last_box.side
        left, top = (max(0, round(centre - radius)) for centre in (last_box.x, last_box.y))
        window = frame[top : round(last_box.y + radius), left : round(last_box.x + radius)]
        zoom = TRACKED_SIDE / last_box.side
        boxes = [Box(x + left, y + top, side) for x, y, side in self._detect_boxes(window, zoom)]
        return self._align_face(frame, min(boxes, key=lambda box: math.dist(box, last_box))) if boxes else None

    def _detect_boxes(self, image: np.ndarray, zoom: float) -> list[Box]:
        from PIL import Image

        height, width = (round(side * zoom) for side in image.shape[:2])
        if not height * width:
            return []
        resized = Image.fromarray(image).convert("L").resize((width, height), Image.Resampling.BILINEAR)
        detections = self.detector(np.array(resized))
        return [Box(face.dcenter().x / zoom, face.dcenter().y / zoom, face.width() / zoom) for face in detections]

    def _align_face(self, frame: np.ndarray, box: Box) -> Face:
        corners = (round(centre + sign * box.side / 2) for sign in (-1, 1) for centre in (box.x, box.y))
        chip = self.dlib.get_face_chip(frame, self.predictor(frame, self.dlib.rectangle(*corners)), SIZE, PADDING)
        thumbnail = chip[40:160, 40:160].reshape(12, 10, 12, 10, 3).mean((1, 3))
        return Face(box, chip, thumbnail / max(thumbnail.mean(), 1))


class Tracker:
    """Tracks the subject of one video: the largest face in the first frame that has a face."""

    def __init__(self, detector: FaceDetector) -> None:
        self.detector = detector
        self.subject: Track | None = None
        self.replaced_subject: Track | None = None
        self.bystanders: list[Track] = []
        self.previous_frame: np.ndarray | None = None
        """None if the subject was hidden in it."""
        self.hidden_frame_count = 0

    def track_subject(self, frame: np.ndarray) -> Face | None:
        if self.subject is None:
            face = self._select_subject(frame)
        else:
            face = self._restore_subject(frame, self.subject) or self._find_subject(frame, self.subject)
        self.previous_frame = frame if face else None
        if face and self.subject:
            self.subject.last, self.hidden_frame_count = face, 0
        return face

    def _select_subject(self, frame: np.ndarray) -> Face | None:
        faces = self.detector.detect_faces(frame)
        if largest := max(faces, key=lambda face: face.box.side, default=None):
            self.subject = Track(largest, largest)
            # Any of these people may be the one whom the video is about.
            self.bystanders = [Track(face, face, can_replace_subject=True) for face in faces if face is not largest]
        return largest

    def _restore_subject(self, frame: np.ndarray, replacement: Track) -> Face | None:
        """Switch back to the replaced subject if they reappear at their last position."""
        original = self.replaced_subject
        if not original or not (face := self.detector.detect_nearest_face(frame, original.last.box)):
            return None
        if not original.is_similar(face) or replacement.compute_cost(face) < original.compute_cost(face):
            return None
        self.subject, self.replaced_subject = original, None
        return face

    def _find_subject(self, frame: np.ndarray, subject: Track) -> Face | None:
        nearest, continuation = self.detector.detect_nearest_face(frame, subject.last.box), None
        if self.previous_frame is not None:
            if nearest and subject.last.box.compute_offset(nearest.box) <= MAX_OFFSET_PER_FRAME:
                if subject.compute_difference(nearest) <= MAX_DIFFERENCE_PER_FRAME:
                    return nearest
                continuation = nearest
            # Searching a whole frame is slow, so bystanders are recorded only once the subject is in doubt.
            self._record_bystanders(self.detector.detect_faces(self.previous_frame, excluded=subject.last))

        faces = [face for face in (nearest, *self.detector.detect_faces(frame, excluded=nearest)) if face]
        assignments = {face: self._assign_to_bystander(face, subject.compute_cost(face)) for face in faces}
        unassigned = [face for face in faces if not assignments[face]]
        if matches := [face for face in unassigned if subject.can_reacquire(face) or face is continuation]:
            return min(matches, key=subject.compute_cost)
        return self._replace_subject(assignments)

    def _replace_subject(self, assignments: dict[Face, Track | None]) -> Face | None:
        """A face that was never seen next to the subject may be the subject after a cut, so it is a candidate."""
        candidates = [face for face, track in assignments.items() if not track or track.can_replace_subject]
        if not candidates:
            return None
        self.hidden_frame_count += 1
        if self.hidden_frame_count <= MAX_HIDDEN_FRAMES:
            return None
        largest = max(candidates, key=lambda face: face.box.side)
        self.bystanders = [track for track in self.bystanders if track is not assignments[largest]]
        self.subject, self.replaced_subject = Track(largest, largest), self.replaced_subject or self.subject
        return largest

    def _record_bystanders(self, faces: list[Face]) -> None:
        new_tracks = [Track(face, face) for face in faces if not self._assign_to_bystander(face)]
        self.bystanders = [*self.bystanders, *new_tracks][-MAX_BYSTANDERS:]

    def _assign_to_bystander(self, face: Face, max_cost: float = math.inf) -> Track | None:
        matches = [track for track in self.bystanders if track.is_similar(face) and track.compute_cost(face) < max_cost]
        if track := min(matches, key=lambda track: track.compute_cost(face), default=None):
            track.last = face
        return track


def serve_requests(landmarks: str) -> None:
    try:
        detector = FaceDetector(landmarks)
    except RuntimeError as error:
        sys.exit(f"[error] this is not dlib's unpacked shape_predictor_5_face_landmarks.dat: {error}")
    requests, responses = sys.stdin.buffer, sys.stdout.buffer
    while header := requests.read(HEADER.size):
        is_first, height, width = HEADER.unpack(header)
        if is_first:
            tracker = Tracker(detector)
        frame = np.frombuffer(requests.read(height * width * 3), np.uint8).reshape(height, width, 3)
        face = tracker.track_subject(frame)
        responses.write(FACE + face.chip.tobytes() if face else NO_FACE)
        responses.flush()


if __name__ == "__main__":
    serve_requests(sys.argv[1])
