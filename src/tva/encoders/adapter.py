"""Merge a PEFT adapter into its base model, and reject an adapter that does not match it."""

import copy
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from tva.encoders.hub import ADAPTER_CONFIG, ADAPTER_WEIGHTS, find_base_directory, is_adapter, read_config
from tva.errors import TvaError
from tva.storage.state_keys import check_state_dict, check_state_keys

KEY_PREFIX = "base_model.model."


def load_adapted_model(base_architecture: Any, directory: Path, options: dict[str, Any]) -> Any:
    """Return the base model with the adapter in `directory` merged. `options` are passed to `from_pretrained`."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        stored = load_file(directory / ADAPTER_WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise TvaError(f"the adapter {directory} has no readable {ADAPTER_WEIGHTS}: {error}") from error
    tensors = {key.removeprefix(KEY_PREFIX): tensor for key, tensor in stored.items()}
    base_directory = find_base_directory(directory)
    if is_adapter(base_directory) and not base_directory.samefile(directory):
        raise TvaError(f"the base model of the adapter {directory} has an adapter too: save the merged base model")
    # `from_pretrained` would apply an adapter in the same directory, without checking its keys.
    with TemporaryDirectory() as temporary_directory:
        for file in {*base_directory.glob("model*"), *base_directory.glob("*config.json")}:
            if file.name != ADAPTER_CONFIG:
                Path(temporary_directory, file.name).symlink_to(file.resolve())
        model = _load_base_model(base_architecture, Path(temporary_directory), directory, tensors, options)
    model.name_or_path = str(directory if any(directory.glob("*token*.json")) else base_directory)
    return merge_adapter(model, directory, tensors)


def _load_base_model(
    base_architecture: Any, base_directory: Path, directory: Path, tensors: dict[str, Tensor], options: dict[str, Any]
) -> Any:
    """Load the base weights into the architecture that the adapter was trained on, which may have another head."""
    import transformers

    transformers.logging.disable_progress_bar()
    options = options | {"output_loading_info": True, "ignore_mismatched_sizes": True}
    base_model, report = base_architecture.from_pretrained(base_directory, **options)
    source = f"the base model of the adapter {directory}"
    problems = {name: report[f"{name}_keys"] for name in ("missing", "unexpected", "mismatched")}
    check_state_keys(source, type(base_model).__name__, **problems)

    has_config = (directory / "config.json").exists()
    config = transformers.AutoConfig.from_pretrained(directory) if has_config else copy.deepcopy(base_model.config)
    architecture = _find_architecture(base_model, directory, tensors)
    class_count = _count_classes(architecture, config, tensors)
    if architecture is type(base_model) and not class_count:
        return base_model
    if class_count and not (has_config and config.num_labels == class_count):
        config.id2label = {index: f"LABEL_{index}" for index in range(class_count)}
        config.label2id = None
        config.problem_type = config.problem_type if has_config else None
    del base_model
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        model, report = architecture.from_pretrained(base_directory, config=config, **options)
    finally:
        transformers.logging.set_verbosity(verbosity)
    # Unexpected keys belong to the base model's own head. A pooler does not affect the last hidden state.
    unloaded_keys = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if model.base_model is model:
        unloaded_keys = {key for key in unloaded_keys if not key.startswith("pooler.")}
    check_state_keys(source, architecture.__name__, missing=unloaded_keys - _rename_keys(model, tensors).keys())
    return model


def _find_architecture(base_model: Any, directory: Path, tensors: dict[str, Tensor]) -> Any:
    import transformers

    class_name = (read_config(directory, ADAPTER_CONFIG).get("auto_mapping") or {}).get("base_model_class")
    if architecture := getattr(transformers, class_name or "", None):
        return architecture
    # Only a model with a head prefixes the keys of its backbone.
    if base_model.base_model is base_model and any(key.startswith(base_model.base_model_prefix) for key in tensors):
        mappings = (
            transformers.MODEL_FOR_VIDEO_CLASSIFICATION_MAPPING,
            transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING,
        )
        for mapping in mappings:
            if architectures := mapping.get(type(base_model.config), None):
                return architectures[0] if isinstance(architectures, tuple) else architectures
    return type(base_model)


def _count_classes(architecture: Any, config: Any, tensors: dict[str, Tensor]) -> int | None:
    """Return the class count of the head in `tensors`. A head's shape is the one that depends on `num_labels`."""
    if all(".lora_" in key for key in tensors):
        return None
    states = []
    for class_count in (2, 3):
        probe_config = copy.deepcopy(config)
        probe_config.num_labels = class_count
        with torch.device("meta"):
            model = architecture(probe_config)
        states.append(model.state_dict())
    tensors = _rename_keys(model, tensors)
    head_keys = (key for key in states[0] if states[0][key].shape != states[1][key].shape)
    return next((len(tensors[key]) for key in head_keys if key in tensors), None)


def _rename_keys(model: Any, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Apply transformers' checkpoint renamings, because an adapter may have an older release's module names."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming

    renamings = [item for item in get_model_conversion_mapping(model) if isinstance(item, WeightRenaming)]
    module_names, renamed = dict(model.named_modules()).keys(), {}
    for key, tensor in tensors.items():
        if _get_module_name(key) not in module_names:
            for renaming in renamings:
                key = renaming.rename_source_key(key)[0]
        renamed[key] = tensor
    return renamed


def _get_module_name(key: str) -> str:
    return re.sub(r"(\.lora_.*|\.[^.]+)$", "", key)


def merge_adapter(model: Any, directory: Path, tensors: dict[str, Tensor]) -> Any:
    """Merge the adapter's `tensors`, whose keys lack `KEY_PREFIX`, into `model`."""
    import peft

    source, renamed = f"the adapter {directory}", _rename_keys(model, tensors)
    try:
        config: Any = peft.PeftConfig.from_pretrained(str(directory))
        config.base_model_name_or_path, config.task_type = model.name_or_path, None
        if renamed.keys() != tensors.keys():
            if getattr(config, "rank_pattern", None) or getattr(config, "alpha_pattern", None):
                raise ValueError("its rank_pattern or alpha_pattern names modules that transformers has since renamed")
            config.target_modules = {_get_module_name(key) for key in renamed if ".lora_" in key}
            config.layers_to_transform = config.layers_pattern = None
        adapted_model = peft.get_peft_model(model, config)
        actual = {KEY_PREFIX + key: tensor for key, tensor in renamed.items()}
        expected = peft.get_peft_model_state_dict(adapted_model, save_embedding_layers=False)
        check_state_dict(source, type(model).__name__, actual, expected)
        peft.set_peft_model_state_dict(adapted_model, actual)
        return adapted_model.merge_and_unload(safe_merge=True).eval()
    except (AttributeError, KeyError, NotImplementedError, TypeError, ValueError) as error:
        raise TvaError(f"{source} cannot be merged into {type(model).__name__}: {error}") from error
