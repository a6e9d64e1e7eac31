"""Any transformers or timm model, or a custom classifier, read through hooks on its discovered blocks."""

import inspect
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from tva.encoders import attribution
from tva.encoders.base import Encoder
from tva.encoders.discovery import find_blocks, infer_layout, trace_modules
from tva.encoders.hooks import BlockOutput, Layout, get_main_tensor, read_blocks
from tva.encoders.hub import find_processor_directory, get_clip_length
from tva.encoders.pretrained import load_full_model
from tva.encoders.processor import Preprocessing, apply_preprocessing, read_preprocessing
from tva.errors import TvaError

# The real values are unknown for such a model. These only limit the frames per pass.
PATCH, MAX_FRAMES = 16, 64
DEFAULT_SIZE, DEFAULT_FRAMES = 224, 8
# What a model raises for an input of the wrong shape.
INPUT_ERRORS = (AssertionError, IndexError, RuntimeError, TypeError, ValueError)
PROBABILITY_EPSILON = 1e-12


class HookedEncoder(Encoder):
    """An encoder that runs the model's own forward pass. The features of its blocks may differ in shape."""

    most_frames = MAX_FRAMES

    def __init__(self, model: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__(width=0, size=preprocessing.size, patch=PATCH, mean=preprocessing.mean, std=preprocessing.std)
        apply_preprocessing(self, preprocessing)
        # This name is the key prefix in the stored weights of fine-tuned victims.
        self.only_block = nn.ModuleList([model.eval()])
        self.block_outputs: list[BlockOutput] = []

    @property
    def model(self) -> Any:
        return self.only_block[0]

    @property
    def blocks(self) -> nn.ModuleList:
        """Proxies for the discovered blocks; if there are none, one for the whole model."""
        return nn.ModuleList(self.block_outputs or [BlockOutput(self.model, Layout(0, -1), call_count=1)])

    def patches(self, frames: Tensor) -> Tensor:
        return frames

    def run_block(self, index: int, hidden: Tensor) -> Tensor:
        raise TvaError("the blocks of a `generic` encoder cannot run separately: use a frozen backbone or a family")

    def run_model(self, frames: Tensor) -> Tensor:
        """Map normalised frames, in whole clips, to the output features."""
        raise NotImplementedError

    def get_step_shape(self, frames: Tensor) -> tuple[int, int]:
        return len(frames), self.count_steps(frames.shape[1])

    def compute_outputs(self, pixels: Tensor, blocks: Sequence[int | None]) -> dict[int | None, Tensor]:
        frames = self.embed_pixels(pixels)
        taps = [block if self.block_outputs else None for block in blocks]
        steps = self.get_step_shape(frames)
        outputs = read_blocks(lambda: self.run_model(frames), self.block_outputs, taps, steps, self.width)
        step_count = self.count_steps(pixels.shape[1])
        return {block: outputs[tap][:, :step_count] for block, tap in zip(blocks, taps, strict=True)}


class TransformersEncoder(HookedEncoder):
    """A transformers model, whose features are its last hidden state. A video model gives one time step per clip."""

    contiguous_frames = False

    def __init__(self, model: Any, preprocessing: Preprocessing, *, is_resized: bool = False) -> None:
        super().__init__(model, preprocessing)
        config, self.is_resized = model.config.to_dict(), is_resized
        has_video_input = "video" in _get_input_name(self.tower)
        self.clip_frames = get_clip_length(config) or (DEFAULT_FRAMES if has_video_input else 1)
        # A tower that only has a clip length in the vision config, as X-CLIP's, takes a batch of frames.
        self.takes_clips = has_video_input or bool(get_clip_length(config | {"vision_config": None}))
        self.step_frames = self.clip_frames if self.takes_clips else 1
        frames = torch.zeros(1, self.clip_frames, 3, self.size, self.size, device=model.device, dtype=model.dtype)
        with torch.no_grad(), trace_modules(self.tower, keep_values=False) as trace:
            state = self._run_tower(frames)
        self.layout = infer_layout(self.tower, state)
        self.width = state.shape[self.layout.channel_axis]
        self.block_outputs = find_blocks(self.tower, trace, dict.fromkeys(trace, 0))

    @property
    def tower(self) -> Any:
        model = self.model.base_model
        towers = (module for name, module in model.named_modules() if name.endswith(("vision_model", "vision_tower")))
        return next(towers, model)

    def get_pixel_values(self, frames: Tensor) -> Tensor:
        return frames.reshape(-1, self.clip_frames, *frames.shape[2:]) if self.takes_clips else frames.flatten(0, 1)

    def call_module(self, module: nn.Module, pixel_values: Tensor, **inputs: Any) -> Any:
        """Call the model or its tower, with those options that its signature has."""
        parameters = inspect.signature(module.forward).parameters
        # V-JEPA 2's predictor runs after the last hidden state is computed.
        options = {"interpolate_pos_encoding": self.is_resized, "skip_predictor": True}
        inputs |= {name: True for name, is_enabled in options.items() if is_enabled and name in parameters}
        return module(**{_get_input_name(module): pixel_values}, **inputs)

    def _run_tower(self, frames: Tensor) -> Tensor:
        tower, pixel_values = self.tower, self.get_pixel_values(frames)
        if self.model.config.model_type == "timm_wrapper":
            return tower.forward_features(pixel_values)
        return get_main_tensor(self.call_module(tower, pixel_values))

    def run_model(self, frames: Tensor) -> Tensor:
        return self.layout.convert_to_tokens(self._run_tower(frames), self.get_step_shape(frames))


def _get_input_name(module: nn.Module) -> str:
    names = list(inspect.signature(module.forward).parameters)
    return next((name for name in names if name.startswith("pixel_values")), names[0])


class CustomClassifierEncoder(HookedEncoder):
    """A custom model that maps clips [batch, frames, 3, height, width] from 0 to 1 to logits. Its features are the
    input of the last linear layer that drives the logits, or else the logits, as one time step."""

    def __init__(self, model: nn.Module, size: int | None, frames: int | None) -> None:
        if not isinstance(model, nn.Module):
            raise TvaError(f"your function must return a torch.nn.Module, not {type(model).__name__}")
        super().__init__(model, Preprocessing(size or DEFAULT_SIZE, True, [0] * 3, [1] * 3))
        self.clip_frames = self.step_frames = frames or DEFAULT_FRAMES
        if (weight := next(model.parameters(), None)) is None:
            raise TvaError("your model has no parameters")
        self.returns_probabilities = False
        self.head_inputs: list[BlockOutput] = []
        try:
            with torch.inference_mode(False), torch.enable_grad():
                shape = (2, self.clip_frames, 3, self.size, self.size)
                self._trace_model(torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(weight))
        except RuntimeError as error:
            expected = f"[batch, {self.clip_frames} frames, 3, {self.size}, {self.size}]"
            raise TvaError(f"your model must take clips {expected} from 0 to 1, but failed on them: {error}") from error

    def _trace_model(self, clips: Tensor) -> None:
        with trace_modules(self.model, keep_values=True) as trace:
            # The clone allows in-place operations on the input.
            logits = self.compute_logits(clips.requires_grad_().clone())
        self.returns_probabilities, self.width = attribution.is_probability(logits), logits.shape[1]
        gradients = attribution.compute_gradients(logits, trace)
        axes = {module: attribution.find_batch_axis(tensors) for module, tensors in gradients.items()}
        batch_axes = {module: axis for module, axis in axes.items() if axis is not None}
        head: Any = attribution.find_head(trace, {module: gradients[module] for module in batch_axes}, self.width)
        modules = list(batch_axes)
        if head in modules[1:]:
            self.head_inputs = [BlockOutput(head, Layout(batch_axes[head], -1), len(trace[head]))]
            self.width, modules = head.in_features, modules[: modules.index(head)]
        elif head is not None:
            modules = []
        candidates = {module: batch_axes[module] for module in modules if module is not self.model}
        self.block_outputs = find_blocks(self.model, trace, candidates)

    def cast_weights(self, dtype: torch.dtype) -> Self:
        """Do nothing: custom code may not support another dtype."""
        return self

    def compute_logits(self, clips: Tensor) -> Tensor:
        """Return [clips, classes]. Sigmoid probabilities are converted to logits, so that their threshold is 0."""
        logits = get_main_tensor(self.model(clips), "logits")
        is_float = isinstance(logits, Tensor) and logits.is_floating_point()
        if not (is_float and logits.ndim in (1, 2) and len(logits) == len(clips) and logits.numel()):
            actual = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise TvaError(f"your model must return logits [{len(clips)} clips, classes] as floats, not {actual}")
        logits = logits.reshape(len(clips), -1)
        if self.returns_probabilities:
            return (logits.float() + PROBABILITY_EPSILON).log() - (1 - logits.float() + PROBABILITY_EPSILON).log()
        return logits

    def run_model(self, frames: Tensor) -> Tensor:
        clips, steps = frames.reshape(-1, self.clip_frames, *frames.shape[2:]), self.get_step_shape(frames)
        if not self.head_inputs:
            return Layout(0, -1).convert_to_tokens(self.compute_logits(clips), steps)
        (head,), features = self.head_inputs, list[Tensor]()

        def record_input(module: nn.Module, arguments: Any, keywords: dict[str, Any]) -> None:
            features.append(head.layout.convert_to_tokens(get_main_tensor(arguments or keywords), steps).clone())

        with head.module.register_forward_pre_hook(record_input, with_kwargs=True):
            self.compute_logits(clips)
        return torch.cat(features, dim=2)


def build(directory: Path, size: int | None, device: torch.device) -> Encoder:
    """Load the model at `size` if it can run at that size, and otherwise at its published size."""
    preprocessing = read_preprocessing(find_processor_directory(directory))
    if size and size != preprocessing.size:
        model = load_full_model(directory, size, device).to(device)
        try:
            if hasattr(model.base_model, "set_input_size"):
                model.base_model.set_input_size(img_size=(size, size))
            return TransformersEncoder(model, preprocessing._replace(size=size, resize=None), is_resized=True)
        except INPUT_ERRORS as error:
            message = "The encoder runs at its published size %d, because size %d failed: %s"
            logging.getLogger("tva").info(message, preprocessing.size, size, error)
    model = load_full_model(directory, preprocessing.size, device).to(device)
    try:
        return TransformersEncoder(model, preprocessing)
    except INPUT_ERRORS as error:
        raise TvaError(
            f"{type(model).__name__} does not run on pixels of size {preprocessing.size} alone: {error}. "
            "Wrap it in a `module:function`"
        ) from error
