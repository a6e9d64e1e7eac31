"""X-Transfer (Huang et al., 2025): a universal perturbation, trained against many CLIP encoders."""

from collections.abc import Callable, Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from tva.errors import TvaError
from tva.study.generators import XTransfer


def build(settings: XTransfer, paths: Mapping[str, Path], epsilon: int) -> Callable[[Tensor, int], Tensor]:
    pattern = (255 * epsilon / settings.trained_epsilon * _read_pattern(paths["model"])).clamp(-epsilon, epsilon)
    return lambda pixels, seed: pattern[None]


def _read_pattern(path: Path) -> Tensor:
    """Return the perturbation [3, height, width], as a fraction of the pixel range."""
    try:
        state = load_file(path)
    except (OSError, SafetensorError) as error:
        raise TvaError(f"{path} is not a readable safetensors file: {error}") from error
    shapes = {key: list(value.shape) for key, value in state.items()}
    if list(shapes) != ["delta"] or shapes["delta"][:-2] != [1, 3]:
        raise TvaError(
            f"{path} is not an L-infinity X-Transfer perturbation, which is `delta` [1, 3, height, width] alone: "
            f"it has {len(shapes)} tensors, such as {list(shapes.items())[:3]}"
        )
    return state["delta"][0].float()
