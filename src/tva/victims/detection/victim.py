"""A detector as a victim: trained on random windows, and tested on sliding ones."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tva.compute.training import train_model
from tva.encoders.base import Encoder
from tva.encoders.families.videomae import convert_opentad_state
from tva.errors import TvaError
from tva.study.action_detector import ActionDetectorConfig
from tva.victims.base import Example, Victim
from tva.victims.detection.checkpoint import conform_state_dict, read_checkpoint
from tva.victims.detection.head import Points
from tva.victims.detection.layers import interpolate_to_frames
from tva.victims.detection.losses import compute_detection_losses
from tva.victims.detection.network import Network
from tva.victims.detection.selection import apply_soft_nms, round_detections, select_candidates
from tva.victims.detection.windows import Timeline, get_action_steps, list_window_starts, sample_window, stack_windows

EMA_DECAY = 0.999
# Rounding in OpenTAD's moving average lets even frozen weights drift slightly, and the encoder may be in bfloat16.
BACKBONE_TOLERANCE = 0.01

type EncoderLoader = Callable[[], Encoder]


class Batch(NamedTuple):
    inputs: Tensor
    """[batch, window, ...]: features, or frames."""
    valid: Tensor
    """[batch, window]: false in the padding."""
    actions: Sequence[Tensor]
    """Each window's ground truth [count, 3] as start, end and class."""


class DetectorVictim(Victim):
    """A detector on the embeddings of a frozen backbone."""

    windows_per_pass = 8
    typical_positives: Tensor
    """The loss normaliser: a moving average of the number of positive points per batch."""

    def __init__(self, settings: ActionDetectorConfig, network: Network) -> None:
        super().__init__()
        self.settings, self.network = settings, network
        self.register_buffer("typical_positives", torch.tensor(100.0))
        super().train(False)

    def load_inputs(self, example: Example) -> np.ndarray:
        """The array that windows are sliced from, with one entry per sampled frame."""
        return interpolate_to_frames(torch.from_numpy(example.load())[None], len(example.times))[0].numpy()

    def forward(self, inputs: Tensor, valid: Tensor) -> Points:
        device = self.typical_positives.device
        return self.network(inputs.to(device), valid.to(device))

    def fit(self, examples: Sequence[Example], resume: Path) -> dict[str, float]:
        return self.train_windows(examples, self.load_inputs, self.group_parameters(), self.settings.epochs, resume)

    def group_parameters(self) -> list[dict[str, Any]]:
        """The optimiser's parameter groups. Weight decay applies only to matrices and kernels."""
        weights = list(self.network.parameters())
        return [
            {"params": [weight for weight in weights if weight.ndim > 1]},
            {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
        ]

    def train_windows(
        self,
        examples: Sequence[Example],
        load_inputs: Callable[[Example], np.ndarray],
        groups: list[dict[str, Any]],
        epochs: int,
        resume: Path,
    ) -> dict[str, float]:
        settings = self.settings
        actions = [get_action_steps(example.sample, example.times) for example in examples]
        if not any(len(rows) for rows in actions):
            raise TvaError(f"cannot train {settings.kind}: none of the {len(examples)} training videos has an action")
        steps_per_epoch = math.ceil(len(examples) / settings.batch_size)

        def generate_batches(rng: np.random.Generator) -> Iterator[Batch]:
            for indices in np.array_split(rng.permutation(len(examples)), steps_per_epoch):
                windows, targets = [], []
                for index in indices.tolist():
                    video, rows = load_inputs(examples[index]), actions[index]
                    span, visible = sample_window(len(video), settings.window, rows, settings.min_visible, rng)
                    windows.append(video[span])
                    targets.append(torch.from_numpy(visible))
                inputs, valid = stack_windows(windows, settings.window)
                yield Batch(torch.from_numpy(inputs), torch.from_numpy(valid), targets)

        return train_model(
            self,
            torch.optim.AdamW(groups, settings.learning_rate, weight_decay=settings.weight_decay, fused=True),
            epochs,
            generate_batches,
            self.compute_loss,
            steps_per_epoch=steps_per_epoch,
            warmup_epochs=settings.warmup_epochs,
            seed=settings.seed,
            resume=resume,
            clip_norm=1.0,
            average_decay=EMA_DECAY,
        )

    def compute_loss(self, batch: Batch) -> Tensor:
        points = self(batch.inputs, batch.valid)
        losses = compute_detection_losses(points, batch.actions, self.network.head.quality_power)
        self.typical_positives.lerp_(losses.positives.to(self.typical_positives), 0.1)
        return (losses.classification + losses.regression) / self.typical_positives

    def predict(self, examples: Sequence[Example]) -> list[np.ndarray]:
        self.eval()
        return [self.merge_windows(self.predict_windows(example)) for example in examples]

    @torch.no_grad()
    def predict_windows(self, example: Example) -> list[np.ndarray]:
        """Each window's candidates. A batch holds windows of one video only, so no other video affects them."""
        video, window = self.load_inputs(example), self.settings.window
        timeline = Timeline(example.times, example.sample.duration)
        starts = list_window_starts(len(video), window)
        rows_by_start = {}
        for group in batched(sorted(set(starts)), self.windows_per_pass, strict=False):
            inputs, valid = stack_windows([video[start : start + window] for start in group], window)
            points = self(torch.from_numpy(inputs), torch.from_numpy(valid))
            if not points.logits.isfinite().all():
                raise TvaError(f"{self.settings.kind} gives non-finite scores on {example.sample.id}")
            for start, logits, segments, mask in zip(group, points.logits, points.segments, points.valid, strict=True):
                rows_by_start[start] = select_candidates(logits[mask].sigmoid(), segments[mask], start, timeline)
        return [rows_by_start[start] for start in starts]

    def merge_windows(self, windows: Sequence[np.ndarray]) -> np.ndarray:
        settings, rows = self.settings, np.concatenate(windows)
        rows = apply_soft_nms(
            rows, sigma=settings.nms_sigma, min_score=settings.min_score, limit=settings.max_detections
        )
        return round_detections(rows)

    def load_checkpoint(self, path: Path, load_encoder: EncoderLoader | None = None) -> None:
        """Load the weights of an OpenTAD checkpoint. `load_encoder` is called if it has a backbone to check."""
        detector, backbone = read_checkpoint(path)
        expected = {key: value for key, value in self.state_dict().items() if not key.startswith("encoder.")}
        self.load_state_dict(conform_state_dict(detector, expected, path, f"this {self.settings.kind}"), strict=False)
        if backbone:
            self.load_backbone(convert_opentad_state(backbone), path, load_encoder)

    def load_backbone(self, weights: dict[str, Tensor], path: Path, load_encoder: EncoderLoader | None) -> None:
        """The embeddings are shared with other victims, so the backbone cannot be replaced, only checked."""
        if load_encoder is None:
            raise TvaError(f"{path} contains a backbone, so `load_encoder` is required to check it; got None")
        actual = get_backbone_weights(load_encoder())
        for key, tensor in conform_state_dict(weights, actual, path, f"the encoder {self.settings.backbone!r}").items():
            if (actual[key].to(tensor) - tensor).norm() > BACKBONE_TOLERANCE * tensor.norm():
                raise TvaError(f"{path} was trained on another backbone than {self.settings.backbone!r}: {key} differs")


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed the CPU generator for weight initialisation, and restore the caller's random state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def get_backbone_weights(encoder: Encoder) -> dict[str, Tensor]:
    """The encoder's tensors, not copies, under the keys of its transformers model."""
    return {key.removeprefix("model."): value for key, value in encoder.state_dict().items()}
