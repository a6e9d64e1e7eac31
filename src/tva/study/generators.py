"""Settings of the attacks that come from trained weights, and need no encoder."""

from typing import Literal

from pydantic import Field

from tva.study.base import BaseConfig
from tva.study.weights import Weights


class XTransferWeights(Weights):
    """One tensor, `delta`."""

    files: tuple[str, ...] = ("model.safetensors",)
    """The one file that is needed."""


class AnyAttackWeights(Weights):
    """A training checkpoint, of which only the decoder is read."""

    files: tuple[str, ...] = ("checkpoints/coco_cos.pt",)
    """The one checkpoint that is needed; by default, the one that its authors recommend."""


class ClipWeights(Weights):
    """CLIP in transformers' layout, as safetensors or as the PyTorch file that OpenAI published."""

    files: tuple[str, ...] = ("config.json", "model*.safetensors", "pytorch_model*.bin")
    """Patterns of the files that are needed."""


class XTransfer(BaseConfig):
    """X-Transfer: one perturbation for every frame of every clip."""

    kind: Literal["x-transfer"] = "x-transfer"
    model: XTransferWeights = XTransferWeights(model="hanxunh/xtransfer_large_linf_eps12_non_targeted")
    """The perturbation; by default, the one that was trained against the most encoders."""
    trained_epsilon: int = Field(default=12, ge=1, le=255)
    """The budget that it was trained for, in units of 1/255. It is rescaled to the attack's `epsilon`."""


class AnyAttack(BaseConfig):
    """AnyAttack: a decoder turns CLIP's embedding of a target image into a perturbation."""

    kind: Literal["anyattack"] = "anyattack"
    model: AnyAttackWeights = AnyAttackWeights(model="jiamingzz/anyattack")
    """The decoder."""
    clip: ClipWeights = ClipWeights(model="openai/clip-vit-base-patch32")
    """The CLIP that the decoder was trained on."""
    target: Weights | None = None
    """An image file. By default, each clip's seed picks scikit-image's photograph of a cat, a cup or a rocket."""


class ReFace(BaseConfig):
    """A feed-forward network, which a study trains against its surrogate on the data set's training videos."""

    kind: Literal["reface"] = "reface"
    model: Weights | None = None
    """The `generator.safetensors` of an earlier training, to use instead of training."""
    size: int = Field(default=96, ge=16, le=1024)
    """The resolution in pixels at which it runs. Its perturbation is resized to the frame."""
    width: int = Field(default=8, ge=4, le=256, multiple_of=4)
    """Channels of its first layer."""
    epochs: int = Field(default=20, ge=1)
    frames: int = Field(default=4, ge=1)
    """Consecutive frames in a batch."""
    learning_rate: float = Field(default=2e-3, gt=0)
    ssim: float = Field(default=0.95, ge=0, lt=1)
    """The SSIM below which a perturbation is penalised."""
    psnr: float = Field(default=35, ge=0, le=100)
    """The PSNR, in decibels, below which a perturbation is penalised."""
    steadiness: float = Field(default=1.0, ge=0)
    """The weight of the penalty on frame-to-frame differences of the perturbation."""
    seed: int = Field(default=0, ge=0)
