"""The inputs of one experiment's scoring job, and the jobs that produce them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tva.encoders.hub import FACE_FAMILIES
from tva.errors import TvaError
from tva.jobspec import Condition, DefendedPredictions, Evaluation, NamedDirectories, Replicate
from tva.names import BLANK, CLEAN, WHITE_BOX, split_sweep_name
from tva.planning.attack_detection_jobs import AttackDetectionPlanner
from tva.planning.jobs import Job
from tva.planning.model_jobs import ModelPlanner, ShardInput
from tva.planning.subsets import sample_subset
from tva.study.config import Experiment
from tva.study.language import LanguageVictim


class EvaluationPlanner:
    """Plans one experiment on one data set: a sample of videos per seed, and each victim under each attack."""

    def __init__(self, models: ModelPlanner, experiment: Experiment, dataset: str) -> None:
        self.models, self.sources, self.study = models, models.sources, models.study
        self.experiment, self.dataset, self.config = experiment, dataset, models.study.datasets[dataset]
        self.victims = self.study.get_victims(experiment, dataset)
        self.inputs: dict[str, list[Job[Any]]] = defaultdict(list)

    def plan_evaluation(self) -> Evaluation:
        replicates = [self._plan_replicate(seed) for seed in dict.fromkeys(self.experiment.seeds)]
        return Evaluation(
            dataset=self.dataset,
            surrogate=self._describe_surrogate(),
            task=self.config.task,
            tiou=getattr(self.config, "tiou", None),
            protocols={name: victim.protocol for name, victim in self._list_language_victims().items()},
            multi_label_victims=[
                name for name, victim in self.victims.items() if getattr(victim, "multi_label", False)
            ],
            note=" ".join(filter(None, [self._describe_identities(), self.config.note, self._describe_ensemble()])),
            frames=self.inputs["perturbations"][0].inputs["frames"][0].step.relative_directory,
            replicates=replicates,
        )

    def _list_language_victims(self) -> dict[str, LanguageVictim]:
        return {name: victim for name, victim in self.victims.items() if isinstance(victim, LanguageVictim)}

    def _describe_surrogate(self) -> str:
        """Name its weights and, for language models, say whether they are a victim's vision tower."""
        encoder = self.study.encoders[self.experiment.get_surrogate(self.dataset)]
        if self.config.task != "questions":
            return encoder.public_name
        owners = [
            name
            for name, victim in self._list_language_victims().items()
            if encoder.model in (weights.model for weights in victim.get_weights().values())
        ]
        relation = f"the own tower of {', '.join(owners)}" if owners else "not a victim's own tower"
        return f"{encoder.public_name} ({relation})"

    def _describe_identities(self) -> str:
        if self.config.task != "verification":
            return ""
        samples = self.sources.load_manifest(self.dataset).samples
        test, train = ({sample.label for sample in samples if sample.split == split} for split in ("test", "train"))
        return f"The test split shows {len(test)} people, and the training split {len(train)} others."

    def _describe_ensemble(self) -> str:
        names = self.experiment.list_monitored_encoders(self.dataset)
        if len(names) < 2:
            return ""
        if self.config.task == "verification":
            families = {name: self.sources.resolve_weights(self.study.encoders[name]).family for name in names}
            names = [
                name if families[name] in (*FACE_FAMILIES, None) else f"{name} (not a face model)" for name in names
            ]
        return f"The ensemble is {', '.join(names)}."

    def _plan_replicate(self, seed: int) -> Replicate:
        experiment, manifest = self.experiment, self.sources.load_manifest(self.dataset)
        subset_seed = seed if experiment.redraw_subset else 0
        subset = sample_subset(manifest, experiment.samples or self.config.samples, subset_seed)
        if not subset.samples:
            raise TvaError(
                f"all {subset.expected} test videos drawn from {self.dataset!r} were skipped: raise `samples`"
            )
        clean = self.models.plan_extraction(self.dataset, subset.samples)
        controls = [CLEAN, BLANK] if self.config.task == "questions" else [CLEAN]
        conditions = [self._plan_condition(clean, name, seed) for name in (*controls, *experiment.condition_names)]
        detector_scores = None
        if experiment.detect:
            job = AttackDetectionPlanner(self.models, experiment, self.dataset, seed).plan_detection(clean)
            detector_scores = self._add_input("detector_scores", [job])
        return Replicate(
            seed=seed,
            samples=[sample.model_copy(update={"path": ""}) for sample in subset.samples],
            expected=subset.expected,
            expected_by_task=subset.expected_by_task,
            gradient_videos=experiment.gradient_videos,
            conditions=conditions,
            detector_scores=detector_scores,
        )

    def _plan_condition(self, shards: list[ShardInput], name: str, seed: int) -> Condition:
        experiment, settings, perturbations, cosines = self.experiment, {}, None, []
        if name == BLANK:
            shards = [shard.make_blank() for shard in shards]
        elif name != CLEAN:
            attack = self.study.resolve_attack(experiment, self.dataset, name)
            if split_sweep_name(name)[0] == WHITE_BOX:
                (victim,) = self.victims
                shards = [
                    self.models.plan_white_box(shard, self.dataset, victim, name, attack.epsilon, seed)
                    for shard in shards
                ]
            else:
                shards = self.models.plan_attack(shards, experiment, self.dataset, name, seed)
            perturbations = self._add_input("perturbations", filter(None, (shard.perturbations for shard in shards)))
            settings = attack.get_canonical_form().model_dump(mode="json")
            # Times differ from run to run, so only an experiment on costs reports them.
            if experiment.steps or (experiment.table and experiment.table.layout == "cost"):
                settings["passes"] = attack.passes
            if experiment.gradient_videos and attack.needs_encoder:
                cosines = [(victim, self._plan_cosines(shards, victim)) for victim in self.victims]
        predictions, defended = self._plan_predictions(shards), []
        for defence_name, defence in self.study.get_defences(experiment).items():
            for replicate in range(experiment.draws if any(transformation.random for transformation in defence) else 1):
                defended_shards = [shard.add_defence(defence_name, defence, replicate) for shard in shards]
                defended.append(DefendedPredictions(defence_name, replicate, self._plan_predictions(defended_shards)))
        return Condition(
            attack=name,
            settings=settings,
            perturbations=perturbations,
            predictions=predictions,
            cosines=cosines,
            defended=defended,
        )

    def _plan_cosines(self, shards: list[ShardInput], victim: str) -> str:
        remaining_counts = range(self.experiment.gradient_videos, 0, -self.study.shard_size)
        jobs = (
            self.models.plan_gradient_similarity(shard, count, self.dataset, victim)
            for shard, count in zip(shards, remaining_counts, strict=False)
        )
        return self._add_input("cosines", jobs)

    def _plan_predictions(self, shards: list[ShardInput]) -> NamedDirectories:
        plan_job = self.models.plan_questions if self.config.task == "questions" else self.models.plan_inference
        return [
            (victim, self._add_input("predictions", (plan_job(shard, self.dataset, victim) for shard in shards)))
            for victim in self.victims
        ]

    def _add_input(self, name: str, jobs: Iterable[Job[Any]]) -> str:
        """Depend on the jobs of one step config, and return its directory relative to `work_dir`."""
        self.inputs[name] += jobs
        return self.inputs[name][-1].step.relative_directory
