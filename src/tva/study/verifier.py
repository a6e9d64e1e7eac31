"""Settings of the face verifier."""

from typing import ClassVar, Literal

from pydantic import Field

from tva.study.base import BaseConfig


class Verifier(BaseConfig):
    """Matches two clips if the distance between their mean face embeddings is below a threshold."""

    frozen: ClassVar[bool] = True

    kind: Literal["verifier"]
    backbone: str
    """The name of an encoder."""
    false_matches: float = Field(default=0.01, ge=0, lt=1)
    """The false match rate on the training split's impostor pairs at which the threshold is fitted."""
    threshold: float | None = Field(default=None, gt=0, le=2)
    """A fixed Euclidean distance between unit vectors, used instead of the fitted threshold."""
