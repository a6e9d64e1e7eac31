"""Decode a source once into a lossless store, and sample clips from that store.

A store at the path stem `store` is `store.0.avi`, `store.1.avi`, ... and `store.times.json`, which is written last.
"""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from itertools import chain, groupby, islice, pairwise
from math import inf
from pathlib import Path

import decord
import numpy as np

from tva.errors import TvaError
from tva.storage.files import compute_digest, hash_file, read_json_or_empty, write_json
from tva.study.sampling import Sampling
from tva.video import clip
from tva.video.decode import Frame, decode_video
from tva.video.encode import LOSSLESS_SUFFIX, encode_video
from tva.video.image_sequence import list_images, read_image
from tva.video.read import read_uniform_frames
from tva.video.sampling import Bounds, select_frame_indices

FRAMES_PER_FILE = 512
"""decord may read a whole file ahead into memory, so a long video is stored as several."""


def extract_clips(
    source: Path,
    sampling: Sampling,
    store: Path,
    clips: Mapping[Path, Bounds],
    *,
    apply_sar: bool = True,
    reuse_store: bool = True,
) -> None:
    """Write each of a video's clips. An intact `store` is reused, so name it by content, bounds and sampling."""
    index_path = Path(f"{store}.times.json")
    index = read_json_or_empty(index_path) if reuse_store else {}
    if index and index.get("checksum") != _hash_store(store, index.get("times", [])):
        logging.getLogger("tva").warning("%s.* is corrupt (checksum mismatch), so %s is decoded again", store, source)
        index = {}
    if not index:
        with closing(decode_video(source, sampling.size, sampling.fps, sampling.fit, apply_sar=apply_sar)) as frames:
            times = _write_store(store, _select_frames(islice(frames, 0, None, sampling.stride), clips.values()))
        write_json(index_path, index := {"times": times, "checksum": _hash_store(store, times)})
    for stem, bounds in clips.items():
        indices, seconds = select_frame_indices(index["times"], bounds, sampling)
        clip.write_clip(stem, _read_store(store, indices), seconds, sampling.size)


def extract_sparse_clip(source: Path, sampling: Sampling, stem: Path, *, apply_sar: bool = True) -> None:
    """Write the clip that `extract` would give for the whole video, without a store."""
    assert sampling.frames
    selected = read_uniform_frames(
        source, sampling.frames, sampling.size, sampling.fps, sampling.fit, apply_sar=apply_sar
    )
    times, frames = zip(*selected, strict=True)
    clip.write_clip(stem, frames, times, sampling.size)


def extract_image_clips(directory: Path, fps: float, sampling: Sampling, clips: Mapping[Path, Bounds]) -> None:
    """Write each clip of an image sequence, which needs no store."""
    numbered_paths = list(enumerate(list_images(directory)))[:: sampling.stride]
    times = [number / fps for number, _ in numbered_paths]
    for stem, bounds in clips.items():
        indices, seconds = select_frame_indices(times, bounds, sampling)
        frames = (read_image(numbered_paths[index][1], sampling.size, sampling.fit) for index in indices)
        clip.write_clip(stem, frames, seconds, sampling.size)


def _get_chunk_path(store: Path, number: int) -> Path:
    return Path(f"{store}.{number}{LOSSLESS_SUFFIX}").absolute()


def _hash_store(store: Path, times: list[float]) -> str:
    paths = [_get_chunk_path(store, start // FRAMES_PER_FILE) for start in range(0, len(times), FRAMES_PER_FILE)]
    return compute_digest([times, [hash_file(path) for path in paths if path.exists()]])


def _write_store(store: Path, frames: Iterator[Frame]) -> list[float]:
    """Write the store's videos, and return the source's timestamps, which they do not keep."""
    times: list[float] = []

    def record_time(frame: Frame) -> np.ndarray:
        times.append(frame[0])
        return frame[1]

    for number, chunk in groupby(enumerate(frames), lambda pair: pair[0] // FRAMES_PER_FILE):
        encode_video(_get_chunk_path(store, number), (record_time(frame) for _, frame in chunk))
    return times


def _select_frames(frames: Iterator[Frame], clips: Collection[Bounds]) -> Iterator[Frame]:
    """Yield the frames within or adjacent to any clip's bounds. Nothing after those is decoded."""
    previous_time, end_time = -inf, max(bounds.end for bounds in clips)
    for (time, pixels), (next_time, _) in pairwise(chain(frames, [(inf, np.empty(0))])):
        if any(bounds.start < next_time and previous_time < bounds.end for bounds in clips):
            yield time, pixels
        if time >= end_time:
            return
        previous_time = time


def _read_store(store: Path, indices: list[int]) -> Iterator[np.ndarray]:
    for number, chunk in groupby(indices, lambda index: index // FRAMES_PER_FILE):
        path = _get_chunk_path(store, number)
        try:
            # On source files decord can hang or return wrong frames; on intra-only ones every seek is exact.
            reader = decord.VideoReader(str(path), num_threads=1)
            yield from (_remove_padding(reader[index % FRAMES_PER_FILE].asnumpy()) for index in chunk)
        except RuntimeError, IndexError, decord.DECORDError:
            raise TvaError(f"{path} is damaged: delete {store}.* and run again") from None


def _remove_padding(frame: np.ndarray) -> np.ndarray:
    """At some small widths, such as 48, decord returns each row with its padding, as if it had more channels."""
    height, width, _ = frame.shape
    return frame.reshape(height, -1)[:, : 3 * width].reshape(height, width, 3)
