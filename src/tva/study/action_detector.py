"""Settings of a temporal action detector."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tva.study.base import BaseConfig

# Each kind's THUMOS14 values that differ from the field defaults.
_KIND_DEFAULTS: dict[str, dict[str, Any]] = {
    "actionformer": {"batch_size": 8, "input_dropout": 0.2},
    "tridet": {"weight_decay": 0.025, "input_noise": 5e-4, "test_padding": 3},
    "dyfadet": {"weight_decay": 0.025, "input_noise": 1e-5, "warmup_epochs": 20, "stochastic_depth": 0.005},
    "adatad": {"epochs": 60, "nms_sigma": 0.7, "min_score": 0.0},
}
_ADAPTER_SETTINGS = ("adapter_learning_rate", "head_epochs")


class ActionDetectorConfig(BaseConfig):
    """A victim that localises actions in untrimmed video. Unset fields take its kind's THUMOS14 values."""

    kind: Literal["actionformer", "tridet", "dyfadet", "adatad"]
    """The architecture. AdaTAD trains adapters inside the backbone; the others read its frozen embeddings."""
    backbone: str
    """The name of an encoder in this config."""
    checkpoint: Path | None = None
    """An OpenTAD checkpoint to load instead of training."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the initial weights and the training."""

    window: int = Field(768, ge=2, le=8192)
    """The window length in sampled frames. Windows overlap by half."""
    width: int = Field(512, ge=16, le=4096, multiple_of=16)
    """Channels of the feature pyramid and the head."""
    levels: int = Field(6, ge=2, le=12)
    """Levels of the pyramid, each half as long as the one before."""
    positions: bool = False
    """Whether a sinusoidal positional encoding is added to the features."""
    test_padding: int = Field(1, ge=1, le=8)
    """At test time a window is padded to this many times its length, which shifts TriDet's averages over time."""

    nms_sigma: float = Field(0.5, gt=0)
    """Soft-NMS multiplies a score by exp(-IoU^2 / sigma) for each higher-scoring detection of its class."""
    min_score: float = Field(0.001, ge=0, lt=1)
    """Soft-NMS drops a detection whose score decays below this."""
    max_detections: int = Field(2000, ge=1)
    """The maximum number of detections per video."""

    epochs: int = Field(100, ge=1)
    """Passes over the training videos, each with one random window per video."""
    warmup_epochs: float = Field(5, ge=0)
    """Epochs of linear learning rate warm-up before the cosine decay; capped at half of the run."""
    batch_size: int = Field(2, ge=1)
    """Windows per training step."""
    learning_rate: float = Field(1e-4, gt=0, le=1)
    """AdamW's peak learning rate."""
    weight_decay: float = Field(0.05, ge=0, le=1)
    """AdamW's weight decay, applied to matrices and kernels."""
    stochastic_depth: float = Field(0.1, ge=0, lt=1)
    """The probability that training skips a residual branch for a window."""
    input_dropout: float = Field(0.0, ge=0, lt=1)
    """The probability that training zeroes a channel of a window's features."""
    input_noise: float = Field(0.0, ge=0)
    """The standard deviation of the noise that training adds to the features."""
    min_visible: float = Field(0.75, gt=0, le=1)
    """The minimum fraction of an action that a training window must contain for it to be a target."""
    adapter_learning_rate: float = Field(1e-4, gt=0, le=1)
    """AdaTAD only: the peak learning rate of the adapters and, after `head_epochs`, of the head too."""
    head_epochs: int = Field(0, ge=0)
    """AdaTAD only: epochs on cached frozen features, before the `epochs` that train the adapters too."""

    @property
    def frozen(self) -> bool:
        """Whether the backbone is used unchanged, so that its stored embeddings can replace the frames."""
        return self.kind != "adatad"

    @model_validator(mode="before")
    @classmethod
    def _apply_kind_defaults(cls, values: Any) -> Any:
        return _KIND_DEFAULTS.get(str(values.get("kind")), {}) | values if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _check_field_combinations(self) -> Self:
        if self.window % (stride := 2 ** (self.levels - 1)):
            raise ValueError(f"window {self.window} must be a multiple of {stride}, the stride of {self.levels} levels")
        for name in _ADAPTER_SETTINGS:
            if self.frozen and (value := getattr(self, name)) != type(self).model_fields[name].default:
                raise ValueError(f"{name}={value} applies only to adatad: kind {self.kind!r} has no adapters")
        return self
