"""Settings of the kinds of data set. See also the modules `questions` and `faces`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from tva import plugins
from tva.study.dataset_common import Archive, BaseDataset, DerivedDataset, Task
from tva.study.faces import Faces
from tva.study.questions import LabelQuestions, MvBench, Questions, SeedBench, VideoQuestions
from tva.study.sampling import Sampling, Side

KINDS = "tva.datasets.kinds"
TiouThresholds = Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], Field(min_length=1)]

THUMOS_FILES = "https://storage.googleapis.com/thumos14_files"
CRCV = "https://www.crcv.ucf.edu"
CHARADES_FILES = "https://ai2-public-datasets.s3-us-west-2.amazonaws.com/charades"


class DetectionDataset(BaseDataset):
    sampling: Sampling = Sampling(size=160, stride=4)
    """Frame sampling and resolution of the model's input."""
    tiou: TiouThresholds = (0.3, 0.4, 0.5, 0.6, 0.7)
    """The temporal IoU thresholds that mAP is averaged over."""

    @property
    def task(self) -> Task:
        return "detection"


class Demo(BaseDataset):
    """Camera moves over five photographs; the class is the photograph."""

    generated = True

    kind: Literal["demo"]
    note: str = "The videos are generated: camera moves over five still photographs."
    """A note shown under every table of this data set."""
    train_per_class: int = Field(6, ge=1, le=1000)
    """Training clips of each photograph."""
    test_per_class: int = Field(4, ge=1, le=1000)
    """Test clips of each photograph."""
    length: int = Field(16, ge=2, le=1000)
    """Frames in a clip."""
    size: Side = 224
    """Side length of the square frame, in pixels."""
    seed: int = Field(0, ge=0)
    """Seed of the camera moves."""


class Folder(BaseDataset):
    """Your videos, listed in an index CSV with the columns video, label and split."""

    kind: Literal["folder"]
    classes: tuple[str, ...] = ()
    """Keep only these classes; by default, all."""


class Videos(BaseDataset):
    """A directory of videos, class directories or frame directories. It needs no index, labels or training split."""

    needs_training_split = False

    kind: Literal["videos"]
    labels: Path | None = None
    """A table with the columns video, label and optionally split. Videos that it does not list are left out."""
    labelled: bool = True
    """Whether directory names are class labels, if `labels` is not set."""
    classes: tuple[str, ...] = ()
    """All of the victim's classes, in the order of its logits; by default, the labels in sorted order."""
    limit: int | None = Field(None, ge=1)
    """Use a seeded random sample of this many distinct videos; for each split, if `labels` has a split column."""
    train_share: float = Field(0, ge=0, lt=1)
    """The fraction of the selected videos that form the training split."""


class Ucf101(BaseDataset):
    """UCF101: the official layout (split 1), or an index CSV."""

    published = True

    kind: Literal["ucf101"]
    classes: tuple[str, ...] = ()
    """Keep only these classes; by default, all."""
    # URLs and checksums are those that TensorFlow Datasets records.
    archives: tuple[Archive, ...] = (
        Archive(
            url=f"{CRCV}/data/UCF101/UCF101TrainTestSplits-RecognitionTask.zip",
            sha256="5c0d1a53b8ed364a2ac830a73f405e51bece7d98ce1254fd19ed4a36b224bd27",
        ),
        Archive(
            url=f"{THUMOS_FILES}/UCF101_videos.zip",
            sha256="dabf56f573cd19c79e096563529fec8126a2a34e18e10c72eb621dd687532b0d",
        ),
    )
    """Archives to download and unpack if the directory does not exist."""


class Spliced(DetectionDataset, DerivedDataset):
    """Untrimmed videos with exact boundaries, spliced from the clips of a classification data set."""

    kind: Literal["spliced"]
    note: str = "The untrimmed videos are generated: labelled clips spliced together with hard cuts."
    """A note shown under every table of this data set."""
    background: tuple[str, ...] = ()
    """Classes of the source that stay unlabelled."""
    train_videos: int = Field(60, ge=1, le=10_000)
    """Videos spliced from the source's training clips."""
    test_videos: int = Field(10, ge=1, le=10_000)
    """Videos spliced from the source's test clips."""
    length: int = Field(512, ge=2, le=100_000)
    """Frames in a video."""
    piece: tuple[Annotated[int, Field(ge=1)], Annotated[int, Field(ge=1)]] = (40, 96)
    """Minimum and maximum number of frames in a chunk."""
    fps: int = Field(25, ge=1, le=240)
    """Frame rate of the videos."""
    size: Side = 128
    """Side length of the square frame, in pixels."""
    seed: int = Field(0, ge=0)
    """Seed of the order, lengths and offsets of the chunks."""

    @model_validator(mode="after")
    def _check_chunk_lengths(self) -> Self:
        min_length, max_length = self.piece
        if min_length > max_length:
            raise ValueError(f"`piece` must be [minimum, maximum] frames; got [{min_length}, {max_length}]")
        if self.length // min_length * max_length < self.length:
            raise ValueError(f"chunks of `piece` {list(self.piece)} frames cannot add up to `length` {self.length}")
        return self


class Thumos14(DetectionDataset):
    """THUMOS14, with the original text labels or OpenTAD's JSON."""

    published = True

    kind: Literal["thumos14"]
    archives: tuple[Archive, ...] = (
        Archive(url=f"{CRCV}/THUMOS14/Validation_set/TH14_Temporal_annotations_validation.zip"),
        Archive(url=f"{CRCV}/THUMOS14/test_set/TH14_Temporal_annotations_test.zip"),
        Archive(url=f"{THUMOS_FILES}/TH14_validation_set_mp4.zip"),
        Archive(url=f"{THUMOS_FILES}/TH14_Test_set_mp4.zip", password_env="THUMOS14_PASSWORD"),
    )
    """Archives to download and unpack if the directory does not exist."""


class Charades(DetectionDataset):
    """Charades, with the original CSV labels or OpenTAD's JSON."""

    published = True

    kind: Literal["charades"]
    sampling: Sampling = Sampling(size=160, stride=4, fps=30)
    """Frame sampling and resolution of the model's input."""
    tiou: TiouThresholds = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
    """The temporal IoU thresholds that mAP is averaged over."""
    archives: tuple[Archive, ...] = (
        Archive(url=f"{CHARADES_FILES}/Charades.zip"),
        Archive(url=f"{CHARADES_FILES}/Charades_v1_480.zip"),
    )
    """Archives to download and unpack if the directory does not exist."""


class Custom(BaseDataset):
    """A custom reader: `function(settings, inputs)` returns a Manifest."""

    kind: str = Field(pattern=r"^[\w.]+:\w+$")
    """The reader, as `module:function`."""
    tiou: TiouThresholds | None = None
    """The temporal IoU thresholds of mAP; setting them makes this a detection data set."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Settings for the reader."""

    @property
    def task(self) -> Task:
        return "detection" if self.tiou else "classification"


def _get_kind_tag(value: Any) -> str:
    kind = str(value.get("kind") if isinstance(value, dict) else getattr(value, "kind", None))
    return "custom" if ":" in kind else kind


Dataset = Annotated[
    Annotated[Demo, Tag("demo")]
    | Annotated[Folder, Tag("folder")]
    | Annotated[Videos, Tag("videos")]
    | Annotated[Ucf101, Tag("ucf101")]
    | Annotated[Spliced, Tag("spliced")]
    | Annotated[Thumos14, Tag("thumos14")]
    | Annotated[Charades, Tag("charades")]
    | Annotated[Faces, Tag("faces")]
    | Annotated[Questions, Tag("questions")]
    | Annotated[LabelQuestions, Tag("label-questions")]
    | Annotated[VideoQuestions, Tag("video-questions")]
    | Annotated[MvBench, Tag("mvbench")]
    | Annotated[SeedBench, Tag("seedbench")]
    | Annotated[Custom, Tag("custom")],
    Discriminator(
        _get_kind_tag,
        custom_error_type="unknown_kind",
        custom_error_message=f"`kind` must be {', '.join(plugins.list_plugins(KINDS))} or `module:function`",
    ),
]
