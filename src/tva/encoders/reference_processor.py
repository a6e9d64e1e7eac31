"""Load and run the processor that transformers or timm would apply to a model's input."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from tva.encoders.hub import is_adapter, read_model_config
from tva.encoders.processor import CLASS_KEYS, get_processor_name
from tva.errors import TvaError


def load_processor(directory: Path, settings: dict[str, Any]) -> Any | None:
    """Build the class that `settings` names or else the model type's default class. Return None if neither exists."""
    import transformers

    name = get_processor_name(settings)
    if not (name and hasattr(transformers, name)):
        if any("Image" in key or "Video" in key or "Extractor" in key for key in settings.get("auto_map", ())):
            raise TvaError(
                f"the processor in {directory} is remote code (`auto_map`), which tva does not run: "
                "wrap the model and its preprocessing in a `module:function`"
            )
        if not (default_name := _get_default_processor_name(directory)):
            if name:
                raise TvaError(f"transformers has no processor class {name!r}, which {directory} names")
            return None
        name = default_name
    try:
        arguments = {key: value for key, value in settings.items() if key not in CLASS_KEYS}
        return getattr(transformers, name).from_dict(arguments)
    except Exception as error:
        raise TvaError(f"cannot build the {name} in {directory}: {error!r}") from error


def _get_default_processor_name(directory: Path) -> str | None:
    from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES
    from transformers.models.auto.video_processing_auto import VIDEO_PROCESSOR_MAPPING_NAMES

    has_config = (directory / "config.json").exists() or is_adapter(directory)
    model_type = read_model_config(directory).get("model_type") if has_config else None
    mappings: tuple[Any, ...] = (VIDEO_PROCESSOR_MAPPING_NAMES, IMAGE_PROCESSOR_MAPPING_NAMES)
    backends = next((mapping[model_type] for mapping in mappings if mapping.get(model_type)), None)
    return backends and (backends.get("torchvision") or backends.get("pil"))


def run_processor(processor: Any, clip: np.ndarray) -> Tensor:
    """Map a uint8 clip [frames, height, width, 3] to the model's input [frames, 3, height, width]."""
    from transformers import BaseVideoProcessor

    name = type(processor).__name__
    # An encoder reads each frame as one tile.
    options = {"do_image_splitting": False} if getattr(processor, "do_image_splitting", False) else {}
    try:
        if isinstance(processor, BaseVideoProcessor):
            output = processor([clip], return_tensors="pt", do_sample_frames=False)
        else:
            output = processor(list(clip), return_tensors="pt", **options)
    except Exception as error:
        raise TvaError(f"{name} failed on a probe clip of shape {clip.shape}: {error!r}") from error
    frames = output.get("pixel_values_videos", output.get("pixel_values"))
    if frames is None or frames.ndim < 4 or frames.shape[-3] != 3 or frames.shape[:-3].numel() != len(clip):
        shapes = {key: list(value.shape) for key, value in output.items() if isinstance(value, Tensor)}
        raise TvaError(f"{name} must return one 3-channel image for each of {len(clip)} frames, but returned {shapes}")
    return frames.flatten(0, -4).float()
