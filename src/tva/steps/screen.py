"""Fit attack detectors on the training videos' signals, and score the test videos' sequences."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from tva import plugins
from tva.datasets.manifest import get_sample_path
from tva.defences.detector import Examples
from tva.defences.fitted import FeatureExtractionConfig, FittedDetector
from tva.defences.signals import Signals, concatenate_signals
from tva.errors import TvaError
from tva.jobspec import AttackDetectionSpec, SignalSplit
from tva.metrics.detector_scores import DetectorScores, write_detector_scores
from tva.names import CLEAN
from tva.steps.common.context import JobContext
from tva.steps.common.inputs import derive_seed
from tva.steps.common.runner import Metrics, run_step
from tva.storage.arrays import read_array, read_arrays
from tva.study.attack_detection import DETECTORS


class SignalReader:
    """Reads one split's signals: clean, under each benign corruption and under each attack."""

    def __init__(self, split: SignalSplit, work_dir: Path) -> None:
        self.samples, self.clean = split.samples, work_dir / split.clean
        self.corruptions = {name: work_dir / directory for name, directory in split.corruptions}
        self.attacks = {name: work_dir / directory for name, directory in split.attacks}
        self.read_videos = cache(self._read_videos)

    def _read_videos(self, directory: Path) -> list[Signals]:
        return [Signals(**read_arrays(get_sample_path(directory, sample), *Signals._fields)) for sample in self.samples]

    def read_sequences(self, directory: Path, length: int) -> list[Signals]:
        """Return one batch of sequences per video."""
        return [video.split_sequences(length) for video in self.read_videos(directory)]

    def read_injected_sequences(self, directory: Path, length: int, fraction: float) -> list[Signals]:
        if fraction < 1 and not read_array(get_sample_path(directory, self.samples[0]), "per_frame"):
            raise TvaError(f"`injected` has {fraction}, which requires encoders that read each frame on its own")
        clean_videos, attacked_videos = self.read_sequences(self.clean, length), self.read_sequences(directory, length)
        return [
            clean.inject_attack(attacked, fraction, np.random.default_rng(derive_seed(0, sample)))
            for sample, clean, attacked in zip(self.samples, clean_videos, attacked_videos, strict=True)
        ]

    def check_length(self, length: int) -> None:
        if length > (max_length := max(video.size for video in self.read_videos(self.clean))):
            split = self.samples[0].split
            raise TvaError(f"`lengths` has {length}, but the longest {split} video has {max_length} time steps")


def collect_examples(train: SignalReader, length: int, false_positive_rate: float) -> Examples:
    def read_batch(directory: Path) -> Signals:
        return concatenate_signals(train.read_sequences(directory, length))

    corrupted, attacked = (
        list(map(read_batch, train.corruptions.values())),
        concatenate_signals(map(read_batch, train.attacks.values())),
    )
    return Examples(read_batch(train.clean), corrupted, attacked, false_positive_rate)


def score_sequences(
    detector: FittedDetector, test: SignalReader, fractions: tuple[float, ...]
) -> Iterator[DetectorScores]:
    def score_videos(
        videos: list[Signals], attack: str, corruption: str = "", injected: float | None = None
    ) -> DetectorScores:
        ids = np.repeat([sample.id for sample in test.samples], [video.size for video in videos])
        scores = detector.score(concatenate_signals(videos))
        return DetectorScores(
            detector.kind, detector.length, attack, corruption, injected, detector.threshold, ids, scores
        )

    for corruption, directory in {"": test.clean, **test.corruptions}.items():
        yield score_videos(test.read_sequences(directory, detector.length), CLEAN, corruption)
    for (attack, directory), fraction in product(test.attacks.items(), fractions):
        yield score_videos(
            test.read_injected_sequences(directory, detector.length, fraction), attack, injected=fraction
        )


def measure_shifts(test: SignalReader, directory: Path) -> dict[str, np.ndarray]:
    videos = zip(test.samples, test.read_videos(test.clean), test.read_videos(directory), strict=True)
    return {sample.id: attacked.compute_shifts(clean) for sample, clean, attacked in videos}


def main(spec: AttackDetectionSpec, job: JobContext) -> Metrics:
    config, feature_extraction = spec.config, FeatureExtractionConfig.model_validate(spec.feature_extraction)
    train, test = SignalReader(spec.train, spec.work_dir), SignalReader(spec.test, spec.work_dir)
    scores: list[DetectorScores] = []
    min_length = min(len(video.embeddings) for split in (train, test) for video in split.read_videos(split.clean))
    for length in config.lengths or [min_length]:
        train.check_length(length)
        test.check_length(length)
        examples = collect_examples(train, length, config.false_alarms)
        for kind in config.detectors:
            if length >= plugins.load_plugin(DETECTORS, kind).shortest:
                detector = FittedDetector.fit(kind, examples, feature_extraction)
                detector.write(path := job.directory / "detectors" / f"{kind.replace(':', '.')}-{length}.json")
                job.add_artefacts(path)
                scores += score_sequences(detector, test, config.injected)
    if not scores:
        raise TvaError(f"`lengths` is {config.lengths or [min_length]}, too short for the detectors {config.detectors}")
    shifts = {attack: measure_shifts(test, directory) for attack, directory in test.attacks.items() if config.ensemble}
    write_detector_scores(path := job.directory / "alarms.npz", scores, shifts)
    job.add_artefacts(path)
    return {"sequences": sum(len(condition.scores) for condition in scores)}


if __name__ == "__main__":
    run_step(main, AttackDetectionSpec)
