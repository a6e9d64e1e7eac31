"""The source of pretrained weights."""

from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from tva.study.base import BaseConfig

FAMILIES = "tva.encoders.families"
GENERIC = "generic"
"""The encoder family that loads any transformers or timm model: the default where there is no hand-written one."""


class Weights(BaseConfig):
    """Files of a hub repository or of a local directory, or one local file. A plain string stands for `model`."""

    model: str = Field(min_length=1)
    """A hub id, a directory or a file."""
    revision: str | None = None
    """The hub commit to use; by default, the newest when it is first fetched."""
    files: tuple[str, ...] = ("*.json", "*.safetensors", "*.txt", "*.jinja", "*.model")
    """Glob patterns of the required files."""

    @property
    def public_name(self) -> str:
        """`model` without the directories of an absolute path, which must not appear in a published report."""
        return Path(self.model).name if Path(self.model).expanduser().is_absolute() else self.model

    @model_validator(mode="before")
    @classmethod
    def _expand_string(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value
