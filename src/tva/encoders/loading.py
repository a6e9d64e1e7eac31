"""Load an encoder by name."""

from contextlib import chdir
from pathlib import Path

import torch

from tva import plugins
from tva.compute.device import select_device, select_dtype
from tva.encoders import int8
from tva.encoders.base import Encoder
from tva.encoders.calibration import calibrate_preprocessing
from tva.encoders.families.generic import CustomClassifierEncoder
from tva.encoders.hub import detect_family, find_processor_directory, is_import_path, locate_encoder
from tva.encoders.processor import Preprocessing, apply_preprocessing
from tva.errors import TvaError
from tva.study.weights import FAMILIES, GENERIC

PORTED_FAMILIES = ("languagebind", "llava-video")
"""Their preprocessing is in their authors' code, which no processor class of transformers reproduces."""
BILINEAR_FAMILIES = ("siglip", "smolvlm")
"""Surrogates whose reported results use a bilinear resize, although their processors use another kernel."""


@torch.inference_mode(False)
def load_encoder(
    model: str | Path,
    family: str | None = None,
    *,
    revision: str | None = None,
    size: int | None = None,
    resize: int | None = None,
    frames: int | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Encoder:
    """Load a frozen encoder from a hub id, a directory, a checkpoint file, or a `module:function` that returns one.

    `family` says which model a checkpoint file holds, such as "arcface"; dlib's and UMT's need none.
    With "generic", `model` is any model of transformers, or a function that returns a classifier of clips of `frames`.
    `size` is the side in pixels at which it runs, and `resize` is the short side before the centre crop to `size`.
    With neither, frames are preprocessed as by the model's own processor; with `size` alone, there is no crop margin.
    `precision` is "bfloat16", "float32", or "auto" for bfloat16 where the hardware does it natively.
    """
    torch_device = select_device(device)
    if frames and not (is_import_path(model) and family == GENERIC):
        raise TvaError(f"`frames` requires a custom classifier with family={GENERIC!r}; got {frames=}, {family=}")
    if is_import_path(model):
        if family not in (None, GENERIC):
            raise TvaError(f"family must be None or 'generic' when model is an import path; got {family=}, {model=}")
        # The user's code may read files by relative paths.
        with chdir(plugins.get_code_directory()):
            build = plugins.load_plugin(FAMILIES, str(model))
            encoder = CustomClassifierEncoder(build(), size, frames) if family else build(size)
    else:
        path = locate_encoder(model, revision, family)
        family = detect_family(path, family)
        preprocessing = None
        if path.is_dir() and family not in PORTED_FAMILIES:
            check_geometry = size is None and family not in BILINEAR_FAMILIES
            preprocessing = calibrate_preprocessing(find_processor_directory(path), check_geometry=check_geometry)
        encoder = plugins.load_plugin(FAMILIES, family)(path, size, torch_device)
        if preprocessing:
            apply_preprocessing(encoder, _override_geometry(preprocessing, encoder, family, size, resize))
    if encoder.size < encoder.patch:
        raise TvaError(f"size {encoder.size} is less than one {encoder.patch}-pixel patch of {model}")
    if resize is not None:
        crop_size = size or encoder.size
        if resize < crop_size:
            raise TvaError(f"`resize` must be at least the crop's size, {crop_size}; got {resize=}")
        # A generic model that cannot run at `size` keeps its own size, and crops the same fraction of the frame.
        encoder.resize = round(resize * encoder.size / crop_size)
    dtype = select_dtype(torch_device, precision)
    encoder.integer_backward = precision == "auto" and int8.should_use_int8(torch_device, dtype)
    return encoder.freeze_weights(torch_device, dtype)


def _override_geometry(
    preprocessing: Preprocessing, encoder: Encoder, family: str, size: int | None, resize: int | None
) -> Preprocessing:
    """Return `preprocessing` without the parts of its geometry that `size` or the family replaces."""
    if (size or family in BILINEAR_FAMILIES) and not resize:
        crops = preprocessing.crops if family == GENERIC else encoder.crops
        return preprocessing._replace(crops=crops, resize=None, interpolation="bilinear", rounds_crop_offset=False)
    return preprocessing._replace(interpolation="bilinear") if family in BILINEAR_FAMILIES else preprocessing
