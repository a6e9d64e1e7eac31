import json
from itertools import product

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from skimage import data
from tiny_models import PROCESSOR, save_tiny_model

import tva
from tva import plugins
from tva.compute.device import select_device, select_dtype
from tva.encoders.hub import FACE_FAMILIES
from tva.encoders.memory import get_frames_per_pass
from tva.errors import TvaError
from tva.study.weights import FAMILIES, GENERIC


@pytest.fixture(scope="module", params=sorted({*plugins.list_plugins(FAMILIES)} - {*FACE_FAMILIES, GENERIC}))
def model_path(request, tmp_path_factory):
    """Face models, whose size is fixed, are tested in tests/faces, and `generic` models in tests/audit."""
    return save_tiny_model(request.param, tmp_path_factory.mktemp(request.param))


def make_pixels(frames, height=32, width=32, batch=2):
    return torch.randint(256, (batch, frames, height, width, 3), generator=torch.Generator().manual_seed(0)).byte()


def load_float32_encoder(model, size=32):
    return tva.load_encoder(model, size=size, device="cpu", precision="float32")


def compute_reference_embeddings(model_path, clips, processor):
    """Compute one embedding per time step with the forward pass of transformers."""
    frames = (clips / 255 - torch.tensor(processor["image_mean"])) / torch.tensor(processor["image_std"])
    frames = frames.permute(0, 1, 4, 2, 3)
    model = transformers.AutoModel.from_pretrained(model_path, dtype=torch.float32).eval()
    match model.config.model_type:
        case "videomae":
            return model(frames).last_hidden_state.unflatten(1, (8, -1)).mean(2)
        case "dinov2":
            pooled = model(frames.flatten(0, 1)).pooler_output
        case "xclip":
            pooled = model.vision_model(frames.flatten(0, 1), interpolate_pos_encoding=True).pooler_output
        case "siglip":
            pooled = model.vision_model(frames.flatten(0, 1), interpolate_pos_encoding=True).last_hidden_state.mean(1)
        case "smolvlm":
            pooled = model.vision_model(frames.flatten(0, 1)).last_hidden_state.mean(1)
    return pooled.unflatten(0, clips.shape[:2])


@pytest.mark.parametrize(
    ("family", "size"), [("videomae", 32), ("smolvlm", 32), *product(["dinov2", "siglip", "xclip"], [32, 48])]
)
def test_embeddings_equal_those_of_transformers(tmp_path, family, size):
    model_path = save_tiny_model(family, tmp_path)
    encoder = load_float32_encoder(model_path, size=size)
    clips = make_pixels(max(encoder.clip_frames, 2), size, size)
    expected = compute_reference_embeddings(model_path, clips, PROCESSOR)
    torch.testing.assert_close(encoder.pool(encoder(clips)), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.pretrained
@pytest.mark.parametrize(
    "model", ["microsoft/xclip-base-patch32", "facebook/dinov2-small", "google/siglip-base-patch16-224"]
)
def test_published_weights_load_completely(model):
    encoder, clips = load_float32_encoder(model, size=224), make_pixels(8, 224, 224, batch=1)
    model_path = tva.encoders.hub.locate_encoder(model)
    with torch.no_grad():
        expected = compute_reference_embeddings(
            model_path, clips, json.loads((model_path / "preprocessor_config.json").read_text())
        )
    torch.testing.assert_close(encoder.pool(encoder(clips)), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.pretrained
@pytest.mark.parametrize("model", ["microsoft/xclip-base-patch32", "facebook/dinov2-small"])
def test_published_encoder_preprocesses_as_its_processor(model):
    encoder, image = load_float32_encoder(model, size=None), data.chelsea()
    processor = transformers.AutoImageProcessor.from_pretrained(tva.encoders.hub.locate_encoder(model))
    expected = processor([image], return_tensors="pt")["pixel_values"]
    error = (encoder.preprocess_frames(torch.from_numpy(image)[None, None]) - expected) * encoder.std
    assert error.abs().mean() < 0.5


@pytest.mark.pretrained
def test_smolvlm_runs_at_the_size_of_its_tiles():
    model_path = tva.encoders.hub.locate_encoder("HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    encoder, clips = load_float32_encoder(model_path, size=None), make_pixels(1, 512, 512, batch=1)
    with torch.no_grad():
        expected = compute_reference_embeddings(model_path, clips, {"image_mean": 0.5, "image_std": 0.5})
    torch.testing.assert_close(encoder.pool(encoder(clips)), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("frames", [1, 5, 19])
def test_any_length_and_shape_gives_features_and_gradients(model_path, frames):
    encoder = tva.load_encoder(model_path, size=32)
    clips = make_pixels(frames, 40, 57).float().requires_grad_()
    features = encoder(clips)
    assert features.shape[:2] == (2, encoder.count_steps(frames))
    assert features.shape[3] == encoder.width
    encoder.pool(features).square().sum().backward()
    assert (clips.grad.flatten(2).abs().amax(2) > 0).all()
    assert all(parameter.grad is None for parameter in encoder.parameters())


def test_clips_are_independent(model_path):
    encoder = load_float32_encoder(model_path)
    clips = make_pixels(2 * encoder.clip_frames)
    single_clip = encoder(clips[1:, encoder.clip_frames :])
    torch.testing.assert_close(encoder(clips)[1:, -single_clip.shape[1] :], single_clip, atol=1e-5, rtol=1e-5)
    assert get_frames_per_pass(encoder, backward=True) % encoder.clip_frames == 0


def test_no_block_runs_after_the_requested_one(model_path):
    encoder, executed_blocks = load_float32_encoder(model_path), []
    for index, block in enumerate(encoder.blocks):
        block.register_forward_hook(lambda *_, index=index: executed_blocks.append(index))
    encoder(make_pixels(2), block=1)
    assert executed_blocks == [0]


@pytest.mark.parametrize("error_kind", ["missing_keys", "unexpected_keys"])
def test_mismatched_weights_are_rejected(tmp_path, error_kind):
    path = save_tiny_model("dinov2", tmp_path) / "model.safetensors"
    weights = load_file(path)
    if error_kind == "missing_keys":
        del weights["layernorm.bias"]
    else:
        weights["unexpected.bias"] = torch.zeros(1)
    save_file(weights, path)
    with pytest.raises(TvaError, match=error_kind):
        load_float32_encoder(tmp_path)


def test_videomae_attention_biases_load_from_the_published_names(tmp_path):
    path = save_tiny_model("videomae", tmp_path) / "model.safetensors"
    weights = {
        key.replace("query.bias", "q_bias").replace("value.bias", "v_bias"): value
        for key, value in load_file(path).items()
    }
    save_file(weights, path)
    for index, block in enumerate(load_float32_encoder(tmp_path).blocks):
        attention, prefix = block.attention.attention, f"videomae.encoder.layer.{index}.attention.attention"
        assert attention.query.bias.any()
        assert torch.equal(attention.query.bias, weights[f"{prefix}.q_bias"])
        assert torch.equal(attention.value.bias, weights[f"{prefix}.v_bias"])


def test_pickled_weights_are_not_opened(tmp_path):
    save_tiny_model("dinov2", tmp_path).joinpath("model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(TvaError, match="safetensors"):
        load_float32_encoder(tmp_path)


def test_emulated_bfloat16_is_never_chosen(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert select_dtype(torch.device("cpu")) == torch.float32


def test_requesting_cuda_fails_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(TvaError, match="asked for a GPU"):
        select_device("cuda")
