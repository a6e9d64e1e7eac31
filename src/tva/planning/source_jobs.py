"""The jobs that provide data and weights. Their outputs determine the cache keys of all later jobs."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from tva import plugins
from tva.datasets.layout import walk_directory
from tva.datasets.manifest import Manifest, Question, Sample, Split
from tva.encoders.hub import is_import_path
from tva.jobspec import DownloadSpec, EncoderSpec, FetchWeightsSpec, IdentifySpec, ManifestSpec, ResolvedWeights
from tva.planning.jobs import Job, JobRegistry, Labels
from tva.storage.checksums import verify_artefact
from tva.storage.files import compute_digest, read_json
from tva.study.attack import Attack
from tva.study.base import BaseConfig
from tva.study.config import Backbone, Experiment
from tva.study.dataset import KINDS
from tva.study.dataset_common import BaseDataset, DerivedDataset
from tva.study.language import LanguageVictim
from tva.study.weights import FAMILIES, Weights

SOURCE_RULES = {spec.rule for spec in (DownloadSpec, FetchWeightsSpec, IdentifySpec, ManifestSpec)}
ASSUMED_VIDEOS, ASSUMED_SECONDS = 100, 60

type RequireJob = Callable[[Job[Any]], bool]
"""Returns whether a job's outputs can be read; if not, planning continues on assumptions, as a dry run does. It may
also raise, to postpone planning until the job has run."""


class PlannedEncoder(NamedTuple):
    spec: EncoderSpec
    identity: dict[str, Any]
    """What determines its forward pass."""
    modules: list[str]
    job: Job[Any]

    @property
    def attack_identity(self) -> dict[str, Any]:
        return self.identity | {"int8_backward": self.spec.int8_backward}


class SourcePlanner:
    def __init__(self, jobs: JobRegistry, require_job: RequireJob) -> None:
        self.study, self.jobs, self._require_job = jobs.study, jobs, require_job
        self.plan_manifest = cache(self._plan_manifest)
        self.load_manifest = cache(self._load_manifest)
        self.plan_weights = cache(self._plan_weights)
        self.resolve_weights = cache(self._resolve_weights)
        self.plan_encoder = cache(self._plan_encoder)

    def list_source_jobs(self, experiment: Experiment) -> Iterator[Job[Any]]:
        study = self.study
        for dataset in experiment.datasets:
            yield self.plan_manifest(dataset)
            yield from (self.plan_weights(study.encoders[name]) for name in study.list_encoders(experiment, dataset))
            attack_names = (*experiment.attacks, *experiment.detector_training_attacks)
            attacks = [study.resolve_attack(experiment, dataset, name) for name in attack_names]
            for config in (*attacks, *study.get_victims(experiment, dataset).values()):
                yield from self.list_weight_jobs(config)

    def list_weight_jobs(self, config: BaseConfig) -> list[Job[Any]]:
        return [self.plan_weights(weights) for weights in list_weights(config).values()]

    def get_weight_paths(self, config: BaseConfig) -> dict[str, Path]:
        return {name: Path(self.resolve_weights(weights).path) for name, weights in list_weights(config).items()}

    def get_weight_checksums(self, config: BaseConfig) -> dict[str, str]:
        return {name: self.resolve_weights(weights).sha256 for name, weights in list_weights(config).items()}

    def describe_weights(self, weights: Weights) -> dict[str, Any]:
        """Return the settings of an encoder or of other weights, with the resolved revision and checksum."""
        settings = weights.model_dump(exclude={"files"}, exclude_none=True) | {"model": weights.public_name}
        return settings | self.resolve_weights(weights).model_dump(include={"revision", "sha256"})

    def _plan_encoder(self, name: str) -> PlannedEncoder:
        config, runtime = self.study.encoders[name], self.jobs.runtime
        resolved, is_custom = self.resolve_weights(config), is_import_path(config.model)
        spec = EncoderSpec(
            model=config.model if is_custom else resolved.path,
            family=config.family,
            size=config.size,
            resize=config.resize,
            frames=config.frames,
            precision=runtime.precision,
            int8_backward=runtime.int8_backward,
        )
        identity = spec.model_dump(include={"family", "size", "resize", "frames", "precision"}, exclude_none=True)
        identity |= {"model": config.model if is_custom else resolved.family, "weights": resolved.sha256}
        plugin = config.model if is_custom else resolved.family
        modules = [plugins.get_module_name(FAMILIES, plugin)] if plugin else []
        return PlannedEncoder(spec, identity, modules, self.plan_weights(config))

    def _plan_manifest(self, name: str) -> Job[ManifestSpec]:
        dataset, labels = self.study.datasets[name], {"dataset": name}
        root, source_directory, inputs = None, None, dict[str, list[Job[Any]]]()
        if isinstance(dataset, DerivedDataset):
            source = self.plan_manifest(dataset.source)
            source_directory, inputs["source_manifest"] = source.step.directory, [source]
        elif not dataset.generated:
            root = self.study.data_dir / (dataset.folder or name)
            if dataset.archives and not root.exists():
                download = self._plan_download(dataset, labels)
                root, inputs["download"] = download.spec.target, [download]
        paths = [Path(f"{root}{suffix}") for suffix in ("", ".csv", ".json") if root]
        paths += filter(None, [getattr(dataset, "labels", None)])
        source_keys = [job.step.cache_key for job in inputs.get("source_manifest", [])]
        step = self.jobs.configure_step(
            ManifestSpec,
            dataset.get_cache_key_settings(),
            [list(map(fingerprint_files, paths)), source_keys, self.study.work_dir],
            [plugins.get_module_name(KINDS, dataset.kind)],
            directory_key=[dataset.get_cache_key_settings(), root, source_directory and source_directory.name],
        )
        spec = ManifestSpec(dataset=dataset, root=root, source_directory=source_directory)
        return self.jobs.add(step, spec, inputs, labels)

    def _plan_download(self, dataset: BaseDataset, labels: Labels) -> Job[DownloadSpec]:
        archives = [archive.model_dump() for archive in dataset.archives]
        target = self.study.data_dir / "downloads" / f"{dataset.kind}-{compute_digest(archives)}"
        step = self.jobs.configure_step(DownloadSpec, {"archives": archives}, target)
        job = self.jobs.add(step, DownloadSpec(archives=dataset.archives, target=target), {}, labels)
        self._require_job(job)
        return job

    def _load_manifest(self, name: str) -> Manifest:
        job = self.plan_manifest(name)
        if self._require_job(job):
            return Manifest.model_validate(read_json(verify_artefact(job.step.directory / "manifest.json")))
        return _assume_manifest(self.study.datasets[name], job.step.cache_key)

    def _plan_weights(self, weights: Weights) -> Job[Any]:
        labels, family = {"model": weights.model}, getattr(weights, "family", None)
        if isinstance(weights, Backbone) and is_import_path(weights.model):
            encoder = EncoderSpec(model=weights.model, family=family, size=weights.size, frames=weights.frames)
            modules = [plugins.get_module_name(FAMILIES, weights.model)]
            # Every run repeats it, so concurrent studies must not share its directory.
            directory_key = [self.study.study, encoder]
            step = self.jobs.configure_step(IdentifySpec, dict(encoder), None, modules, directory_key=directory_key)
            return self.jobs.add(step, IdentifySpec(encoder=encoder), {}, labels)
        source = Weights(model=weights.model, revision=weights.revision, files=weights.files)
        spec = FetchWeightsSpec(weights=source, is_encoder=isinstance(weights, Backbone), family=family)
        local_files = fingerprint_files(Path(weights.model).expanduser())
        fetch_step = self.jobs.configure_step(FetchWeightsSpec, dict(spec), local_files, directory_key=spec)
        return self.jobs.add(fetch_step, spec, {}, labels)

    def _resolve_weights(self, weights: Weights) -> ResolvedWeights:
        job = self.plan_weights(weights)
        if not self._require_job(job):
            return ResolvedWeights(path=weights.model, sha256=job.step.cache_key, revision=weights.revision)
        resolved = ResolvedWeights.model_validate(read_json(verify_artefact(job.step.directory / "weights.json")))
        return resolved.model_copy(update={"path": self.jobs.roots.expand(resolved.path)})


def _assume_manifest(dataset: BaseDataset, cache_key: str) -> Manifest:
    """Return a placeholder for data that a dry run has not read, so that jobs can be counted."""
    sizes: dict[Split, int] = {"train": ASSUMED_VIDEOS, "test": dataset.samples or ASSUMED_VIDEOS}
    if limit := getattr(dataset, "limit", None):
        train_count = round(limit * getattr(dataset, "train_share", 0))
        sizes = {"train": train_count, "test": limit - train_count}
    samples = []
    for task, split in product(getattr(dataset, "tasks", [""]), sizes):
        questions = (Question(id="", task=task, text="", options=(), answer=0),) if dataset.task == "questions" else ()
        template = Sample(id="", path="", split=split, label=0, questions=questions, duration=ASSUMED_SECONDS)
        names = (compute_digest([cache_key, task, split, index]) for index in range(sizes[split]))
        samples += [template.model_copy(update={"id": name, "sha256": name}) for name in names]
    return Manifest(classes=(), samples=tuple(samples))


def list_weights(config: BaseConfig) -> dict[str, Weights]:
    """Return the pretrained weights that an attack or a victim loads, other than an encoder's, by field name."""
    if isinstance(config, Attack | LanguageVictim):
        return config.get_weights()
    return {"checkpoint": Weights(model=str(path))} if (path := getattr(config, "checkpoint", None)) else {}


def fingerprint_files(path: Path) -> str:
    """Digest the sizes and times of the files at or under `path`. A change only causes their content to be hashed."""
    paths = (
        [path]
        if path.is_file()
        else sorted(parent / name for parent, _, names in walk_directory(path) for name in names)
    )
    return compute_digest(
        [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in paths if file.is_file()]
    )
