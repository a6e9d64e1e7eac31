"""The jobs that read videos: extract, train_generator, perturb, embed, train, infer, ask and align."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import batched
from typing import Any

from tva import plugins
from tva.datasets.manifest import Sample
from tva.errors import TvaError
from tva.jobspec import (
    AskEndpointSpec,
    AskSpec,
    EmbedSpec,
    ExtractSpec,
    GradientSimilaritySpec,
    InferSpec,
    LanguageModelSpec,
    PerturbSpec,
    TrainGeneratorSpec,
    TrainSpec,
    VictimSpec,
    VideoInput,
    WhiteBoxSpec,
)
from tva.names import BLANK
from tva.planning.cache_key import dump_canonically
from tva.planning.jobs import Job, Labels
from tva.planning.source_jobs import SourcePlanner
from tva.storage.files import compute_digest
from tva.study.attack import Attack
from tva.study.classifier import PublishedClassifier
from tva.study.config import Experiment
from tva.study.defence import Defence, list_defence_modules
from tva.study.generators import ReFace
from tva.study.language import LanguageVictim
from tva.study.victim import KINDS, LANGUAGE_KINDS, TrainedSettings
from tva.study.weights import Weights


@dataclass(frozen=True)
class ShardInput:
    """A shard of videos as a model receives them: clean, perturbed or blank, and optionally defended or embedded."""

    labels: Labels
    frames: Job[ExtractSpec]
    perturbations: Job[Any] | None = None
    is_blank: bool = False
    defence: Defence = ()
    defence_replicate: int = 0
    embeddings: Job[EmbedSpec] | None = None

    def make_blank(self) -> ShardInput:
        return replace(self, labels=self.labels | {"attack": BLANK}, is_blank=True)

    def add_defence(self, name: str, defence: Defence, replicate: int) -> ShardInput:
        """The job that reads the frames applies the defence: a stored copy per replicate would dominate disk use."""
        labels = self.labels | {"defence": name, "draw": str(replicate)}
        return replace(self, labels=labels, defence=defence, defence_replicate=replicate)

    @property
    def samples(self) -> list[Sample]:
        return self.frames.spec.samples

    @property
    def inputs(self) -> dict[str, list[Job[Any]]]:
        jobs = {"frames": self.frames, "perturbations": self.perturbations, "embeddings": self.embeddings}
        return {name: [job] for name, job in jobs.items() if job}

    @property
    def identity(self) -> Any:
        if self.embeddings:
            return self.embeddings.step.cache_key
        return [(self.perturbations or self.frames).step.cache_key, self.defence, self.defence_replicate]

    @property
    def modules(self) -> list[str]:
        return [] if self.embeddings else list_defence_modules(self.defence)

    @property
    def video(self) -> VideoInput:
        return VideoInput(
            frames_directory=self.frames.step.directory,
            perturbation_directory=self.perturbations and self.perturbations.step.directory,
            defence=self.defence or None,
            defence_replicate=self.defence_replicate,
            embedding_directory=self.embeddings and self.embeddings.step.directory,
        )


@dataclass(frozen=True)
class PlannedVictim:
    spec: VictimSpec
    cache_key: str
    inputs: dict[str, list[Job[Any]]]
    modules: list[str]


class ModelPlanner:
    def __init__(self, sources: SourcePlanner) -> None:
        self.study, self.jobs, self.sources = sources.study, sources.jobs, sources
        self.plan_victim = cache(self._plan_victim)

    def plan_extraction(self, dataset: str, samples: list[Sample]) -> list[ShardInput]:
        sampling, labels = self.study.datasets[dataset].sampling, {"dataset": dataset}
        step = self.jobs.configure_step(ExtractSpec, {"sampling": sampling})
        # The store does not depend on how many frames are then taken from it.
        decoding = sampling.model_dump(exclude={"frames", "choice"}, exclude_defaults=True)
        store_directory = self.study.work_dir / "decoded" / self.jobs.configure_step(ExtractSpec, decoding).cache_key
        specs = (
            ExtractSpec(samples=list(shard), sampling=sampling, store_directory=store_directory)
            for shard in batched(samples, self.study.shard_size, strict=False)
        )
        inputs = {"manifest": [self.sources.plan_manifest(dataset)]}
        return [ShardInput(labels, self.jobs.add_shard(step, spec, inputs, labels)) for spec in specs]

    def plan_attack(
        self, shards: list[ShardInput], experiment: Experiment, dataset: str, name: str, seed: int
    ) -> list[ShardInput]:
        attack = self.study.resolve_attack(experiment, dataset, name).get_canonical_form()
        surrogate_name = experiment.get_surrogate(dataset)
        surrogate = self.sources.plan_encoder(surrogate_name) if attack.needs_encoder else None
        checksums, paths = self.sources.get_weight_checksums(attack), self.sources.get_weight_paths(attack)
        inputs = {"surrogate": [surrogate.job] if surrogate else [], "generator": self.sources.list_weight_jobs(attack)}
        if attack.needs_training:
            training = self._plan_generator_training(dataset, surrogate_name, name, attack)
            checksums["model"], paths["model"] = training.step.cache_key, training.spec.weights
            inputs["generator"].append(training)
        # Weights are identified by content, not by path.
        weights = {field: Weights(model=checksum) for field, checksum in checksums.items()}
        generator = attack.generator and attack.generator.model_copy(update=weights)
        parameters = {
            "attack": attack.model_copy(update={"generator": generator}),
            "seed": seed,
            "surrogate": surrogate and surrogate.attack_identity,
        }
        modules = [*(surrogate.modules if surrogate else []), *attack.get_modules()]
        step = self.jobs.configure_step(PerturbSpec, parameters, shards[0].identity, modules)

        def plan_shard(shard: ShardInput) -> ShardInput:
            spec = PerturbSpec(
                samples=shard.samples,
                video=shard.video,
                attack=attack,
                seed=seed,
                surrogate=surrogate.spec if surrogate else None,
                weight_paths=paths,
            )
            labels = shard.labels | {"attack": name, "seed": str(seed)}
            return ShardInput(labels, shard.frames, self.jobs.add_shard(step, spec, shard.inputs | inputs, labels))

        return list(map(plan_shard, shards))

    def plan_white_box(
        self, shard: ShardInput, dataset: str, victim_name: str, name: str, epsilon: int, seed: int
    ) -> ShardInput:
        victim, labels = self.plan_victim(dataset, victim_name), shard.labels | {"attack": name, "seed": str(seed)}
        parameters = {"victim": victim.cache_key, "epsilon": epsilon, "seed": seed}
        is_labelled = shard.samples[0].label is not None
        step = self.jobs.configure_step(WhiteBoxSpec, parameters, [shard.identity, is_labelled], victim.modules)
        spec = WhiteBoxSpec(samples=shard.samples, video=shard.video, epsilon=epsilon, seed=seed, victim=victim.spec)
        job_name = "shard-" + compute_digest([(sample.sha256, sample.label) for sample in shard.samples])
        return ShardInput(
            labels, shard.frames, self.jobs.add(step, spec, shard.inputs | victim.inputs, labels, job_name)
        )

    def plan_inference(self, shard: ShardInput, dataset: str, name: str) -> Job[Any]:
        victim, shard = self.plan_victim(dataset, name), self._plan_victim_input(shard, dataset, name)
        modules = victim.modules + shard.modules
        step = self.jobs.configure_step(InferSpec, {"victim": victim.cache_key}, shard.identity, modules)
        spec = InferSpec(samples=shard.samples, video=shard.video, victim=victim.spec)
        return self.jobs.add_shard(step, spec, shard.inputs | victim.inputs, shard.labels | {"victim": name})

    def plan_questions(self, shard: ShardInput, dataset: str, name: str) -> Job[Any]:
        victim = self.study.victims[dataset][name]
        assert isinstance(victim, LanguageVictim)
        # Paid replies are keyed by their request alone, so that no new cache key buys one twice.
        paths = self.sources.get_weight_paths(victim) | {"cache": self.study.work_dir / "replies"}
        precision = None if victim.remote else self.jobs.runtime.precision
        spec = (AskEndpointSpec if victim.remote else AskSpec)(
            samples=shard.samples,
            video=shard.video,
            model=LanguageModelSpec(config=victim, paths=paths, precision=precision),
            prompt_style=getattr(self.study.datasets[dataset], "prompt", "plain"),
            is_blank=shard.is_blank,
        )
        identity = victim.model_dump(mode="json", exclude=set(victim.scheduling_fields), exclude_defaults=True)
        identity |= self.sources.get_weight_checksums(victim)
        parameters = {"victim": identity, "prompt": spec.prompt_style, "precision": precision, "blank": spec.is_blank}
        modules = [plugins.get_module_name(LANGUAGE_KINDS, victim.kind), *shard.modules]
        step = self.jobs.configure_step(type(spec), parameters, shard.identity, modules)
        questions = [sample.model_dump(mode="json", include={"sha256", "questions"}) for sample in shard.samples]
        inputs = shard.inputs | {"victim": self.sources.list_weight_jobs(victim)}
        return self.jobs.add(step, spec, inputs, shard.labels | {"victim": name}, f"shard-{compute_digest(questions)}")

    def plan_gradient_similarity(self, shard: ShardInput, video_count: int, dataset: str, name: str) -> Job[Any]:
        """Measure gradient cosines on a shard's first videos, for the attack that perturbs it."""
        victim, perturb = self.plan_victim(dataset, name), shard.perturbations
        assert perturb and perturb.spec.surrogate
        parameters = perturb.step.parameters | {"victim": victim.cache_key}
        modules = [*victim.modules, *perturb.step.custom_modules]
        step = self.jobs.configure_step(GradientSimilaritySpec, parameters, shard.identity, modules)
        spec = GradientSimilaritySpec(
            samples=shard.samples[:video_count],
            video=perturb.spec.video,
            attack=perturb.spec.attack,
            seed=perturb.spec.seed,
            surrogate=perturb.spec.surrogate,
            victim=victim.spec,
        )
        inputs = {"frames": [shard.frames], "surrogate": perturb.inputs["surrogate"], **victim.inputs}
        return self.jobs.add_shard(step, spec, inputs, shard.labels | {"victim": name})

    def _list_training_samples(self, dataset: str) -> list[Sample]:
        samples = self.sources.load_manifest(dataset).samples
        return sorted((sample for sample in samples if sample.split == "train"), key=lambda sample: sample.id)

    def _plan_generator_training(
        self, dataset: str, surrogate_name: str, name: str, attack: Attack
    ) -> Job[TrainGeneratorSpec]:
        """The generator sees the training videos, but none of their labels."""
        if not (samples := self._list_training_samples(dataset)):
            raise TvaError(f"the attack {name!r} is trained on training videos, and {dataset!r} has none")
        assert isinstance(attack.generator, ReFace)
        surrogate, shards = self.sources.plan_encoder(surrogate_name), self.plan_extraction(dataset, samples)
        parameters = {"generator": attack.generator, "epsilon": attack.epsilon, "surrogate": surrogate.identity}
        input_keys = [shards[0].identity, [sample.sha256 for sample in samples]]
        step = self.jobs.configure_step(TrainGeneratorSpec, parameters, input_keys, surrogate.modules)
        spec = TrainGeneratorSpec(
            samples=samples,
            video=shards[0].video,
            generator=attack.generator,
            epsilon=attack.epsilon,
            surrogate=surrogate.spec,
            weights=step.directory / "generator.safetensors",
        )
        inputs = {"frames": [shard.frames for shard in shards], "surrogate": [surrogate.job]}
        return self.jobs.add(step, spec, inputs, {"dataset": dataset, "attack": name})

    def _get_victim_config(self, dataset: str, name: str) -> TrainedSettings:
        config = self.study.victims[dataset][name]
        assert isinstance(config, TrainedSettings)
        return config

    def _plan_victim_input(self, shard: ShardInput, dataset: str, name: str) -> ShardInput:
        """Victims on one frozen backbone share its embeddings."""
        config = self._get_victim_config(dataset, name)
        if not config.frozen:
            return shard
        backbone = self.sources.plan_encoder(config.backbone)
        modules = backbone.modules + shard.modules
        step = self.jobs.configure_step(EmbedSpec, {"backbone": backbone.identity}, shard.identity, modules)
        spec = EmbedSpec(samples=shard.samples, video=shard.video, backbone=backbone.spec)
        inputs, labels = shard.inputs | {"backbone": [backbone.job]}, shard.labels | {"backbone": config.backbone}
        return replace(shard, embeddings=self.jobs.add_shard(step, spec, inputs, labels))

    def _plan_victim(self, dataset: str, name: str) -> PlannedVictim:
        config, classes = self._get_victim_config(dataset, name), self.sources.load_manifest(dataset).classes
        if isinstance(config, PublishedClassifier) and not config.classes:
            config = config.model_copy(update={"classes": classes})
        backbone = self.sources.plan_encoder(config.backbone)
        modules = [*backbone.modules, plugins.get_module_name(KINDS, config.kind)]
        identity = dump_canonically(config) | {"backbone": backbone.identity}
        victim = VictimSpec(config=config, encoder=backbone.spec, class_count=len(classes))
        if (checksums := self.sources.get_weight_checksums(config)) or isinstance(config, PublishedClassifier):
            inputs = {"backbone": [backbone.job], "victim": self.sources.list_weight_jobs(config)}
            return PlannedVictim(victim, compute_digest([identity | checksums, classes]), inputs, modules)

        samples, may_lack_labels = self._list_training_samples(dataset), self.study.datasets[dataset].kind == "videos"
        if not samples or (may_lack_labels and any(sample.label is None for sample in samples)):
            raise TvaError(f"the victim {name!r} is trained on labelled training videos, and {dataset!r} has none")
        shards = [self._plan_victim_input(shard, dataset, name) for shard in self.plan_extraction(dataset, samples)]
        training_labels = [sample.model_dump(include={"sha256", "label", "segments"}) for sample in samples]
        step = self.jobs.configure_step(TrainSpec, identity, [shards[0].identity, classes, training_labels], modules)
        victim = victim.model_copy(update={"weights": step.directory / "victim.safetensors"})
        inputs = {name: [job for shard in shards for job in shard.inputs[name]] for name in shards[0].inputs}
        spec = TrainSpec(samples=samples, video=shards[0].video, victim=victim)
        job = self.jobs.add(step, spec, inputs | {"backbone": [backbone.job]}, {"dataset": dataset, "victim": name})
        return PlannedVictim(victim, step.cache_key, {"backbone": [backbone.job], "victim": [job]}, modules)
