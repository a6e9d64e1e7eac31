"""Trained weights in one versioned safetensors file."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from tva.errors import TvaError
from tva.storage.checksums import verify_artefact
from tva.storage.files import FORMAT_VERSION, check_version, write_atomically
from tva.storage.state_keys import check_state_dict


def write_tensors(path: Path, state: Mapping[str, Tensor]) -> None:
    contiguous_state = {key: value.contiguous() for key, value in state.items()}
    with write_atomically(path) as temporary_path:
        # safetensors' `save_file` ignores the umask.
        temporary_path.write_bytes(save(contiguous_state, metadata={"format_version": str(FORMAT_VERSION)}))


def read_tensors(path: Path, expected_state: Mapping[str, Tensor], model_name: str) -> dict[str, Tensor]:
    """Return the file's tensors, which must have the keys and shapes of `expected_state`."""
    try:
        with safe_open(verify_artefact(path), "pt") as file:
            check_version(int((file.metadata() or {})["format_version"]), path)
    except (OSError, SafetensorError, KeyError) as error:
        raise TvaError(f"{path} is not {model_name} that tva trained: {error}") from error
    state = load_file(path)
    check_state_dict(path, model_name, state, expected_state)
    return state
