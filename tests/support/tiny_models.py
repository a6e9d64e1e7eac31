"""Every family at a tiny size, with seeded weights, saved as it is published."""

import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
VISION = {**SMALL, "image_size": 32, "patch_size": 8}
TEXT = {**SMALL, "vocab_size": 16, "bos_token_id": 1, "eos_token_id": 2}
MIT = {"mit_hidden_size": 32, "mit_intermediate_size": 32, "mit_num_attention_heads": 2}
PROCESSOR = {"size": 32, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}

LANGUAGEBIND = VISION | {"num_hidden_layers": 3, "hidden_act": "gelu", "num_frames": 8, "add_time_attn": True}
# An odd grid and a margin that no patch covers, as at full size.
LLAVA_TOWER = SMALL | {"num_hidden_layers": 26, "num_attention_heads": 16, "image_size": 76, "patch_size": 14}
LLAVA_TOWER_PREFIX = "model.vision_tower.vision_tower.vision_model."


def build_tiny_model(family):
    match family:
        case "xclip":
            config = transformers.XCLIPConfig(text_config=TEXT, vision_config=VISION | MIT, projection_dim=32)
            return transformers.XCLIPModel(config)
        case "dinov2":
            return transformers.Dinov2Model(transformers.Dinov2Config(**VISION))
        case "siglip":
            return transformers.SiglipModel(transformers.SiglipConfig(text_config=TEXT, vision_config=VISION))
        case "smolvlm":
            text = TEXT | {"model_type": "llama", "pad_token_id": 0}
            config = transformers.SmolVLMConfig(text_config=text, vision_config=VISION, pad_token_id=0)
            return transformers.SmolVLMForConditionalGeneration(config)
        case "videomae":
            config = transformers.VideoMAEConfig(**VISION, layer_norm_eps=1e-6)
            return transformers.VideoMAEForVideoClassification(config)
    raise KeyError(f"add a tiny {family} model here")


def save_tiny_model(family, directory):
    """Return the path to load: the directory, or the file in it for a family that is published as a single file."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    match family:
        case "languagebind":
            write_config(directory, model_type="LanguageBindVideo", vision_config=LANGUAGEBIND)
            torch.save(make_seeded_state(get_languagebind_shapes()), directory / "pytorch_model.bin")
        case "llava-video":
            write_config(directory, model_type="llava", architectures=["LlavaQwenForCausalLM"])
            save_file(make_seeded_state(get_llava_tower_shapes()), directory / "model.safetensors")
        case "umt":
            torch.save(
                make_seeded_state(get_umt_shapes() | {"query_tokens": (1, 32, 24), "temp": ()}),
                directory / "umt_l16_qformer.pth",
            )
            return directory / "umt_l16_qformer.pth"
        case _:
            save_transformers_model(family, directory)
    return directory


def save_transformers_model(family, directory):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = build_tiny_model(family)
        randomise_weights(model)
    model.save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))


def randomise_weights(model):
    """Biases start at zero and some weights near it, which would hide a tensor that failed to load."""
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.1)
        elif parameter.ndim > 1:
            parameter.data.normal_(std=parameter[0].numel() ** -0.5)


def write_config(directory, **config):
    (directory / "config.json").write_text(json.dumps(config))


def make_seeded_state(shapes):
    """Return seeded tensors of `shapes`, scaled so that a deep model's activations neither vanish nor explode."""
    generator, state = torch.Generator().manual_seed(0), {}
    for key, shape in shapes.items():
        noise = torch.randn(shape, generator=generator)
        if noise.ndim > 1:
            state[key] = noise * noise[0].numel() ** -0.5
        else:
            state[key] = noise / 10 + (1 if key.endswith("weight") else 0)
    return state


def prefix_keys(prefix, shapes):
    return {prefix + key: shape for key, shape in shapes.items()}


def get_state_shapes(architecture, config):
    with torch.device("meta"):
        return {key: tensor.shape for key, tensor in architecture(config).state_dict().items()}


def get_layer_shapes(name, outputs, *inputs):
    """Return the shapes of a linear layer, a convolution or, without `inputs`, a normalisation layer."""
    return {f"{name}.weight": (outputs, *inputs), f"{name}.bias": (outputs,)}


def get_languagebind_shapes():
    temporal = {"temporal_embedding": (1, 8, 32)} | get_layer_shapes("temporal_layer_norm1", 32)
    for name in ("q", "k", "v", "out"):
        temporal |= get_layer_shapes(f"temporal_attn.{name}_proj", 32, 32)
    shapes = get_state_shapes(
        transformers.CLIPModel, transformers.CLIPConfig(text_config=TEXT, vision_config=LANGUAGEBIND)
    )
    for index in range(LANGUAGEBIND["num_hidden_layers"]):
        shapes |= prefix_keys(f"vision_model.encoder.layers.{index}.", temporal)
    return shapes | {"vision_model.embeddings.position_ids": (1, 17)}


def get_llava_tower_shapes():
    config = transformers.SiglipVisionConfig(**LLAVA_TOWER, vision_use_head=False)
    return prefix_keys(LLAVA_TOWER_PREFIX, get_state_shapes(transformers.SiglipVisionModel, config))


def get_umt_shapes():
    block = {"attn.qkv.weight": (96, 32), "attn.q_bias": (32,), "attn.v_bias": (32,)} | get_layer_shapes(
        "attn.proj", 32, 32
    )
    block |= (
        get_layer_shapes("norm1", 32)
        | get_layer_shapes("norm2", 32)
        | get_layer_shapes("mlp.fc1", 128, 32)
        | get_layer_shapes("mlp.fc2", 32, 128)
    )
    shapes = get_layer_shapes("patch_embed.proj", 32, 3, 1, 16, 16)
    for index in range(23):
        shapes |= prefix_keys(f"blocks.{index}.", block)
    return prefix_keys("vision_encoder.encoder.", shapes) | get_layer_shapes("vision_layernorm", 32)
