"""Time the paper's attacks at the paper's model and input sizes, with seeded weights. It is meant for a GPU."""

import argparse
from functools import partial

import numpy as np
import torch
import transformers
from timing import time_interleaved

from tva.attacks.engine import perturb
from tva.compute.device import select_device, select_dtype
from tva.encoders.families.siglip import Siglip
from tva.encoders.families.videomae import VideoMAE
from tva.study.presets import resolve_preset

SO400M = {
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "num_attention_heads": 16,
    "image_size": 384,
    "patch_size": 14,
}
VIDEO_LLM_SETTINGS = {"steps": 20, "step_size": 1, "tokens": "all"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fraction", type=float, default=1, help="scales depth, length and steps, for a smoke test")
    fraction, device = parser.parse_args().fraction, select_device()

    def scale_count(count: int) -> int:
        return max(1, round(fraction * count))

    siglip_config = transformers.SiglipVisionConfig(**SO400M, num_hidden_layers=scale_count(26))
    siglip = transformers.SiglipVisionModel(siglip_config)
    videomae = transformers.VideoMAEModel(transformers.VideoMAEConfig(num_hidden_layers=scale_count(12)))
    cases = {
        "SigLIP-so400m": (Siglip, siglip, 384, max(2, scale_count(8)), VIDEO_LLM_SETTINGS | {"steps": scale_count(20)}),
        "VideoMAE-B": (VideoMAE, videomae, 160, scale_count(768), {"steps": scale_count(4)}),
    }
    for name, (family, model, size, frame_count, settings) in cases.items():
        encoder = family(model, size=size, mean=[0.5] * 3, std=[0.5] * 3).freeze_weights(device, select_dtype(device))
        clips = [np.random.default_rng(0).integers(0, 256, (frame_count, size, size, 3), dtype=np.uint8)]
        attacks = {
            method: partial(
                lambda *inputs: list(perturb(*inputs)), clips, encoder, resolve_preset(method, {}, settings), [0]
            )
            for method in ("tva", "strong")
        }
        device_name = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
        for method, times in time_interleaved(attacks, 2).items():
            print(f"{name}, {frame_count} x {size} px, {device_name}, {encoder.dtype}, {method}: {min(times):.2f} s")


if __name__ == "__main__":
    main()
