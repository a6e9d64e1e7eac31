"""Victims that are used as they are, against transformers' own processors and models."""

import numpy as np
import pytest
import torch
import transformers
from attack_parts import get_delta, make_clip
from skimage import data
from tiny_models import VISION
from torch import nn

import tva
from tva.encoders.hub import locate_encoder
from tva.errors import TvaError
from tva.study.classifier import PublishedClassifier as Settings
from tva.victims.base import Example
from tva.victims.kinds.published import PublishedClassifier

NAMES = {"id2label": {0: "dog", 1: "big cat", 2: "eel"}}
SQUARE = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
MODELS = {
    "VideoMAEForVideoClassification": ("VideoMAEImageProcessor", SQUARE, VISION | {"num_frames": 4}),
    "TimesformerForVideoClassification": ("VideoMAEImageProcessor", SQUARE, VISION | {"num_frames": 4}),
    "VivitForVideoClassification": (
        "VivitImageProcessor",
        SQUARE,
        VISION | {"num_frames": 4, "tubelet_size": [2, 8, 8]},
    ),
    "ViTForImageClassification": ("ViTImageProcessor", {"size": {"height": 32, "width": 32}}, VISION),
    "ResNetForImageClassification": (
        "ConvNextImageProcessor",
        {"size": {"shortest_edge": 32}, "crop_pct": 1.0},
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    ),
}


def predict_clips(encoder, clips, count=0, **settings):
    victim = PublishedClassifier(Settings(kind="published", backbone="", **settings), count, 0, encoder)
    return np.array(victim.predict([Example(None, None, lambda item=item: item) for item in clips]))


def save_model(name, directory):
    processor, options, sizes = MODELS[name]
    torch.manual_seed(0)
    architecture = getattr(transformers, name)
    model, processor = architecture(architecture.config_class(**sizes, **NAMES)), getattr(transformers, processor)
    for weight in model.parameters():
        weight.data.normal_(std=0.3)
    model.save_pretrained(directory)
    (processor := processor(**options)).save_pretrained(directory)
    return model.eval(), processor, tva.load_encoder(directory, "generic", precision="float32")


@pytest.mark.parametrize("name", MODELS)
def test_a_model_with_a_head_answers_as_transformers_does_and_can_be_attacked(name, tmp_path):
    model, processor, encoder = save_model(name, tmp_path)
    clips = [make_clip(4, seed=seed) for seed in range(3)]
    with torch.no_grad():
        expected = [model(**processor(list(item), return_tensors="pt")).logits.mean(0) for item in clips]
    np.testing.assert_allclose(predict_clips(encoder, clips), expected, atol=2e-3)
    features = encoder(torch.from_numpy(np.stack([make_clip(9, 40, 48, seed) for seed in range(2)])))
    assert (features.shape[:2], features.shape[3]) == ((2, encoder.count_steps(9)), encoder.width)
    for method in ("mi-fgsm", "strong"):
        assert np.abs(get_delta(tva.attack(clips[0], encoder, method), clips[0])).max() == 8


def test_logits_follow_the_data_set_s_order_of_classes(tmp_path):
    encoder = save_model("ViTForImageClassification", tmp_path)[2]
    reordered = predict_clips(encoder, [make_clip()], 3, classes=["Big_Cat", "dog", "eel"])
    assert np.array_equal(reordered, predict_clips(encoder, [make_clip()])[:, [1, 0, 2]])
    with pytest.raises(TvaError, match="has 3 classes, but the videos have 2"):
        predict_clips(encoder, [make_clip()], 2, classes=["dog", "eel"])


@pytest.mark.pretrained
def test_x_clip_is_zero_shot_as_in_transformers():
    directory = locate_encoder("microsoft/xclip-base-patch32", family="generic")
    clips = [np.stack([image()[30:254, 130:354]] * 8) for image in (data.chelsea, data.coffee)]
    encoder = tva.load_encoder(directory, "generic", precision="float32")
    actual = predict_clips(encoder, clips, 2, classes=["PettingCat", "drinking_coffee"])
    assert actual.argmax(1).tolist() == [0, 1]

    model, processor = (
        transformers.XCLIPModel.from_pretrained(directory),
        transformers.AutoProcessor.from_pretrained(directory),
    )
    text = processor.tokenizer(["petting cat", "drinking coffee"], padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = model(**text, **processor.image_processor(list(clips[1]), return_tensors="pt")).logits_per_video
    np.testing.assert_allclose(actual[1], expected[0], atol=1e-2)


class CustomClassifier(nn.Module):
    def __init__(self, finish=lambda logits: logits):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.head, self.finish = nn.Conv3d(3, 8, 3), nn.Linear(8, 3), finish

    def forward(self, clips):
        return self.finish(self.head(self.body(clips.transpose(1, 2)).relu().mean((2, 3, 4))))


def load_custom_encoder(monkeypatch, model, frames=4):
    monkeypatch.setattr("attack_parts.model", lambda: model, raising=False)
    return tva.load_encoder("attack_parts:model", "generic", size=32, frames=frames, precision="bfloat16")


def test_the_user_s_classifier_gets_pixels_from_0_to_1_and_lends_what_its_head_reads(monkeypatch):
    encoder, clips = (
        load_custom_encoder(monkeypatch, model := CustomClassifier()),
        np.stack([make_clip(4), make_clip(4, seed=1)]),
    )
    expected = model(torch.from_numpy(clips).permute(0, 1, 4, 2, 3) / 255)
    np.testing.assert_allclose(predict_clips(encoder, clips), expected, atol=1e-6)
    torch.testing.assert_close(model.head(encoder(torch.from_numpy(clips))[:, 0, 0]), expected)


@pytest.mark.parametrize(
    ("model", "frames", "cause"),
    [
        ("a model", 4, "must return a torch.nn.Module, not str"),
        (CustomClassifier(), 2, r"must take clips \[batch, 2 frames, 3, 32, 32\]"),
        (CustomClassifier(lambda logits: logits.argmax(1)), 4, r"must return logits .* not \[2\]"),
    ],
)
def test_a_classifier_that_breaks_the_contract_is_told_how(monkeypatch, model, frames, cause):
    with pytest.raises(TvaError, match=cause):
        load_custom_encoder(monkeypatch, model, frames)
