"""Block discovery and hooks, against the models' own intermediate outputs."""

from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import transformers
from attack_parts import make_clip
from tiny_classifiers import FRAME_COUNT, SIZE, build_tiny_classifier, build_tiny_processor
from torch import nn

import tva
from tva.audit.models import Model
from tva.encoders.families.generic import CustomClassifierEncoder
from tva.errors import TvaError
from tva.study.classifier import PublishedClassifier as Settings
from tva.victims.kinds.published import PublishedClassifier

BLOCK_CLASSES = {
    "ViTForImageClassification": "ViTLayer",
    "CLIPForImageClassification": "CLIPEncoderLayer",
    "SwinForImageClassification": "SwinLayer",
    "ResNetForImageClassification": "ResNetBottleNeckLayer",
    "TimesformerForVideoClassification": "TimesformerLayer",
    "VJEPA2ForVideoClassification": "VJEPA2Layer",
    "TimmWrapperForImageClassification": ("BasicBlock", "Bottleneck"),
}
PIXELS = torch.from_numpy(np.stack([make_clip(4, seed=seed) for seed in range(3)]))
CLIPS = PIXELS.permute(0, 1, 4, 2, 3) / 255


def save_classifier(name, directory, **config):
    model = build_tiny_classifier(name)
    model.config.update(config)
    model.save_pretrained(directory)
    build_tiny_processor(name).save_pretrained(directory)
    return directory


def load_encoder(directory, **options):
    return tva.load_encoder(directory, device="cpu", precision="float32", **options)


def build_victim(encoder, **settings):
    return PublishedClassifier(Settings(kind="published", backbone="", **settings), 0, 0, encoder)


@pytest.mark.parametrize("name", BLOCK_CLASSES)
def test_blocks_are_discovered_and_attacked(name, tmp_path):
    encoder = load_encoder(save_classifier(name, tmp_path))
    class_names = np.atleast_1d(BLOCK_CLASSES[name])
    modules = encoder.tower.named_modules()
    expected = [module for path, module in modules if type(module).__name__ in class_names and "predictor" not in path]
    assert [block.module for block in encoder.blocks] == expected
    clip = make_clip(FRAME_COUNT, SIZE, SIZE)
    variants = ({}, {"block": 1}, {"transforms": {"ftm": {"probability": 1}}})
    results = [tva.attack(clip, encoder, "mi-fgsm", steps=2, **settings).tobytes() for settings in variants]
    assert len(set(results)) == len(variants)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_timm_features_match_at_another_size_and_later_blocks_do_not_run(architecture, tmp_path):
    model = timm.create_model(architecture, num_classes=3).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    encoder = load_encoder(tmp_path, size=64)
    if is_vit := architecture == "test_vit":
        model.set_input_size((64, 64))
    frames = encoder.preprocess_frames(PIXELS).flatten(0, 1)
    assert frames.shape[-1] == 64
    torch.testing.assert_close(build_victim(encoder)(PIXELS), model(frames).unflatten(0, (3, 4)).mean(1))
    _, (expected,) = model.forward_intermediates(frames, indices=[0 if is_vit else 1])
    encoder.blocks[1].module.register_forward_pre_hook(lambda *_: pytest.fail("block 2 ran"))
    torch.testing.assert_close(encoder(PIXELS, 1).flatten(0, 1)[:, int(is_vit) :], expected.flatten(2).mT)
    assert Model.from_name(str(tmp_path)).has_head


def test_position_embeddings_are_interpolated(tmp_path):
    encoder = load_encoder(save_classifier("ViTForImageClassification", tmp_path), size=SIZE // 2)
    frames = encoder.preprocess_frames(PIXELS).flatten(0, 1)
    expected = transformers.ViTModel.from_pretrained(tmp_path)(frames, interpolate_pos_encoding=True)
    assert encoder.size == SIZE // 2
    torch.testing.assert_close(encoder(PIXELS).flatten(0, 1), expected.last_hidden_state, atol=1e-4, rtol=1e-4)


def test_fixed_size_model_keeps_its_size(tmp_path):
    directory = save_classifier("VideoMAEForVideoClassification", tmp_path)
    assert load_encoder(directory, family="generic", size=SIZE // 2, resize=SIZE // 2).size == SIZE


def test_multi_label_head_requires_the_setting(tmp_path):
    save_classifier("ViTForImageClassification", tmp_path, problem_type="multi_label_classification")
    assert Model.from_name(str(tmp_path)).is_multi_label
    with pytest.raises(TvaError, match="multi_label"):
        build_victim(load_encoder(tmp_path))(PIXELS)
    assert len(build_victim(load_encoder(tmp_path), multi_label=True)(PIXELS)) == len(PIXELS)


def test_sampling_includes_the_crop_margin(tmp_path):
    model = Model.from_name(str(save_classifier("VJEPA2ForVideoClassification", tmp_path)))
    resize = build_tiny_processor("VJEPA2ForVideoClassification").size["shortest_edge"]
    assert resize > SIZE
    assert model.get_sampling(None, None) == {"frames": FRAME_COUNT, "size": resize, "fit": "crop"}
    assert model.get_input_geometry(None) == {"size": SIZE, "resize": resize}


class BranchedClassifier(nn.Module):
    """Its transformer is sequence-first, and its side head runs last."""

    def __init__(self, combine, class_count=3):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Conv2d(3, 8, 8, 8)
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(8, 2, 16) for _ in range(2)))
        self.head, self.side_head, self.combine = nn.Linear(8, class_count), nn.Linear(3, class_count), combine

    def embed_frames(self, clips):
        return torch.stack([self.stem(frame).mean((2, 3)) for frame in clips.unbind(1)])

    def forward(self, clips):
        logits = self.head(self.layers(self.embed_frames(clips)).mean(0))
        return self.combine(logits, self.side_head(clips.mean((1, 3, 4))))


@pytest.mark.parametrize(
    "combine",
    [
        lambda main, side: main,
        lambda main, side: (main, side),
        lambda main, side: {"side": side, "logits": main},
        lambda main, side: SimpleNamespace(main=main, side=side),
        lambda main, side: main + 0.01 * side,
        lambda main, side: (1e6 * main).softmax(1),
    ],
    ids=["unused", "tuple", "dict", "object", "weak", "saturated"],
)
def test_features_are_on_the_path_to_the_logits(combine):
    encoder = CustomClassifierEncoder(model := BranchedClassifier(combine), 32, 4)
    hidden = model.embed_frames(CLIPS)
    torch.testing.assert_close(encoder(PIXELS)[:, 0, 0], model.layers(hidden).mean(0))
    assert [block.module for block in encoder.blocks] == list(model.layers)


def test_sequence_first_block_is_read_batch_first():
    encoder = CustomClassifierEncoder(model := BranchedClassifier(lambda main, side: main), 32, 4)
    torch.testing.assert_close(encoder(PIXELS, 1)[:, 0], model.layers[0](model.embed_frames(CLIPS)).transpose(0, 1))


@pytest.mark.parametrize("activation", [lambda logit: logit, lambda logit: logit.sigmoid().squeeze(1)])
def test_single_output_becomes_two_differentiable_logits(activation):
    model = BranchedClassifier(lambda main, side: activation(main), class_count=1)
    pixels = PIXELS.float().requires_grad_()
    logits = build_victim(CustomClassifierEncoder(model, 32, 4))(pixels)
    expected = model.head(model.layers(model.embed_frames(CLIPS)).mean(0))
    torch.testing.assert_close(logits, torch.cat([torch.zeros_like(expected), expected], dim=1))
    assert torch.autograd.grad(logits.sum(), pixels)[0].any()
