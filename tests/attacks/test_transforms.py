"""The transforms that torchattacks lacks, against their definitions."""

import numpy as np
import torch
from attack_parts import load_tiny_encoder, make_clip
from scipy import ndimage

from tva.attacks.transforms.bsr import BlockShuffleRotation
from tva.attacks.transforms.ftm import FeatureTuningMixup
from tva.study.attack import Bsr, Ftm

FULL_SPAN = slice(0, 8)


def build_transform(transform, settings, pixels):
    return transform(settings, load_tiny_encoder("dinov2"), pixels.shape, [np.random.default_rng(0)])


def test_bsr_without_rotation_rearranges_whole_blocks():
    positions = torch.arange(20.0 * 30).view(1, 1, 20, 30, 1).expand(1, 8, 20, 30, 3)
    bsr, outputs = build_transform(BlockShuffleRotation, Bsr(degrees=0), positions), set()
    for copy in range(8):
        bsr.draw(copy)
        shuffled = bsr.pixels(positions, FULL_SPAN).round()
        assert torch.equal(shuffled, shuffled[:, :1, ..., :1].expand_as(shuffled))
        frame = shuffled[0, 0, ..., 0]
        assert torch.equal(frame.flatten().sort().values, torch.arange(600.0))
        assert len((frame - positions[0, 0, ..., 0]).unique()) <= 4
        outputs.add(frame.numpy().tobytes())
    assert len(outputs) > 4


def test_bsr_rotates_a_block_as_scipy_does():
    y, x = np.mgrid[:25, :41]
    ramp = torch.from_numpy(100.0 + x + 2 * y).float().view(1, 1, 25, 41, 1).expand(1, 8, 25, 41, 3)
    bsr, angles = build_transform(BlockShuffleRotation, Bsr(blocks=1), ramp), []
    for copy in range(10):
        bsr.draw(copy)
        rotated = bsr.pixels(ramp, FULL_SPAN)[0, 0, ..., 0].numpy()
        slope = complex(rotated[12, 21] - rotated[12, 20], rotated[13, 20] - rotated[12, 20])
        angles.append(np.angle((1 + 2j) / slope, deg=True))
        expected = ndimage.rotate(ramp[0, 0, ..., 0].numpy(), angles[-1], reshape=False, order=1)
        np.testing.assert_allclose(rotated[expected > 0], expected[expected > 0], atol=0.01)
        assert (rotated[ndimage.maximum_filter(expected, 3) == 0] == 0).all()
    assert -24 <= min(angles) < -10 < 10 < max(angles) <= 24


def build_mixup(**settings):
    encoder, pixels = load_tiny_encoder("dinov2"), torch.from_numpy(make_clip())[None]
    ftm = build_transform(FeatureTuningMixup, Ftm(probability=1, **settings), pixels)
    with ftm.observing(FULL_SPAN):
        clean = encoder(pixels, block=1)[0]

    def run_mixed_pass():
        ftm.draw(0)
        with ftm.altering(FULL_SPAN):
            return encoder(pixels, block=1)[0]

    return ftm, clean, run_mixed_pass


def test_ftm_mixes_in_clean_features_of_another_step_per_channel():
    _, clean, run_mixed_pass = build_mixup(moments=3)
    for step, mixed in enumerate(run_mixed_pass().detach()):
        fits = []
        for source_step in {0, 4, 7} - {step}:
            direction, displacement = clean[source_step] - clean[step], mixed - clean[step]
            mix_ratios = (direction * displacement).sum(0) / direction.square().sum(0)
            if torch.allclose(mix_ratios * direction, displacement, atol=1e-4):
                fits.append(mix_ratios)
        (mix_ratios,) = fits
        assert 0 <= mix_ratios.min() < 0.2 < 0.55 < mix_ratios.max() <= 0.75


def test_ftm_learns_a_feature_perturbation_that_lowers_the_loss():
    ftm, clean, run_mixed_pass = build_mixup(mix=0)
    weights = torch.randn(clean.shape[1:], generator=torch.Generator().manual_seed(0))
    (weights * run_mixed_pass()).sum().backward(inputs=ftm.learnt())
    expected = -0.01 * clean.norm(dim=(1, 2), keepdim=True) * weights / weights.norm()
    torch.testing.assert_close(run_mixed_pass() - clean, expected)
