"""The jobs that detect attacks in one data set: record signals of the training and test videos, then fit and score."""

from collections.abc import Sequence
from typing import Any

from tva import plugins
from tva.datasets.manifest import Sample
from tva.errors import TvaError
from tva.jobspec import AttackDetectionSpec, ObserveSpec, SignalSplit
from tva.planning.jobs import Job
from tva.planning.model_jobs import ModelPlanner, ShardInput
from tva.planning.subsets import sample_subset
from tva.storage.files import resolve_model_path
from tva.study.attack_detection import DETECTORS, BenignCorruption
from tva.study.config import Experiment
from tva.study.defence import TRANSFORMATIONS, dump_defence, list_defence_modules

CORRUPTION_MODULES = [plugins.get_module_name(TRANSFORMATIONS, kind) for kind in ("drop", "h264", "grain")]


class AttackDetectionPlanner:
    def __init__(self, models: ModelPlanner, experiment: Experiment, dataset: str, seed: int) -> None:
        assert experiment.detect
        self.models, self.sources, self.jobs, self.study = models, models.sources, models.jobs, models.study
        self.experiment, self.config, self.dataset, self.seed = experiment, experiment.detect, dataset, seed
        self.encoder_names = experiment.list_monitored_encoders(dataset)
        self.signal_jobs: list[Job[Any]] = []

    def plan_detection(self, test_shards: list[ShardInput]) -> Job[AttackDetectionSpec]:
        manifest = self.sources.load_manifest(self.dataset)
        if not (train_samples := sample_subset(manifest, self.config.fit_videos, seed=0, split="train").samples):
            raise TvaError(f"attack detectors are fitted on training videos, and {self.dataset!r} has none")
        spec = AttackDetectionSpec(
            config=self.config,
            feature_extraction=self._describe_feature_extraction(),
            train=self._plan_split(
                self.models.plan_extraction(self.dataset, train_samples), self.experiment.detector_training_attacks
            ),
            test=self._plan_split(test_shards, self.experiment.condition_names),
            work_dir=self.study.work_dir,
        )
        input_keys = [spec.feature_extraction, spec.train, spec.test]
        modules = [plugins.get_module_name(DETECTORS, kind) for kind in self.config.detectors]
        step = self.jobs.configure_step(AttackDetectionSpec, {"detect": self.config}, input_keys, modules)
        return self.jobs.add(step, spec, {"signals": self.signal_jobs}, {"dataset": self.dataset})

    def _plan_split(self, clean: list[ShardInput], attacks: Sequence[str]) -> SignalSplit:
        samples = (sample for shard in clean for sample in shard.samples)
        attacked = {
            name: self.models.plan_attack(clean, self.experiment, self.dataset, name, self.seed) for name in attacks
        }
        return SignalSplit(
            samples=[Sample(id=sample.id, path="", split=sample.split, sha256=sample.sha256) for sample in samples],
            clean=self._plan_signals(clean),
            corruptions=[(name, self._plan_signals(clean, name)) for name in self.config.nuisances],
            attacks=[(name, self._plan_signals(shards)) for name, shards in attacked.items()],
        )

    def _plan_signals(self, shards: list[ShardInput], corruption: BenignCorruption | None = None) -> str:
        """Add the `observe` jobs of one step config, and return its directory relative to `work_dir`."""
        encoders, transforms = list(map(self.sources.plan_encoder, self.encoder_names)), self.config.probes
        cut_samples = _select_scene_cut_samples(shards) if corruption == "scene-cuts" else []
        cut_frames = [shard.frames for shard in shards if any(sample in shard.samples for sample in cut_samples)]
        step = self.jobs.configure_step(
            ObserveSpec,
            {"encoders": [encoder.identity for encoder in encoders], "probes": transforms, "nuisance": corruption},
            [shards[0].identity, [(sample.sha256, sample.label) for sample in cut_samples]],
            [*(module for encoder in encoders for module in encoder.modules), *list_defence_modules(*transforms)]
            + (CORRUPTION_MODULES if corruption else []),
        )
        for shard in shards:
            spec = ObserveSpec(
                samples=shard.samples,
                video=shard.video,
                encoders=[encoder.spec for encoder in encoders],
                test_time_transforms=transforms,
                corruption=corruption,
                scene_cut_samples=cut_samples,
            )
            inputs = {"frames": [shard.frames, *cut_frames], "encoders": [encoder.job for encoder in encoders]}
            labels = shard.labels | ({"nuisance": corruption} if corruption else {})
            self.signal_jobs.append(self.jobs.add_shard(step, spec, shard.inputs | inputs, labels))
        return step.relative_directory

    def _describe_feature_extraction(self) -> dict[str, Any]:
        """Return what a stored detector needs in order to read other videos, from any working directory."""
        dataset, encoders = self.study.datasets[self.dataset], []
        for encoder in (self.study.encoders[name] for name in self.encoder_names):
            source = {
                "model": resolve_model_path(encoder.model),
                "revision": self.sources.resolve_weights(encoder).revision,
            }
            encoders.append(encoder.model_dump(include={"size", "family", "frames"}) | source)
        return {
            "encoders": encoders,
            "probes": list(map(dump_defence, self.config.probes)),
            "sampling": dataset.sampling.model_dump(),
            "landmarks": resolve_model_path(landmarks) if (landmarks := getattr(dataset, "landmarks", None)) else None,
        }


def _select_scene_cut_samples(shards: list[ShardInput]) -> list[Sample]:
    """Return two videos to cut to, so that each video has one other than itself. A larger sample keeps the same two."""
    first, *others = (sample for shard in shards for sample in shard.samples)
    return [first, max(others, key=lambda sample: sample.label != first.label, default=first)]
