"""The description of a data set that all later stages read."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, FiniteFloat

Split = Literal["train", "test"]


class Segment(BaseModel, frozen=True):
    start: FiniteFloat
    end: FiniteFloat
    label: int


class Question(BaseModel, frozen=True):
    id: str
    """Unique within the data set."""
    task: str
    text: str
    options: tuple[str, ...]
    answer: int | None = None
    """The index of the correct option. Without it, the score is agreement with the victim's clean answer."""


class Sample(BaseModel, frozen=True):
    """A clip with one `label` (classification), `segments` in seconds (detection), or `questions` about it."""

    id: str
    path: str
    """A video file, or a directory of numbered images. It is relative if the data set's root is."""
    split: Split
    label: int | None = None
    segments: tuple[Segment, ...] = ()
    questions: tuple[Question, ...] = ()
    start: FiniteFloat | None = None
    end: FiniteFloat | None = None
    """The clip's bounds, in seconds from the first frame at `path`; by default, the first and the last frame."""
    folder_fps: float | None = None
    """The frame rate of a directory of images, if known."""
    apply_sar: bool = False
    """Whether to rescale by the sample aspect ratio when decoding. Set only for a user's anamorphic video."""
    sha256: str = ""
    """The checksum of everything that determines the clip's pixels: file content, bounds and `apply_sar`."""
    duration: float = 0.0


def get_sample_path(directory: str | Path, sample: Sample, suffix: str = ".npz") -> Path:
    """Return the path of the result file for `sample` in `directory`."""
    return Path(directory, sample.sha256[:16] + suffix)


class Manifest(BaseModel, frozen=True):
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    skipped: tuple[Sample, ...] = ()
    """Videos that were left out by `exclude`, or by `skip_missing` because they are missing or unreadable."""
    label_files: dict[str, str] = {}
    """The SHA-256 of each question file by file name, since releases of a benchmark differ."""
