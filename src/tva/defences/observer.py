"""Compute the attack detectors' features from frames, with forward passes only."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch.nn import functional

from tva.defences.chain import apply_defence
from tva.defences.signals import Signals
from tva.encoders.base import Encoder
from tva.encoders.embedding import embed_videos
from tva.errors import TvaError
from tva.study.defence import Defence


@dataclass(frozen=True)
class SignalExtractor:
    encoder: Encoder
    ensemble: Sequence[Encoder]
    probes: Sequence[Defence]

    @property
    def per_frame(self) -> bool:
        """Whether the signals of each time step depend on only one frame."""
        return all(encoder.clip_frames == 1 for encoder in (self.encoder, *self.ensemble))

    def __call__(self, frames: np.ndarray) -> Signals:
        embeddings = _compute_unit_embeddings(self.encoder, frames)
        sensitivity = np.zeros((len(embeddings), len(self.probes)), np.float32)
        for index, probe in enumerate(self.probes):
            transformed = _compute_unit_embeddings(self.encoder, apply_defence(frames, probe, seed=0))
            sensitivity[:, index] = np.linalg.norm(transformed - embeddings, axis=1)

        width = max((member.width for member in self.ensemble), default=0)
        ensemble = np.zeros((len(embeddings), len(self.ensemble), width), np.float32)
        first_frames = np.arange(len(embeddings)) * self.encoder.step_frames
        for index, member in enumerate(self.ensemble):
            ensemble[:, index, : member.width] = _compute_unit_embeddings(member, frames)[
                first_frames // member.step_frames
            ]
        return Signals(embeddings, sensitivity, ensemble)


def _compute_unit_embeddings(encoder: Encoder, frames: np.ndarray) -> np.ndarray:
    (embeddings,) = embed_videos(encoder, [frames])
    if not embeddings.isfinite().all():
        raise TvaError("an embedding is not finite: check the encoder's weights and precision")
    return functional.normalize(embeddings, dim=1).cpu().numpy()
