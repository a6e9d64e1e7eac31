"""Untrimmed videos with frame-exact boundaries, spliced from the clips of a classification data set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from math import inf
from pathlib import Path

import numpy as np

from tva.datasets.layout import Inputs, create_temporary_directory, get_class_index
from tva.datasets.manifest import Manifest, Sample, Segment, Split
from tva.errors import TvaError
from tva.study.dataset import Spliced
from tva.video.decode import decode_video
from tva.video.encode import LOSSLESS_SUFFIX, encode_video


@dataclass(frozen=True)
class Clip:
    path: str
    label: int | None
    """None for background."""
    start: float | None = None
    end: float | None = None
    apply_sar: bool = False


@dataclass(frozen=True)
class Chunk:
    clip: Clip
    start_frame: int
    frame_count: int
    relative_offset: float
    """The position of the chunk within the clip, from 0 (at its start) to 1 (at its end)."""


def build(settings: Spliced, inputs: Inputs) -> Manifest:
    source = inputs.get_labelled_source(settings.source)
    background = {get_class_index(name, source.classes) for name in settings.background}
    foreground = [label for label in range(len(source.classes)) if label not in background]
    labels: dict[int | None, int] = {source_label: label for label, source_label in enumerate(foreground)}

    samples, videos = [], {}
    video_counts: dict[Split, int] = {"train": settings.train_videos, "test": settings.test_videos}
    for split, video_count in video_counts.items():
        clips = [
            Clip(sample.path, labels.get(sample.label), sample.start, sample.end, sample.apply_sar)
            for sample in source.samples
            if sample.split == split
        ]
        if len({clip.label for clip in clips}) < 2:
            raise TvaError(f"the {split} clips of {settings.source!r} need two classes, or one and a background")
        random = np.random.default_rng([settings.seed, *split.encode()])
        clip_sequence = sample_clips(clips, random)
        for index in range(video_count):
            name = f"{split}-{index:04d}"
            path = inputs.root / f"{name}{LOSSLESS_SUFFIX}"
            videos[path] = list(_plan_chunks(clip_sequence, settings, random))
            segments = _get_segments(videos[path], settings.fps)
            samples.append(Sample(id=name, path=str(path), split=split, segments=segments))
    _render_videos(videos, settings, inputs)
    return Manifest(classes=tuple(source.classes[label] for label in foreground), samples=tuple(samples))


def sample_clips(clips: Sequence[Clip], random: np.random.Generator) -> Iterator[Clip]:
    """Sample without replacement, in repeated rounds, such that no labelled class occurs twice in a row.

    If one class has over half of the clips, both conditions cannot hold, and a round ends early.
    """
    previous_label = None
    while True:
        remaining = [clips[index] for index in random.permutation(len(clips)).tolist()]
        counts = Counter(clip.label for clip in remaining)
        while allowed := {label for label in +counts if label is None or label != previous_label}:
            # A class with over half of the remaining clips must take every other position, or it would repeat.
            majority = {label for label in allowed if label is not None and 2 * counts[label] > len(remaining)}
            candidates = majority or allowed
            clip = remaining.pop(next(index for index, clip in enumerate(remaining) if clip.label in candidates))
            counts[clip.label] -= 1
            previous_label = clip.label
            yield clip


def _plan_chunks(clips: Iterator[Clip], settings: Spliced, random: np.random.Generator) -> Iterator[Chunk]:
    min_length, max_length = settings.piece
    start = 0
    while start < settings.length:
        lengths = np.arange(min_length, min(max_length, settings.length - start) + 1)
        remainders = settings.length - start - lengths
        # Allow only lengths whose remainder can be filled with whole chunks.
        length = int(random.choice(lengths[remainders // min_length * max_length >= remainders]))
        yield Chunk(next(clips), start, length, random.random())
        start += length


def _get_segments(chunks: list[Chunk], fps: int) -> tuple[Segment, ...]:
    return tuple(
        Segment(start=chunk.start_frame / fps, end=(chunk.start_frame + chunk.frame_count) / fps, label=label)
        for chunk in chunks
        if (label := chunk.clip.label) is not None
    )


def _render_videos(videos: dict[Path, list[Chunk]], settings: Spliced, inputs: Inputs) -> None:
    """Decode each clip once, to disk rather than memory, and copy the chunks from there."""
    with create_temporary_directory(inputs.root) as directory, ThreadPoolExecutor(inputs.threads) as pool:
        clips = {chunk.clip for chunks in videos.values() for chunk in chunks}
        raw_paths = {clip: directory / f"{index}.rgb" for index, clip in enumerate(clips)}

        def write_video(path: Path) -> None:
            chunks = (_read_chunk(chunk, raw_paths[chunk.clip], settings.size) for chunk in videos[path])
            encode_video(path, (frame for frames in chunks for frame in frames), settings.fps)

        list(pool.map(lambda clip: _decode_clip(clip, raw_paths[clip], settings), clips))
        list(pool.map(write_video, videos))


def _decode_clip(clip: Clip, raw_path: Path, settings: Spliced) -> None:
    """Write only the frames within the clip's bounds: the rest of its file may belong to another class or split."""
    start, end = clip.start or 0, inf if clip.end is None else clip.end
    frames = decode_video(Path(clip.path), settings.size, settings.fps, apply_sar=clip.apply_sar)
    with raw_path.open("wb") as file, closing(frames):
        for time, frame in frames:
            if time >= end:
                break
            if time >= start:
                file.write(frame.data)
        if not file.tell():
            raise TvaError(f"{clip.path} has no frame from {start:g} to {end:g} s at fps={settings.fps}")


def _read_chunk(chunk: Chunk, raw_path: Path, size: int) -> Iterator[np.ndarray]:
    frames = np.memmap(raw_path, np.uint8, "r").reshape(-1, size, size, 3)
    # A short clip is padded by reflection, since a loop would add a cut that is not a segment boundary.
    indices = np.pad(np.arange(len(frames)), (0, max(0, chunk.frame_count - len(frames))), mode="reflect")
    offset = int(chunk.relative_offset * (len(indices) - chunk.frame_count + 1))
    return (frames[index] for index in indices[offset : offset + chunk.frame_count])
