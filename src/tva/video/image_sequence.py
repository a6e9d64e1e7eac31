"""Read a video that is stored as a directory of numbered images."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tva.errors import TvaError
from tva.study.sampling import Fit
from tva.video.suffixes import IMAGE_SUFFIXES

FORMATS = ("BMP", "JPEG", "PNG", "WEBP")
# The stems of the optical flow images that MMAction2 and denseflow write beside the RGB frames.
FLOW_STEM = re.compile(r"(?:flow[_-]?[xyuv]?|[xy])[_-]?\d+", re.IGNORECASE)
_DATE = r"\d{4}-?\d\d-?\d\d[_T -]"
_TIMESTAMP = rf"(?:{_DATE}\d{{6}}|(?:{_DATE})?\d\d[-_:.]\d\d[-_:.]\d\d)(?:[._-]\d+)?(?!\d)"
# A timestamp or a decimal fraction counts as one number.
NUMBER = re.compile(rf"{_TIMESTAMP}|\d+(?:\.\d+)?")


def list_images(directory: Path) -> list[Path]:
    """Return the frames in natural sort order, so that 10.png follows 9.png. Optical flow images are left out."""
    paths = [
        path for path in directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    ]
    if not paths:
        raise TvaError(f"{directory}: the directory holds no images ({', '.join(IMAGE_SUFFIXES)})")
    paths.sort(key=lambda path: (_pad_numbers(path.name), path.name))
    frames = [path for path in paths if not FLOW_STEM.fullmatch(path.stem)]
    if not any(NUMBER.search(path.stem) for path in frames):
        frames = paths
    if conflicts := _find_conflicting_images(frames):
        names = ", ".join(path.name for path in conflicts[:5])
        raise TvaError(f"{directory}: the images are not one numbered sequence ({names}): keep one per directory")
    return frames


def _pad_numbers(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _find_conflicting_images(paths: list[Path]) -> list[Path]:
    """Return images that belong to different sequences, or an empty list if `paths` is one sequence."""
    paths_by_pattern = defaultdict(list)
    for path in paths:
        paths_by_pattern[NUMBER.sub("/", path.stem.casefold())].append(path)
    if len(paths_by_pattern) == len(paths):
        return []  # No two names differ in a number alone, so they are ordered alphabetically.
    if len(paths_by_pattern) > 1:
        return [group[0] for group in paths_by_pattern.values()]
    # One number must identify the frame. None does in cam1_001 and cam2_001, or in 001.jpg and 001.png.
    numbers = [[_pad_numbers(match[0]) for match in NUMBER.finditer(path.stem)] for path in paths]
    frame_numbers = max(zip(*numbers, strict=True), key=lambda column: len(set(column)), default=[""] * len(paths))
    paths_by_number = defaultdict(list)
    for number, path in zip(frame_numbers, paths, strict=True):
        paths_by_number[number].append(path)
    return next((group for group in paths_by_number.values() if len(group) > 1), [])


def open_image(path: Path) -> Image.Image:
    """Decode the whole image to RGB, applying its EXIF orientation."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.mode.startswith("I"):
                raise ValueError("save 16-bit grey with 8 bits")  # Pillow would clip it to white.
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise TvaError(f"{path}: the image is unreadable ({error})") from None


def read_image(path: Path, size: int, fit: Fit) -> np.ndarray:
    """Return uint8 [size, size, 3]."""
    resize = ImageOps.fit if fit == "crop" else Image.Image.resize
    return np.asarray(resize(open_image(path), (size, size), Image.Resampling.BICUBIC))
