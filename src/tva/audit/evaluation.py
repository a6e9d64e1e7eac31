"""`tva.evaluate`: an audit of a module in memory, with the workflow's attacks, scoring and self-checks."""

import hashlib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import ValidationError
from torch import nn
from tqdm.auto import tqdm

from tva.attacks.api import check_frames
from tva.attacks.engine import perturb
from tva.attacks.white_box import attack_white_box
from tva.datasets.manifest import Sample
from tva.encoders.base import Encoder
from tva.encoders.families.generic import DEFAULT_FRAMES, DEFAULT_SIZE, CustomClassifierEncoder
from tva.encoders.hub import fetch_weights
from tva.encoders.loading import load_encoder
from tva.errors import TvaError
from tva.metrics.outcome import Outcome
from tva.metrics.quality import compute_psnr, compute_ssim
from tva.metrics.scoring import score_outcomes
from tva.metrics.verdict import Evidence, judge_victim
from tva.names import CLEAN, NOISE, WHITE_BOX
from tva.steps.common.inputs import derive_seed
from tva.storage.files import hash_file
from tva.study import classifier
from tva.study.attack import Attack
from tva.study.base import format_validation_error
from tva.study.presets import resolve_preset
from tva.study.weights import Weights
from tva.victims.base import Example
from tva.victims.kinds.published import PublishedClassifier
from tva.victims.margin import build_margin_function
from tva.video.read import read_video

type Video = str | Path | np.ndarray | torch.Tensor
type ClipResult = tuple[np.ndarray, dict[str, float]]


def evaluate(
    model: nn.Module,
    videos: Sequence[Video],
    labels: Sequence[int] | None = None,
    *,
    surrogate: str | Path | Encoder | None = None,
    attacks: Sequence[str] = ("strong", WHITE_BOX),
    epsilon: int = 8,
    frames: int | None = None,
    size: int | None = None,
    multi_label: bool = False,
    seed: int = 0,
) -> pd.DataFrame:
    """Attack a classifier, and return rows with the columns of `results.csv`. `rows.attrs["verdict"]` is the verdict.

    `model` maps float clips [batch, frames, 3, height, width] from 0 to 1 to logits, and runs on its current device.
    `videos` are paths, or uint8 clips [frames, height, width, 3]. `frames` and `size` are the model's input: by default
    those of the clips, or 8 and 224 for paths. Without `labels`, the score is agreement with the clean prediction.
    `surrogate` is a hub id, a directory or an encoder; by default, transfer attacks use the model's own features.
    """
    attack_names = [NOISE, *([attacks] if isinstance(attacks, str) else attacks)]
    configs = {name: _resolve_attack(name, epsilon) for name in attack_names}
    samples, clips = _load_videos(videos, labels, frames, size)
    with _freeze_model(model):
        evaluator = Evaluator(model, samples, clips, frames=frames, size=size, multi_label=multi_label, seed=seed)
        outcomes = {CLEAN: evaluator.predict_clean()}
        encoder = (
            evaluator.load_surrogate(surrogate) if any(config.needs_encoder for config in configs.values()) else None
        )
        outcomes |= {name: evaluator.run_attack(name, config, encoder) for name, config in configs.items()}
    is_named = isinstance(surrogate, str | Path)
    rows = score_outcomes(
        list(outcomes.values()),
        experiment="evaluate",
        dataset="videos",
        surrogate=Weights(model=str(surrogate)).public_name if is_named else type(surrogate or model).__name__,
        task="classification",
        baseline=None,
        note="",
    )
    verdict = judge_victim(Evidence(evaluator.name, outcomes, "white-box" if surrogate is None else "transfer"))
    if verdict["verdict"] == "inconclusive":
        details = " ".join(check["detail"] for check in verdict["checks"] if not check["passed"])
        warnings.warn(f"These scores are no evidence of robustness. {details}", stacklevel=2)
    rows.attrs["verdict"] = verdict
    return rows


class Evaluator:
    """Runs one model on a list of clips, clean or under an attack."""

    def __init__(
        self,
        model: nn.Module,
        samples: list[Sample],
        clips: list[np.ndarray],
        *,
        frames: int | None,
        size: int | None,
        multi_label: bool,
        seed: int,
    ) -> None:
        self.name, self.samples, self.clips = type(model).__name__, samples, clips
        self.multi_label, self.seed = multi_label, seed
        self.encoder = CustomClassifierEncoder(model, size or min(clips[0].shape[1:3]), frames or len(clips[0]))
        self.encoder.to(next(model.parameters()).device)
        config = classifier.PublishedClassifier(kind="published", backbone=self.name, multi_label=multi_label)
        self.victim = PublishedClassifier(config, 0, self.encoder.width, self.encoder)

    def load_surrogate(self, surrogate: str | Path | Encoder | None) -> Encoder:
        if isinstance(surrogate, str | Path):
            return load_encoder(surrogate, size=self.encoder.size, device=str(self.encoder.device))
        return surrogate or self.encoder

    def predict_clean(self) -> Outcome:
        outcome = self._predict(CLEAN, {}, ((clip, {}) for clip in self.clips))
        class_count = len(outcome.predictions[self.name][0])
        if invalid := [sample.label for sample in self.samples if sample.label not in (None, *range(class_count))]:
            raise TvaError(f"labels must be class indices from 0 to {class_count - 1}; got {invalid[0]}")
        return outcome

    def run_attack(self, name: str, config: Attack, surrogate: Encoder | None) -> Outcome:
        seeds = [derive_seed(self.seed, sample) for sample in self.samples]
        results: Iterator[ClipResult]
        if name == WHITE_BOX:
            results = map(partial(self._attack_white_box, config.epsilon), self.samples, self.clips, seeds, strict=True)
        else:
            paths = {key: fetch_weights(weights)[0] for key, weights in config.get_weights().items()}
            results = ((clip, {}) for clip in perturb(self.clips, surrogate, config, seeds, paths=paths))
        measured = (
            (adversarial, metrics | _measure_distortion(clean, adversarial))
            for clean, (adversarial, metrics) in zip(self.clips, results, strict=True)
        )
        return self._predict(name, config.model_dump(mode="json"), measured)

    def _attack_white_box(self, epsilon: int, sample: Sample, clip: np.ndarray, seed: int) -> ClipResult:
        compute_margin = build_margin_function(self.victim, clip, sample.label, multi_label=self.multi_label)
        return attack_white_box(clip, compute_margin, epsilon, seed, self.encoder.device)

    def _predict(self, attack: str, settings: dict[str, Any], results: Iterator[ClipResult]) -> Outcome:
        predictions, metrics = [], []
        for sample, (clip, video_metrics) in zip(tqdm(self.samples, attack, unit="video"), results, strict=True):
            predictions += self.victim.predict([Example(sample, np.arange(len(clip)), clip.copy)])
            metrics.append(video_metrics)
        return Outcome(
            attack=attack,
            seed=self.seed,
            settings=settings,
            samples=self.samples,
            expected_count=len(self.samples),
            predictions={self.name: predictions},
            metrics=pd.DataFrame(metrics).to_dict("list"),
            cosines={},
            multi_label_victims=[self.name] if self.multi_label else [],
        )


def _resolve_attack(name: str, epsilon: int) -> Attack:
    """As in `tva audit`, four steps span the budget."""
    try:
        defaults = {"epsilon": epsilon, "step_size": epsilon / 4}
        return resolve_preset(NOISE if name == WHITE_BOX else name, {"epsilon": epsilon}, defaults).get_canonical_form()
    except ValidationError as error:
        raise TvaError(format_validation_error(error)) from None


def _load_videos(
    videos: Sequence[Video], labels: Sequence[int] | None, frames: int | None, size: int | None
) -> tuple[list[Sample], list[np.ndarray]]:
    """Return each distinct video's sample and clip. Copies count once."""
    if isinstance(videos, str | Path) or not len(videos):
        raise TvaError(f"videos must be a non-empty list of paths or uint8 clips; got {videos!r}")
    if labels is not None and len(labels) != len(videos):
        raise TvaError(f"labels must have one class index per video; got {len(labels)} for {len(videos)} videos")
    loaded: dict[str, tuple[Sample, np.ndarray]] = {}
    for index, video in enumerate(videos):
        if isinstance(video, str | Path):
            clip, checksum = read_video(video, frames or DEFAULT_FRAMES, size or DEFAULT_SIZE), hash_file(Path(video))
        else:
            check_frames(video)
            clip = np.ascontiguousarray(video.cpu() if isinstance(video, torch.Tensor) else video)
            checksum = hashlib.sha256(clip.data).hexdigest()
        try:
            sample = Sample(
                id=str(index),
                path="",
                split="test",
                sha256=checksum,
                label=None if labels is None else np.asarray(labels[index]).item(),
            )
        except ValueError:
            raise TvaError(f"labels must be class indices, but labels[{index}] is not an integer") from None
        if (first := loaded.setdefault(checksum, (sample, clip))[0]).label != sample.label:
            raise TvaError(
                f"videos {first.id} and {index} are identical, but have the labels {first.label} and {sample.label}"
            )
    return [sample for sample, _ in loaded.values()], [clip for _, clip in loaded.values()]


def _measure_distortion(clean: np.ndarray, adversarial: np.ndarray) -> dict[str, float]:
    max_linf = float(np.abs(adversarial.astype(np.int16) - clean).max())
    return {"max_linf": max_linf, "psnr": compute_psnr(clean, adversarial), "ssim": compute_ssim(clean, adversarial)}


@contextmanager
def _freeze_model(model: nn.Module) -> Iterator[None]:
    """Put `model` in evaluation mode without weight gradients, and restore the caller's settings afterwards."""
    if not isinstance(model, nn.Module):
        raise TvaError(f"model must be a torch.nn.Module; got {type(model).__name__}")
    modes = {module: module.training for module in model.modules()}
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    model.eval().requires_grad_(False)
    try:
        yield
    finally:
        for module, is_training in modes.items():
            module.training = is_training
        for parameter in trainable:
            parameter.requires_grad_(True)
