"""Settings of input defences. A defence is a chain of transformations, and keeps a video's length and timing."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, TypeAdapter, model_validator

from tva import plugins
from tva.errors import TvaError, suggest_name
from tva.study.base import BaseConfig

TRANSFORMATIONS = "tva.defences.transformations"
CHAINS = {"temporal": ["jitter", "drop", "smooth", "resample"]}

Rate = Annotated[float, Field(gt=0, lt=1)]


class BaseTransformationConfig(BaseConfig):
    random: ClassVar[bool] = False
    """Whether the result depends on the seed."""
    per_frame: ClassVar[bool] = False
    """Whether a frame's result depends only on that frame."""

    kind: str


class Jitter(BaseTransformationConfig):
    """Replace each frame by a random nearby frame."""

    random = True

    kind: Literal["jitter"]
    frames: int = Field(default=2, ge=1, le=64)
    """The maximum offset in either direction, in frames."""


class Drop(BaseTransformationConfig):
    """Drop frames, and repeat the last kept frame instead."""

    random = True

    kind: Literal["drop"]
    share: float = Field(default=0.2, gt=0, le=0.9)
    """The probability of dropping a frame."""


class Smooth(BaseTransformationConfig):
    """Average each frame with its neighbours."""

    kind: Literal["smooth"]
    frames: int = Field(default=1, ge=1, le=32)
    """Neighbours on each side."""


class Resample(BaseTransformationConfig):
    """Take frames at a lower rate, from a random phase, and interpolate back to the original rate."""

    random = True

    kind: Literal["resample"]
    rates: tuple[Rate, Rate] = (0.5, 0.9)
    """The lowest and the highest rate to sample, as fractions of the original rate."""

    @model_validator(mode="after")
    def _check_rates(self) -> Self:
        if not 0.05 <= self.rates[0] <= self.rates[1]:
            raise ValueError(f"`rates` must be [lowest, highest], both at least 0.05; got {list(self.rates)}")
        return self


class Jpeg(BaseTransformationConfig):
    """Compress each frame with JPEG."""

    per_frame = True

    kind: Literal["jpeg"]
    quality: int = Field(default=75, ge=1, le=100)


class H264(BaseTransformationConfig):
    """Re-encode with x264, in 4:2:0."""

    kind: Literal["h264"]
    crf: int = Field(default=23, ge=0, le=51)
    """x264's constant rate factor: a higher value gives lower quality."""
    keyframes: int = Field(default=64, ge=1, le=1024)
    """The keyframe interval, in frames."""


class Blur(BaseTransformationConfig):
    """Blur each frame with a Gaussian."""

    per_frame = True

    kind: Literal["blur"]
    sigma: float = Field(default=1.0, gt=0, le=16)
    """The standard deviation, in pixels."""


class Mirror(BaseTransformationConfig):
    """Flip each frame horizontally."""

    per_frame = True

    kind: Literal["mirror"]


class Grain(BaseTransformationConfig):
    """Add Gaussian noise, to simulate sensor noise."""

    random = per_frame = True

    kind: Literal["grain"]
    sigma: float = Field(default=5.0, gt=0, le=128)
    """The standard deviation, in units of 1/255."""


class CustomTransformation(BaseTransformationConfig):
    """A custom transformation, with `module:Class` as its `kind`."""

    random = True

    options: dict[str, Any] = Field(default_factory=dict)
    """Further settings, which the class reads from `settings.options`."""


def _get_variant_tag(settings: Any) -> str:
    kind = str(dict(settings).get("kind", "")) if isinstance(settings, dict | BaseConfig) else ""
    if ":" not in kind and kind not in (valid_names := plugins.list_plugins(TRANSFORMATIONS)):
        raise TvaError(
            f"unknown defence {kind!r}: {suggest_name(kind, [*valid_names, *CHAINS])} (or a custom `module:Class`)"
        )
    return "custom" if ":" in kind else kind


def _expand_chain(defence: Any) -> list[Any]:
    """A defence is one transformation or a list. A string is the name of a transformation or of one of `CHAINS`."""
    chain = []
    for item in defence if isinstance(defence, list | tuple) else [defence]:
        chain += [{"kind": kind} for kind in CHAINS.get(item, [item])] if isinstance(item, str) else [item]
    return chain


TransformationConfig = Annotated[
    Annotated[Jitter, Tag("jitter")]
    | Annotated[Drop, Tag("drop")]
    | Annotated[Smooth, Tag("smooth")]
    | Annotated[Resample, Tag("resample")]
    | Annotated[Jpeg, Tag("jpeg")]
    | Annotated[H264, Tag("h264")]
    | Annotated[Blur, Tag("blur")]
    | Annotated[Mirror, Tag("mirror")]
    | Annotated[Grain, Tag("grain")]
    | Annotated[CustomTransformation, Tag("custom")],
    Discriminator(_get_variant_tag),
]
Defence = Annotated[
    tuple[TransformationConfig, ...],
    Field(min_length=1),
    BeforeValidator(
        _expand_chain, json_schema_input_type=str | TransformationConfig | list[str | TransformationConfig]
    ),
]
_DEFENCE_ADAPTER: TypeAdapter[Defence] = TypeAdapter(Defence)


def _check_probe(probe: Defence) -> Defence:
    if invalid := [config.kind for config in probe if config.random or not config.per_frame]:
        raise ValueError(f"a probe must be deterministic and per-frame: use `blur`, `jpeg` or `mirror`; got {invalid}")
    return probe


TestTimeTransform = Annotated[Defence, AfterValidator(_check_probe)]
"""A test-time transform, to which the embedding of a clean frame is nearly invariant."""


def parse_defence(defence: Any) -> Defence:
    return _DEFENCE_ADAPTER.validate_python(defence)


def dump_defence(defence: Defence) -> list[dict[str, Any]]:
    return [config.model_dump(mode="json") for config in defence]


def list_defence_modules(*defences: Defence) -> list[str]:
    return sorted({plugins.get_module_name(TRANSFORMATIONS, config.kind) for defence in defences for config in defence})
