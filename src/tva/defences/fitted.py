"""The file format of a fitted detector. Field names are stored keys, so renaming one breaks existing files."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, FiniteFloat

from tva import plugins
from tva.defences.detector import Detector, Examples
from tva.defences.signals import Signals
from tva.errors import TvaError
from tva.storage.files import read_json, write_json
from tva.study.attack_detection import DETECTORS, FalsePositiveRate, SequenceLength
from tva.study.defence import TestTimeTransform
from tva.study.sampling import Sampling


class EncoderSource(BaseModel, frozen=True, extra="forbid"):
    """The arguments of `load_encoder`."""

    model: str
    revision: str | None = None
    size: int | None = None
    family: str | None = None
    frames: int | None = None


class FeatureExtractionConfig(BaseModel, frozen=True):
    """The feature extraction config: how `Signals` are computed from a video."""

    encoders: tuple[EncoderSource, ...]
    """The monitored encoder, then the members of the ensemble."""
    probes: tuple[TestTimeTransform, ...]
    sampling: Sampling
    landmarks: str | None = None
    """The path of dlib's landmark model, if the input is the aligned face."""


class FittedDetector(BaseModel, frozen=True):
    kind: str
    length: SequenceLength
    state: dict[str, Any]
    threshold: FiniteFloat
    false_alarms: FalsePositiveRate
    """The expected false positive rate on clean sequences."""
    viewing: FeatureExtractionConfig

    @classmethod
    def fit(cls, kind: str, examples: Examples, viewing: FeatureExtractionConfig) -> Self:
        detector: Detector = plugins.load_plugin(DETECTORS, kind)()
        if (length := examples.clean.embeddings.shape[1]) < detector.shortest:
            raise TvaError(f"the detector {kind!r} needs at least {detector.shortest} time steps; got {length=}")
        detector.fit(examples)
        threshold = detector.threshold(examples)
        observed_rate = float(np.mean(detector.score(examples.clean) > threshold))
        return cls(
            kind=kind,
            length=length,
            state=detector.state,
            threshold=threshold,
            false_alarms=min(max(examples.false_alarms, observed_rate), 0.5),
            viewing=viewing,
        )

    def score(self, sequences: Signals) -> np.ndarray:
        scores = (
            plugins.load_plugin(DETECTORS, self.kind)(self.state).score(sequences) if sequences.size else np.empty(0)
        )
        if np.shape(scores) != (sequences.size,) or not np.isfinite(scores).all():
            raise TvaError(f"the detector {self.kind!r} must return one finite score per sequence")
        return scores

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json"))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_json(path))
        except TvaError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise TvaError(f"{path} is not a detector that a study or `tva detect --fit` wrote") from error
