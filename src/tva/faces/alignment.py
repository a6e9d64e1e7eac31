"""Align the face in each frame of a video. dlib runs in a child process, because PyPI has no wheel of it."""

import io
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import numpy as np

from tva.executables import ensure_executable, get_python_with_library
from tva.faces import tracker
from tva.video.decode import decode_video
from tva.video.process import open_process, require_file

type TimedFace = tuple[float, np.ndarray | None]


class Aligner:
    def __init__(self, child: io.BufferedRWPair) -> None:
        self._child = child

    def align_faces(self, path: Path, limit: int | None = None, apply_sar: bool = True) -> Generator[TimedFace]:
        """Yield the same items as `aligned_faces`. The tracker is stateful, so read one video at a time."""
        with closing(decode_video(path, apply_sar=apply_sar)) as frames:
            for index, (time, frame) in enumerate(islice(frames, limit)):
                yield time, self._align_face(frame, is_first=index == 0)

    def _align_face(self, frame: np.ndarray, is_first: bool) -> np.ndarray | None:
        self._child.write(tracker.HEADER.pack(is_first, *frame.shape[:2]))
        self._child.write(frame.data)
        self._child.flush()
        if self._child.read(1) == tracker.NO_FACE:
            return None
        face = np.empty((tracker.SIZE, tracker.SIZE, 3), np.uint8)
        if self._child.readinto(face.data) != face.size:
            # `open_process` then reports the child's error message.
            raise ConnectionError
        return face


@contextmanager
def open_aligner(landmarks: Path) -> Iterator[Aligner]:
    """Start dlib once for many videos. `align_faces` raises decoding errors; a dlib failure exits this context."""
    landmarks = landmarks.expanduser()
    require_file(landmarks)
    ensure_executable("ffmpeg")
    python = get_python_with_library("dlib")
    # This process's PYTHONPATH could make another interpreter import libraries that were not built for it.
    isolation_flag = "-P" if python == sys.executable else "-I"
    with open_process([python, isolation_flag, tracker.__file__, str(landmarks)], landmarks) as child:
        yield Aligner(child)


def aligned_faces(path: Path, landmarks: Path, limit: int | None = None, apply_sar: bool = True) -> Iterator[TimedFace]:
    """For the first `limit` frames, yield the time in seconds and the face as uint8 [200, 200, 3], or None.

    `landmarks` is dlib's 5-point model. The largest face in the first frame with faces is selected and then tracked.
    With `apply_sar`, an anamorphic video is read as displayed.
    """
    with open_aligner(landmarks) as aligner:
        yield from aligner.align_faces(path, limit, apply_sar)
