"""Each classification architecture of transformers agrees with its own processor and model, or is rejected."""

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from skimage import data
from tiny_classifiers import (
    ARCHITECTURES,
    FRAME_COUNT,
    VIDEO_ARCHITECTURES,
    build_tiny_classifier,
    build_tiny_config,
    build_tiny_processor,
)

import tva
from tva.errors import TvaError
from tva.study.classifier import PublishedClassifier as Settings
from tva.victims.kinds.published import PublishedClassifier

# docs/preprocessing.md lists these. Each value is a pattern of the error message.
REJECTED = {
    "DinatForImageClassification": "natten",
    "DonutSwinForImageClassification": "returns 85 x 64 pixels",
    "ImageGPTForImageClassification": "input_ids",
    "PerceiverForImageClassificationConvProcessing": "returns 64 x 64 pixels",
    "PerceiverForImageClassificationFourier": "returns 64 x 64 pixels",
    "PerceiverForImageClassificationLearned": "returns 64 x 64 pixels",
    "PPLCNetForImageClassification": "differs in its resize or crop",
    "ShieldGemma2ForImageClassification": "ShieldGemma2",
    "Siglip2ForImageClassification": "gives its size",
    "TextNetForImageClassification": "returns 64 x 96 pixels",
}
# A landscape and a portrait clip, whose shapes differ from that of the probe clip.
CLIPS = [
    np.stack([image[2 * index :: 3, 2 * index :: 3][:height, :width] for index in range(FRAME_COUNT)])
    for image, height, width in ((data.chelsea(), 90, 143), (data.astronaut(), 160, 101))
]


def load_victim(directory):
    encoder = tva.load_encoder(directory, "generic", device="cpu", precision="float32")
    return PublishedClassifier(Settings(kind="published", backbone=""), 0, 0, encoder)


def compute_reference(name, model, processor, clip):
    """Return the normalised frames and the mean logits that transformers computes."""
    inputs = processor([clip] if name in VIDEO_ARCHITECTURES else list(clip), return_tensors="pt")
    frames = inputs.get("pixel_values_videos", inputs.get("pixel_values"))
    return frames.flatten(0, -4), model(frames).logits.mean(0)


@pytest.mark.parametrize("name", sorted(ARCHITECTURES.keys() - REJECTED.keys()))
@torch.no_grad()
def test_architecture_agrees_with_transformers(name, tmp_path):
    model, processor = build_tiny_classifier(name), build_tiny_processor(name)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    victim = load_victim(tmp_path)
    references = [compute_reference(name, model, processor, clip) for clip in CLIPS]
    logit_distance = (references[0][1] - references[1][1]).norm()
    assert logit_distance > 1e-3
    for clip, (expected_frames, expected_logits) in zip(CLIPS, references, strict=True):
        pixels = torch.from_numpy(clip)[None]
        frame_error = (victim.encoder.preprocess_frames(pixels)[0] - expected_frames) * victim.encoder.std
        assert frame_error.abs().mean() < 0.5
        assert (victim(pixels)[0] - expected_logits).norm() < 0.05 * logit_distance


@pytest.mark.parametrize("name", REJECTED)
def test_architecture_is_rejected(name, tmp_path):
    if name.startswith("Dinat") and not transformers.utils.is_natten_available():
        build_tiny_config(name).save_pretrained(tmp_path)
        save_file({"weight": torch.zeros(1)}, tmp_path / "model.safetensors")
    else:
        build_tiny_classifier(name).save_pretrained(tmp_path)
    build_tiny_processor(name).save_pretrained(tmp_path)
    with pytest.raises(TvaError, match=REJECTED[name]), torch.no_grad():
        load_victim(tmp_path)(torch.from_numpy(CLIPS[0])[None])
