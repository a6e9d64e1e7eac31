import copy

import numpy as np
import pytest
import torch
from attack_parts import load_tiny_encoder, make_clip, run_attack
from tiny_models import save_tiny_model
from torch.nn import functional

import tva
from tva.attacks.engine import compute_loss_gradient
from tva.attacks.features import FeatureExtractor
from tva.attacks.gradient import PixelGradient
from tva.attacks.perturbation import Perturbation
from tva.attacks.reference import generate_pink_noise
from tva.attacks.transforms.fixed_attention import FixedAttention
from tva.encoders import int8
from tva.study import attack as settings
from tva.study.presets import resolve_preset

FAMILIES = ["xclip", "dinov2", "siglip", "videomae"]


def test_each_step_stops_at_its_depth():
    encoder = copy.deepcopy(load_tiny_encoder("dinov2"))
    attack, executed_blocks = resolve_preset("strong", {"depths": [[0.5], [0.5, 1]], "steps": 3}), []
    FeatureExtractor(encoder, attack)
    for index, block in enumerate(encoder.blocks):
        block.register_forward_hook(lambda *_, index=index: executed_blocks.append(index))
    run_attack([make_clip()], encoder, "strong", depths=attack.depths, steps=3)
    assert executed_blocks == [0, 1, 0, 1, 0, 1], (
        "three steps, the first also the clean pass; the reference is already cached"
    )
    assert attack.passes == 2.5


@pytest.mark.parametrize("family", FAMILIES)
def test_the_reference_is_centred_and_every_step_of_a_clip_moves_toward_it(family):
    encoder, attack = load_tiny_encoder(family), resolve_preset("strong", {"epsilon": 32})
    extract_features = FeatureExtractor(encoder, attack)
    noise = generate_pink_noise(encoder.size).repeat_interleave(encoder.step_frames, dim=0)
    assert all(
        features.mean(1).abs().max() < 1e-3
        for features in extract_features(noise[None], extract_features.taps).values()
    )

    clean = (generate_pink_noise(40)[:8, 8:, 8:] / 2).byte().numpy()
    adversarial = tva.attack(clean, encoder, "strong", epsilon=32)
    before, after = (
        extract_features(torch.from_numpy(frames)[None], extract_features.taps) for frames in (clean, adversarial)
    )
    assert all((((after[tap] - before[tap]) * before[tap]).sum((2, 3)) < 0).all() for tap in extract_features.taps)


@pytest.mark.parametrize("fused", [False, True])
def test_fixed_attention_passes_the_gradient_through_the_values_alone(fused):
    query, key, value = (torch.randn(1, 1, 5, 4, requires_grad=True) for _ in range(3))
    with FixedAttention(None, None, make_clip()[None].shape, []).altering(slice(0, 8)):
        attended = (
            functional.scaled_dot_product_attention(query, key, value)
            if fused
            else (query @ key.mT / 2).softmax(3) @ value
        )
    attended.sum().backward()
    assert query.grad is key.grad is None
    torch.testing.assert_close(value.grad[..., 0], (query @ key.mT / 2).softmax(3).sum(2))


@pytest.mark.parametrize("window", [None, 12])
@pytest.mark.parametrize("loss", sorted(settings.STEPWISE_LOSSES))
def test_stepwise_gradient_equals_the_general_gradient(loss, window, monkeypatch):
    probes = ["mirror"] if loss == "sensitivity" else []
    attack = resolve_preset("mi-fgsm", {"losses": {loss: 1}, "window": window, "probes": probes})

    def compute_gradient():
        perturbation = Perturbation([make_clip(37)], 8, 16, torch.device("cpu"))
        perturbation.randomise_delta([0], signs=False)
        return PixelGradient(perturbation, load_tiny_encoder("videomae"), attack, [0])(0)

    fast_path = compute_gradient()
    monkeypatch.setattr(settings, "STEPWISE_LOSSES", set())
    assert (fast_path - compute_gradient()).norm() < 1e-4 * fast_path.norm()


@pytest.mark.skipif(not int8.should_use_int8(torch.device("cpu"), torch.float32), reason="needs AVX2")
def test_int8_backward_pass_is_close_tracks_weight_updates_and_is_off_in_float32(tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "MIN_WEIGHT_COUNT", 1)
    monkeypatch.setattr("tva.compute.device.has_fast_bfloat16", lambda device: False)
    directory = save_tiny_model("siglip", tmp_path)
    encoders = [tva.load_encoder(directory, device="cpu", precision=precision) for precision in ("float32", "auto")]
    for _ in range(2):
        exact, approximate = (
            compute_loss_gradient(make_clip(), encoder, resolve_preset("tva", {}), 0)[1] for encoder in encoders
        )
        assert 0 < (exact - approximate).norm() < 0.05 * exact.norm()
        for encoder in encoders:
            encoder.blocks[0].mlp.fc2.weight.mul_(-3)


def test_result_does_not_depend_on_the_batch():
    clips = [make_clip(seed=seed) for seed in range(3)]
    batched, unbatched = (
        run_attack(clips, load_tiny_encoder("xclip"), "strong", frames_per_pass=size) for size in (64, 8)
    )
    assert np.mean(np.array(batched) != np.array(unbatched)) < 0.002


@pytest.mark.parametrize("family", FAMILIES)
def test_reusing_the_first_pass_for_clean_features_does_not_change_the_result(family, monkeypatch):
    def attack_clip():
        return run_attack([make_clip(37)], load_tiny_encoder(family), "strong", frames_per_pass=16, window=12)

    assert resolve_preset("strong", {}).first_pass_is_clean
    fast_path = attack_clip()
    monkeypatch.setattr(settings.Attack, "first_pass_is_clean", False)
    assert np.array_equal(fast_path, attack_clip())
