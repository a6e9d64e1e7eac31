"""The plan as Snakemake's rules see it.

A job's record is its output, and the records of its dependencies are its inputs. Only the process that the user
started plans. A job on a cluster reads its ticket, so it scans no data directory.
"""

import os
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python
from snakemake.exceptions import IncompleteCheckpointException
from snakemake.io import ancient

from tva.jobspec import ModelJobSpec
from tva.pipeline import locks
from tva.pipeline.failures import describe_corrupt_files, describe_failures
from tva.pipeline.job_environment import uses_transformers
from tva.pipeline.progress import Progress
from tva.pipeline.report_cleanup import remove_stale_outputs
from tva.pipeline.tickets import get_ticket_path, list_input_records, read_input_records, write_ticket
from tva.pipeline.tracking_request import request_tracking
from tva.planning.cache_key import RULE_LIBRARIES
from tva.planning.jobs import Job, walk_dependencies
from tva.planning.plan import Plan, get_publishing_key
from tva.planning.runtime import Runtime
from tva.planning.source_jobs import SOURCE_RULES
from tva.plugins import CODE_DIRECTORY_VARIABLE
from tva.preflight.survey import CONFIG_COPY_VARIABLE, Survey
from tva.storage.checksums import is_corrupt
from tva.storage.files import write_json
from tva.study.config import Study

type InputFunction = Callable[[Any], list[str]]

CLUSTER_THREADS = 4
UNCACHED_RULES = {"identify", "trial", "verdict"}
"""Every run repeats these. No cache key can cover the first two, and a gate must not read an earlier run's verdict."""


class WorkflowAdapter:
    def __init__(self, study: Study, workflow: Any, checkpoints: Any) -> None:
        self.study, self._workflow, self._checkpoints = study, workflow, checkpoints
        os.environ[CODE_DIRECTORY_VARIABLE] = str(study.code_dir.absolute())
        self._progress, self._start_time, self._run_id = Progress(study), time.time(), uuid.uuid4().hex
        self._is_scheduled = cache(self._schedule_if_needed)
        self._warn_once = cache(lambda message: print(message, file=sys.stderr))
        self._ticketed_jobs: set[Job[Any]] = set()
        if workflow.is_main_process and not workflow.dryrun:
            locks.clear_stale_locks()

    @cached_property
    def runtime(self) -> Runtime:
        uses_conda = "conda" in {method.name.lower() for method in self._workflow.deployment_settings.deployment_method}
        env_directory = Path(self._workflow.basedir, "envs") if uses_conda else None
        return Runtime.resolve(self.study, on_cluster=self._on_cluster, env_directory=env_directory)

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.study, self.runtime, self._require_job)

    def find_inputs(self, name: str, step: str | None = None) -> InputFunction:
        """Return the input function of a rule's input `name`. A rule without the wildcard `step` passes `step`."""

        def list_records(wildcards: Any) -> list[str]:
            rule, key = step or wildcards.step, wildcards.get("key", get_publishing_key(self.study))
            record = self.study.work_dir / rule / key / f"{wildcards.get('name', 'all')}.record.json"
            if self._workflow.is_main_process:
                records = list_input_records(self._get_job(record)).get(name, [])
            else:
                records = read_input_records(record).get(name, [])
            # A source job's outputs are in the cache key, so running it again is no reason to rerun later jobs.
            ancient_rules = set() if rule in SOURCE_RULES else SOURCE_RULES
            return [ancient(path) if Path(path).parts[-3] in ancient_rules else path for path in records]

        return list_records

    def write_ticket(self, wildcards: Any, output: Any) -> str:
        record = Path(output.record)
        if self._is_executing:
            job = self._get_job(record)
            write_ticket(job, self.runtime.device, self._run_id if self._is_forced(job) else None)
            self._ticketed_jobs.add(job)
            if isinstance(job.spec, ModelJobSpec):
                self.runtime.pin_precision(self.study)
        return str(get_ticket_path(record))

    def find_target_inputs(self, experiment: str | None = None) -> list[InputFunction]:
        """Return the inputs of one experiment's target, or the study's. Source jobs come first, to run in parallel."""
        experiments = [self.study.experiments[experiment]] if experiment else self.study.experiments.values()

        def list_sources(_: Any) -> list[str]:
            jobs = [job for config in experiments for job in self.plan.sources.list_source_jobs(config)]
            return self._request_jobs(jobs)

        def list_outputs(_: Any) -> list[str]:
            until_rules = self._until_rules
            jobs = self.plan.plan_experiment(experiment) if experiment else self.plan.plan_study()
            if until_rules:
                jobs = [job for job in walk_dependencies(jobs) if job.step.rule in until_rules]
            return self._request_jobs(jobs)

        return [list_sources, list_outputs]

    def find_trial_inputs(self) -> list[InputFunction]:
        """Return the inputs of the target `trials`, which downloads no data."""
        list_weight_jobs = cache(lambda: list(Survey(self.study, self.runtime).list_reachable_weights()))

        def list_sources(_: Any) -> list[str]:
            if path := os.environ.get(CONFIG_COPY_VARIABLE):
                content = {"config": self._workflow.config, "runtime": self.runtime, "directory": Path.cwd()}
                write_json(Path(path), to_jsonable_python(content))
            return self._request_jobs(
                [*list_weight_jobs(), *Survey(self.study, self.runtime).list_readable_manifests()]
            )

        def list_trials(_: Any) -> list[str]:
            for job in list_weight_jobs():
                self._require_job(job)
            return self._request_jobs(Survey(self.study, self.runtime).plan_trials(self.plan.jobs).values())

        return [list_sources, list_trials]

    def get_thread_count(self, _: Any) -> int:
        """Locally two jobs share the cores, so one computes while the other starts; a GPU serves one at a time."""
        if self._on_cluster:
            return CLUSTER_THREADS
        return max(1, self._workflow.cores // (1 if self.runtime.device == "cuda" else 2))

    def start_run(self) -> None:
        remove_stale_outputs(self.study)
        for handler in self._workflow.logger_manager.get_log_handlers():
            if hasattr(handler, "follow_progress"):
                handler.follow_progress(self._progress)
        # CUDA does not survive a fork, and on a cluster each job runs alone.
        if not self._on_cluster and self.runtime.device == "cpu":
            locks.enable_fork_server(preload_transformers=uses_transformers(self.study))

    def finish_run(self, *, succeeded: bool) -> None:
        self.track_study(succeeded=succeeded)
        messages = list(describe_corrupt_files(self._ticketed_jobs, self._start_time))
        if not succeeded:
            messages += describe_failures(self._ticketed_jobs, self._start_time, self.study.work_dir)
        for message in messages:
            print(message, file=sys.stderr)

    def track_study(self, *, succeeded: bool) -> bool:
        return request_tracking(Plan(self.study, self.runtime), succeeded=succeeded)

    @property
    def _on_cluster(self) -> bool:
        return bool(self._workflow.remote_exec or self._workflow.non_local_exec)

    @property
    def _is_executing(self) -> bool:
        """False in a dry run, and for options such as `--report` and `--rulegraph`."""
        return bool(self._workflow.is_main_process and self._workflow.executor_plugin and not self._workflow.dryrun)

    @cached_property
    def _until_rules(self) -> set[str]:
        """Take over `--until`: Snakemake applies it before the checkpoints have run, when later jobs are unknown."""
        rules = set(self._workflow.dag.untilrules)
        if rules.isdisjoint(RULE_LIBRARIES.keys() - SOURCE_RULES):
            return set()
        self._workflow.dag.untilrules.clear()
        return rules

    def _is_forced(self, job: Job[Any]) -> bool:
        settings = self._workflow.dag_settings
        names = {*settings.forcerun, *(settings.targets if settings.forcetargets else ())}
        return settings.forceall or not names.isdisjoint([job.step.rule, str(job.record)])

    def _request_jobs(self, jobs: Iterable[Job[Any]]) -> list[str]:
        jobs = list(jobs)
        for job in walk_dependencies(jobs):
            self._is_scheduled(self.plan.jobs.planned.setdefault(job.record, job))
        return list(dict.fromkeys(str(job.record) for job in jobs))

    def _schedule_if_needed(self, job: Job[Any]) -> bool:
        """Make Snakemake run a job that is incomplete. By itself it checks only records, and only those it needs."""
        rule = job.step.rule
        is_complete = job.is_complete() and not (self._is_executing and rule in UNCACHED_RULES)
        if is_complete and rule in SOURCE_RULES:
            is_complete = not any(map(is_corrupt, job.step.directory.glob("*.json")))
        if is_complete and not self._is_forced(job):
            return False
        self._workflow.dag.forcefiles.add(str(job.record))
        self._progress.add_job(job)
        return True

    def _require_job(self, job: Job[Any]) -> bool:
        job = self.plan.jobs.planned.setdefault(job.record, job)
        if not self._is_scheduled(job):
            return True
        if self._is_executing:
            rule = job.step.rule
            getattr(self._checkpoints, rule).get(step=rule, key=job.step.directory.name, name=job.name)
            return True
        if not (is_complete := job.is_complete()):
            self._warn_once("Some data or weights have not been read yet, so job counts are estimates.")
        return is_complete

    def _get_job(self, record: Path) -> Job[Any]:
        """A record that is a target on the command line has not been planned yet."""
        if record not in self.plan.jobs.planned:
            for name in self.study.experiments:
                with suppress(IncompleteCheckpointException):
                    self.plan.plan_experiment(name)
        if record not in self.plan.jobs.planned:
            self.plan.plan_study()
        job = self.plan.jobs.planned[record]
        self._is_scheduled(job)
        return job
