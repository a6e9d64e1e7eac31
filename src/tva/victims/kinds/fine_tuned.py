"""A classifier whose whole backbone is trained with its head."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tva.compute.training import train_model
from tva.encoders.base import Encoder
from tva.encoders.embedding import embed_videos
from tva.study.classifier import FineTuned
from tva.victims.base import Example, Victim


class FineTunedClassifier(Victim):
    def __init__(self, settings: FineTuned, classes: int, width: int, encoder: Encoder) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = encoder
        self.head = nn.Linear(width, classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, pixels: Tensor) -> Tensor:
        return self._classify_embeddings(self.backbone.pool(self.backbone(pixels)))

    def fit(self, examples: Sequence[Example], resume: Path) -> dict[str, float]:
        settings, device, precision = self.settings, self.backbone.device, self.backbone.dtype
        steps_per_epoch = math.ceil(len(examples) / settings.batch_size)

        def generate_batches(random: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
            for indices in np.array_split(random.permutation(len(examples)), steps_per_epoch):
                batch = [examples[index] for index in indices.tolist()]
                clips = [example.load()[:, :, :: random.choice([1, -1])] for example in batch]
                yield torch.from_numpy(np.stack(clips)), torch.tensor([example.sample.label for example in batch])

        def compute_loss(batch: tuple[Tensor, Tensor]) -> Tensor:
            with torch.autocast(device.type, torch.bfloat16, enabled=precision == torch.bfloat16):
                return functional.cross_entropy(self(batch[0]).float(), batch[1].to(device))

        # Updates this small would be rounded away in bfloat16.
        self.backbone.cast_weights(torch.float32).requires_grad_(True)
        groups = [
            {"params": self.backbone.parameters(), "lr": settings.learning_rate},
            {"params": self.head.parameters(), "lr": settings.head_learning_rate},
        ]
        metrics = train_model(
            self,
            torch.optim.AdamW(groups, fused=True),
            settings.epochs,
            generate_batches,
            compute_loss,
            steps_per_epoch=steps_per_epoch,
            warmup_epochs=settings.epochs / 10,
            seed=settings.seed,
            resume=resume,
            clip_norm=1.0,
        )
        self.backbone.cast_weights(precision).requires_grad_(False)
        return metrics

    @torch.no_grad()
    def predict(self, examples: Sequence[Example]) -> list[np.ndarray]:
        embeddings = embed_videos(self.backbone, (example.load() for example in examples))
        return [self._classify_embeddings(steps[None])[0].cpu().numpy() for steps in embeddings]

    def _classify_embeddings(self, embeddings: Tensor) -> Tensor:
        pooled = embeddings.mean(1)
        return self.head(functional.layer_norm(pooled, pooled.shape[1:]))


build = FineTunedClassifier
