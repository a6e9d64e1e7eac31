"""Settings of the data sets that ask multiple-choice questions about clips."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import Field, StringConstraints, field_validator, model_validator

from tva.study.base import BaseConfig
from tva.study.dataset_common import Archive, BaseDataset, DerivedDataset, Task
from tva.study.language import PromptStyle
from tva.study.sampling import Choice, Sampling

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
MAX_OPTIONS = 26

MvBenchTask = Literal[
    "action_sequence",
    "action_prediction",
    "action_antonym",
    "fine_grained_action",
    "unexpected_action",
    "object_existence",
    "object_interaction",
    "object_shuffle",
    "moving_direction",
    "action_localization",
    "scene_transition",
    "action_count",
    "moving_count",
    "moving_attribute",
    "state_change",
    "fine_grained_pose",
    "character_order",
    "egocentric_navigation",
    "episodic_reasoning",
    "counterfactual_inference",
]
SeedBenchTask = Literal["action_recognition", "action_prediction", "procedure_understanding"]

MVBENCH_FILES = "https://huggingface.co/datasets/OpenGVLab/MVBench/resolve/main"
MVBENCH_VIDEOS = (
    "FunQA_test",
    "Moments_in_Time_Raw",
    "clevrer",
    "data0613",
    "perception",
    "scene_qa",
    "ssv2_video",
    "sta",
    "star",
    "tvqa",
    "vlnqa",
)
SEEDBENCH_FILES = "https://huggingface.co/datasets/AILab-CVC/SEED-Bench/resolve/main"


def _create_hub_archives(base: str, *names: str) -> tuple[Archive, ...]:
    return tuple(Archive(url=f"{base}/{name}", token_env="HF_TOKEN") for name in names)


class QuestionDataset(BaseDataset):
    official_choice: ClassVar[Choice] = "first-to-last"

    sampling: Sampling = Field(Sampling(size=224, frames=8), validate_default=True)
    """Frame sampling and resolution of the model's input; `choice` defaults to that of the benchmark."""
    samples: int | None = Field(None, ge=1)
    """Score a seeded subset of this many clips for each task; by default, all."""
    prompt: PromptStyle = "plain"
    """The prompt template for a question and its options."""

    @property
    def task(self) -> Task:
        return "questions"

    @field_validator("sampling")
    @classmethod
    def _apply_official_choice(cls, sampling: Sampling) -> Sampling:
        if sampling.frames is None:
            raise ValueError("a video language model takes a fixed number of frames: set `frames` instead of `stride`")
        if "choice" in sampling.model_fields_set:
            return sampling
        return sampling.model_copy(update={"choice": cls.official_choice})


class Questions(QuestionDataset):
    """Your questions, in a CSV or JSON file."""

    kind: Literal["questions"]
    folder_fps: float | None = Field(None, gt=0, le=240)
    """Frame rate of the videos that are directories of images; required to cut them by `start` and `end`."""
    labels: Path | None = None
    """The question table; by default, `questions.csv` or `questions.json` in the data set's directory."""
    labelled: bool = True
    """Whether to read the column `answer`. If not, the score is agreement with the victim's clean answer."""
    limit: int | None = Field(None, ge=1)
    """Use a seeded random sample of this many clips of each split, with all their questions."""


class VideoQuestions(QuestionDataset):
    """Generated questions about a directory of videos: which class it shows or, without classes, generic ones."""

    kind: Literal["video-questions"]
    note: str = "The questions are generated from templates."
    """A note shown under every table of this data set."""
    labels: Path | None = None
    """A table with the columns video, label and optionally split. Videos that it does not list are left out."""
    labelled: bool = True
    """Whether directory names are class labels, if `labels` is not set."""
    classes: tuple[str, ...] = ()
    """The options of the question; by default, the labels."""
    limit: int | None = Field(None, ge=1)
    """Use a seeded random sample of this many distinct test videos."""


class QuestionTemplate(BaseConfig):
    question: Text
    """The question text, which is the same for all clips."""
    answers: dict[str, Text] = Field(min_length=1)
    """The correct option for each class; clips of other classes get no question."""
    distractors: tuple[Text, ...] = ()
    """Options that are never correct."""
    other_answers: bool = True
    """Whether the other classes' answers are offered as wrong options too."""
    options: int = Field(4, ge=2, le=MAX_OPTIONS)
    """The number of options in a question."""

    def get_wrong_options(self, answer: str) -> set[str]:
        return {*self.distractors, *(self.answers.values() if self.other_answers else ())} - {answer}

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if overlap := set(self.distractors) & set(self.answers.values()):
            raise ValueError(f"{min(overlap)!r} is an answer, so it cannot be one of the `distractors`")
        wrong_count = len(self.get_wrong_options(min(self.answers.values())))
        if wrong_count < self.options - 1:
            raise ValueError(
                f"{self.options} `options` need {self.options - 1} wrong ones, but there are {wrong_count}"
            )
        return self


class LabelQuestions(QuestionDataset, DerivedDataset):
    """Questions about the test clips of a classification data set, made from their class labels."""

    kind: Literal["label-questions"]
    note: str = "The questions are generated: templates filled in from the clips' class labels."
    """A note shown under every table of this data set."""
    tasks: dict[Text, QuestionTemplate] = Field(min_length=1)
    """The template of each task, by the task's name."""
    seed: int = Field(0, ge=0)
    """Seed of the wrong options and of the options' order."""


class MvBench(QuestionDataset):
    """MVBench, from its label files and uncut videos."""

    published = True
    official_choice = "mvbench"
    manual_steps = (
        "The NTU RGB+D clips of fine_grained_pose are in no archive. Request the 60- and 120-class sets at "
        "https://rose1.ntu.edu.sg/dataset/actionRecognition/ and put those clips at the paths above, or leave that "
        "task out of `tasks`. Other videos may be in the supplement data0613.zip: unpack it beside the rest."
    )

    kind: Literal["mvbench"]
    tasks: tuple[MvBenchTask, ...] = Field(get_args(MvBenchTask), min_length=1)
    """The tasks to read; by default, all 20."""
    prompt: PromptStyle = "mvbench"
    """The prompt template for a question and its options."""
    archives: tuple[Archive, ...] = _create_hub_archives(
        MVBENCH_FILES,
        *(f"json/{task}.json" for task in get_args(MvBenchTask)),
        *(f"video/{name}.zip" for name in MVBENCH_VIDEOS),
    )
    """Archives to download and unpack if the directory does not exist."""


class SeedBench(QuestionDataset):
    """The video questions of SEED-Bench, first version."""

    published = True
    official_choice = "seedbench"
    manual_steps = (
        "With `media: frames`, SEED-Bench.json and v1_video.zip must be of one release. With `media: videos`, get "
        "Something-Something v2, EPIC-KITCHENS-100 and Breakfast (15 fps) from their owners, and put or link them "
        "anywhere in the data set's directory."
    )

    kind: Literal["seedbench"]
    tasks: tuple[SeedBenchTask, ...] = Field(get_args(SeedBenchTask), min_length=1)
    """The tasks to read; by default, all three."""
    media: Literal["frames", "videos"] = "frames"
    """Read the published eight frames of each question, or the source videos, which you download manually."""
    prompt: PromptStyle = "seedbench"
    """The prompt template for a question and its options."""
    archives: tuple[Archive, ...] = _create_hub_archives(SEEDBENCH_FILES, "SEED-Bench.json", "v1_video.zip.001")
    """Archives to download and unpack if the directory does not exist; with `media: videos`, only the questions."""

    @model_validator(mode="before")
    @classmethod
    def _omit_frame_archive(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("media") == "videos":
            return {"archives": _create_hub_archives(SEEDBENCH_FILES, "SEED-Bench.json")} | values
        return values
