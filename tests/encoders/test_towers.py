"""The towers of the paper's language models, against formulas written out on the published tensors."""

import pytest
import torch
import transformers
from safetensors.torch import load_file
from tiny_models import LANGUAGEBIND, LLAVA_TOWER, LLAVA_TOWER_PREFIX, save_tiny_model
from torch.nn import functional

import tva
from tva.errors import TvaError

CLIP_STATISTICS = (
    torch.tensor(transformers.utils.constants.OPENAI_CLIP_MEAN),
    torch.tensor(transformers.utils.constants.OPENAI_CLIP_STD),
)


def load_float32_encoder(path):
    return tva.load_encoder(path, device="cpu", precision="float32")


def make_normalised_clip(frames, size, mean, std):
    """Return pixels [1, frames, size, size, 3], and their normalised form [frames, 3, size, size]."""
    pixels = torch.randint(256, (1, frames, size, size, 3), generator=torch.Generator().manual_seed(0))
    return pixels, ((pixels[0] / 255 - mean) / std).permute(0, 3, 1, 2)


def apply_linear(state, name, x):
    return x @ state[f"{name}.weight"].T + state[f"{name}.bias"]


def apply_norm(state, name, x, eps):
    return functional.layer_norm(x, x.shape[-1:], state[f"{name}.weight"], state[f"{name}.bias"], eps)


def apply_attention(query, key, value, heads):
    query, key, value = (x.unflatten(-1, (heads, -1)).transpose(-2, -3) for x in (query, key, value))
    return functional.scaled_dot_product_attention(query, key, value).transpose(-2, -3).flatten(-2)


def test_languagebind_is_clip_with_attention_over_time_before_each_block(tmp_path):
    state = torch.load(save_tiny_model("languagebind", tmp_path) / "pytorch_model.bin")
    state = {key.removeprefix("vision_model."): tensor for key, tensor in state.items()}
    reference = transformers.CLIPVisionModel(transformers.CLIPVisionConfig(**LANGUAGEBIND)).eval()
    assert not reference.load_state_dict(state, strict=False).missing_keys
    pixels, frames = make_normalised_clip(8, 32, *CLIP_STATISTICS)

    hidden = reference.pre_layrnorm(reference.embeddings(frames))
    for index, block in enumerate(reference.encoder.layers[:-1]):
        name = f"encoder.layers.{index}.temporal"
        hidden = hidden + state[f"{name}_embedding"][0, :, None]
        for token in range(hidden.shape[1]):
            track = apply_norm(state, f"{name}_layer_norm1", hidden[:, token], 1e-5)
            mixed = apply_attention(
                *(apply_linear(state, f"{name}_attn.{projection}_proj", track) for projection in "qkv"), heads=2
            )
            hidden[:, token] += apply_linear(state, f"{name}_attn.out_proj", mixed)
        hidden = block(hidden, None)
    torch.testing.assert_close(load_float32_encoder(tmp_path)(pixels)[0], hidden, atol=1e-4, rtol=1e-4)


def test_llava_video_tower_is_siglip_before_its_final_norm(tmp_path):
    state = load_file(save_tiny_model("llava-video", tmp_path) / "model.safetensors")
    reference = transformers.SiglipVisionModel(
        transformers.SiglipVisionConfig(**LLAVA_TOWER, vision_use_head=False)
    ).eval()
    reference.load_state_dict({key.removeprefix(LLAVA_TOWER_PREFIX): tensor for key, tensor in state.items()})
    reference.post_layernorm = torch.nn.Identity()
    pixels, frames = make_normalised_clip(2, 76, 0.5, 0.5)
    torch.testing.assert_close(
        load_float32_encoder(tmp_path)(pixels)[0], reference(frames).last_hidden_state, atol=1e-4, rtol=1e-4
    )


def test_umt_attends_over_the_whole_clip_with_positions_interpolated_in_time(tmp_path):
    path = save_tiny_model("umt", tmp_path)
    state = {key.removeprefix("vision_encoder.encoder."): tensor for key, tensor in torch.load(path).items()}
    # Patches of 112 pixels keep the published size while a frame has only four tokens.
    kernel = torch.randn(32, 3, 1, 112, 112, generator=torch.Generator().manual_seed(0)) / 200
    torch.save(torch.load(path) | {"vision_encoder.encoder.patch_embed.proj.weight": kernel}, path)
    pixels, frames = make_normalised_clip(16, 224, *CLIP_STATISTICS)

    angles = torch.arange(4 * 4)[:, None] / 10000 ** (torch.arange(16) / 16)
    table = torch.stack([angles.sin(), angles.cos()], dim=-1).view(4, 4, 32)
    times = ((torch.arange(16) + 0.5) / 4 - 0.5).clamp(0, 3)
    positions = torch.lerp(table[times.floor().long()], table[times.ceil().long()], times.frac()[:, None, None])
    patches = functional.conv2d(frames, kernel[:, :, 0], state["patch_embed.proj.bias"], stride=112)
    hidden = (patches.flatten(2).transpose(1, 2) + positions).flatten(0, 1)
    for name in (f"blocks.{index}" for index in range(23)):
        query, key, value = (
            apply_norm(state, f"{name}.norm1", hidden, 1e-6) @ state[f"{name}.attn.qkv.weight"].T
        ).chunk(3, 1)
        mixed = apply_attention(
            query + state[f"{name}.attn.q_bias"], key, value + state[f"{name}.attn.v_bias"], heads=16
        )
        hidden = hidden + apply_linear(state, f"{name}.attn.proj", mixed)
        intermediate = apply_linear(state, f"{name}.mlp.fc1", apply_norm(state, f"{name}.norm2", hidden, 1e-6))
        hidden = hidden + apply_linear(state, f"{name}.mlp.fc2", functional.gelu(intermediate))
    expected = apply_norm(state, "vision_layernorm", hidden, 1e-12).view(1, 16, 4, 32)
    torch.testing.assert_close(load_float32_encoder(path)(pixels), expected, atol=1e-4, rtol=1e-4)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickle_that_would_run_code_is_rejected(tmp_path):
    torch.save({"config": Payload(tmp_path / "ran")}, tmp_path / "umt.pth")
    with pytest.raises(TvaError, match="more than tensors"):
        load_float32_encoder(tmp_path / "umt.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["umt.pth", "umt.safetensors"])
def test_truncated_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(save_tiny_model("umt", tmp_path).read_bytes()[:1000])
    with pytest.raises(TvaError, match=f"{name} holds no readable weights"):
        load_float32_encoder(tmp_path / name)


def test_languagebind_without_temporal_weights_is_rejected(tmp_path):
    path = save_tiny_model("languagebind", tmp_path) / "pytorch_model.bin"
    torch.save({key: tensor for key, tensor in torch.load(path).items() if "temporal" not in key}, path)
    with pytest.raises(TvaError, match=r"missing_keys.*temporal"):
        load_float32_encoder(tmp_path)
