"""A linear classifier on the frozen backbone's time-averaged embedding."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tva.encoders.base import Encoder
from tva.study.classifier import LinearHead
from tva.victims.base import Example, Victim


class LinearClassifier(Victim):
    def __init__(self, settings: LinearHead, classes: int, width: int, encoder: Encoder | None) -> None:
        super().__init__()
        self.settings = settings
        self.weight = nn.Parameter(torch.zeros(classes, width))
        self.bias = nn.Parameter(torch.zeros(classes))
        self.centre = nn.Buffer(torch.zeros(width))
        self.spread = nn.Buffer(torch.ones(()))

    def forward(self, embeddings: Tensor) -> Tensor:
        return functional.linear((embeddings.mean(1) - self.centre) / self.spread, self.weight, self.bias)

    def fit(self, examples: Sequence[Example], resume: Path) -> dict[str, float]:
        """Logistic regression is convex and takes seconds, so no progress is saved to `resume`."""
        embeddings = self._load_mean_embeddings(examples)
        labels = torch.tensor([example.sample.label for example in examples], device=embeddings.device)
        self.centre.copy_(embeddings.mean((0, 1)))
        self.spread.copy_((embeddings - self.centre).std().clamp_min(1e-6))
        optimizer = torch.optim.LBFGS(self.parameters(), max_iter=500, line_search_fn="strong_wolfe")

        def compute_loss() -> Tensor:
            optimizer.zero_grad()
            penalty = self.settings.weight_decay * self.weight.square().sum() / 2
            total = functional.cross_entropy(self(embeddings), labels) + penalty
            total.backward()
            return total.detach()

        optimizer.step(compute_loss)
        accuracy = (self(embeddings).argmax(1) == labels).float().mean()
        return {"loss": float(compute_loss()), "train_accuracy": float(accuracy)}

    @torch.no_grad()
    def predict(self, examples: Sequence[Example]) -> list[np.ndarray]:
        return list(self(self._load_mean_embeddings(examples)).cpu().numpy())

    def _load_mean_embeddings(self, examples: Sequence[Example]) -> Tensor:
        means = np.stack([example.load().mean(0, keepdims=True) for example in examples])
        return torch.from_numpy(means).to(self.weight.device)


build = LinearClassifier
