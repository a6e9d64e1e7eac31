"""Settings of the action classifiers."""

from typing import ClassVar, Literal

from pydantic import Field

from tva.study.base import BaseConfig


class LinearHead(BaseConfig):
    """The paper's form (b): a head on the frozen backbone."""

    frozen: ClassVar[bool] = True

    kind: Literal["linear"]
    backbone: str
    """The name of an encoder."""
    weight_decay: float = Field(default=0.01, gt=0)
    """The coefficient of the L2 penalty on the head's weights, added to the mean cross-entropy."""


class PublishedClassifier(BaseConfig):
    """A pretrained model that classifies with its published head, or zero-shot. Nothing is trained."""

    frozen: ClassVar[bool] = False

    kind: Literal["published"]
    backbone: str
    """The name of the model, among the encoders, with `family: generic`."""
    classes: tuple[str, ...] = ()
    """The model's name for each class of the data set, in label order; by default, the data set's class names."""
    multi_label: bool = False
    """Whether each logit is thresholded at 0. A prediction is then the set of labels, and not the top class."""
    prompt: str = Field(default="{}", pattern=r"\{\}")
    """For a zero-shot model: the prompt template, in which `{}` is replaced by a class name."""


class FineTuned(BaseConfig):
    """The paper's form (a): backbone and head trained together."""

    frozen: ClassVar[bool] = False

    kind: Literal["fine-tuned"]
    backbone: str
    """The name of an encoder."""
    epochs: int = Field(default=3, ge=1)
    batch_size: int = Field(default=4, ge=1)
    learning_rate: float = Field(default=2e-5, gt=0)
    """The backbone's peak learning rate."""
    head_learning_rate: float = Field(default=2e-3, gt=0)
    seed: int = Field(default=0, ge=0)
