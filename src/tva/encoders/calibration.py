"""Calibrate the differentiable preprocessing from a model's own processor, and reject a model if the two disagree."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tva.encoders.base import Encoder
from tva.encoders.processor import (
    Preprocessing,
    apply_preprocessing,
    get_processor_name,
    parse_preprocessing,
    read_processor_settings,
)
from tva.encoders.reference_processor import load_processor, run_processor
from tva.errors import TvaError

# Both tolerances are in 8-bit levels.
COLOUR_TOLERANCE = 0.05
"""The maximum error on constant frames, which interpolation does not affect."""
GEOMETRY_TOLERANCE = 1.5
"""The maximum mean absolute error on the textured frame. A processor's rounding to 8 bits causes about 0.3."""

# The first 4 determine a per-channel affine map and the channel order. The others test that the map is affine.
PROBE_COLOURS = ((0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (37, 121, 203), (190, 66, 140))
TEXTURE_CELL_SIZE = 4


def calibrate_preprocessing(directory: Path, *, check_geometry: bool = True) -> Preprocessing | None:
    """Return preprocessing that reproduces the processor in `directory`, or None if it has no processor class."""
    if not (settings := read_processor_settings(directory)):
        return None
    if (processor := load_processor(directory, settings)) is None:
        return None
    configured = parse_preprocessing(settings, directory)
    # The class's defaults supply the keys that the config omits.
    preprocessing = parse_preprocessing(settings | processor.to_dict(), directory)
    if preprocessing.size != configured.size and not get_processor_name(settings):
        # The config was not written for the model type's default class.
        return None
    preprocessing = preprocessing._replace(size=configured.size)
    clip = _make_probe_clip(preprocessing, is_square=_keeps_input_size(processor))
    expected = run_processor(processor, clip)
    description = f"the {type(processor).__name__} in {directory}"
    centre_pixels = expected[: len(PROBE_COLOURS), :, expected.shape[2] // 2, expected.shape[3] // 2]
    preprocessing = _calibrate_colours(preprocessing, centre_pixels, description)
    # A processor with `max_image_size` resizes twice to make tiles. The encoder is the tower that reads one tile.
    if check_geometry and not settings.get("max_image_size"):
        _check_geometry(preprocessing, clip[-1], expected[-1], description)
    return preprocessing


def _keeps_input_size(processor: Any) -> bool:
    return getattr(processor, "do_resize", None) is False and not getattr(processor, "do_center_crop", False)


def _make_probe_clip(preprocessing: Preprocessing, *, is_square: bool) -> np.ndarray:
    """Return one constant frame for each of `PROBE_COLOURS`, then one textured frame."""
    side = max(preprocessing.size, preprocessing.resize or 0)
    height, width = (preprocessing.size,) * 2 if is_square else (side * 9 // 8 + 1, side * 3 // 2 + 2)
    grid_shape = (1, 3, height // TEXTURE_CELL_SIZE + 1, width // TEXTURE_CELL_SIZE + 1)
    grid = torch.from_numpy(np.random.default_rng(0).uniform(0, 255, grid_shape))
    clip = np.empty((len(PROBE_COLOURS) + 1, height, width, 3), dtype=np.uint8)
    clip[:-1] = np.array(PROBE_COLOURS)[:, None, None]
    clip[-1] = functional.interpolate(grid, (height, width), mode="bilinear")[0].permute(1, 2, 0).numpy()
    return clip


def _calibrate_colours(preprocessing: Preprocessing, expected: Tensor, description: str) -> Preprocessing:
    """Fit `mean`, `std` and `channel_order` to `expected` [colours, 3], the processor's output for `PROBE_COLOURS`."""
    if _measure_colour_error(preprocessing, expected) <= COLOUR_TOLERANCE:
        # The configured values have no rounding error.
        return preprocessing
    black, responses = expected[0].double(), (expected[1:4] - expected[0]).double()
    channel_order = responses.abs().argmax(0)
    std = 1 / responses[channel_order, torch.arange(3)]
    fitted = preprocessing._replace(
        mean=(-black * std).tolist(), std=std.tolist(), channel_order=tuple(channel_order.tolist())
    )
    if not (error := _measure_colour_error(fitted, expected)) <= COLOUR_TOLERANCE:
        raise TvaError(
            f"{description} does not normalise colours with a per-channel mean and std: the best fit differs by "
            f"{error:.2f} levels of 255. Wrap the model and its preprocessing in a `module:function`"
        )
    return fitted


def _measure_colour_error(preprocessing: Preprocessing, expected: Tensor) -> float:
    encoder = _build_preprocessor(preprocessing)
    actual = encoder.normalise_frames(torch.tensor(PROBE_COLOURS).float()[..., None, None])
    return ((actual - expected[..., None, None]) * encoder.std).abs().max().item()


def _check_geometry(preprocessing: Preprocessing, frame: np.ndarray, expected: Tensor, description: str) -> None:
    size, resize, (height, width) = preprocessing.size, preprocessing.resize or 0, expected.shape[1:]
    if (height, width) != (size, size):
        mismatch = f"returns {height} x {width} pixels for a {frame.shape[0]} x {frame.shape[1]} frame, not {size=}"
    elif resize < size:
        mismatch = f"pads frames, because {resize=} is less than the crop's {size=}"
    else:
        encoder = _build_preprocessor(preprocessing)
        actual = encoder.normalise_frames(encoder.resize_frames(torch.from_numpy(frame).permute(2, 0, 1)[None].float()))
        if (error := ((actual[0] - expected) * encoder.std).abs().mean().item()) <= GEOMETRY_TOLERANCE:
            return
        sides = "the short side" if preprocessing.crops else "both sides"
        mismatch = (
            f"differs in its resize or crop from a {preprocessing.interpolation} resize of {sides} to {resize} and a "
            f"centre crop to {size}: the mean error is {error:.1f} levels of 255, above {GEOMETRY_TOLERANCE}"
        )
    raise TvaError(f"{description} {mismatch}. Wrap the model and its preprocessing in a `module:function`")


def _build_preprocessor(preprocessing: Preprocessing) -> Encoder:
    """Return an encoder without blocks, so that the check runs the same code as the model's encoder."""
    encoder = Encoder(width=0, size=preprocessing.size, patch=1, mean=preprocessing.mean, std=preprocessing.std)
    apply_preprocessing(encoder, preprocessing)
    return encoder
