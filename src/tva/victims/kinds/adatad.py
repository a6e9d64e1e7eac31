"""AdaTAD (Liu et al., 2024): ActionFormer with global attention, trained together with adapters in the backbone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tva.encoders.base import Encoder
from tva.encoders.embedding import embed_videos
from tva.encoders.memory import get_frames_per_pass
from tva.study.action_detector import ActionDetectorConfig
from tva.victims.base import Example
from tva.victims.detection.adapters import Adapters
from tva.victims.detection.checkpoint import conform_state_dict
from tva.victims.detection.head import Head, Points
from tva.victims.detection.network import Network
from tva.victims.detection.transformer import TransformerBlock
from tva.victims.detection.victim import DetectorVictim, EncoderLoader, get_backbone_weights, use_seed


class AdaTAD(DetectorVictim):
    def __init__(self, settings: ActionDetectorConfig, classes: int, width: int, encoder: Encoder) -> None:
        with use_seed(settings.seed):
            super().__init__(settings, Network(settings, width, TransformerBlock, Head(settings, classes)))
            self.adapters = Adapters.from_encoder(encoder)
        self.encoder = encoder
        self.windows_per_pass = max(1, get_frames_per_pass(encoder, backward=False) // settings.window)
        self.to(encoder.device).eval()

    def train(self, mode: bool = True) -> AdaTAD:
        super().train(mode)
        self.encoder.eval()
        return self

    def load_inputs(self, example: Example) -> np.ndarray:
        return example.load()

    def forward(self, inputs: Tensor, valid: Tensor) -> Points:
        """`inputs` are frames, or the backbone's features while the head trains alone."""
        if inputs.ndim == 5:
            if self.training:
                inputs = torch.stack([window.flip(2) if torch.rand(()) < 0.5 else window for window in inputs])
            inputs = self.adapters(self.encoder, inputs)
        return super().forward(inputs, valid)

    def fit(self, examples: Sequence[Example], resume: Path) -> dict[str, float]:
        settings, head_resume = self.settings, resume.with_stem(f"{resume.stem}-head")
        if settings.head_epochs and not resume.exists():
            self._fit_head(examples, head_resume)
        adapter_rate = {"lr": settings.adapter_learning_rate}
        # A pretrained head uses the adapters' learning rate: `learning_rate` would undo its training.
        groups = [group | adapter_rate if settings.head_epochs else group for group in self.group_parameters()]
        groups.append({"params": self.adapters.parameters(), **adapter_rate})
        metrics = self.train_windows(examples, self.load_inputs, groups, settings.epochs, resume)
        head_resume.unlink(missing_ok=True)
        return metrics

    def _fit_head(self, examples: Sequence[Example], resume: Path) -> None:
        """The adapters start as the identity, so until they train, one pass of the backbone serves every epoch."""
        embeddings = embed_videos(self.encoder, (example.load() for example in examples))
        pairs = zip(examples, embeddings, strict=True)
        cached = [replace(example, load=steps.cpu().numpy) for example, steps in pairs]
        self.train_windows(cached, super().load_inputs, self.group_parameters(), self.settings.head_epochs, resume)

    def load_backbone(self, weights: dict[str, Tensor], path: Path, load_encoder: EncoderLoader | None) -> None:
        """This victim does not share its backbone, so the checkpoint's weights replace it."""
        state = get_backbone_weights(self.encoder)
        for key, tensor in conform_state_dict(weights, state, path, f"the encoder {self.settings.backbone!r}").items():
            state[key].copy_(tensor)


build = AdaTAD
