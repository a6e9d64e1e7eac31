"""From a study's experiments to its scores, tables, figures and report, and through them to all its jobs."""

from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

from tva import plugins
from tva.jobspec import (
    ExampleCandidates,
    ExperimentSection,
    FigureSpec,
    JobSpec,
    PageSpec,
    PublishDetectorsSpec,
    ResultsSpec,
    ScoreSpec,
    TableSpec,
    VerdictSpec,
)
from tva.names import BLANK, NOISE
from tva.planning.evaluation_jobs import EvaluationPlanner
from tva.planning.jobs import Job, JobInputs, JobRegistry
from tva.planning.model_jobs import ModelPlanner
from tva.planning.runtime import Runtime
from tva.planning.source_jobs import RequireJob, SourcePlanner, list_weights
from tva.planning.threat_model import list_threat_models
from tva.storage.files import compute_digest
from tva.study.config import Study
from tva.study.defence import dump_defence
from tva.study.report import LAYOUTS, PLOTS

EXAMPLE_COUNT = 2
# A report gets shared, and these fields may hold a path or a signed URL.
PRIVATE_FIELDS = {"archives", "folder", "labels"}


def get_report_directory(study: Study) -> Path:
    return Path("reports", study.study)


def get_publishing_key(study: Study) -> str:
    """Return the name of the directory that holds the records of a study's jobs that write under `reports/`."""
    return compute_digest(study.study)


class Plan:
    def __init__(self, study: Study, runtime: Runtime, require_job: RequireJob = Job.is_complete) -> None:
        self.study, self.report_directory = study, get_report_directory(study)
        self.jobs = JobRegistry(study, runtime)
        self.sources = SourcePlanner(self.jobs, require_job)
        self.models = ModelPlanner(self.sources)
        self.plan_score = cache(self._plan_score)
        self.plan_experiment = cache(self._plan_experiment)

    def plan_study(self) -> list[Job[Any]]:
        scores = [self.plan_score(name) for name in self.study.experiments]
        directories = [job.step.directory for job in scores]
        results = ResultsSpec(score_directories=directories, target=self.report_directory / "results.csv")
        page = self._plan_page()
        return [page, self._publish(results, "all", {}, {"scores": scores}), *page.dependencies]

    def _plan_experiment(self, name: str) -> list[Job[Any]]:
        """Plan an experiment's scores, and its table, figure and fitted detectors if it has them."""
        experiment, score = self.study.experiments[name], self.plan_score(name)
        jobs: list[Job[Any]] = [score]
        inputs, directory = {"scores": [score]}, score.step.directory
        if table := experiment.table:
            table_spec = TableSpec(table=table, score_directory=directory, stem=self.report_directory / "tables" / name)
            layout = plugins.get_module_name(LAYOUTS, table.layout)
            jobs.append(self._publish(table_spec, name, {"table": table}, inputs, [layout]))
        if figure := experiment.figure:
            stem = self.report_directory / "figures" / name
            figure_spec = FigureSpec(figure=figure, score_directory=directory, stem=stem)
            plot = plugins.get_module_name(PLOTS, figure.kind)
            jobs.append(self._publish(figure_spec, name, {"figure": figure}, inputs, [plot]))
        if experiment.detect:
            # Those that were fitted with the first seed.
            directories = {
                evaluation.dataset: self.study.work_dir / str(evaluation.replicates[0].detector_scores)
                for evaluation in score.spec.evaluations
            }
            spec = PublishDetectorsSpec(directories=directories, target=self.report_directory / "detectors" / name)
            jobs.append(
                self._publish(
                    spec, name, {"datasets": list(directories)}, {"detectors": score.inputs["detector_scores"]}
                )
            )
        return jobs

    def _publish(
        self, spec: JobSpec, name: str, parameters: dict[str, Any], inputs: JobInputs, modules: list[str] | None = None
    ) -> Job[Any]:
        """Add a job that writes under `reports/`, where files are named by experiment and not by cache key."""
        input_keys = [job.step.cache_key for jobs in inputs.values() for job in jobs]
        parameters = {"study": self.study.study} | parameters
        step = self.jobs.configure_step(
            type(spec), parameters, input_keys, modules or [], directory_key=self.study.study
        )
        return self.jobs.add(step, spec, inputs, {} if name == "all" else {"experiment": name}, name)

    def _plan_score(self, name: str) -> Job[ScoreSpec]:
        experiment, evaluations = self.study.experiments[name], []
        inputs: dict[str, list[Job[Any]]] = defaultdict(list)
        for dataset in experiment.datasets:
            planner = EvaluationPlanner(self.models, experiment, dataset)
            evaluations.append(planner.plan_evaluation())
            for input_name, jobs in planner.inputs.items():
                inputs[input_name] += jobs
        baseline = experiment.baseline_attack
        step = self.jobs.configure_step(ScoreSpec, {"experiment": name, "baseline": baseline}, evaluations)
        spec = ScoreSpec(experiment=name, baseline=baseline, evaluations=evaluations, work_dir=self.study.work_dir)
        return self.jobs.add(step, spec, dict(inputs), {"experiment": name})

    def _plan_verdict(self) -> Job[Any]:
        score = self.plan_score(next(iter(self.study.experiments)))
        spec = VerdictSpec(
            evaluations=score.spec.evaluations,
            threat_models=list_threat_models(self.study),
            work_dir=self.study.work_dir,
            target=self.report_directory / "verdict.json",
        )
        return self._publish(spec, "all", {"threat_models": spec.threat_models}, {"scores": [score]})

    def _plan_page(self) -> Job[Any]:
        study, inputs = self.study, defaultdict(list)
        input_names = {"score": "scores", "table": "tables", "figure": "figures", "publish_detectors": "detectors"}
        for job in (job for name in study.experiments for job in self.plan_experiment(name)):
            inputs[input_names[job.step.rule]].append(job)
        if study.audit:
            inputs["verdict"].append(self._plan_verdict())
        sections = [
            ExperimentSection(
                name=name,
                title=experiment.title or name,
                table=experiment.table,
                has_figure=experiment.figure is not None,
                score_directory=self.plan_score(name).step.directory,
            )
            for name, experiment in study.experiments.items()
        ]
        spec = PageSpec(
            study=study.study,
            setup=self._describe_setup(),
            sections=sections,
            examples=self._list_example_candidates(),
            verdict=inputs["verdict"][0].spec.target if study.audit else None,
            work_dir=study.work_dir,
            report_directory=self.report_directory,
        )
        content = compute_digest([spec.setup, [section.title for section in sections]])
        layouts = {plugins.get_module_name(LAYOUTS, section.table.layout) for section in sections if section.table}
        return self._publish(spec, "all", {"content": content}, dict(inputs), sorted(layouts))

    def _describe_setup(self) -> dict[str, dict[str, Any]]:
        study, describe = self.study, self.sources.describe_weights
        setup: dict[str, dict[str, Any]] = {"encoders": {}, "datasets": {}, "victims": {}, "attacks": {}}
        for experiment in study.experiments.values():
            for name, defence in study.get_defences(experiment).items():
                setup.setdefault("defences", {})[name] = dump_defence(defence)
            for dataset in experiment.datasets:
                setup["datasets"][dataset] = study.datasets[dataset].model_dump(mode="json", exclude=PRIVATE_FIELDS)
                for name in study.list_encoders(experiment, dataset):
                    setup["encoders"][name] = describe(study.encoders[name]) | {
                        "precision": self.jobs.runtime.precision
                    }
                for name, victim in study.get_victims(experiment, dataset).items():
                    weights = {field: describe(source) for field, source in list_weights(victim).items()}
                    settings = victim.model_dump(mode="json", exclude_defaults=True)
                    setup["victims"][f"{name} on {dataset}"] = {"kind": victim.kind} | settings | weights
                for name in experiment.condition_names:
                    attack = study.resolve_attack(experiment, dataset, name).get_canonical_form()
                    setup["attacks"].setdefault(f"{name} on {dataset}", attack.model_dump(mode="json"))
        return setup

    def _list_example_candidates(self) -> list[ExampleCandidates]:
        """For each data set, offer a few videos under TVA, or else under its first experiment's last attack.

        An audit offers all videos and attacks of its first data set, of which the page selects the worst.
        """
        candidates: dict[str, ExampleCandidates] = {}
        for name in self.study.experiments:
            for evaluation in self.plan_score(name).spec.evaluations:
                samples, (clean, *attacked) = evaluation.replicates[0].samples, evaluation.replicates[0].conditions
                if self.study.audit:
                    attacked = [
                        condition for condition in attacked if condition.attack not in (BLANK, NOISE)
                    ] or attacked[-1:]
                else:
                    samples = samples[:EXAMPLE_COUNT]
                    attacked = [next((condition for condition in attacked if condition.attack == "tva"), attacked[-1])]
                candidate = ExampleCandidates(
                    dataset=evaluation.dataset,
                    task=evaluation.task,
                    classes=self.sources.load_manifest(evaluation.dataset).classes,
                    multi_label_victims=evaluation.multi_label_victims,
                    samples=samples,
                    frames=evaluation.frames,
                    clean=clean,
                    attacked=attacked,
                )
                candidates.setdefault(evaluation.dataset, candidate)
        return list(candidates.values())[: 1 if self.study.audit else None]
