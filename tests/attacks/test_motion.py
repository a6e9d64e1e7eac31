"""`strong` on an encoder of frame differences, whose features are constant on still clips."""

import numpy as np
import pytest
import torch
from attack_parts import get_delta, load_tiny_encoder, run_attack
from torch import nn

from tva.attacks.features import FeatureExtractor
from tva.attacks.reference import Reference, generate_pink_noise
from tva.encoders.base import Encoder
from tva.study.presets import resolve_preset

FRAMES, SIZE, WIDTH = 4, 32, 16


class MotionEncoder(Encoder):
    clip_frames = step_frames = FRAMES

    def __init__(self, appearance_channels=0):
        super().__init__(width=WIDTH, size=SIZE, patch=4, mean=[0] * 3, std=[1] * 3)
        torch.manual_seed(0)
        self.layers = nn.ModuleList([nn.Conv3d(3, WIDTH, (1, 4, 4), (1, 4, 4), bias=False)])
        self.appearance_channels = appearance_channels

    @property
    def blocks(self):
        return self.layers

    def patches(self, frames):
        return frames

    def run_block(self, index, hidden):
        clips, count = hidden.reshape(-1, FRAMES, 3, SIZE, SIZE).transpose(1, 2), self.appearance_channels
        maps = torch.cat([self.layers[0](clips[:, :, 1:])[:, :count], self.layers[0](clips.diff(dim=2))[:, count:]], 1)
        return maps.relu().flatten(2).mT.unflatten(0, (len(hidden), -1))


def make_panning_clip(index, speed):
    image = generate_pink_noise(SIZE + 8)[index].byte().numpy()
    return np.stack([image[:SIZE, frame * speed : frame * speed + SIZE] for frame in range(FRAMES)])


@pytest.mark.parametrize("appearance_channels", [0, WIDTH // 2])
def test_standardised_motion_features_have_about_unit_std(appearance_channels):
    encoder = MotionEncoder(appearance_channels).requires_grad_(False)
    clips = torch.from_numpy(np.stack([make_panning_clip(index, 1) for index in range(16)]))
    features = FeatureExtractor(encoder, resolve_preset("strong", {"tokens": "all"}))(clips, [None])[None]
    assert 0.4 < features[..., WIDTH // 2 :].std() < 1.5


def test_strong_displaces_motion_features_more_than_noise():
    encoder, clip = MotionEncoder().requires_grad_(False), make_panning_clip(0, 1)
    clips = [clip, *(run_attack([clip], encoder, method)[0] for method in ("strong", "noise"))]
    clean, strong, noise = encoder.pool(encoder(torch.from_numpy(np.stack(clips))))
    assert (strong - clean).norm() > 2 * (noise - clean).norm()


def test_still_clip_is_attacked_and_does_not_affect_its_batch():
    encoder, clips = MotionEncoder().requires_grad_(False), [make_panning_clip(0, 1), make_panning_clip(1, 0)]
    moving, still = run_attack(clips, encoder, "strong")
    np.testing.assert_array_equal(moving, run_attack(clips[:1], encoder, "strong")[0])
    assert np.abs(get_delta(still, clips[1])).mean() > 6


def test_videomae_keeps_the_still_reference():
    encoder = load_tiny_encoder("videomae")
    extractor = FeatureExtractor(encoder, resolve_preset("strong", {"tokens": "all"}))
    frames = generate_pink_noise(encoder.size).repeat_interleave(encoder.step_frames, dim=0)
    expected = Reference.from_features([encoder(frames[None])])
    torch.testing.assert_close(extractor.references[None], expected, atol=1e-4, rtol=1e-4)
