"""Compute attack detector features from users' videos, in chunks so that a video of any length fits in memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import batched, groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tva.defences.detector import Examples
from tva.defences.fitted import EncoderSource, FeatureExtractionConfig, FittedDetector
from tva.defences.nuisances import apply_corruption
from tva.defences.observer import SignalExtractor
from tva.defences.signals import Signals, concatenate_signals
from tva.encoders.base import Encoder
from tva.encoders.loading import load_encoder
from tva.errors import TvaError
from tva.faces.alignment import aligned_faces
from tva.study.attack_detection import AttackDetectionConfig
from tva.video.read import read_sampled_frames

CHUNK_FRAMES = 256
MIN_SEQUENCES = 20


class Run(NamedTuple):
    """Consecutive time steps. In face mode, a frame without a face ends the run."""

    times: np.ndarray
    signals: Signals


class VideoSignals(NamedTuple):
    video: Path
    runs: list[Run]
    error: str = ""


@cache
def load_cached_encoder(source: EncoderSource) -> Encoder:
    return load_encoder(**dict(source))


class Inspector:
    def __init__(self, viewing: FeatureExtractionConfig) -> None:
        self.viewing = viewing
        encoder, *ensemble = map(load_cached_encoder, viewing.encoders)
        self.observer = SignalExtractor(encoder, ensemble, viewing.probes)

    def compute_signals(self, video: Path) -> VideoSignals:
        step, runs = self.observer.encoder.step_frames, []
        try:
            for run in self.read_runs(video):
                chunks = [(times[::step], self.observer(frames)) for times, frames in run]
                times, signals = zip(*chunks, strict=True)
                runs.append(Run(np.concatenate(times), concatenate_signals(signals)))
        except TvaError as error:
            return VideoSignals(video, [], str(error))
        return VideoSignals(video, runs)

    def read_runs(self, video: Path) -> Iterator[Iterator[tuple[np.ndarray, np.ndarray]]]:
        """Yield each run as an iterator of chunks, which are pairs of times and frames."""
        sampling, landmarks = self.viewing.sampling, self.viewing.landmarks
        frames = (
            islice(aligned_faces(video, Path(landmarks)), 0, None, sampling.stride)
            if landmarks
            else read_sampled_frames(video, sampling)
        )
        groups = groupby(frames, lambda frame: frame[1] is None)
        return (_split_into_chunks(run) for is_missing, run in groups if not is_missing)


def _split_into_chunks(frames: Iterator[tuple[float, np.ndarray | None]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for chunk in batched(frames, CHUNK_FRAMES, strict=False):
        times, images = zip(*chunk, strict=True)
        yield np.array(times), np.stack(images)


def fit_on_clean_videos(
    videos: Sequence[Path], kind: str, settings: AttackDetectionConfig, viewing: FeatureExtractionConfig
) -> tuple[FittedDetector, list[VideoSignals]]:
    """Corruptions apply to each video's first chunk that is long enough. Scene cuts go to the previous video."""
    inspector, (length,) = Inspector(viewing), settings.lengths
    results = [inspector.compute_signals(video) for video in videos]
    clean = [run.signals.split_sequences(length) for result in results for run in result.runs]
    if (sequence_count := sum(batch.size for batch in clean)) < MIN_SEQUENCES:
        errors = [result.error or f"{result.video}: no face" for result in results if not result.runs]
        message = (
            f"a threshold needs at least {MIN_SEQUENCES} sequences of {length} time steps, and these videos have "
            f"{sequence_count}: give more or longer videos"
        )
        raise TvaError("\n  ".join([message, *errors]))
    usable_videos = [result.video for result in results if any(run.signals.size >= length for run in result.runs)]
    corrupted, previous_frames = defaultdict(list), None
    for seed, video in enumerate(usable_videos):
        chunks = (frames for run in inspector.read_runs(video) for _, frames in run)
        frames = next(
            chunk for chunk in chunks if inspector.observer.encoder.count_steps(len(chunk)) >= min(length, 64)
        )
        other_frames = frames[::-1, :, ::-1] if previous_frames is None else previous_frames
        for nuisance in settings.nuisances:
            signals = inspector.observer(apply_corruption(frames, nuisance, seed, other_frames))
            corrupted[nuisance].append(signals.split_sequences(length))
        previous_frames = frames
    benign = [batch for batch in map(concatenate_signals, corrupted.values()) if batch.size]
    return FittedDetector.fit(
        kind, Examples(concatenate_signals(clean), benign, None, settings.false_alarms), viewing
    ), results
