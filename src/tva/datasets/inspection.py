"""Check that clips are readable, and compute their checksums and durations."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tva.datasets.manifest import Sample
from tva.errors import TvaError
from tva.storage.files import hash_file
from tva.video.image_sequence import list_images, open_image
from tva.video.probe import probe_video


class SourceInfo(NamedTuple):
    content_checksum: str
    pixel_checksum: str
    """Unlike `content_checksum`, it covers the frame rate of a directory of images."""
    duration: float
    is_anamorphic: bool = False


class InspectedSample(NamedTuple):
    sample: Sample
    source_checksum: str
    """The checksum of the whole file or directory that the clip is cut from."""
    span: tuple[float, float]
    """The clip's start and end as fractions of the source's duration."""
    display_path: str


def inspect_samples(samples: Sequence[Sample], threads: int, apply_sar: bool) -> list[InspectedSample | str]:
    """Return the result or the error message for each sample. A source is read once for all its clips.

    With `apply_sar`, set `Sample.apply_sar` for each video whose sample aspect ratio is not 1.
    """
    frame_rates = {sample.path: sample.folder_fps for sample in samples}
    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(_read_source, map(Path, frame_rates), frame_rates.values())
        sources = dict(zip(frame_rates, results, strict=True))
    return [_inspect_sample(sample, sources[sample.path], apply_sar) for sample in samples]


def apply_duration(sample: Sample, duration: float) -> Sample:
    """Set `duration`. As OpenTAD does, drop the empty segments and those that start after the video's end."""
    segments = tuple(segment for segment in sample.segments if segment.start < min(segment.end, duration))
    return sample.model_copy(update={"duration": duration, "segments": segments})


def _read_source(path: Path, folder_fps: float | None) -> SourceInfo | str:
    try:
        if not path.is_dir():
            metadata, checksum = probe_video(path), hash_file(path)
            return SourceInfo(checksum, checksum, metadata.duration, metadata.sample_aspect_ratio != 1)
        images = list_images(path)
        for image in images:
            open_image(image)
        checksums = [hash_file(image) for image in images]
        duration = len(images) / (folder_fps or 1)
        return SourceInfo(_hash_values(*checksums), _hash_values(folder_fps, *checksums), duration)
    except TvaError as error:
        return str(error)


def _inspect_sample(sample: Sample, source: SourceInfo | str, apply_sar: bool) -> InspectedSample | str:
    if isinstance(source, str):
        return source
    checksum, duration, span = source.pixel_checksum, source.duration, (0.0, 1.0)
    apply_sar = source.is_anamorphic and (apply_sar or sample.apply_sar)
    if apply_sar:
        checksum = _hash_values(checksum, "apply_sar")
    if sample.start is not None or sample.end is not None:
        start = max(sample.start or 0, 0)
        if start >= duration:
            return f"{sample.path}: a clip starts at {start:g} s, but the video ends after {duration:g} s"
        end = duration if sample.end is None else min(sample.end, duration)
        checksum = _hash_values(checksum, sample.start, sample.end)
        duration, span = max(end - start, 0), (start / duration, end / duration)
    sample = apply_duration(sample, duration).model_copy(update={"sha256": checksum, "apply_sar": apply_sar})
    return InspectedSample(sample, source.content_checksum, span, sample.path)


def _hash_values(*values: str | float | None) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
