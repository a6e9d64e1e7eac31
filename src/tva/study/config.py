"""The whole config of a study, checked before any job runs."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, field_validator, model_validator

from tva import plugins
from tva.errors import TvaError, suggest_name
from tva.names import AVERAGE, BLANK, CLEAN, NOISE, UNDEFENDED, WHITE_BOX, format_sweep_name, split_sweep_name
from tva.study.attack import Attack
from tva.study.attack_detection import DETECTORS, AttackDetectionConfig
from tva.study.base import BaseConfig, format_validation_error
from tva.study.classifier import FineTuned, PublishedClassifier
from tva.study.dataset import Dataset
from tva.study.dataset_common import DerivedDataset
from tva.study.defence import CHAINS, TRANSFORMATIONS, Defence, parse_defence
from tva.study.presets import PRESETS, resolve_preset
from tva.study.report import Figure, Table
from tva.study.sweep import vary_attack
from tva.study.victim import VICTIMS_BY_TASK, TrainedSettings, VictimSettings
from tva.study.weights import FAMILIES, GENERIC, Weights

FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
WEIGHTS_DIR = "{weights_dir}/"
RULES = {"report", "track", "trials", *(step.replace("-", "_") for step in plugins.list_plugins("tva.steps"))}


class Backbone(Weights):
    model: str = Field(min_length=1)
    """A hub id, a directory, a file, or a `module:function` that takes the size and returns an Encoder."""
    files: tuple[str, ...] = ()
    """Patterns of the files to take; by default, those that its family needs."""
    size: int | None = Field(default=None, ge=16, le=4096)
    """The side in pixels at which it runs; by default, the one it was published for."""
    resize: int | None = Field(default=None, ge=16, le=4096)
    """The short side in pixels before the centre crop to `size`; by default `size` if set, else its processor's."""
    family: str | None = None
    """For a single file that does not say: `arcface`, `cosface`, `facenet` or `sphereface`. Or `generic`, for any model
    of transformers and for a `module:function` that returns a classifier."""
    frames: int | None = Field(default=None, ge=1, le=1024)
    """The frames in a clip of that classifier; by default, 8."""

    @field_validator("family")
    @classmethod
    def _check_family(cls, family: str | None) -> str | None:
        _check_names("family", filter(None, [family]), plugins.list_plugins(FAMILIES))
        return family


class Experiment(BaseConfig):
    """Every attack against every victim on every data set, once for each seed."""

    title: str = ""
    datasets: tuple[str, ...] = Field(min_length=1)
    surrogate: str | dict[str, str]
    """The name of the encoder that the attacker has, or one for each data set."""
    attacks: tuple[str, ...] = Field(min_length=1)
    """Presets, or names from `attacks`. Clean video and noise are always added and, for questions, blank video."""
    attack: dict[str, Any] = Field(default_factory=dict)
    """Defaults for this experiment's attacks."""
    budgets: tuple[Annotated[int, Field(ge=1)], ...] = ()
    """Run every attack, and noise, at each of these budgets."""
    steps: tuple[Annotated[int, Field(ge=1)], ...] = ()
    """Or run every attack with each of these numbers of steps."""
    victims: tuple[str, ...] = ()
    """By default, all those of each data set."""
    samples: int | None = Field(default=None, ge=1)
    """Score this many test videos, in place of each data set's `samples`."""
    defences: tuple[str, ...] = ()
    """Input defences to score as well: built-in ones, or names from `defences`."""
    draws: int = Field(default=3, ge=1, le=100)
    """Over how many seeded replicates a random defence's score is averaged."""
    detect: AttackDetectionConfig | None = None
    """Also measure how well each attack is detected."""
    seeds: tuple[Annotated[int, Field(ge=0)], ...] = Field(default=(0,), min_length=1)
    redraw_subset: bool = False
    """Let each seed also draw its own subset of the test videos."""
    baseline: str | None = None
    """The attack that the others are compared with, video by video; by default `mi-fgsm`, or else the first."""
    gradient_videos: int = Field(default=0, ge=0)
    """Measure the cosine between surrogate and victim gradients on this many videos (classifiers only)."""
    table: Table | None = Table()
    figure: Figure | None = None

    @property
    def condition_names(self) -> list[str]:
        """The names of its conditions. Those of a sweep end in their point, as `strong@epsilon=4` does."""
        names = list(dict.fromkeys([NOISE, *self.attacks]))
        if self.budgets:
            return [
                format_sweep_name(name, "epsilon", budget) for name in names for budget in sorted(set(self.budgets))
            ]
        if self.steps:
            return [
                NOISE,
                *(format_sweep_name(name, "steps", count) for name in names[1:] for count in sorted(set(self.steps))),
            ]
        return names

    @model_validator(mode="after")
    def _check_sweep(self) -> Self:
        if self.budgets and self.steps:
            raise ValueError("`budgets` and `steps` each need an experiment of their own")
        if (self.budgets or self.steps) and (self.detect or self.defences):
            raise ValueError("`detect` and `defences` need an experiment without `budgets` or `steps`")
        if WHITE_BOX in self.attacks and (self.steps or self.detect):
            raise ValueError(f"the attack {WHITE_BOX!r} needs an experiment without `steps` or `detect`")
        if self.figure and self.figure.kind == "curves" and not (self.budgets or self.steps):
            raise ValueError("a `curves` figure needs `budgets` or `steps`")
        return self

    @property
    def baseline_attack(self) -> str:
        return self.baseline or ("mi-fgsm" if "mi-fgsm" in self.attacks else self.attacks[0])

    def get_surrogate(self, dataset: str) -> str:
        return self.surrogate if isinstance(self.surrogate, str) else self.surrogate.get(dataset, "")

    @property
    def detector_training_attacks(self) -> list[str]:
        """The attacks that its detectors are fitted on."""
        return list(self.detect.fit_on or [self.baseline_attack]) if self.detect else []

    def list_monitored_encoders(self, dataset: str) -> list[str]:
        """Return the encoders that its attack detectors read: the monitored one, then the ensemble."""
        return [self.detect.encoder or self.get_surrogate(dataset), *self.detect.ensemble] if self.detect else []


class Audit(BaseConfig):
    """Open the report with the answer for a model's owner, and show the worst clips."""

    base_model: str | dict[str, str] | None = None
    """The public model that the victim was made from, if that is known; or one for each data set."""

    def get_base_model(self, dataset: str) -> str | None:
        return self.base_model.get(dataset) if isinstance(self.base_model, dict) else self.base_model


class Study(BaseConfig):
    # Snakemake reads `--config study=2027` as a number.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    study: FileName
    """Results go to `reports/<study>/`."""
    data_dir: Path = Path("data")
    """Where data sets are looked for, and downloaded to."""
    weights_dir: Path = Path("weights")
    """What `{weights_dir}` stands for at the start of a path to weights."""
    work_dir: Path = Path("work")
    """Frames, perturbations, victims and logs. Studies that share it share their work."""
    code_dir: Path = Path()
    """Where your custom modules are."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` asks Slurm for a GPU, and elsewhere uses one if there is one."""
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """`auto` is bfloat16 where the hardware supports it natively. It is resolved once, when the study first runs."""
    shard_size: int = Field(default=50, ge=1)
    """Videos in one job. It changes no cache key."""
    tracking_uri: str | None = None
    """An MLflow server; by default, SQLite in `work_dir`."""

    audit: Audit | None = None

    encoders: dict[str, Backbone]
    datasets: dict[FileName, Dataset]
    victims: dict[str, dict[str, VictimSettings]]
    """For each data set, its victims by name."""
    attack: dict[str, Any] = Field(default_factory=dict)
    """Defaults for all attacks."""
    dataset_attack: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Defaults for the attacks on one data set."""
    attacks: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Variants by name: a `preset`, and the settings that differ from it."""
    defences: dict[str, Defence] = Field(default_factory=dict)
    """Input defences by name: a transformation with its settings, or a list that applies in order."""
    experiments: dict[FileName, Experiment] = Field(min_length=1)
    """Each name is also a Snakemake target."""

    def get_victims(self, experiment: Experiment, dataset: str) -> dict[str, VictimSettings]:
        victims = self.victims.get(dataset, {})
        return {name: victim for name, victim in victims.items() if name in (experiment.victims or victims)}

    def list_encoders(self, experiment: Experiment, dataset: str) -> list[str]:
        victims = self.get_victims(experiment, dataset).values()
        backbones = (victim.backbone for victim in victims if isinstance(victim, TrainedSettings))
        return list(
            dict.fromkeys([experiment.get_surrogate(dataset), *backbones, *experiment.list_monitored_encoders(dataset)])
        )

    def resolve_attack(self, experiment: Experiment, dataset: str, name: str) -> Attack:
        return self._resolve_preset(name, self.attack | self.dataset_attack.get(dataset, {}) | experiment.attack)

    def get_defences(self, experiment: Experiment) -> dict[str, Defence]:
        return {name: self.defences.get(name) or parse_defence(name) for name in experiment.defences}

    def _resolve_preset(self, name: str, defaults: dict[str, Any]) -> Attack:
        name, point = split_sweep_name(name)
        # The white-box attack shares only the budget with the transfer attacks.
        overrides = {"preset": NOISE} if name == WHITE_BOX else dict(self.attacks.get(name, {}))
        attack = resolve_preset(overrides.pop("preset", name), overrides, defaults)
        setting, _, value = point[1:].partition("=")
        return vary_attack(attack, setting, int(value)) if point else attack

    @model_validator(mode="before")
    @classmethod
    def _expand_weight_paths(cls, values: Any) -> Any:
        return (
            _expand_weights_dir(values, str(values.get("weights_dir", "weights")))
            if isinstance(values, dict)
            else values
        )

    @model_validator(mode="after")
    def _check_data_and_victims(self) -> Self:
        for name, dataset in self.datasets.items():
            if isinstance(dataset, DerivedDataset):
                trimmed = [key for key, source in self.datasets.items() if source.task == "classification"]
                _check_names(f"datasets.{name}.source", [dataset.source], trimmed)
        _check_names("victims", self.victims, self.datasets)
        for name, victims in self.victims.items():
            dataset = self.datasets[name]
            for label, victim in victims.items():
                location = f"victims.{name}.{label}"
                if label == AVERAGE:
                    raise ValueError(f"{location}: that name stands for the mean over victims")
                if not isinstance(victim, VICTIMS_BY_TASK[dataset.task]):
                    raise ValueError(f"{location}: {victim.kind!r} cannot do {dataset.task}")
                if isinstance(victim, TrainedSettings):
                    _check_names(f"{location}.backbone", [victim.backbone], self.encoders)
                if isinstance(victim, PublishedClassifier) and self.encoders[victim.backbone].family != GENERIC:
                    raise ValueError(f"{location}: it needs the whole model, so give its encoder `family: {GENERIC}`")
                if isinstance(victim, FineTuned | PublishedClassifier) and dataset.sampling.frames is None:
                    raise ValueError(f"{location}: it reads clips of one length, so set the data's `sampling.frames`")
        return self

    @model_validator(mode="after")
    def _check_attacks(self) -> Self:
        for name in self.attacks.keys() & {CLEAN, NOISE, BLANK, WHITE_BOX}:
            raise ValueError(
                f"attacks.{name}: that name stands for a control or the white-box attack, so choose another"
            )
        for name in filter(lambda name: split_sweep_name(name)[1], self.attacks):
            raise ValueError(f"attacks.{name}: that name stands for a point of a sweep, so choose another")
        for name in self.defences.keys() & {UNDEFENDED, *plugins.list_plugins(DETECTORS)}:
            raise ValueError(f"defences.{name}: results use that name for a detector or for none, so choose another")
        _check_names("dataset_attack", self.dataset_attack, self.datasets)
        self._check_attack("attack", "tva", self.attack)
        for name, settings in self.dataset_attack.items():
            self._check_attack(f"dataset_attack.{name}", "tva", self.attack | settings)
        for name in self.attacks:
            self._check_attack(f"attacks.{name}", name, self.attack)
        return self

    @model_validator(mode="after")
    def _check_experiments(self) -> Self:
        for name, experiment in self.experiments.items():
            location = f"experiments.{name}"
            if name in RULES:
                raise ValueError(f"{location}: the workflow has a rule of that name, so choose another")
            _check_names(f"{location}.datasets", experiment.datasets, self.datasets)
            _check_names(f"{location}.attacks", experiment.attacks, [*PRESETS, WHITE_BOX, *self.attacks])
            _check_names(f"{location}.baseline", [experiment.baseline_attack], {NOISE, *experiment.attacks})
            _check_names(
                f"{location}.defences",
                experiment.defences,
                [*plugins.list_plugins(TRANSFORMATIONS), *CHAINS, *self.defences],
            )
            _check_names(f"{location}.detect.fit_on", experiment.detector_training_attacks, [*PRESETS, *self.attacks])
            for output in filter(None, [experiment.table, experiment.figure]):
                if output.shows_detection and not experiment.detect:
                    raise ValueError(
                        f"{location}: its table or figure shows the detection of attacks, so it needs `detect`"
                    )
            victims = [victim for dataset in experiment.datasets for victim in self.victims.get(dataset, {})]
            _check_names(f"{location}.victims", experiment.victims, set(victims))
            if experiment.figure and experiment.figure.kind == "gradients" and not experiment.gradient_videos:
                raise ValueError(f"{location}: a `gradients` figure needs `gradient_videos`")
            shows_tasks = {"tasks", "heatmap"} & {
                getattr(experiment.table, "layout", ""),
                getattr(experiment.figure, "kind", ""),
            }
            for dataset in experiment.datasets:
                _check_names(f"{location}.surrogate for {dataset}", [experiment.get_surrogate(dataset)], self.encoders)
                _check_names(f"{location}.detect", experiment.list_monitored_encoders(dataset), self.encoders)
                if not self.get_victims(experiment, dataset):
                    raise ValueError(f"{location}: it has no victim for {dataset!r}: add one under victims.{dataset}")
                if experiment.gradient_videos and self.datasets[dataset].task != "classification":
                    raise ValueError(f"{location}.gradient_videos: gradients are measured on classifiers only")
                is_one_classifier = (
                    self.datasets[dataset].task == "classification" and len(self.get_victims(experiment, dataset)) == 1
                )
                if WHITE_BOX in experiment.attacks and not is_one_classifier:
                    raise ValueError(
                        f"{location}: {WHITE_BOX!r} attacks one classifier, so {dataset!r} must have exactly one"
                    )
                if shows_tasks and self.datasets[dataset].task != "questions":
                    raise ValueError(
                        f"{location}: a `tasks` table or a `heatmap` needs questions, and {dataset!r} has none"
                    )
                defaults = self.attack | self.dataset_attack.get(dataset, {}) | experiment.attack
                for attack in (*experiment.condition_names, *experiment.detector_training_attacks):
                    self._check_attack(f"{location}.attack", attack, defaults)
        return self

    @model_validator(mode="after")
    def _check_audit(self) -> Self:
        name, experiment = next(iter(self.experiments.items()))
        tasks = {self.datasets[dataset].task for dataset in experiment.datasets}
        if self.audit and (experiment.budgets or experiment.steps):
            raise ValueError(f"audit: the verdict comes from the first experiment, so {name!r} must not be a sweep")
        if self.audit and not tasks <= {"classification", "questions"}:
            raise ValueError(
                f"audit: a verdict needs classifiers or language models, but {name!r} has the tasks {sorted(tasks)}"
            )
        return self

    def _check_attack(self, location: str, name: str, defaults: dict[str, Any]) -> None:
        try:
            self._resolve_preset(name, defaults)
        except ValidationError as error:
            raise ValueError(f"{location}: {format_validation_error(error)}") from error
        except TvaError as error:
            raise ValueError(f"{location}: {error}") from error


def _expand_weights_dir(value: Any, weights_dir: str) -> Any:
    if isinstance(value, dict):
        return {key: _expand_weights_dir(item, weights_dir) for key, item in value.items()}
    if isinstance(value, str) and value.startswith(WEIGHTS_DIR):
        # The dot keeps a relative path from being taken for a hub id.
        return os.path.join(".", Path(weights_dir).expanduser(), value.removeprefix(WEIGHTS_DIR))  # noqa: PTH118
    return value


def _check_names(location: str, names: Iterable[str], valid_names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name not in valid_names:
            raise ValueError(f"{location}: unknown name {name!r}: {suggest_name(name, valid_names)}")
        if name in seen:
            raise ValueError(f"{location}: {name!r} is listed twice")
        seen.add(name)


def parse_study(config: Mapping[str, Any]) -> Study:
    try:
        return Study.model_validate(dict(config))
    except ValidationError as error:
        raise TvaError(f"The config is not valid:\n  {format_validation_error(error)}") from None
