import fractions

import numpy as np
import pytest
import torch
from attack_parts import get_delta, make_clip
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from released_attacks import save_anyattack, save_x_transfer
from safetensors.numpy import load_file, save_file
from scipy import ndimage
from torch.nn import functional
from transformers import CLIPImageProcessorPil, CLIPModel

import tva
from tva.attacks.engine import perturb
from tva.encoders.hub import fetch_weights
from tva.errors import TvaError
from tva.study.presets import resolve_preset


@pytest.fixture(scope="module")
def universal(tmp_path_factory):
    return save_x_transfer(tmp_path_factory.mktemp("x-transfer"))


@pytest.fixture(scope="module")
def targeted(tmp_path_factory):
    return save_anyattack(tmp_path_factory.mktemp("anyattack"))


def assert_applied(adversarial, clean, pattern, epsilon):
    """`pattern` is [3, 224, 224] in units of 1/255. Each pixel must be the integer nearest to the exact result."""
    zoom = (1, clean.shape[1] / 224, clean.shape[2] / 224)
    resized = ndimage.zoom(pattern.astype(float), zoom, order=1, grid_mode=True, mode="nearest")
    exact = (clean + resized.transpose(1, 2, 0).clip(-epsilon, epsilon)).clip(0, 255)
    assert adversarial.dtype == np.uint8
    assert np.abs(adversarial - exact).max() < 0.51


@given(st.sampled_from([(1, 224, 224), (35, 9, 17), (2, 1, 300), (1, 250, 384)]), st.integers(1, 32))
def test_x_transfer_is_rescaled_resized_and_added_to_every_frame(universal, shape, epsilon):
    clean, delta = make_clip(*shape), load_file(f"{universal['model']}/model.safetensors")["delta"][0]
    adversarial = tva.attack(clean, None, "x-transfer", generator=universal, epsilon=epsilon)
    assert_applied(adversarial, clean, 255 * delta * epsilon / 12, epsilon)


def run_reference_decoder(state, embedding):
    """A functional reference implementation of the decoder, on the checkpoint's tensors."""

    def apply_conv(name, image):
        return functional.conv2d(image, state[f"{name}.weight"], state[f"{name}.bias"], padding="same")

    def apply_norm(name, image):
        gain, bias, mean, variance = (
            state[f"{name}.{key}"][:, None, None] for key in ("weight", "bias", "running_mean", "running_var")
        )
        return gain * (image - mean) / (variance + 1e-5).sqrt() + bias

    def apply_leaky_relu(image):
        return torch.maximum(image, 0.2 * image)

    image = (state["fc.0.weight"] @ embedding + state["fc.0.bias"]).view(256, 14, 14)
    for index in range(9):
        prefix = f"upsample_blocks.{index}"
        if index % 2:
            image = apply_leaky_relu(
                apply_norm(
                    f"{prefix}.bn", apply_conv(f"{prefix}.conv", image.repeat_interleave(2, 1).repeat_interleave(2, 2))
                )
            )
            continue
        hidden = apply_norm(
            f"{prefix}.bn2",
            apply_conv(
                f"{prefix}.conv2", apply_leaky_relu(apply_norm(f"{prefix}.bn1", apply_conv(f"{prefix}.conv1", image)))
            ),
        )
        attended = torch.zeros_like(hidden)
        if index < 8:
            projections = [
                apply_conv(f"{prefix}.attention.{name}", hidden).flatten(1).chunk(8)
                for name in ("keys", "queries", "values")
            ]
            heads = [(v @ k.softmax(1).T) @ q.softmax(0) for k, q, v in zip(*projections, strict=True)]
            attended = torch.cat(heads).view_as(hidden)
        image = apply_leaky_relu(image + hidden + apply_conv(f"{prefix}.attention.reprojection", attended))
    return apply_conv("final_conv", image)


@torch.no_grad()
def test_anyattack_decodes_the_named_target(targeted, tmp_path):
    target, clean = Image.fromarray(make_clip(1, 50, 90, seed=5)[0]), make_clip(18, 60, 230)
    target.convert("RGBA").save(tmp_path / "target.png")
    processor = CLIPImageProcessorPil(size={"height": 224, "width": 224}, do_center_crop=False, resample=2)
    features = CLIPModel.from_pretrained(targeted["clip"]).get_image_features(**processor(target, return_tensors="pt"))
    state = torch.load(targeted["model"], weights_only=True)["decoder_state_dict"]
    pattern = 255 * run_reference_decoder(
        {key[len("module.") :]: value for key, value in state.items()}, features.pooler_output[0]
    )
    assert 0.1 < (pattern.abs() < 16).float().mean() < 0.99

    generator = targeted | {"target": str(tmp_path / "target.png")}
    assert_applied(tva.attack(clean, None, "anyattack", generator=generator, epsilon=16), clean, pattern.numpy(), 16)


def test_seed_selects_the_default_target(targeted):
    attack, seeds = resolve_preset("anyattack", {"generator": targeted}), [*range(12), 3]
    paths = {name: fetch_weights(weights)[0] for name, weights in attack.get_weights().items()}
    results = list(perturb([make_clip()] * len(seeds), None, attack, seeds, paths=paths))
    assert len({result.tobytes() for result in results}) == 3
    assert {np.abs(get_delta(result, make_clip())).max() for result in results} == {8}
    np.testing.assert_array_equal(results[3], results[-1])
    unbatched = tva.attack(torch.from_numpy(make_clip()), None, "anyattack", generator=targeted, seed=3)
    np.testing.assert_array_equal(results[3], unbatched)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"delta_param": np.ones((1, 3, 4, 4))}, "not an L-infinity"),
        ({"delta": np.ones((1, 3, 4, 4)), "mask": np.ones(1)}, "2 tensors"),
        ({"delta": np.ones((1, 4, 4, 3))}, "not an L-infinity"),
        ({"delta": np.zeros((1, 3, 4, 4))}, "zero or not finite"),
        ({"delta": np.full((1, 3, 4, 4), np.nan)}, "zero or not finite"),
    ],
)
def test_invalid_perturbations_are_rejected(tmp_path, tensors, message):
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(TvaError, match=message):
        tva.attack(make_clip(), None, "x-transfer", generator={"kind": "x-transfer", "model": str(tmp_path)})


@pytest.mark.parametrize(
    ("field", "content", "message"),
    [
        ("model", {"state_dict": {}}, "no decoder_state_dict"),
        ("model", {"decoder_state_dict": {"extra": torch.ones(1)}}, "missing_keys.*1 unexpected_keys"),
        ("model", {"decoder_state_dict": fractions.Fraction(1, 2)}, "a pickle can run code"),
        ("model", {"decoder_state_dict": [1]}, "dictionary of tensors, not list"),
        ("target", {}, "not a readable image"),
    ],
)
def test_invalid_checkpoints_and_targets_are_rejected(targeted, tmp_path, field, content, message):
    torch.save(content, tmp_path / "file.pt")
    with pytest.raises(TvaError, match=message):
        tva.attack(make_clip(), None, "anyattack", generator=targeted | {field: str(tmp_path / "file.pt")})


def test_generator_lists_its_weights_and_ignores_the_loop_settings():
    attack = resolve_preset("anyattack", {"steps": 9, "transforms": {"di": {}}})
    assert (
        attack.get_canonical_form()
        == resolve_preset("anyattack", {}).get_canonical_form()
        != resolve_preset("noise", {}).get_canonical_form()
    )
    assert (list(attack.get_weights()), attack.passes) == (["model", "clip"], 0)
    assert attack.get_modules() == ["tva.attacks.generators.anyattack"]
    assert resolve_preset("noise", {}, {"generator": {"kind": "anyattack"}}).get_weights() == {}
    with pytest.raises(TvaError, match="`paths` lacks"):
        perturb([make_clip()], None, attack, [0])
    with pytest.raises(TvaError, match="takes no `losses`"):
        tva.attack(make_clip(), None, "tva", generator={"kind": "x-transfer"})
