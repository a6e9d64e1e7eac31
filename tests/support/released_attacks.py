"""Seeded files in the layouts that X-Transfer and AnyAttack are published in. Each function returns a `generator`."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import CLIPConfig, CLIPModel


def save_x_transfer(directory):
    Path(directory).mkdir(parents=True, exist_ok=True)
    delta = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0)).clamp(-1, 1) * 12 / 255
    save_file({"delta": delta}, Path(directory, "model.safetensors"))
    return {"kind": "x-transfer", "model": str(directory)}


def save_anyattack(directory):
    """The decoder at its full size (100 MB), and a CLIP that is tiny but for its input and output."""
    directory = Path(directory)
    tiny_config = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = CLIPConfig(text_config=tiny_config, vision_config=tiny_config | {"image_size": 224, "patch_size": 32})
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        clip, decoder = CLIPModel(config), make_decoder_state()
    config.save_pretrained(directory / "clip")
    constants = {"vision_model.embeddings.position_ids": torch.arange(50)[None]}
    torch.save(clip.state_dict() | constants, directory / "clip/pytorch_model.bin")
    state = {f"module.{key}": value for key, value in decoder.items()}
    torch.save({"epoch": 19, "decoder_state_dict": state, "optimizer_state_dict": {}}, directory / "coco_cos.pt")
    return {"kind": "anyattack", "model": str(directory / "coco_cos.pt"), "clip": str(directory / "clip")}


def make_decoder_state():
    layers, norms = {"fc.0": (256 * 14 * 14, 512), "final_conv": (3, 16, 3, 3)}, {}
    for index, width in enumerate([256, 128, 128, 64, 64, 32, 32, 16, 16]):
        block = f"upsample_blocks.{index}"
        if index % 2:
            layers[f"{block}.conv"], norms[f"{block}.bn"] = (width, 2 * width, 3, 3), width
            continue
        for number in "12":
            layers[f"{block}.conv{number}"], norms[f"{block}.bn{number}"] = (width, width, 3, 3), width
        for name, reduction in {"keys": 4, "queries": 4, "values": 1, "reprojection": 1}.items():
            layers[f"{block}.attention.{name}"] = (width // reduction, width, 1, 1)
    state = {}
    for name, shape in layers.items():
        # The last layer is small, so that some perturbation values lie within a usual budget and some beyond it.
        scale = 0.02 if name == "final_conv" else 1
        state[f"{name}.weight"] = torch.randn(shape).mul_(scale * torch.Size(shape[1:]).numel() ** -0.5)
        state[f"{name}.bias"] = 0.1 * scale * torch.randn(shape[0])
    for name, width in norms.items():
        state |= {f"{name}.{key}": 0.5 + torch.rand(width) for key in ("weight", "running_var")}
        state |= {f"{name}.{key}": 0.1 * torch.randn(width) for key in ("bias", "running_mean")}
        state[f"{name}.num_batches_tracked"] = torch.tensor(1)
    return state
