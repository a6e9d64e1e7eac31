import copy

import numpy as np
import pytest
import torch
from attack_parts import get_delta, load_tiny_encoder, make_clip, run_attack
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import tva
from tva import plugins
from tva.attacks.engine import compute_loss_gradient, perturb
from tva.attacks.gradient import PixelGradient
from tva.attacks.perturbation import Perturbation
from tva.errors import TvaError
from tva.study.attack import LOSSES, TRANSFORMS
from tva.study.presets import PRESETS, resolve_preset

FAMILIES = ["xclip", "dinov2", "siglip", "videomae"]
ACTIVE_TRANSFORMS = {
    "di": {"probability": 1},
    "ftm": {"probability": 0.7},
    "sim": {"copies": 2},
    "bsr": {"copies": 2},
    "ti": {},
}
ACTIVE_TRANSFORMS["fixed-attention"] = {}
ACTIVE_TRANSFORMS["eot"] = {"defences": ["temporal", ["jpeg", "jitter"]], "copies": 1}


def compute_feature_shift(encoder, adversarial, clean):
    features = encoder.pool(encoder(torch.from_numpy(np.stack([adversarial, clean]))))
    return float((features[0] - features[1]).abs().mean())


def spy_on_input(encoder, callback):
    embed = encoder.embed_pixels
    encoder.embed_pixels = lambda pixels: (callback(pixels), embed(pixels))[1]


@pytest.fixture
def logged_encoder():
    """An encoder, and a log of its forward passes as (clip count, frame count, whether grad is enabled)."""
    encoder, log = copy.deepcopy(load_tiny_encoder("xclip")), []
    spy_on_input(encoder, lambda pixels: log.append((*pixels.shape[:2], torch.is_grad_enabled())))
    return encoder, log


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "method", [name for name in PRESETS if name != "patch" and not resolve_preset(name, {}).generator]
)
def test_every_preset_reaches_epsilon_reproducibly(method, precision):
    encoder, clean = load_tiny_encoder("videomae", precision), make_clip(11, 36, 47)
    first, repeated, other = (tva.attack(clean, encoder, method, epsilon=5, steps=2, seed=seed) for seed in (1, 1, 2))
    assert (first.shape, first.dtype) == (clean.shape, np.uint8)
    assert np.abs(get_delta(first, clean)).max() == 5
    assert np.array_equal(first, repeated)
    assert np.array_equal(first, other) == (resolve_preset(method, {}).start == "clean")
    np.testing.assert_array_equal(clean, make_clip(11, 36, 47))


@pytest.mark.parametrize("loss", plugins.list_plugins(LOSSES))
@pytest.mark.parametrize("transform", plugins.list_plugins(TRANSFORMS))
def test_every_transform_acts_on_every_loss(transform, loss):
    encoder, settings = load_tiny_encoder("xclip"), {"losses": {loss: 1}, "steps": 2}
    if loss == "sensitivity":
        settings["probes"] = ["mirror"]
    if loss in ("drift", "sensitivity"):
        # A penalty is flat until the clip has moved.
        settings["losses"] = {"shift": 1, loss: -1}
    (plain,) = run_attack([make_clip()], encoder, "mi-fgsm", **settings)
    (transformed,) = run_attack(
        [make_clip()], encoder, "mi-fgsm", transforms={transform: ACTIVE_TRANSFORMS[transform]}, **settings
    )
    assert np.abs(get_delta(transformed, make_clip())).max() == 8
    assert np.mean(plain != transformed) > 0.05


@pytest.mark.parametrize("family", FAMILIES)
def test_ascent_moves_features_further_than_noise_and_descent_less(family):
    encoder, clean = load_tiny_encoder(family), make_clip(16)
    noise, ascent = (
        compute_feature_shift(encoder, tva.attack(clean, encoder, method), clean) for method in ("noise", "mi-fgsm")
    )
    descent = compute_feature_shift(
        encoder, tva.attack(clean, encoder, "i-fgsm", losses={"l1": -1}, step_size=0.2, steps=10), clean
    )
    assert ascent > 3 * noise > 3 * descent


def test_the_gradient_is_that_of_equation_17():
    encoder, clean = load_tiny_encoder("xclip"), make_clip()
    point, gradient = compute_loss_gradient(clean, encoder, resolve_preset("tva", {"temperature": 0.1}), seed=3)
    start = point - torch.from_numpy(clean)
    assert start.abs().max() <= 8
    assert start.std() == pytest.approx(8 / 3**0.5, rel=0.03)
    z, adversarial = (encoder.pool(encoder(x[None]))[0] for x in (torch.from_numpy(clean), point.requires_grad_()))
    logits = functional.cosine_similarity(z[:, None], adversarial[None], dim=2) / 0.1
    bicon = sum(functional.cross_entropy(rows, torch.arange(8)) for rows in (logits, logits.T)) / 2
    tc = 1 - functional.cosine_similarity(adversarial[1:], adversarial[:-1]).mean()
    (functional.l1_loss(adversarial, z) + bicon + tc).backward()
    assert (gradient - point.grad).norm() < 1e-4 * point.grad.norm()


@pytest.mark.parametrize("family", ["xclip", "dinov2", "videomae"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"window": 12, "tokens": "all", "block": 1},
        *({"transforms": dict([item])} for item in ACTIVE_TRANSFORMS.items()),
    ],
    ids=str,
)
def test_the_gradient_in_spans_equals_that_of_one_pass(family, settings):
    attack = resolve_preset("tva", {"temperature": 0.1, **settings})

    def compute_gradients(span_frames):
        perturbation = Perturbation([make_clip(37)], 8, span_frames, torch.device("cpu"))
        perturbation.randomise_delta([0], signs=False)
        compute_gradient = PixelGradient(perturbation, load_tiny_encoder(family), attack, [0])
        return [compute_gradient(step).clone() for step in range(2)]

    for expected, actual in zip(compute_gradients(48), compute_gradients(16), strict=True):
        assert (expected - actual).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(
    "settings", [{}, {"contrast": "video"}, {"transforms": ACTIVE_TRANSFORMS | {"di": {}}}], ids=str
)
def test_a_result_depends_on_neither_batch_nor_order_nor_pass_size(settings):
    encoder, settings = load_tiny_encoder("xclip"), {"steps": 2, **settings}
    clips = [make_clip(frames, seed=seed) for seed, frames in enumerate([12, 12, 12, 5])]
    batched = run_attack(clips, encoder, "tva", frames_per_pass=64, **settings)
    unbatched = run_attack(clips[::-1], encoder, "tva", seeds=[3, 2, 1, 0], frames_per_pass=8, **settings)[::-1]
    for one, other in zip(batched, unbatched, strict=True):
        # Kernels sum in another order for another shape, which flips the sign of a few gradients near zero.
        assert np.mean(one != other) < 0.002


@pytest.mark.parametrize("method", ["tva", "sim", "bsr", "tva-ftm"])
def test_clean_features_are_computed_once_and_no_pass_is_repeated(logged_encoder, method):
    encoder, log = logged_encoder
    run_attack([make_clip()], encoder, method)
    assert log == [(1, 8, False)] + [(1, 8, True)] * resolve_preset(method, {}).passes


def test_clips_are_batched_lazily_and_no_pass_is_too_large(logged_encoder, tmp_path):
    encoder, log = logged_encoder
    np.save(tmp_path / "long.npy", make_clip(40))
    clips = [make_clip(7), make_clip(7), make_clip(7), np.load(tmp_path / "long.npy", mmap_mode="r")]
    results = perturb(clips, encoder, resolve_preset("tva", {"steps": 1}), range(4), frames_per_pass=20)
    next(results)
    assert log == [(2, 7, False), (2, 7, True)]
    assert [len(result) for result in results] == [7, 7, 40]
    assert max(count * frames for count, frames, _ in log) == 16


def test_windows_share_their_features_and_confine_the_loss(logged_encoder):
    encoder, log = logged_encoder
    attack, clips = resolve_preset("tva", {"window": 8, "temperature": 0.1}), [make_clip(32), make_clip(32)]
    clips[1][24:] = make_clip(8, seed=1)
    one, other = (compute_loss_gradient(frames, encoder, attack, 0)[1] for frames in clips)
    assert log == [(1, 32, False), (1, 32, True)] * 2
    assert torch.equal(one[:16], other[:16])
    assert not torch.equal(one[16:24], other[16:24])


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("method", ["noise", "tva", "tva-released"])
def test_black_and_white_clips_stay_in_range_at_every_step(logged_encoder, method, level):
    (encoder, _), inputs = logged_encoder, []
    spy_on_input(encoder, lambda pixels: inputs.append(pixels.detach().float()))
    clean = np.full((8, 32, 32, 3), level, np.uint8)
    assert np.abs(get_delta(tva.attack(clean, encoder, method), clean)).max() == 8
    assert all(pixels.min() >= 0 and pixels.max() <= 255 and (pixels - level).abs().max() <= 8 for pixels in inputs)


def test_noise_is_random_signs_times_epsilon():
    grey = np.full((20, 32, 32, 3), 128, np.uint8)
    noise = get_delta(tva.attack(grey, None, "noise", epsilon=6), grey)
    assert set(np.unique(noise)) == {-6, 6}
    assert abs(noise.mean()) < 0.1
    assert not np.array_equal(noise[0], noise[16])


@pytest.mark.parametrize(("moved", "expected"), [(0.4, 0), (0.6, 1), (-0.4, 0), (-0.6, -1)])
def test_pixels_are_rounded_and_not_truncated(moved, expected):
    pixels = np.arange(1, 253, dtype=np.uint8).reshape(1, 12, 7, 3)
    perturbation = Perturbation([pixels], 8, 1, torch.device("cpu"))
    perturbation.add_step(slice(None), torch.ones(()), moved)
    assert (get_delta(perturbation.round_to_uint8()[0], pixels) == expected).all()


@pytest.mark.parametrize("std_factor", [0.1, 5])
def test_the_budget_is_in_pixels_whatever_the_normalisation(std_factor):
    encoder = copy.deepcopy(load_tiny_encoder("siglip"))
    encoder.std *= std_factor
    assert np.abs(get_delta(tva.attack(make_clip(), encoder), make_clip())).max() == 8


@given(st.integers(1, 10), st.integers(1, 40), st.integers(1, 40), st.integers(1, 127), st.floats(0.1, 255))
def test_any_shape_budget_and_step_stay_within_the_budget(frames, height, width, epsilon, step_size):
    clean, transforms = (
        make_clip(frames, height, width),
        ACTIVE_TRANSFORMS | {"bsr": {"copies": 1}, "sim": {"copies": 1}},
    )
    settings = {"epsilon": epsilon, "step_size": step_size, "steps": 2, "transforms": transforms}
    adversarial = tva.attack(clean, load_tiny_encoder("siglip"), **settings)
    assert adversarial.shape == clean.shape
    assert np.abs(get_delta(adversarial, clean)).max() <= epsilon


def test_a_zero_gradient_is_an_error():
    constant_encoder = copy.deepcopy(load_tiny_encoder("dinov2"))
    constant_encoder.model.embeddings.patch_embeddings.projection.weight.zero_()
    with pytest.raises(TvaError, match="gradient is zero"):
        tva.attack(make_clip(), constant_encoder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"losses": {"attack_parts:compute_nan_loss": 1}}, "not finite"),
        ({"losses": {"attack_parts:compute_scalar_loss": 1}}, "one value per clip"),
        ({"transforms": {"attack_parts:Detached": {}}}, "no gradient reaches"),
    ],
)
def test_invalid_plugin_is_an_error(settings, message):
    with pytest.raises(TvaError, match=message):
        tva.attack(make_clip(), load_tiny_encoder("dinov2"), **settings)


def test_custom_loss_and_transform_are_used():
    settings = {
        "losses": {"attack_parts:compute_rolled_error": 1},
        "transforms": {"attack_parts:TopRows": {"options": {"rows": 5}}},
    }
    start, _ = compute_loss_gradient(make_clip(), load_tiny_encoder("dinov2"), resolve_preset("tva", {}), 0)
    moved = tva.attack(make_clip(), load_tiny_encoder("dinov2"), **settings) != start.round().numpy()
    assert moved[:, :5].mean() > 0.5
    assert not moved[:, 5:].any()


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_gpu_agrees_with_the_cpu(family):
    attack = resolve_preset("tva", {"temperature": 0.1, "transforms": ACTIVE_TRANSFORMS})
    cpu, gpu = (
        compute_loss_gradient(make_clip(20), load_tiny_encoder(family, device=name), attack, 0)
        for name in ("cpu", "cuda")
    )
    assert torch.equal(cpu[0], gpu[0].cpu())
    assert (cpu[1] - gpu[1].cpu()).norm() < 0.05 * cpu[1].norm()
    frames = torch.from_numpy(make_clip(20)).cuda()
    adversarial = tva.attack(frames, load_tiny_encoder(family, "auto", "cuda"), transforms=ACTIVE_TRANSFORMS)
    assert (adversarial.int() - frames).abs().max() == 8
