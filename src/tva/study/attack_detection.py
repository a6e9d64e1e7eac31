"""Settings of attack detection."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from tva import plugins
from tva.study.base import BaseConfig
from tva.study.defence import TestTimeTransform, parse_defence

DETECTORS = "tva.defences.detectors"
ENSEMBLE_DETECTORS = {"ensemble", "fusion"}
DEFAULT_TEST_TIME_TRANSFORMS = [{"kind": "blur", "sigma": 2.0}, "mirror"]

BenignCorruption = Literal["scene-cuts", "uneven-rate", "compression", "sensor-noise"]
NUISANCES: tuple[BenignCorruption, ...] = get_args(BenignCorruption)
SequenceLength = Annotated[int, Field(ge=1, le=1024)]
FalsePositiveRate = Annotated[float, Field(ge=1e-6, le=0.5)]


class AttackDetectionConfig(BaseConfig):
    """Fit attack detectors on the training videos, and score them on the test videos."""

    detectors: tuple[str, ...] = Field(default=("drift", "default"), min_length=1)
    """`default`, `drift`, `ensemble`, `fusion`, `lstm`, or a custom `module:Class`."""
    encoder: str | None = None
    """The name of the monitored encoder; by default, the surrogate."""
    ensemble: tuple[str, ...] = ()
    """Names of the other encoders that `ensemble` and `fusion` compare it with."""
    fit_on: tuple[str, ...] = ()
    """The attacks to fit on; by default, the experiment's baseline."""
    fit_videos: int | None = Field(default=None, ge=2)
    """Fit on a seeded subset of this many training videos; by default, on all."""
    lengths: tuple[SequenceLength, ...] = (8,)
    """Sequence lengths in time steps. Each sequence gets one score, and each length is fitted separately. An empty
    list selects the length of the shortest video."""
    injected: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(default=(1.0,), min_length=1)
    """The fractions of a test sequence's frames that are attacked. In training sequences, all frames are."""
    nuisances: tuple[BenignCorruption, ...] = NUISANCES
    """Benign corruptions of clean video, on which the false positive rate is measured."""
    probes: tuple[TestTimeTransform, ...] = Field(
        default=tuple(map(parse_defence, DEFAULT_TEST_TIME_TRANSFORMS)), min_length=1
    )
    """Test-time transforms, to which `default` expects a clean embedding to be nearly invariant."""
    false_alarms: FalsePositiveRate = 0.01
    """The target false positive rate of a threshold that is set without attacked sequences."""

    @field_validator("detectors")
    @classmethod
    def _check_detector_names(cls, detectors: tuple[str, ...]) -> tuple[str, ...]:
        for name in detectors:
            plugins.get_module_name(DETECTORS, name)
        return detectors

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (ensemble_detectors := ENSEMBLE_DETECTORS.intersection(self.detectors)) and not self.ensemble:
            raise ValueError(f"{min(ensemble_detectors)!r} compares encoders: name the others in `ensemble`")
        for name in ("detectors", "lengths", "injected", "nuisances"):
            if len(set(values := getattr(self, name))) < len(values):
                raise ValueError(f"`{name}` lists a value twice: {list(values)}")
        return self
