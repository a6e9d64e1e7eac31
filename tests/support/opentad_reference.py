"""The seeded weights and inputs of OpenTAD's reference outputs, generated as their specification describes."""

import json
import zlib
from functools import lru_cache

import numpy as np
import torch
import transformers

from tva.encoders.families.videomae import VideoMAE

BACKBONE = "backbone.model.backbone."
BIAS_OFFSETS = {"cls_head.bias": -3, "reg_head.bias": 1, "gate_conv.bias": 2}


def read_reference(shared, name):
    directory = shared / "reference" / "opentad"
    return json.loads((directory / f"{name}.json").read_text()), dict(np.load(directory / f"{name}.npz"))


def create_rng(seed, name):
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


@lru_cache(maxsize=600)
def generate_weight(seed, key, shape):
    if key.endswith("loss_normalizer"):
        return torch.tensor(100)
    if key.endswith(("pos_embed", "shift_conv.weight")):  # Constants, which tva's loader does not read.
        return torch.zeros(shape)
    noise = create_rng(seed, key).standard_normal(shape)
    if key.endswith("bias"):
        values = 0.1 * noise + sum(offset for name, offset in BIAS_OFFSETS.items() if key.endswith(name))
    elif len(shape) <= 1 or key.endswith(".scale"):
        values = 1 + 0.1 * noise
    else:
        values = noise / np.sqrt(np.prod(shape[1:]))
    return torch.tensor(values, dtype=torch.float32)


def generate_weights(seed, shapes):
    return {key: generate_weight(seed, key, tuple(shape)) for key, shape in shapes.items()}


def save_checkpoint(path, state):
    torch.save({"epoch": 1, "state_dict_ema": {f"module.{key}": value for key, value in state.items()}}, path)
    return path


def generate_features(seed, name, length):
    return torch.tensor(create_rng(seed, f"features/{name}").standard_normal((768, length)).T, dtype=torch.float32)


def generate_frames(seed, name, count, height, width):
    rng = create_rng(seed, f"frames/{name}")
    pixels = rng.integers(0, 128, (3, count, height, width)) + rng.integers(0, 128, (3, count, 1, 1))
    return pixels.transpose(1, 2, 3, 0).astype(np.uint8)


class UncroppedVideoMAE(VideoMAE):
    """The reference frames are not square."""

    def preprocess_frames(self, pixels):
        return (pixels.permute(0, 1, 4, 2, 3).float() - self.mean) / self.std


def build_videomae(case):
    width = case["embed_dims"]
    config = transformers.VideoMAEConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=case["depth"],
        num_attention_heads=case["num_heads"],
    )
    model = transformers.VideoMAEModel(config)
    encoder = UncroppedVideoMAE(model, size=case["height"], mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
    return encoder.eval().requires_grad_(False)


def compute_match_fraction(actual, expected):
    """The smaller of both sets' fractions of rows with a match in the other, within the reference's tolerances."""
    is_close = (np.abs(actual[:, None] - expected) <= [0.011, 0.011, 2e-4, 0]).all(2)
    return min(is_close.any(0).mean(), is_close.any(1).mean())
