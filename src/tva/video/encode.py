"""Write frames as a lossless, intra-only video."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import ffmpeg
import numpy as np

from tva.storage.files import write_atomically
from tva.video.process import LOG_OPTIONS, format_file_url, open_process

LOSSLESS_SUFFIX = ".avi"
"""Unlike Matroska, AVI keeps exact timestamps at any frame rate."""


def encode_video(path: Path, frames: Iterable[np.ndarray], fps: float = 25) -> None:
    """Write uint8 [H, W, 3] frames. The same frames give the same bytes."""
    remaining_frames = iter(frames)
    first_frame = next(remaining_frames)
    height, width, _ = first_frame.shape
    source = ffmpeg.input("pipe:", format="rawvideo", pix_fmt="rgb24", video_size=(width, height), framerate=fps)
    with write_atomically(path) as temporary_path:
        # Ut Video is lossless in RGB like FFV1, and several times faster.
        output = source.output(
            format_file_url(temporary_path), vcodec="utvideo", pix_fmt="gbrp", slices=1, bitexact=None
        )
        with open_process(output.global_args(*LOG_OPTIONS).compile(), path) as stream:
            for frame in chain([first_frame], remaining_frames):
                stream.write(frame.tobytes())
