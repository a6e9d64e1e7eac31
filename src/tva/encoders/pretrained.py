"""Load transformers models, and reject checkpoints that do not match them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tva.encoders.adapter import load_adapted_model
from tva.encoders.base import Encoder
from tva.encoders.hub import find_base_directory, find_processor_directory, is_adapter
from tva.encoders.processor import read_preprocessing
from tva.errors import TvaError
from tva.storage.state_keys import check_state_keys

# On a CPU, fused attention is faster from this sequence length on; below it, its backward pass is slower.
MIN_FUSED_TOKENS = 1024


def load_pretrained(architecture: Any, source: Path, **options: Any) -> Any:
    """Call `from_pretrained` on the directory `source`, or on a `state_dict` that was read from it.

    A PEFT adapter in the directory is merged.
    """
    import transformers

    if "state_dict" not in options and is_adapter(Path(source)):
        return load_adapted_model(architecture, Path(source), options)
    transformers.logging.disable_progress_bar()
    directory = None if "state_dict" in options else source
    model, report = architecture.from_pretrained(
        directory, output_loading_info=True, ignore_mismatched_sizes=True, **options
    )
    missing, unexpected, mismatched = report["missing_keys"], report["unexpected_keys"], report["mismatched_keys"]
    check_state_keys(source, type(model).__name__, missing=missing, unexpected=unexpected, mismatched=mismatched)
    return model


def load_full_model(directory: Path, size: int, device: torch.device) -> Any:
    """Load the published model including its heads, so that every weight in the checkpoint is checked."""
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(find_base_directory(directory), trust_remote_code=False)
    except ValueError as error:
        raise TvaError(f"transformers cannot load {directory}: name a custom encoder as `module:function`") from error
    patch = getattr(getattr(config, "vision_config", config), "patch_size", None)
    is_short_sequence = isinstance(patch, int) and (size // patch) ** 2 < MIN_FUSED_TOKENS
    default_name = "AutoModel"
    if config.model_type == "timm_wrapper" and config.num_labels:
        default_name = "TimmWrapperForImageClassification"
    # X-CLIP's config names a class that does not exist.
    architecture = getattr(transformers, (config.architectures or [default_name])[0], transformers.AutoModel)
    backend = "eager" if device.type == "cpu" and is_short_sequence else None
    options = {"dtype": torch.float32, "use_safetensors": True, "attn_implementation": backend}
    try:
        return load_pretrained(architecture, directory, **options)
    except ImportError as error:
        raise TvaError(f"{directory} requires a package that is not installed: {str(error).strip()}") from error


def load_backbone(family: Callable[..., Encoder], directory: Path, size: int | None, device: torch.device) -> Encoder:
    preprocessing = read_preprocessing(find_processor_directory(directory))
    size = size or preprocessing.size
    model = load_full_model(directory, size, device).base_model
    return family(getattr(model, "vision_model", model), size=size, mean=preprocessing.mean, std=preprocessing.std)
