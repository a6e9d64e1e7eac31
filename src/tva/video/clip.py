"""The sampled frames of one video, as models read them. It needs no decoder, so GPU jobs import none.

A clip at the path stem `stem` is `stem.npy` (the frames) and `stem.json` (their times, written last).
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tva.storage.checksums import verify_artefact
from tva.storage.files import read_json, write_atomically, write_json


def is_complete(stem: Path) -> bool:
    return Path(f"{stem}.json").is_file() and Path(f"{stem}.npy").is_file()


def read_times(stem: Path) -> np.ndarray:
    """Return the seconds from the clip's start, [T]."""
    return np.array(read_json(verify_artefact(Path(f"{stem}.json")))["times"], dtype=np.float64)


def read_frames(stem: Path) -> np.ndarray:
    """Return memory-mapped uint8 [T, H, W, 3]. Writing to the array never changes the file."""
    read_times(stem)  # rejects an incomplete clip or a newer format version
    return np.load(verify_artefact(Path(f"{stem}.npy")), mmap_mode="c")


def write_clip(stem: Path, frames: Iterable[np.ndarray], times: Sequence[float], size: int) -> None:
    """Write one square frame for each time, holding only one in memory."""
    header = {"descr": "|u1", "fortran_order": False, "shape": (len(times), size, size, 3)}
    with write_atomically(Path(f"{stem}.npy")) as temporary_path, temporary_path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for frame, _ in zip(frames, times, strict=True):
            file.write(frame.reshape(size, size, 3).tobytes())
    write_json(Path(f"{stem}.json"), {"times": list(times)})
