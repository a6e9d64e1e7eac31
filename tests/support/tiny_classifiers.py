"""Every image and video classification architecture of transformers at a tiny size, with its default processor."""

from copy import deepcopy

import torch
import transformers
from tiny_models import SMALL, TEXT, randomise_weights
from transformers.models.auto import modeling_auto
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES
from transformers.models.auto.video_processing_auto import VIDEO_PROCESSOR_MAPPING_NAMES

SIZE, FRAME_COUNT, LABEL_COUNT = 64, 4, 8


def list_architectures(mapping):
    return {
        name: model_type
        for model_type, names in mapping.items()
        for name in ([names] if isinstance(names, str) else names)
    }


VIDEO_ARCHITECTURES = list_architectures(modeling_auto.MODEL_FOR_VIDEO_CLASSIFICATION_MAPPING_NAMES)
ARCHITECTURES = list_architectures(modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES) | VIDEO_ARCHITECTURES

# Each applies to the configs that have the attribute.
COMMON_OPTIONS = SMALL | {
    "image_size": SIZE,
    "num_frames": FRAME_COUNT,
    "hidden_sizes": [8, 16, 24, 32],
    "depths": [1, 1, 1, 1],
    "embedding_size": 8,
    "embed_dim": 8,
    "num_heads": [1, 1, 2, 2],
    "layer_scale_init_value": 1.0,
}
VISION = SMALL | {"image_size": SIZE, "patch_size": 16}
TOWERS = {"text_config": TEXT, "vision_config": VISION}
PYRAMID = {"num_attention_heads": [1, 1, 2, 2]}
OPTIONS = {
    "bit": {"num_groups": 2},
    "clip": TOWERS,
    "cvt": {"embed_dim": [8, 16, 32], "num_heads": [1, 1, 2], "depth": [1, 2, 3]},
    "dinov2": {"patch_size": 16},
    "dinov2_with_registers": {"patch_size": 16},
    "donut-swin": {"window_size": 2},
    "efficientnet": {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
    "hgnet_v2": {
        "stem_channels": [3, 8, 8],
        "stage_in_channels": [8, 8, 16, 24],
        "stage_mid_channels": [8] * 4,
        "stage_out_channels": [8, 16, 24, 32],
        "stage_num_blocks": [1] * 4,
        "stage_numb_of_layers": [1] * 4,
    },
    "hiera": {"image_size": [SIZE, SIZE]},
    "imagegpt": {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 17},
    "levit": {"hidden_sizes": [16, 32, 48], "num_attention_heads": [1, 2, 3], "depths": [1, 1, 1]},
    "metaclip_2": TOWERS,
    "mobilenet_v1": {"depth_multiplier": 0.1},
    "mobilenet_v2": {"depth_multiplier": 0.1},
    "mobilevit": {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7},
    "mobilevitv2": {"width_multiplier": 0.25},
    "perceiver": {"num_latents": 4, "d_latents": 32, "num_self_attends_per_block": 1, "qk_channels": 32},
    "pp_lcnet": {"scale": 0.25},
    "pvt": PYRAMID,
    "pvt_v2": PYRAMID,
    "regnet": {"groups_width": 8},
    "segformer": PYRAMID,
    "shieldgemma2": TOWERS | {"text_config": TEXT | {"num_key_value_heads": 1, "head_dim": 16}},
    "siglip": TOWERS,
    "siglip2": {"text_config": TEXT, "vision_config": SMALL},
    "swiftformer": {"embed_dims": [8, 16, 24, 32]},
    "swin": {"window_size": 2},
    "swinv2": {"window_size": 2},
    "textnet": {
        "hidden_sizes": [8] * 5,
        "stem_out_channels": 8,
        "depths": [1] * 4,
        "conv_layer_kernel_sizes": [[[3, 3]]] * 4,
        "conv_layer_strides": [[2]] * 4,
    },
    "timm_wrapper": {"architecture": "test_resnet"},
    "videoprism_vision_model": {"num_spatial_layers": 1, "num_temporal_layers": 1, "tubelet_size": [1, 16, 16]},
    "vjepa2": {
        "crop_size": SIZE,
        "frames_per_clip": FRAME_COUNT,
        "hidden_size": 48,
        "pred_hidden_size": 24,
        "pred_num_attention_heads": 2,
        "pred_num_hidden_layers": 1,
        "num_pooler_layers": 1,
    },
}
# transformers maps no processor to these model types.
UNMAPPED_PROCESSORS = {
    "dinov2_with_registers": "BitImageProcessor",
    "hgnet_v2": "RTDetrImageProcessor",
    "videoprism_vision_model": "LlavaOnevisionVideoProcessor",
}
PROCESSOR_OPTIONS = {
    "ImageGPTImageProcessor": {"clusters": [[index / 8 - 1] * 3 for index in range(16)]},
    # The class's defaults crop to more than they resize to. The published configs have this ratio.
    "MobileViTImageProcessor": {"size": {"shortest_edge": 72}},
    "PPLCNetImageProcessor": {"resize_short": 73},
    "Siglip2ImageProcessor": {"max_num_patches": 16},
}
TIMM_CONFIG = {"input_size": [3, SIZE, SIZE], "crop_pct": 0.95, "interpolation": "bicubic"}


def build_tiny_config(name):
    model_type = ARCHITECTURES[name]
    config_class = transformers.CONFIG_MAPPING[model_type]
    defaults = config_class().to_dict()
    options = {key: value for key, value in COMMON_OPTIONS.items() if key in defaults} | OPTIONS.get(model_type, {})
    if model_type == "timm_wrapper":
        options["pretrained_cfg"] = dict(TIMM_CONFIG)
    return config_class(**deepcopy(options), num_labels=LABEL_COUNT, architectures=[name])


@torch.no_grad()
def build_tiny_classifier(name):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = getattr(transformers, name)(build_tiny_config(name)).eval()
        randomise_weights(model)
        # With the initial batch statistics, the logits of a deep convolutional model hardly depend on its input.
        norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.train().weight.fill_(1)
            norm.bias.fill_(1)
            norm.momentum = 1.0
        if norms:
            model(torch.randn(8, 3, SIZE, SIZE) + torch.randn(8, 3, 1, 1))
    return model.eval()


def build_tiny_processor(name):
    """Return the default processor of the architecture `name`, with its sizes scaled so that it outputs `SIZE`."""
    model_type = ARCHITECTURES[name]
    if model_type == "timm_wrapper":
        return transformers.TimmWrapperImageProcessor(dict(TIMM_CONFIG))
    backends = VIDEO_PROCESSOR_MAPPING_NAMES.get(model_type) or IMAGE_PROCESSOR_MAPPING_NAMES.get(model_type)
    class_name = (backends.get("torchvision") or backends["pil"]) if backends else UNMAPPED_PROCESSORS[model_type]
    processor_class = getattr(transformers, class_name)
    defaults = processor_class().to_dict()
    sizes = {key: defaults[key] for key in ("size", "crop_size") if defaults.get(key)}
    is_cropped = defaults.get("do_center_crop") and model_type != "perceiver"
    output_size = min(sizes.get("crop_size" if is_cropped else "size", {"height": SIZE}).values())
    options = {key: {side: value * SIZE // output_size for side, value in size.items()} for key, size in sizes.items()}
    return processor_class(**options | PROCESSOR_OPTIONS.get(class_name, {}))
