"""Settings common to all video language models."""

from typing import ClassVar, Literal

from pydantic import Field

from tva.study.base import BaseConfig
from tva.study.weights import Weights

PromptStyle = Literal["plain", "mvbench", "seedbench"]


class LanguageVictim(BaseConfig):
    """A victim that answers multiple-choice questions. It is used as published: nothing is trained."""

    remote: ClassVar[bool] = False
    """Whether it is reached over the network, so that its jobs run on the submit host and need no GPU."""
    scheduling_fields: ClassVar[frozenset[str]] = frozenset({"batch_size"})
    """The fields that affect only scheduling, and are excluded from the cache key."""

    kind: str
    protocol: Literal["generation", "letter-likelihood", "option-likelihood"] = "generation"
    """How an option is chosen: by parsing a greedy reply, or by the likelihood of each option's letter or text."""
    max_new_tokens: int = Field(default=100, ge=1)
    """The maximum reply length in tokens."""

    def get_weights(self) -> dict[str, Weights]:
        """The fields that name weights. The workflow fetches and hashes them, and `build` gets their local paths."""
        return {name: value for name, value in self if isinstance(value, Weights)}
