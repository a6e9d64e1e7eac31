"""Named arrays in one versioned `.npz` file."""

from pathlib import Path
from typing import Any

import numpy as np

from tva.storage.checksums import verify_artefact
from tva.storage.files import FORMAT_VERSION, check_version, write_atomically


def write_arrays(path: Path, *, compress: bool = False, **arrays: Any) -> None:
    save = np.savez_compressed if compress else np.savez
    with write_atomically(path) as temporary_path:
        save(temporary_path, format_version=FORMAT_VERSION, **arrays)


def read_arrays(path: Path, *names: str) -> dict[str, np.ndarray]:
    """Return the named arrays, or all if `names` is empty."""
    return _load_arrays(verify_artefact(path), names)


def read_array(path: Path, name: str) -> np.ndarray:
    return read_arrays(path, name)[name]


def read_small_arrays(path: Path, *names: str) -> dict[str, np.ndarray]:
    """Read part of a large file. The zip format's CRC verifies those arrays, so the rest is not hashed."""
    try:
        return _load_arrays(path, names)
    except Exception:
        verify_artefact(path)
        raise


def _load_arrays(path: Path, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        check_version(int(arrays["format_version"]), path)
        return {name: arrays[name] for name in names or arrays}
