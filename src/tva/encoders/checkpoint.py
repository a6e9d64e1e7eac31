"""Checkpoints in their published layout, consumed by key prefix so that missing and unexpected keys are detected."""

import struct
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from tva.encoders.legacy_checkpoint import is_legacy_checkpoint, read_legacy_checkpoint
from tva.encoders.pretrained import load_pretrained
from tva.errors import TvaError
from tva.storage.state_keys import check_state_dict, check_state_keys

# Older releases of transformers saved these constants with the weights.
_CONSTANT_SUFFIXES = (".position_ids", ".rotary_emb.inv_freq")
# Batch norm needs this only to train, and older files lack it.
_COUNTER_SUFFIX = ".num_batches_tracked"


class Checkpoint:
    """The tensors of a file, or of a directory's shards. They are memory-mapped, so unused ones are never read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        shards = sorted(path.glob("model*.safetensors")) or sorted(path.glob("pytorch_model*.bin"))
        self.tensors = {
            key: tensor
            for file in shards or [path]
            for key, tensor in _read_state(file).items()
            if not key.endswith(_CONSTANT_SUFFIXES)
        }

    def __getitem__(self, key: str) -> Tensor:
        if key not in self.tensors:
            raise TvaError(f"{self.path} is not in the published layout: it has no {key}. Is its `family` right?")
        return self.tensors[key]

    def pop(self, key: str) -> Tensor:
        tensor = self[key]
        del self.tensors[key]
        return tensor

    def pop_prefix(self, prefix: str) -> dict[str, Tensor]:
        """Remove and return the tensors whose keys start with `prefix`, with the prefix stripped."""
        return {key.removeprefix(prefix): self.pop(key) for key in list(self.tensors) if key.startswith(prefix)}

    def build_model(self, architecture: Any, config: Any, state: dict[str, Tensor], dtype: torch.dtype) -> Any:
        """Build a transformers model directly on the tensors of `state`, without random initialisation."""
        return load_pretrained(architecture, self.path, config=config, state_dict=state, dtype=dtype)

    def load_submodule(self, module: nn.Module, prefix: str) -> nn.Module:
        return load_state(module, self.pop_prefix(prefix), self.path, f"the module under {prefix!r}")

    def load_module(self, module: nn.Module, *ignored_prefixes: str) -> nn.Module:
        """Assign all tensors, except those under `ignored_prefixes`, to a module on the meta device."""
        state = {key: tensor for key, tensor in self.tensors.items() if not key.startswith(ignored_prefixes)}
        return load_state(module, state, self.path, "the selected `family`", assign=True)

    def reject_unexpected_keys(self, *ignored_prefixes: str) -> None:
        """Raise if any tensor is unconsumed, except those under `ignored_prefixes`."""
        unexpected = (key for key in self.tensors if not key.startswith(ignored_prefixes))
        check_state_keys(self.path, "the model", unexpected=unexpected)


def load_state(
    module: nn.Module, state: Mapping[str, Any], source: Path, model_name: str, *, assign: bool = False
) -> nn.Module:
    """Load `state` into `module` strictly, except for the batch norm counters."""
    actual, expected = (
        {key: value for key, value in tensors.items() if not key.endswith(_COUNTER_SUFFIX)}
        for tensors in (state, module.state_dict())
    )
    invalid = (key for key, value in actual.items() if not (torch.is_tensor(value) and value.is_floating_point()))
    check_state_keys(source, model_name, mismatched=(f"{key} is not a floating-point tensor" for key in invalid))
    check_state_dict(source, model_name, actual, expected)
    module.load_state_dict(actual, assign=assign)
    return module


def rename_keys(state: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    """Replace substrings of the keys, in the order of `names`."""
    for old, new in names.items():
        state = {key.replace(old, new): tensor for key, tensor in state.items()}
    return dict(state)


def _read_state(file: Path) -> dict[str, Tensor]:
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        if is_legacy_checkpoint(file):
            content = read_legacy_checkpoint(file)
        elif is_zipfile(file):
            content = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
        else:
            raise ValueError("the file is truncated, or is not a PyTorch checkpoint")
    except UnpicklingError as error:
        raise TvaError(f"{file} holds more than tensors, and is not opened: a pickle can run code") from error
    except (OSError, RuntimeError, EOFError, LookupError, ValueError, struct.error, SafetensorError) as error:
        raise TvaError(f"{file} holds no readable weights: {error}") from error
    if not isinstance(content, dict):
        raise TvaError(f"{file} holds a {type(content).__name__}, not named tensors")
    return content.get("model", content)
