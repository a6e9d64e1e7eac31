"""Settings of an attack."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, ValidationInfo, field_validator, model_validator

from tva import plugins
from tva.study.base import BaseConfig
from tva.study.defence import Defence, TestTimeTransform, list_defence_modules, parse_defence
from tva.study.generators import AnyAttack, ReFace, XTransfer
from tva.study.weights import Weights

GENERATORS = "tva.attacks.generators"
LOSSES = "tva.attacks.losses"
TRANSFORMS = "tva.attacks.transforms"
MIN_STEP_SIZE = 0.1
MAX_EPSILON = 127
STEPWISE_LOSSES = {"away", "l1", "sensitivity", "shift"}

Probability = Annotated[float, Field(gt=0, le=1)]


class Di(BaseConfig):
    """Diverse inputs: upscale by a random factor, pad at a random offset, and resize back."""

    probability: Probability = 0.5
    """The probability that a clip is transformed."""
    enlarge: float = Field(default=1.1, gt=1, le=2)
    """The padded size, as a multiple of the frame's."""


class Ti(BaseConfig):
    """Translation invariance: blur the gradient."""

    kernel: int = Field(default=15, ge=3)
    """The Gaussian kernel's size in pixels, which must be odd. It covers three standard deviations on each side."""

    @field_validator("kernel")
    @classmethod
    def _check_odd_kernel(cls, kernel: int) -> int:
        if kernel % 2 == 0:
            raise ValueError(f"must be odd, or the blur would shift the gradient; got {kernel=}")
        return kernel


class Sim(BaseConfig):
    """Scale invariance: average the gradient over copies with scaled pixel values."""

    copies: int = Field(default=5, ge=1, le=16)
    """The number of copies; copy k is divided by 2^k."""


class Bsr(BaseConfig):
    """Block shuffle and rotation: average the gradient over shuffled copies."""

    copies: int = Field(default=3, ge=1)
    """The number of copies."""
    blocks: int = Field(default=2, ge=1)
    """The number of blocks along each axis."""
    degrees: float = Field(default=24.0, ge=0, le=180)
    """The maximum rotation of a block, in either direction."""


class Ftm(BaseConfig):
    """Feature tuning mixup: perturb the blocks' outputs, and mix in clean features from other time steps."""

    probability: Probability = 0.1
    """The probability that a block is mixed and tuned."""
    mix: float = Field(default=0.75, ge=0, lt=1)
    """The maximum weight of the clean features."""
    strength: float = Field(default=0.01, ge=0)
    """The norm of the learnt feature perturbation, as a fraction of the features' norm."""
    moments: int = Field(default=8, ge=2)
    """The number of evenly spaced time steps whose clean features are stored."""


class Eot(BaseConfig):
    """Expectation over transformation: average the gradient over random samples of input defences."""

    defences: tuple[Defence, ...] = Field(default=(parse_defence("temporal"),), min_length=1)
    """The defences, applied round robin: one per pass."""
    copies: int = Field(default=3, ge=1)
    """The number of passes per step."""


class FixedAttention(BaseConfig):
    """Stop the gradient at the attention weights."""


class CustomTransform(BaseConfig):
    """A custom transform, named as `module:Class`."""

    copies: int = Field(default=1, ge=1)
    """The number of random samples that the gradient is averaged over."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Further settings, which the transform reads from `settings.options`."""


_TRANSFORM_SETTINGS: dict[str, type[BaseConfig]] = {
    "di": Di,
    "ti": Ti,
    "sim": Sim,
    "bsr": Bsr,
    "ftm": Ftm,
    "eot": Eot,
    "fixed-attention": FixedAttention,
}


class Patch(BaseConfig):
    """A rectangle, in fractions of the frame size. The default covers the nose of an aligned face."""

    top: float = Field(default=0.4, ge=0, lt=1)
    left: float = Field(default=0.4, ge=0, lt=1)
    height: Probability = 0.2
    width: Probability = 0.2

    def get_region(self, rows: int, columns: int) -> list[slice]:
        sides = (self.top, self.height, rows), (self.left, self.width, columns)
        return [slice(first := int(start * side), first + max(1, round(size * side))) for start, size, side in sides]


class Attack(BaseConfig):
    """Signed gradient ascent on a weighted sum of feature losses, or a trained generator, in an L-infinity budget."""

    epsilon: int = Field(default=8, ge=1, le=255)
    """The L-infinity budget in units of 1/255: 8 means 8/255. Only a `patch` may exceed 127."""
    step_size: float = Field(default=2.0, ge=MIN_STEP_SIZE, le=255)
    """The step size in units of 1/255."""
    steps: int = Field(default=4, ge=1)
    """The number of steps."""
    start: Literal["random", "clean"] = "random"
    """The starting point: seeded uniform noise, or the clean clip, where a distance loss has no gradient."""
    momentum: float = Field(default=0.0, ge=0, le=1)
    """The decay factor of the accumulated gradient."""
    losses: dict[str, float] = Field(default_factory=lambda: {"l1": 1.0})
    """Weights of built-in losses or of `module:function`; a negative one reverses its loss. `{}` is random signs."""
    contrast: Literal["two-way", "clean-to-adv", "adv-to-clean", "video"] = "two-way"
    """Bi-con's form: between time steps with both or one kind of anchor, or between time-pooled segments."""
    segments: int = Field(default=4, ge=2)
    """The number of segments that `contrast: video` splits a clip or window into."""
    temperature: PositiveFloat | tuple[PositiveFloat, PositiveFloat] = 0.01
    """Bi-con's temperature: fixed, or [start, end] for exponential annealing."""
    block: int | None = Field(default=None, ge=1)
    """The 1-based block whose output is used instead of the encoder's."""
    tokens: Literal["pooled", "all"] = "pooled"
    """Whether the losses see one embedding per time step, or every token."""
    depths: tuple[Annotated[tuple[Probability, ...], Field(min_length=1)], ...] = ()
    """For each step, the depths, as fractions of the blocks, at which the losses are summed; later steps repeat the
    last entry. At depth 1, `block` and `tokens` apply; at a smaller depth, all tokens are used."""
    standardise: bool = False
    """Standardise the features with their mean and standard deviation on pink noise."""
    axes: Literal["paper", "released", "released-tad"] = "paper"
    """The axes along which the losses compare: the equations', or those of the authors' two scripts."""
    transforms: dict[str, Di | Ti | Sim | Bsr | Ftm | Eot | FixedAttention | CustomTransform] = Field(
        default_factory=dict
    )
    """Settings of built-in transforms or of `module:Class`, which apply in alphabetical order."""
    window: int | None = Field(default=None, ge=2)
    """Sum the loss over half-overlapping windows of this many frames, and not over the clip as a whole."""
    probes: tuple[TestTimeTransform, ...] = ()
    """An attack detector's test-time transforms. The losses get one more token for each: the transformed embedding."""
    patch: Patch | None = None
    """Perturb only this rectangle, identically in every frame."""
    generator: Annotated[XTransfer | AnyAttack | ReFace, Field(discriminator="kind")] | None = None
    """Trained weights that give the perturbation, instead of losses and an encoder."""

    @field_validator("epsilon", "step_size", mode="before")
    @classmethod
    def _check_unit(cls, value: Any, info: ValidationInfo) -> Any:
        minimum = 1 if info.field_name == "epsilon" else MIN_STEP_SIZE
        if isinstance(value, float) and 0 < value < minimum:
            suggestion = max(1, round(255 * value))
            raise ValueError(f"the unit is 8-bit levels (1/255); got {value}: did you mean {suggestion}?")
        return value

    @field_validator("losses")
    @classmethod
    def _check_losses(cls, losses: dict[str, float]) -> dict[str, float]:
        for name in losses:
            plugins.get_module_name(LOSSES, name)
        if losses and not any(losses.values()):
            raise ValueError(f"every weight is zero in {losses}; for random signs use the preset `noise`")
        return dict(sorted(losses.items()))

    @field_validator("transforms", mode="before")
    @classmethod
    def _parse_transforms(cls, transforms: Any) -> Any:
        if not isinstance(transforms, dict):
            raise ValueError(f"give each name its settings, as in {{di: {{}}, ti: {{kernel: 7}}}}; got {transforms!r}")
        parsed = {}
        for name in sorted(transforms, key=str):
            plugins.get_module_name(TRANSFORMS, str(name))
            parsed[name] = _TRANSFORM_SETTINGS.get(name, CustomTransform).model_validate(transforms[name] or {})
        return parsed

    @model_validator(mode="after")
    def _check_released_axes(self) -> Self:
        if self.axes == "released" and self.tokens != "all":
            raise ValueError(f"`axes: released` compares along the tokens: set `tokens: all`, not {self.tokens}")
        return self

    @model_validator(mode="after")
    def _check_ftm_depths(self) -> Self:
        if self.depths and "ftm" in self.transforms:
            raise ValueError(f"`ftm` tunes every block in every step, so `depths` must be empty; got {self.depths}")
        return self

    @model_validator(mode="after")
    def _check_epsilon(self) -> Self:
        if self.epsilon > MAX_EPSILON and not (self.patch and self.losses):
            raise ValueError(f"epsilon: at most {MAX_EPSILON}, except for a `patch`; got {self.epsilon}")
        return self

    @model_validator(mode="after")
    def _check_probes(self) -> Self:
        if self.probes and (self.tokens == "all" or self.depths):
            raise ValueError("`probes` use the token axis, so they need `tokens: pooled` and no `depths`")
        if self.losses.get("sensitivity") and not self.probes:
            raise ValueError("the loss `sensitivity` needs `probes`: start from the preset `detector-aware`")
        return self

    @model_validator(mode="after")
    def _check_generator(self) -> Self:
        if self.generator and self.losses:
            raise ValueError(f"a `generator` takes no `losses`: start from the preset `{self.generator.kind}`")
        return self

    @property
    def needs_encoder(self) -> bool:
        return bool(self.losses)

    @property
    def is_stepwise(self) -> bool:
        """Whether the objective is a mean over time steps, of terms that each depend on one step."""
        return self.losses.keys() <= STEPWISE_LOSSES and self.axes != "released-tad"

    @property
    def first_pass_is_clean(self) -> bool:
        """Whether the first pass runs on the clean clip, so that the clean features need no separate pass."""
        unchanged = self.start == "clean" and not self.patch and self.transforms.keys() <= {"fixed-attention"}
        return unchanged and self.is_stepwise

    @property
    def copies(self) -> dict[str, int]:
        """The number of copies of each transform. A step averages the gradient over all their combinations."""
        return {name: getattr(settings, "copies", 1) for name, settings in self.transforms.items()}

    @property
    def passes(self) -> float:
        """Forward and backward passes per clip. A pass that stops early counts as its fraction of the depth."""
        depth = sum(max(self.get_depths(step)) for step in range(self.steps))
        return depth * math.prod(self.copies.values()) * (1 + len(self.probes)) if self.needs_encoder else 0

    @property
    def needs_training(self) -> bool:
        return isinstance(self.generator, ReFace) and not self.generator.model

    def get_depths(self, step: int) -> tuple[float, ...]:
        return self.depths[min(step, len(self.depths) - 1)] if self.depths else (1,)

    def get_temperature(self, step: int) -> float:
        if not isinstance(self.temperature, tuple):
            return self.temperature
        start, end = self.temperature
        return start * (end / start) ** (step / max(1, self.steps - 1))

    def get_canonical_form(self) -> Attack:
        """Return the attack with every ineffective setting reset, so that equivalent attacks have one cache key."""
        if not self.needs_encoder:
            return Attack(epsilon=self.epsilon, losses={}, generator=self.generator)
        losses = {name: weight for name, weight in self.losses.items() if weight}
        settings = dict(self) | {"losses": losses, "step_size": min(self.step_size, 2.0 * self.epsilon)}
        if self.get_temperature(0) == self.get_temperature(self.steps - 1):
            settings["temperature"] = self.get_temperature(0)
        unused_keys = {"momentum"} if self.steps == 1 else set()
        # A custom loss may read any setting.
        if not any(":" in name for name in losses):
            if self.contrast != "video":
                unused_keys.add("segments")
            if "bicon" not in losses:
                unused_keys |= {"contrast", "segments", "temperature"}
            if self.axes == "released" and not losses.keys() & {"bicon", "tc"}:
                unused_keys.add("axes")
        return Attack(**{key: value for key, value in settings.items() if key not in unused_keys})

    def get_weights(self) -> dict[str, Weights]:
        """Return the weights to load. The workflow fetches and hashes them, and `perturb` gets their local paths."""
        return {name: value for name, value in self.generator or () if isinstance(value, Weights)}

    def get_modules(self) -> list[str]:
        """Return the module names of the plugins that the attack loads."""
        attack = self.get_canonical_form()
        if attack.generator:
            return [plugins.get_module_name(GENERATORS, attack.generator.kind)]
        plugin_names = ((LOSSES, attack.losses), (TRANSFORMS, attack.transforms))
        defences = list_defence_modules(*attack.probes, *getattr(attack.transforms.get("eot"), "defences", ()))
        module_names = {plugins.get_module_name(package, name) for package, names in plugin_names for name in names}
        return sorted(module_names) + defences
