"""Extraction of the features that the losses receive: block selection, pooling, probes and standardisation."""

import sys
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from tva.attacks.reference import Reference, encodes_motion, generate_reference_frames
from tva.defences.chain import Chain
from tva.encoders import memory
from tva.encoders.base import Encoder
from tva.study.attack import Attack

type Tap = int | None
"""Where features are read: a 1-based block number, or None for the encoder's output."""

_REFERENCES: WeakKeyDictionary[Encoder, dict[str, dict[Tap, Reference]]] = WeakKeyDictionary()


class FeatureExtractor:
    def __init__(self, encoder: Encoder, attack: Attack) -> None:
        self.encoder, self.attack = encoder, attack
        # Probes are deterministic and act per frame, so one instance serves every frame.
        self.probes = [Chain(probe, sys.maxsize, np.random.default_rng(0)) for probe in attack.probes]
        self.taps = list(dict.fromkeys(tap for step in range(attack.steps) for tap in self.get_taps(step)))
        self.references = self._get_references() if attack.standardise else {}

    def get_taps(self, step: int) -> list[Tap]:
        last_block = self.attack.block or len(self.encoder.blocks)
        blocks = (max(1, round(depth * last_block)) for depth in self.attack.get_depths(step))
        return list(dict.fromkeys(self.attack.block if block == last_block else block for block in blocks))

    def __call__(self, pixels: Tensor, taps: Sequence[Tap]) -> dict[Tap, Tensor]:
        features = self._extract_features(pixels, taps)
        if not self.references:
            return features
        return {tap: self.references[tap].standardise(tensor) for tap, tensor in features.items()}

    def _extract_features(self, pixels: Tensor, taps: Sequence[Tap]) -> dict[Tap, Tensor]:
        encoder, block = self.encoder, self.attack.block
        features = encoder.compute_outputs(pixels, taps)
        if block in features and self.attack.tokens == "pooled":
            frames, all_frames = pixels.flatten(0, 1), slice(0, pixels.shape[0] * pixels.shape[1])
            probed = (encoder(probe(frames.float(), all_frames).reshape(pixels.shape), block) for probe in self.probes)
            features[block] = torch.stack([encoder.pool(tensor) for tensor in (features[block], *probed)], dim=2)
        return features

    @torch.no_grad()
    def _get_references(self) -> dict[Tap, Reference]:
        """Return each tap's reference statistics, cached per encoder. Each noise image fills one time step."""
        encoder, cache = self.encoder, _REFERENCES.setdefault(self.encoder, {})
        key = str([self.taps, encoder.device, encoder.dtype, self.attack.block, self.attack.tokens, self.attack.probes])
        if key not in cache:
            features = self._extract_reference_features(moving=False)
            # With one frame per time step, consecutive frames are different images already.
            if encoder.step_frames > 1:
                moving_features = self._extract_reference_features(moving=True)
                if any(encodes_motion(features[tap], moving_features[tap]) for tap in self.taps):
                    features = moving_features
            cache[key] = {tap: Reference.from_features(chunks) for tap, chunks in features.items()}
        return cache[key]

    def _extract_reference_features(self, *, moving: bool) -> dict[Tap, list[Tensor]]:
        encoder = self.encoder
        frames = generate_reference_frames(encoder.size, encoder.step_frames, moving=moving).to(encoder.device)
        outputs = [
            self._extract_features(chunk[None], self.taps)
            for chunk in frames.split(memory.get_frames_per_pass(encoder, backward=False))
        ]
        return {tap: [output[tap] for output in outputs] for tap in self.taps}
