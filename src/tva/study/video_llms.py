"""Settings of the paper's three video language models, which load their authors' released files."""

from typing import Literal

from pydantic import Field

from tva.study.language import LanguageVictim
from tva.study.weights import Weights


class LanguageBindWeights(Weights):
    """LanguageBind is published as a PyTorch file."""

    files: tuple[str, ...] = ("config.json", "pytorch_model.bin")
    """Glob patterns of the required files."""


class VideoChat2Weights(Weights):
    """The last stage's checkpoint holds the tower, the Q-Former, the projection and the LoRA weights."""

    files: tuple[str, ...] = ("videochat2_7b_stage3.pth",)
    """The required checkpoint file."""


class VicunaWeights(Weights):
    """Applying Vicuna's delta gives safetensors or PyTorch files, depending on the tool's version."""

    files: tuple[str, ...] = ("*.json", "tokenizer.model", "model*.safetensors", "pytorch_model*.bin")
    """Glob patterns of the required files."""


class BertVocabulary(Weights):
    """BERT's tokenizer, without its weights."""

    files: tuple[str, ...] = ("vocab.txt",)
    """The required vocabulary file."""


class Port(LanguageVictim):
    batch_size: int = Field(default=4, ge=1)
    """The number of prompts per batch."""


class LlavaVideo(Port):
    """LLaVA-Video, the paper's "LLaVA-NeXT": SigLIP and Qwen2."""

    kind: Literal["llava-video"] = "llava-video"
    model: Weights = Weights(model="lmms-lab/LLaVA-Video-7B-Qwen2")
    """The authors' checkpoint, not a conversion for transformers."""
    pooling: Literal["average", "bilinear"] = "average"
    """The 2 x 2 pooling of a frame's tokens. The authors evaluate with average, and train with bilinear."""


class VideoLlava(Port):
    """Video-LLaVA: LanguageBind's video tower and Vicuna v1.5."""

    kind: Literal["video-llava"] = "video-llava"
    model: Weights = Weights(model="LanguageBind/Video-LLaVA-7B")
    """The authors' checkpoint, not the `-hf` conversion."""
    tower: LanguageBindWeights = LanguageBindWeights(model="LanguageBind/LanguageBind_Video_merge")
    """The video tower."""


class VideoChat2(Port):
    """VideoChat2: UMT, a Q-Former and Vicuna v0 with LoRA."""

    kind: Literal["videochat2"] = "videochat2"
    model: VideoChat2Weights = VideoChat2Weights(model="OpenGVLab/videochat")
    """The stage 3 checkpoint."""
    vicuna: VicunaWeights = VicunaWeights(model="./weights/vicuna-7b-v0")
    """A directory with Vicuna-7B v0, which you prepare manually: see docs/ports.md."""
    vocabulary: BertVocabulary = BertVocabulary(model="google-bert/bert-base-uncased")
    """The vocabulary that tokenises the Q-Former's instruction."""
    size: int = Field(default=224, ge=16, multiple_of=16)
    """The vision tower's input size in pixels."""
