"""Read a published model's preprocessing parameters without importing torch. `calibration` verifies them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tva.encoders.hub import read_config
from tva.errors import TvaError

if TYPE_CHECKING:
    from tva.encoders.base import Encoder

PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")
CLASS_KEYS = ("video_processor_type", "image_processor_type", "feature_extractor_type")
# Each is a file and its section, in order of precedence: a video processor comes before an image processor.
_SECTIONS = (
    ("processor_config.json", "video_processor"),
    ("video_preprocessor_config.json", None),
    ("processor_config.json", "image_processor"),
    ("preprocessor_config.json", None),
    ("processor_config.json", None),
)
# Keyed by Pillow's codes and timm's names. Bicubic is the nearest differentiable kernel to Lanczos.
_INTERPOLATIONS = {
    **dict.fromkeys((0, "nearest"), "nearest-exact"),
    **dict.fromkeys((1, 3, "lanczos", "bicubic"), "bicubic"),
}
_TIMM_DEFAULTS = {
    "input_size": (3, 224, 224),
    "crop_pct": 0.875,
    "interpolation": "bicubic",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}
# From this size on, ConvNeXT's processor ignores `crop_pct` and the aspect ratio.
CONVNEXT_SQUASH_SIZE = 384


class Preprocessing(NamedTuple):
    """The fields are documented as the attributes of `Encoder` with the same names."""

    size: int
    crops: bool
    mean: list[float]
    std: list[float]
    """`mean` and `std` apply to pixels from 0 to 1, and include the processor's rescale factor and offset."""
    resize: int | None = None
    interpolation: str = "bilinear"
    rounds_crop_offset: bool = False
    channel_order: tuple[int, ...] = (0, 1, 2)


def read_preprocessing(directory: Path) -> Preprocessing:
    if not (settings := read_processor_settings(directory)):
        raise TvaError(f"{directory} has no preprocessor_config.json or processor_config.json that gives its size")
    return parse_preprocessing(settings, directory)


def apply_preprocessing(encoder: Encoder, preprocessing: Preprocessing) -> None:
    """Copy `preprocessing` to `encoder`. The crop margin is copied only if both have the same `size`."""
    encoder.mean = 255 * encoder.mean.float().new_tensor(preprocessing.mean).view(3, 1, 1)
    encoder.std = 255 * encoder.std.float().new_tensor(preprocessing.std).view(3, 1, 1)
    encoder.crops, encoder.channel_order = preprocessing.crops, preprocessing.channel_order
    encoder.interpolation, encoder.rounds_crop_offset = preprocessing.interpolation, preprocessing.rounds_crop_offset
    encoder.resize = preprocessing.resize if encoder.size == preprocessing.size else None


def read_processor_settings(directory: Path) -> dict[str, Any]:
    """Return the saved arguments of the processor in `directory`, or an empty dict if it has none."""
    if (directory / "config.json").exists() and (timm_config := read_config(directory).get("pretrained_cfg")):
        return {"image_processor_type": "TimmWrapperImageProcessor", "pretrained_cfg": timm_config}
    for name, section in _SECTIONS:
        if (directory / name).exists():
            config = read_config(directory, name)
            if (settings := config.get(section) or {} if section else config).keys() & {"size", "crop_size"}:
                return settings
    return {}


def get_processor_name(settings: dict[str, Any]) -> str:
    """Return the current name of the processor's class, or an empty string if `settings` names none."""
    name = next((settings[key] for key in CLASS_KEYS if settings.get(key)), "")
    return name.replace("FeatureExtractor", "ImageProcessor").removesuffix("Fast")


def parse_preprocessing(settings: dict[str, Any], directory: Path) -> Preprocessing:
    try:
        if "pretrained_cfg" in settings:
            return _parse_timm_config(settings["pretrained_cfg"])
        size, resize, crops = _parse_geometry(settings)
        mean, std = _parse_normalisation(settings)
        interpolation = _INTERPOLATIONS.get(settings.get("resample", 2), "bilinear")
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise TvaError(f"the processor config in {directory} has a missing or invalid value: {error!r}") from error
    channel_order = (2, 1, 0) if settings.get("do_flip_channel_order") else (0, 1, 2)
    return Preprocessing(size, crops, mean, std, resize, interpolation, channel_order=channel_order)


def _parse_timm_config(pretrained_config: dict[str, Any]) -> Preprocessing:
    config: dict[str, Any] = _TIMM_DEFAULTS | {key: value for key, value in pretrained_config.items() if value}
    size = min(config["input_size"][1:])
    return Preprocessing(
        size,
        config.get("crop_mode") != "squash",
        _expand_channels(config["mean"]),
        _expand_channels(config["std"]),
        int(size / config["crop_pct"]),
        _INTERPOLATIONS.get(config["interpolation"], "bilinear"),
        rounds_crop_offset=True,
    )


def _parse_geometry(settings: dict[str, Any]) -> tuple[int, int, bool]:
    """Return `size`, `resize` and `crops`."""
    if tile_size := settings.get("max_image_size"):
        return _get_short_side(tile_size), _get_short_side(tile_size), False
    name, crop_fraction = get_processor_name(settings), settings.get("crop_pct")
    crop_size = settings.get("do_center_crop") is not False and settings.get("crop_size")
    resize_setting = settings.get("size") or settings["crop_size"]
    size, resize = _get_short_side(crop_size or resize_setting), _get_short_side(resize_setting)
    if isinstance(resize_setting, dict):
        crops = bool(resize_setting.get("shortest_edge"))
    else:
        # Older configs have an integer `size`, whose meaning depends on the class.
        crops = bool(crop_size or crop_fraction or settings.get("do_center_crop")) and not name.startswith("DeiT")
    if crop_fraction and not crop_size and size >= CONVNEXT_SQUASH_SIZE:
        crops = False
    elif crop_fraction:
        resize = int(resize / crop_fraction)
    elif name.startswith("Levit") and crops:
        resize = int(256 / 224 * resize)
    elif settings.get("resize_short"):
        resize, crops = settings["resize_short"], True
    return size, resize, crops


def _parse_normalisation(settings: dict[str, Any]) -> tuple[list[float], list[float]]:
    scale = 255 * settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 255
    mean, std = [0.0] * 3, [1.0] * 3
    # Some processors, such as MobileViT's, do not normalise, and have none of these keys.
    if settings.get("do_normalize", "image_mean" in settings):
        mean, std = _expand_channels(settings["image_mean"]), _expand_channels(settings["image_std"])
    offset = 1 if settings.get("offset") else 0
    return [(value + offset) / scale for value in mean], [value / scale for value in std]


def _get_short_side(size: int | list[int] | dict[str, int | None]) -> int:
    return size if isinstance(size, int) else min(filter(None, size.values() if isinstance(size, dict) else size))


def _expand_channels(values: Any) -> list[float]:
    values = [values] if isinstance(values, int | float) else list(values)
    red, green, blue = values * 3 if len(values) == 1 else values
    return [red, green, blue]
