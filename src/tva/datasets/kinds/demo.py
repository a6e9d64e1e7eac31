"""Labelled clips that need no download: seeded camera moves over photographs that scikit-image ships."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from math import cos, sin

import numpy as np
import skimage.data
from PIL import Image, ImageOps

from tva.datasets.layout import Inputs
from tva.datasets.manifest import Manifest, Sample, Split
from tva.study.dataset import Demo
from tva.video.encode import LOSSLESS_SUFFIX, encode_video

PHOTOGRAPHS = ("astronaut", "camera", "chelsea", "coffee", "rocket")
MAX_ROLL = 0.2  # radians
ZOOM = (0.45, 0.8)  # the view's side, as a fraction of the photograph's short side
GAIN = (0.7, 1.2)
TINT = (0.92, 1.08)


def build(settings: Demo, inputs: Inputs) -> Manifest:
    photographs = [_load_photograph(name, settings.size) for name in PHOTOGRAPHS]

    def write_clip(label: int, split: Split, index: int) -> Sample:
        name = f"{PHOTOGRAPHS[label]}-{split}-{index:03d}"
        path = inputs.root / f"{name}{LOSSLESS_SUFFIX}"
        # Seeded by the clip's name, so that adding clips does not change existing ones.
        random = np.random.default_rng([settings.seed, *name.encode()])
        encode_video(path, _render_frames(photographs[label], random, settings.length, settings.size))
        return Sample(id=name, path=str(path), split=split, label=label)

    counts: dict[Split, int] = {"train": settings.train_per_class, "test": settings.test_per_class}
    with ThreadPoolExecutor(inputs.threads) as pool:
        futures = [
            pool.submit(write_clip, label, split, index)
            for label in range(len(PHOTOGRAPHS))
            for split, count in counts.items()
            for index in range(count)
        ]
    return Manifest(classes=PHOTOGRAPHS, samples=tuple(future.result() for future in futures))


def _load_photograph(name: str, size: int) -> Image.Image:
    """Resize once, so that a view has about one pixel per output pixel and does not alias."""
    side = round(size / np.mean(ZOOM))
    return ImageOps.cover(Image.fromarray(getattr(skimage.data, name)()).convert("RGB"), (side, side))


def _render_frames(
    photograph: Image.Image, random: np.random.Generator, length: int, size: int
) -> Iterator[np.ndarray]:
    """Interpolate linearly between two random camera poses and gains."""
    tint = random.uniform(*TINT, size=3)
    first_pose, last_pose = _sample_pose(photograph, random), _sample_pose(photograph, random)
    for x, y, side, roll, gain in np.linspace(first_pose, last_pose, length):
        scaled_cos, scaled_sin = side / size * cos(roll), side / size * sin(roll)
        left, top = x - (scaled_cos - scaled_sin) * size / 2, y - (scaled_cos + scaled_sin) * size / 2
        affine_matrix = (scaled_cos, -scaled_sin, left, scaled_sin, scaled_cos, top)
        view = photograph.transform((size, size), Image.Transform.AFFINE, affine_matrix, Image.Resampling.BILINEAR)
        lookup_table = np.outer(tint * gain, np.arange(256)).round().clip(0, 255)
        yield np.asarray(view.point(lookup_table.astype(int).ravel().tolist()))


def _sample_pose(photograph: Image.Image, random: np.random.Generator) -> list[float]:
    """Sample the centre, side, roll and brightness of a view that stays inside the photograph at any roll."""
    side = random.uniform(*ZOOM) * min(photograph.size)
    margin = side / 2 * (cos(MAX_ROLL) + sin(MAX_ROLL))
    x, y = (random.uniform(margin, extent - margin) for extent in photograph.size)
    return [x, y, side, random.uniform(-MAX_ROLL, MAX_ROLL), random.uniform(*GAIN)]
