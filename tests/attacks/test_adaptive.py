import numpy as np
import pytest
import torch
from attack_parts import get_delta, load_tiny_encoder, make_clip, run_attack
from face_weights import RESNET
from skimage import data, transform

import tva
from tva.attacks.engine import compute_loss_gradient
from tva.attacks.generator_training import compute_ssim as compute_differentiable_ssim
from tva.attacks.generator_training import train_generator
from tva.defences.chain import apply_defence
from tva.defences.observer import SignalExtractor
from tva.errors import TvaError
from tva.metrics.quality import compute_ssim
from tva.storage.tensors import write_tensors
from tva.study.attack_detection import AttackDetectionConfig
from tva.study.defence import parse_defence
from tva.study.generators import ReFace
from tva.study.presets import resolve_preset


@pytest.fixture(scope="module")
def face():
    crops = (data.astronaut()[20 + offset : 200 + offset, 135:315] for offset in range(3))
    return np.stack([transform.resize(head, (200, 200), preserve_range=True) for head in crops]).astype(np.uint8)


def compute_feature_distance(encoder, first, second):
    observe = SignalExtractor(encoder, [], [])
    return observe(first).compute_shifts(observe(second)).mean()


@pytest.mark.parametrize("defence", ["jitter", "blur"])
def test_eot_is_more_robust_to_its_defence_than_the_plain_attack(defence):
    # A static clip, so that temporal jitter alone changes nothing.
    encoder, clean, chain = load_tiny_encoder("videomae"), make_clip(1).repeat(16, axis=0), parse_defence(defence)
    plain, adaptive = (
        tva.attack(clean, encoder, "mi-fgsm", transforms=transforms, losses={"attack_parts:compute_rolled_error": 1})
        for transforms in ({}, {"eot": {"defences": [defence], "copies": 4}})
    )
    distances = [
        compute_feature_distance(encoder, apply_defence(adversarial, chain, 7), apply_defence(clean, chain, 7))
        for adversarial in (plain, adaptive)
    ]
    assert distances[1] > 1.05 * distances[0]


def test_eot_gradient_reaches_only_the_source_frames():
    attack = resolve_preset(
        "mi-fgsm", {"transforms": {"eot": {"defences": [{"kind": "drop", "share": 0.5}], "copies": 1}}}
    )
    _, gradient = compute_loss_gradient(make_clip(40), load_tiny_encoder("dinov2"), attack, 0)
    assert 10 < gradient.flatten(1).any(1).sum() < 30


def test_adaptive_attacks_lower_the_signal_that_they_target(face):
    encoder = tva.load_encoder(RESNET)
    observe = SignalExtractor(encoder, [], AttackDetectionConfig().probes)
    clean = observe(face)
    pgd, drift_aware, detector_aware = (
        observe(tva.attack(face, encoder, name, steps=10)) for name in ("pgd", "drift-aware", "detector-aware")
    )
    assert all(signals.compute_shifts(clean).mean() > 0.25 for signals in (pgd, drift_aware, detector_aware))
    assert drift_aware.drift.mean() < pgd.drift.mean() / 3
    assert detector_aware.sensitivity.mean() < 0.8 * drift_aware.sensitivity.mean()


def test_patch_is_identical_in_every_frame_and_confined_to_its_rectangle():
    clean, patch = make_clip(20), {"top": 0.25, "left": 0.5, "height": 0.25, "width": 0.5}
    (patched,) = run_attack([clean], load_tiny_encoder("dinov2"), "patch", frames_per_pass=8, patch=patch, steps=3)
    inside = np.zeros(clean.shape, bool)
    inside[:, 8:16, 16:] = True
    assert np.array_equal(patched[~inside], clean[~inside])
    assert (patched[:, 8:16, 16:] == patched[:1, 8:16, 16:]).all()
    assert (
        np.abs(get_delta(tva.attack(clean, load_tiny_encoder("dinov2"), "patch", epsilon=9, steps=2), clean)).max() == 9
    )


def test_trained_generator_generalises_to_unseen_frames(tmp_path):
    encoder, settings = load_tiny_encoder("dinov2"), ReFace(size=32, epochs=15, ssim=0, psnr=0)
    network, losses = train_generator(settings, 8, encoder, [make_clip(8, seed=1)], tmp_path / "resume.pt")
    write_tensors(tmp_path / "network.safetensors", network.state_dict())
    generator = {"kind": "reface", "size": 32, "model": str(tmp_path / "network.safetensors")}
    adversarial = tva.attack(make_clip(20), None, "reface", generator=generator)
    assert losses["final_loss"] < losses["first_loss"]
    assert np.abs(get_delta(adversarial, make_clip(20))).max() <= 8
    assert compute_feature_distance(encoder, adversarial, make_clip(20)) > 2 * compute_feature_distance(
        encoder, tva.attack(make_clip(20), None, "noise"), make_clip(20)
    )
    with pytest.raises(TvaError, match="does not fit"):
        tva.attack(make_clip(), None, "reface", generator=generator | {"width": 12})


def test_differentiable_ssim_is_close_to_scikit_image(face):
    noisy = tva.attack(face, None, "noise")
    actual = compute_differentiable_ssim(torch.tensor(face).float(), torch.tensor(get_delta(noisy, face)).float())
    assert float(actual) == pytest.approx(compute_ssim(face, noisy), abs=0.02), "it leaves out the luminance term"


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("reface", {}, "a study trains"),
        ("pgd", {"epsilon": 200}, "at most 127"),
        ("pgd", {"losses": {"sensitivity": -1}}, "needs `probes`"),
        ("detector-aware", {"probes": ["jitter"]}, "deterministic and per-frame"),
        ("tva-eot", {"transforms": {"eot": {"defences": ["jpg"]}}}, "did you mean 'jpeg'"),
    ],
)
def test_invalid_settings_are_rejected(method, settings, message):
    with pytest.raises(TvaError, match=message):
        tva.attack(make_clip(), load_tiny_encoder("dinov2"), method, **settings)
