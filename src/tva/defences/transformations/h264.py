"""H.264 re-encoding, by ffmpeg's x264."""

import ffmpeg
import numpy as np

from tva.compute.spans import split_spans
from tva.defences.transformation import Codec
from tva.errors import TvaError


class H264(Codec):
    """Each group of pictures (GOP) is a separate stream, so a frame depends only on its GOP."""

    def sources(self, span: slice) -> slice:
        gop_size = self.settings.keyframes
        return slice(span.start - span.start % gop_size, min(span.stop + -span.stop % gop_size, self.frames))

    def round_trip(self, frames: np.ndarray) -> np.ndarray:
        _, height, width, _ = frames.shape
        # 4:2:0 needs even sides.
        padded = np.pad(frames, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], mode="edge")
        gops = [self._reencode_gop(padded[span]) for span in split_spans(len(frames), self.settings.keyframes)]
        return np.concatenate(gops)[:, :height, :width]

    def _reencode_gop(self, frames: np.ndarray) -> np.ndarray:
        raw_format = {"format": "rawvideo", "pix_fmt": "rgb24"}
        # Without these flags the conversion to YUV and back darkens the frame. With more threads, results would vary.
        exact_flags = {"sws_flags": "accurate_rnd+full_chroma_int", "threads": 1}
        encoder = ffmpeg.input("pipe:", video_size=frames.shape[2:0:-1], **raw_format).output(
            "pipe:", format="h264", vcodec="libx264", pix_fmt="yuv420p", crf=self.settings.crf, **exact_flags
        )
        decoder = ffmpeg.input("pipe:", format="h264").output(
            "pipe:", fps_mode="passthrough", **raw_format, **exact_flags
        )
        data = frames.tobytes()
        try:
            for command in (encoder, decoder):
                data, _ = command.global_args("-loglevel", "error").run(input=data, quiet=True)
        except ffmpeg.Error as error:
            raise TvaError(f"ffmpeg could not re-encode with libx264: {error.stderr.decode().strip()}") from None
        return np.frombuffer(data, np.uint8).reshape(frames.shape)


build = H264
