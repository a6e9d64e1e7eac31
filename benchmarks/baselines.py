"""MI-FGSM on the L1 distance of a clip's embeddings, as a user would run it without tva."""

import json

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from tva.encoders.hub import locate_encoder

EPSILON, STEP_SIZE = 8 / 255, 2 / 255
# With this offset on logit 0, the cross-entropy of class 1 is the distance plus a constant.
LOGIT_OFFSET = 50


class DistanceClassifier(nn.Module):
    """Each frame's distance from its clean embedding, as two logits. The model is unmodified."""

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        directory = locate_encoder(model)
        full_model = transformers.AutoModel.from_pretrained(directory, dtype=dtype, use_safetensors=True)
        self.tower = full_model.vision_model.to(device).eval()
        self.class_token = full_model.config.model_type == "xclip"
        processor = json.loads((directory / "preprocessor_config.json").read_bytes())
        self.mean, self.std = (
            torch.tensor(processor[key], device=device).view(3, 1, 1) for key in ("image_mean", "image_std")
        )

    def embed_pixels(self, pixels: Tensor) -> Tensor:
        output = self.tower(((pixels - self.mean) / self.std).to(next(self.parameters()).dtype))
        return (output.pooler_output if self.class_token else output.last_hidden_state.mean(1)).float()

    def initialize_attack(self, clip: np.ndarray) -> tuple[Tensor, Tensor]:
        """Cache the clean embeddings, and return the clip's pixels and a random initialization."""
        pixels = self.convert_to_pixels(clip)
        with torch.no_grad():
            self.clean_embeddings = self.embed_pixels(pixels)
        return pixels, (pixels + torch.empty_like(pixels).uniform_(-EPSILON, EPSILON)).clamp(0, 1)

    def convert_to_pixels(self, clip: np.ndarray) -> Tensor:
        return torch.from_numpy(clip).to(self.mean.device).permute(0, 3, 1, 2).contiguous() / 255

    def forward(self, pixels: Tensor) -> Tensor:
        distances = (self.embed_pixels(pixels) - self.clean_embeddings[: len(pixels)]).abs().mean(1)
        return torch.stack([distances + LOGIT_OFFSET, torch.zeros_like(distances)], dim=1)

    @torch.no_grad()
    def measure_distance(self, adversarial: np.ndarray) -> float:
        return float(self(self.convert_to_pixels(adversarial))[:, 0].mean()) - LOGIT_OFFSET


def convert_to_clip(pixels: Tensor) -> np.ndarray:
    return (255 * pixels).round().byte().permute(0, 2, 3, 1).cpu().numpy()


def run_plain_loop(model: DistanceClassifier, clip: np.ndarray, steps: int) -> np.ndarray:
    original, pixels = model.initialize_attack(clip)
    momentum = torch.zeros_like(original)
    for _ in range(steps):
        (gradient,) = torch.autograd.grad(model(pixels.requires_grad_())[:, 0].mean(), pixels)
        momentum = momentum + gradient / gradient.abs().mean()
        delta = (pixels.detach() + STEP_SIZE * momentum.sign() - original).clamp(-EPSILON, EPSILON)
        pixels = (original + delta).clamp(0, 1)
    return convert_to_clip(pixels)


def run_torchattacks(model: DistanceClassifier, clip: np.ndarray, steps: int) -> np.ndarray:
    """Neither library's MI-FGSM has a random initialization, without which the distance has no gradient. So each
    receives one as its input, and its result is projected onto the L-infinity ball around the clean clip."""
    import torchattacks

    original, pixels = model.initialize_attack(clip)
    attack = torchattacks.MIFGSM(model.eval(), eps=2 * EPSILON, alpha=STEP_SIZE, steps=steps, decay=1.0)
    return _project_to_budget(attack(pixels, torch.ones(len(clip), dtype=torch.long)), original)


def run_art(model: DistanceClassifier, clip: np.ndarray, steps: int) -> np.ndarray:
    from art.attacks.evasion import MomentumIterativeMethod
    from art.estimators.classification import PyTorchClassifier

    original, pixels = model.initialize_attack(clip)
    classifier = PyTorchClassifier(model, nn.CrossEntropyLoss(), pixels.shape[1:], 2, clip_values=(0, 1))
    attack = MomentumIterativeMethod(classifier, eps=2 * EPSILON, eps_step=STEP_SIZE, max_iter=steps, verbose=False)
    adversarial = attack.generate(pixels.cpu().numpy(), np.ones(len(clip), int))
    return _project_to_budget(torch.from_numpy(adversarial), original)


def _project_to_budget(pixels: Tensor, original: Tensor) -> np.ndarray:
    return convert_to_clip(pixels.to(original.device).clamp(original - EPSILON, original + EPSILON))


LIBRARY_ATTACKS = {"torchattacks": run_torchattacks, "art": run_art}
