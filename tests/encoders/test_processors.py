"""The differentiable preprocessing, against the processors of transformers and timm."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from skimage import data
from tiny_models import PROCESSOR, VISION, save_tiny_model
from torch.nn import functional

import tva
from tva.encoders.base import Encoder
from tva.encoders.calibration import calibrate_preprocessing
from tva.encoders.processor import apply_preprocessing, read_preprocessing
from tva.errors import TvaError

IMAGE = np.ascontiguousarray(data.chelsea()[::4, ::4])
PIXELS = torch.from_numpy(IMAGE)[None, None]
MARGIN = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
BitProcessor = transformers.BitImageProcessor


def load_float32_encoder(model, **options):
    return tva.load_encoder(model, device="cpu", precision="float32", **options)


def save_dinov2(directory, processor):
    processor.save_pretrained(save_tiny_model("dinov2", directory))
    return directory


def build_preprocessor(preprocessing):
    encoder = Encoder(width=0, size=preprocessing.size, patch=1, mean=[0] * 3, std=[1] * 3)
    apply_preprocessing(encoder, preprocessing)
    return encoder


def measure_error(encoder, expected):
    """Return the mean absolute error on `IMAGE`, in 8-bit levels."""
    actual = encoder.normalise_frames(encoder.resize_frames(PIXELS[0].permute(0, 3, 1, 2).float()))
    return ((actual - expected) * encoder.std).abs().mean().item()


def run_image_processor(processor):
    return processor([IMAGE], return_tensors="pt")["pixel_values"]


def patch_processor(monkeypatch, transform=lambda frames: frames, **options):
    """Make Bit's processor deviate from its saved config, by `options` and by a `transform` of its output."""
    preprocess = BitProcessor.preprocess

    def preprocess_differently(self, images, **arguments):
        return {"pixel_values": transform(preprocess(self, images, **arguments | options)["pixel_values"])}

    monkeypatch.setattr(BitProcessor, "preprocess", preprocess_differently)


@pytest.fixture
def model_directory(tmp_path):
    return save_dinov2(tmp_path, BitProcessor(**MARGIN))


def test_crop_margin_is_applied_and_gets_no_gradient(model_directory):
    encoder, pixels = load_float32_encoder(model_directory), PIXELS.float().requires_grad_()
    assert measure_error(encoder, run_image_processor(BitProcessor(**MARGIN))) < 0.5
    encoder(pixels).square().sum().backward()
    row_gradients = pixels.grad[0, 0].abs().sum((1, 2))
    assert not row_gradients[:3].any()
    assert row_gradients[8:-8].all()


def test_size_alone_is_a_bilinear_resize_without_a_margin(model_directory):
    encoder = load_float32_encoder(model_directory, size=32)
    frames = functional.interpolate(PIXELS[0].permute(0, 3, 1, 2).float(), (32, 48), mode="bilinear", antialias=True)
    mean, std = (
        255 * torch.tensor(values).view(3, 1, 1) for values in (BitProcessor.image_mean, BitProcessor.image_std)
    )
    assert torch.equal(encoder.preprocess_frames(PIXELS)[0], (frames[..., 8:40] - mean) / std)


@pytest.mark.parametrize(("size", "resize"), [(None, 32), (None, 50), (48, 55)])
def test_resize_sets_the_margin(model_directory, size, resize):
    processor = BitProcessor(size={"shortest_edge": resize}, crop_size=size or 32)
    encoder = load_float32_encoder(model_directory, size=size, resize=resize)
    assert measure_error(encoder, run_image_processor(processor)) < 0.5


def test_resize_applies_to_a_custom_encoder():
    encoder = load_float32_encoder("toy_encoder:Toy", size=32, resize=len(IMAGE))
    cropped = PIXELS[:, :, 21:53, 40:72]
    assert torch.equal(encoder(PIXELS), load_float32_encoder("toy_encoder:Toy", size=32)(cropped))


def test_margin_is_scaled_for_a_model_that_keeps_its_size(tmp_path):
    config = transformers.VideoMAEConfig(**VISION, num_frames=2)
    transformers.VideoMAEModel(config).save_pretrained(tmp_path)
    transformers.VideoMAEImageProcessor(**MARGIN).save_pretrained(tmp_path)
    encoder = load_float32_encoder(tmp_path, family="generic", size=16, resize=24)
    assert (encoder.size, encoder.resize) == (32, 48)


def test_resize_below_size_is_rejected(model_directory):
    with pytest.raises(TvaError, match="at least the crop's size, 32; got resize=24"):
        load_float32_encoder(model_directory, resize=24)


@pytest.mark.parametrize("size", [None, 48])
@pytest.mark.parametrize(
    "transform", [lambda frames: frames - 0.01, lambda frames: frames * 1.01, lambda frames: frames.roll(1, 1)]
)
def test_colour_mapping_in_code_is_calibrated(monkeypatch, model_directory, transform, size):
    patch_processor(monkeypatch, transform)
    colour = np.full((32, 32, 3), (12, 240, 99), dtype=np.uint8)
    expected = BitProcessor(**MARGIN)([colour], return_tensors="pt")["pixel_values"][0, :, 0, 0]
    actual = load_float32_encoder(model_directory, size=size).preprocess_frames(torch.from_numpy(colour)[None, None])
    torch.testing.assert_close(actual[0, 0, :, 0, 0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [None, 48])
@pytest.mark.parametrize("transform", [torch.tanh, lambda frames: frames.cumsum(1), lambda frames: frames * 0])
def test_other_colour_mappings_are_rejected(monkeypatch, model_directory, transform, size):
    patch_processor(monkeypatch, transform)
    with pytest.raises(TvaError, match=r"BitImageProcessor .* per-channel mean and std"):
        load_float32_encoder(model_directory, size=size)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": {"shortest_edge": 41}}, "differs in its resize or crop"),
        ({"size": {"height": 40, "width": 40}}, "differs in its resize or crop"),
        ({"resample": 2}, "differs in its resize or crop"),
        ({"transform": lambda frames: frames.flip(-1)}, "differs in its resize or crop"),
        ({"do_center_crop": False}, "returns 40 x 53 pixels"),
        ({"transform": lambda frames: frames.repeat(5, 1, 1, 1)}, "one 3-channel image for each"),
    ],
)
def test_geometry_that_differs_from_the_config_is_rejected(monkeypatch, model_directory, options, message):
    patch_processor(monkeypatch, **options)
    with pytest.raises(TvaError, match=message):
        load_float32_encoder(model_directory)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image_processor_type": "BitImageProcessor", "crop_size": 48}, "pads frames"),
        ({"image_processor_type": "Custom", "auto_map": {"AutoImageProcessor": "code.Custom"}}, "remote code"),
        ({"image_std": [1, 2]}, "invalid value"),
    ],
)
def test_unsupported_config_is_rejected(model_directory, settings, message):
    (model_directory / "preprocessor_config.json").write_text(json.dumps(PROCESSOR | settings))
    with pytest.raises(TvaError, match=message):
        load_float32_encoder(model_directory)


def test_video_processor_takes_precedence(tmp_path):
    transformers.VideoMAEImageProcessor(size=32, crop_size=32).save_pretrained(tmp_path)
    (processor := transformers.VivitVideoProcessor(**MARGIN)).save_pretrained(tmp_path)
    expected = processor([IMAGE[None]], return_tensors="pt")["pixel_values"][0]
    assert measure_error(build_preprocessor(calibrate_preprocessing(tmp_path)), expected) < 0.5


@pytest.mark.parametrize(
    "settings",
    [
        {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.875},
        {"feature_extractor_type": "DeiTFeatureExtractor", "size": 40, "crop_size": 32, "do_center_crop": True},
        {"feature_extractor_type": "VideoMAEFeatureExtractor", "size": 224, "do_center_crop": True},
        {"image_processor_type": "ConvNextImageProcessorFast", "size": {"shortest_edge": 384}, "crop_pct": 0.875},
        {"image_processor_type": "EfficientNetImageProcessor", "size": 32, "resample": 0, "rescale_offset": True},
        {"size": 32},
    ],
)
def test_published_config_forms_agree_with_the_auto_class(tmp_path, settings):
    transformers.ViTConfig().save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(PROCESSOR | settings))
    calibrated, configured = calibrate_preprocessing(tmp_path), read_preprocessing(tmp_path)
    expected = run_image_processor(transformers.AutoImageProcessor.from_pretrained(tmp_path))
    assert measure_error(build_preprocessor(calibrated), expected) < 0.5
    assert (configured.size, configured.resize, configured.crops) == (
        calibrated.size,
        calibrated.resize,
        calibrated.crops,
    )


@pytest.mark.parametrize("options", [{}, {"crop_pct": 0.9}, {"crop_mode": "squash", "interpolation": "bilinear"}])
def test_timm_config_agrees_with_timm_transform(tmp_path, options):
    timm = pytest.importorskip("timm")
    config = {"input_size": [3, 32, 32], "mean": [0.4, 0.5, 0.6]} | options
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": config}))
    expected = timm.data.create_transform(**timm.data.resolve_data_config(config))(Image.fromarray(IMAGE))
    assert measure_error(build_preprocessor(calibrate_preprocessing(tmp_path)), expected) < 0.5


def test_reading_the_config_does_not_import_torch(model_directory):
    code = (
        "import pathlib, sys; from tva.encoders.processor import read_preprocessing\n"
        "print(read_preprocessing(pathlib.Path(sys.argv[1])).resize, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, model_directory], text=True) == "40 False\n"
