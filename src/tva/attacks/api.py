"""`tva.attack`, the public function that attacks a single clip."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor

from tva.attacks.callable_losses import register_callable_losses
from tva.attacks.engine import perturb
from tva.encoders.base import Encoder
from tva.encoders.hub import fetch_weights
from tva.errors import TvaError
from tva.study.base import format_validation_error
from tva.study.presets import resolve_preset


def attack[Frames: (np.ndarray, Tensor)](
    frames: Frames, encoder: Encoder | None, method: str = "tva", *, seed: int = 0, **settings: Any
) -> Frames:
    """Perturb uint8 RGB frames [frames, height, width, 3], and return them with the same type, shape and device.

    `method` names a preset, and `settings` override any field of `tva.study.attack.Attack`. `epsilon` and `step_size`
    are in units of 1/255. `noise`, `x-transfer` and `anyattack` need no encoder; the last two download their weights.

    `loss=function` replaces the preset's losses, and `losses={function: weight}` may mix functions and names. A
    function takes `(adversarial, clean, attack, step)`, where the first two are float32 features [batch, steps, tokens,
    width], and returns one value per clip, which the attack maximises.
    """
    check_frames(frames)
    if not isinstance(seed, Integral) or seed < 0:
        raise TvaError(f"seed must be a non-negative integer; got {seed=}")
    with register_callable_losses(settings) as named_settings:
        try:
            config = resolve_preset(method, named_settings)
        except ValidationError as error:
            raise TvaError(format_validation_error(error)) from None
        paths = {name: fetch_weights(weights)[0] for name, weights in config.get_weights().items()}
        clip = frames.cpu().numpy() if isinstance(frames, Tensor) else frames
        (adversarial,) = perturb([clip], encoder, config, [seed], paths=paths)
    if isinstance(frames, Tensor):
        return torch.from_numpy(adversarial).to(frames.device)
    return adversarial


def check_frames(frames: Any) -> None:
    if not isinstance(frames, np.ndarray | Tensor):
        raise TvaError(f"frames must be a numpy array or a tensor, not {type(frames).__name__}")
    if frames.dtype != (torch.uint8 if isinstance(frames, Tensor) else np.uint8):
        raise TvaError(
            f"frames must be raw uint8 pixels from 0 to 255, not {frames.dtype}: "
            "the encoder scales and normalises them, so that epsilon is in units of 1/255"
        )
    if frames.ndim != 4 or frames.shape[3] != 3 or 0 in frames.shape:
        raise TvaError(
            f"frames must be one clip as [frames, height, width, 3], not {list(frames.shape)}: "
            "move the channels last, and pass a single image as `image[None]`"
        )
