"""The typed job spec of each rule. Planning writes it to the job's ticket file, and the rule's step reads it."""

from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel

from tva.datasets.manifest import Sample
from tva.storage.path_roots import PathRoots
from tva.study.attack import Attack
from tva.study.attack_detection import AttackDetectionConfig, BenignCorruption
from tva.study.dataset import Dataset
from tva.study.dataset_common import Archive, Task
from tva.study.defence import Defence
from tva.study.generators import ReFace
from tva.study.language import LanguageVictim, PromptStyle
from tva.study.report import Figure, Table
from tva.study.sampling import Sampling
from tva.study.victim import VictimSettings
from tva.study.weights import Weights

TICKET_VERSION = 2

type Device = Literal["cpu", "cuda"]
type Precision = Literal["bfloat16", "float32"]
type NamedDirectories = list[tuple[str, str]]
"""Pairs of a name and a directory relative to `work_dir`, in the order of the report."""


class Spec(BaseModel, frozen=True, extra="forbid"):
    pass


class JobSpec(Spec, frozen=True):
    rule: ClassVar[str]


class JobHeader(Spec, frozen=True):
    """What every job needs, whatever its rule."""

    cache_key: str
    name: str
    labels: dict[str, str] = {}
    parameters: dict[str, Any] = {}
    inputs: dict[str, list[str]] = {}
    """The records of the jobs that it depends on, by the name of the rule's input."""
    device: Device = "cpu"
    roots: PathRoots
    custom_modules: list[str] = []
    forced_run: str | None = None
    """The run's id, if outputs of other runs must be recomputed."""


class EncoderSpec(Spec, frozen=True):
    model: str
    family: str | None = None
    size: int | None = None
    resize: int | None = None
    frames: int | None = None
    precision: Precision = "float32"
    int8_backward: bool = False


class VideoInput(Spec, frozen=True):
    """Clean frames, to which a stored perturbation and then a defence may be applied."""

    frames_directory: Path
    perturbation_directory: Path | None = None
    defence: Defence | None = None
    defence_replicate: int = 0
    embedding_directory: Path | None = None
    """Set for a victim that reads a frozen backbone's embeddings instead."""


class VictimSpec(Spec, frozen=True):
    config: VictimSettings
    encoder: EncoderSpec
    class_count: int
    weights: Path | None = None


class LanguageModelSpec(Spec, frozen=True):
    config: VictimSettings
    paths: dict[str, Path]
    precision: Precision | None

    @property
    def protocol(self) -> str:
        assert isinstance(self.config, LanguageVictim)
        return self.config.protocol


class DownloadSpec(JobSpec, frozen=True):
    rule = "download"
    archives: tuple[Archive, ...]
    target: Path


class FetchWeightsSpec(JobSpec, frozen=True):
    rule = "fetch_weights"
    weights: Weights
    is_encoder: bool
    family: str | None


class IdentifySpec(JobSpec, frozen=True):
    rule = "identify"
    encoder: EncoderSpec


class ResolvedWeights(Spec, frozen=True):
    """The output of `fetch_weights` and `identify`."""

    sha256: str
    path: str = ""
    family: str | None = None
    revision: str | None = None


class ManifestSpec(JobSpec, frozen=True):
    rule = "manifest"
    dataset: Dataset
    root: Path | None
    source_directory: Path | None


class SampleJobSpec(JobSpec, frozen=True):
    samples: list[Sample]


class ExtractSpec(SampleJobSpec, frozen=True):
    rule = "extract"
    sampling: Sampling
    store_directory: Path


class ModelJobSpec(SampleJobSpec, frozen=True):
    video: VideoInput


class TrainGeneratorSpec(ModelJobSpec, frozen=True):
    rule = "train_generator"
    generator: ReFace
    epsilon: int
    surrogate: EncoderSpec
    weights: Path


class PerturbSpec(ModelJobSpec, frozen=True):
    rule = "perturb"
    attack: Attack
    seed: int
    surrogate: EncoderSpec | None
    weight_paths: dict[str, Path]


class GradientSimilaritySpec(ModelJobSpec, frozen=True):
    rule = "align"
    attack: Attack
    seed: int
    surrogate: EncoderSpec
    victim: VictimSpec


class WhiteBoxSpec(ModelJobSpec, frozen=True):
    rule = "white_box"
    epsilon: int
    seed: int
    victim: VictimSpec


class EmbedSpec(ModelJobSpec, frozen=True):
    rule = "embed"
    backbone: EncoderSpec


class TrainSpec(ModelJobSpec, frozen=True):
    rule = "train"
    victim: VictimSpec


class InferSpec(ModelJobSpec, frozen=True):
    rule = "infer"
    victim: VictimSpec


class AskSpec(ModelJobSpec, frozen=True):
    rule = "ask"
    model: LanguageModelSpec
    prompt_style: PromptStyle
    is_blank: bool


class AskEndpointSpec(AskSpec, frozen=True):
    rule = "ask_endpoint"


class ObserveSpec(ModelJobSpec, frozen=True):
    rule = "observe"
    encoders: list[EncoderSpec]
    test_time_transforms: tuple[Defence, ...]
    corruption: BenignCorruption | None
    scene_cut_samples: list[Sample]


class SignalSplit(Spec, frozen=True):
    """The directories of one split's signals: clean, under each benign corruption and under each attack."""

    samples: list[Sample]
    clean: str
    corruptions: NamedDirectories
    attacks: NamedDirectories


class AttackDetectionSpec(JobSpec, frozen=True):
    rule = "screen"
    config: AttackDetectionConfig
    feature_extraction: dict[str, Any]
    """Stored with each fitted detector. Its model is in `tva.defences`, which imports torch."""
    train: SignalSplit
    test: SignalSplit
    work_dir: Path


class DefendedPredictions(NamedTuple):
    defence: str
    replicate: int
    predictions: NamedDirectories


class Condition(Spec, frozen=True):
    """One attack or control, with each victim's outputs."""

    attack: str
    settings: dict[str, Any]
    perturbations: str | None
    predictions: NamedDirectories
    cosines: NamedDirectories
    defended: list[DefendedPredictions]


class Replicate(Spec, frozen=True):
    """One seed's sample of videos. The first condition is the clean one."""

    seed: int
    samples: list[Sample]
    expected: int
    expected_by_task: dict[str, int]
    gradient_videos: int
    conditions: list[Condition]
    detector_scores: str | None


class Evaluation(Spec, frozen=True):
    """One experiment on one data set."""

    dataset: str
    surrogate: str
    task: Task
    tiou: tuple[float, ...] | None
    protocols: dict[str, str]
    multi_label_victims: list[str] = []
    note: str
    frames: str
    replicates: list[Replicate]


class ScoreSpec(JobSpec, frozen=True):
    rule = "score"
    experiment: str
    baseline: str
    evaluations: list[Evaluation]
    work_dir: Path


class ThreatModel(Spec, frozen=True):
    dataset: str
    victim: str
    threat: Literal["white-box", "transfer"]
    description: str


class VerdictSpec(JobSpec, frozen=True):
    rule = "verdict"
    evaluations: list[Evaluation]
    threat_models: list[ThreatModel]
    work_dir: Path
    target: Path


class TableSpec(JobSpec, frozen=True):
    rule = "table"
    table: Table
    score_directory: Path
    stem: Path


class FigureSpec(JobSpec, frozen=True):
    rule = "figure"
    figure: Figure
    score_directory: Path
    stem: Path


class ResultsSpec(JobSpec, frozen=True):
    rule = "results"
    score_directories: list[Path]
    target: Path


class PublishDetectorsSpec(JobSpec, frozen=True):
    rule = "publish_detectors"
    directories: dict[str, Path]
    """The output directory of each data set's `screen` job."""
    target: Path


class ExperimentSection(Spec, frozen=True):
    name: str
    title: str
    table: Table | None
    has_figure: bool
    score_directory: Path


class ExampleCandidates(Spec, frozen=True):
    """The videos and attacks of one data set from which the page selects its examples."""

    dataset: str
    task: Task
    classes: tuple[str, ...]
    multi_label_victims: list[str]
    samples: list[Sample]
    frames: str
    clean: Condition
    attacked: list[Condition]


class PageSpec(JobSpec, frozen=True):
    rule = "page"
    study: str
    setup: dict[str, dict[str, Any]]
    sections: list[ExperimentSection]
    examples: list[ExampleCandidates]
    verdict: Path | None
    work_dir: Path
    report_directory: Path


class TimingSpec(JobSpec, frozen=True):
    rule = "trial"
    model: EncoderSpec | LanguageModelSpec
    size: int
    frames: int | None
    needs_backward: bool = False
