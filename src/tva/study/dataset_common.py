"""Settings that are common to all kinds of data set."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from tva.study.base import BaseConfig
from tva.study.sampling import Sampling

Task = Literal["classification", "detection", "questions", "verification"]


class Archive(BaseConfig):
    url: str = Field(pattern=r"^https?://[^/\s]+/\S+$")
    """URL of a zip, rar or tar archive, of the first of its numbered parts (`.zip.001`), or of a JSON file."""
    sha256: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")
    """The checksum that the download must have; for numbered parts, that of their concatenation."""
    password_env: str | None = Field(None, pattern=r"^[A-Za-z_]\w*$")
    """Name of the environment variable that holds the zip's password."""
    token_env: str | None = Field(None, pattern=r"^[A-Za-z_]\w*$")
    """Name of the environment variable that may hold an access token, which is sent only to this URL's host."""


class BaseDataset(BaseConfig):
    generated: ClassVar[bool] = False
    """Whether the videos are generated, so that there is no directory to read and nothing to download."""
    published: ClassVar[bool] = False
    """Whether it is a public benchmark. Its reference loader ignores the sample aspect ratio, and so does tva."""
    needs_training_split: ClassVar[bool] = True
    """Whether a training split is required. If not, the videos may also be unlabelled."""
    manual_steps: ClassVar[str] = ""
    """Instructions for manual downloads, shown when videos are missing."""

    kind: str
    sampling: Sampling = Sampling(size=224, frames=8)
    """Frame sampling and resolution of the model's input."""
    samples: int | None = Field(None, ge=1)
    """Score a seeded subset of this many test videos; by default, all."""
    skip_missing: bool = False
    """Leave out missing or unreadable videos, and count them, instead of stopping."""
    exclude: tuple[str, ...] = ()
    """Ids of videos to leave out; they count as skipped."""
    folder: str | None = Field(None, min_length=1)
    """Directory under `data_dir`; by default, the data set's name."""
    archives: tuple[Archive, ...] = ()
    """Archives to download and unpack if the directory does not exist."""
    note: str = ""
    """A note shown under every table of this data set."""

    @property
    def task(self) -> Task:
        return "classification"

    def get_cache_key_settings(self) -> dict[str, Any]:
        """Return the settings that belong in the manifest's cache key."""
        unrelated = {"sampling", "samples", "note", "tiou", "prompt", "archives", "folder"}
        return self.model_dump(mode="json", exclude=unrelated)

    @model_validator(mode="after")
    def _check_generated_kind(self) -> Self:
        if self.generated and (self.folder or self.archives):
            raise ValueError(f"kind {self.kind!r} generates its videos: remove `folder` and `archives`")
        return self


class DerivedDataset(BaseDataset):
    """A data set that is generated from another."""

    generated = True

    source: str = Field(min_length=1)
    """Name of the classification data set whose clips are used."""
