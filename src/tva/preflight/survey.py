"""The short jobs that `tva check` runs, and its report."""

import json
import os
import shutil
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from tva.errors import TvaError
from tva.jobspec import TimingSpec
from tva.planning.cost_estimate import estimate_bytes, estimate_workloads, format_duration
from tva.planning.jobs import Job, JobRegistry
from tva.planning.plan import Plan
from tva.planning.runtime import Runtime
from tva.planning.source_jobs import ASSUMED_SECONDS, ASSUMED_VIDEOS
from tva.preflight.availability import (
    Finding,
    check_dataset,
    check_weights,
    describe_failure,
    format_size,
    get_download_bytes,
    list_pending_downloads,
)
from tva.storage.files import read_json
from tva.study.chat import Endpoint
from tva.study.config import Study

CONFIG_COPY_VARIABLE = "TVA_CONFIG_COPY"
"""It names the file in which the workflow passes its merged config to `tva check`."""
LAUNCH_SECONDS = 1.5
"""The time that Snakemake and conda take to start a job on one machine."""


class Survey:
    """Plans on assumptions where data or weights have not been read, as a dry run does."""

    def __init__(self, study: Study, runtime: Runtime) -> None:
        self.study, self.plan = study, Plan(study, runtime)
        experiments = study.experiments.values()
        jobs = dict.fromkeys(job for config in experiments for job in self.plan.sources.list_source_jobs(config))
        self.manifest_jobs = [job for job in jobs if job.step.rule == "manifest"]
        self.weight_jobs = [job for job in jobs if job.step.rule != "manifest"]

    @cached_property
    def pending_jobs(self) -> list[Job[Any]]:
        self.plan.plan_study()
        return [job for job in self.plan.jobs.planned.values() if not job.is_complete()]

    def list_readable_manifests(self) -> list[Job[Any]]:
        return [job for job in self.manifest_jobs if not list_pending_downloads(job)]

    def list_reachable_weights(self) -> Iterator[Job[Any]]:
        for job in self.weight_jobs:
            with suppress(TvaError):
                get_download_bytes(job)
                yield job

    def plan_trials(self, jobs: JobRegistry) -> dict[str, Job[TimingSpec]]:
        """Plan a timing job for each available model and each clip shape that it still has to read."""
        missing_models = [
            json.dumps(job.labels["model"], ensure_ascii=False) for job in self.weight_jobs if not job.is_complete()
        ]
        needs_backward = defaultdict[str, bool](bool)
        for job in self.pending_jobs:
            for workload in estimate_workloads(job, self.study):
                needs_backward[workload.model] |= bool(workload.passes)
        specs = {
            model: TimingSpec.model_validate(json.loads(model) | {"needs_backward": backward})
            for model, backward in needs_backward.items()
            if not any(name in model for name in missing_models)
        }
        return {
            model: jobs.add(jobs.configure_step(TimingSpec, dict(spec)), spec, {}, {}) for model, spec in specs.items()
        }

    def build_report(self) -> tuple[str, bool]:
        """Return the report's text, and whether the study can run."""
        data = list(map(check_dataset, self.manifest_jobs))
        models = [*dict.fromkeys(map(check_weights, self.weight_jobs)), *self._check_endpoints()]
        try:
            download_bytes = sum(finding.download_bytes for finding in data)
            cost = [*self._check_disk_space(download_bytes), self._count_jobs(), *self._estimate_time()]
        except TvaError as error:
            cost = [Finding("plan", str(error), is_blocking=True)]
        lines = []
        for heading, findings in {"Data": data, "Models": models, "Cost": cost}.items():
            lines.append(heading)
            for finding in findings:
                text = textwrap.indent(finding.text, " " * 10).lstrip()
                lines.append(f"  {'STOP' if finding.is_blocking else 'ok':6}{finding.subject}: {text}")
        if not all(job.is_complete() for job in self.manifest_jobs):
            lines.append(f"Data that was not read is taken as {ASSUMED_VIDEOS} videos a split, of {ASSUMED_SECONDS} s.")
        blocking_count = sum(finding.is_blocking for finding in (*data, *models, *cost))
        lines.append(f"{blocking_count} of these would stop the study." if blocking_count else "The study can run.")
        return "\n".join(lines), not blocking_count

    def _check_endpoints(self) -> Iterator[Finding]:
        """None is called, as a request may cost money."""
        victims = (victim for by_name in self.study.victims.values() for victim in by_name.values())
        for url, variable in dict.fromkeys(
            (victim.url, victim.key_env) for victim in victims if isinstance(victim, Endpoint)
        ):
            is_unset = variable is not None and not os.environ.get(variable)
            yield Finding(url, f"put its key in {variable}" if is_unset else "was not called", is_blocking=is_unset)

    def _check_disk_space(self, download_bytes: int) -> Iterator[Finding]:
        required_bytes = [(self.study.work_dir, sum(estimate_bytes(job, self.study) for job in self.pending_jobs))]
        if download_bytes:
            # An archive is kept beside its unpacked files.
            required_bytes.append((self.study.data_dir, 2 * download_bytes))
        by_device: dict[int, list[tuple[Path, float]]] = defaultdict(list)
        for directory, size in required_bytes:
            by_device[_find_existing_parent(directory).stat().st_dev].append((directory, size))
        for entries in by_device.values():
            total, free = sum(size for _, size in entries), shutil.disk_usage(_find_existing_parent(entries[0][0])).free
            names = " and ".join(str(directory) for directory, _ in entries)
            yield Finding("disk", f"about {format_size(total)} in {names}, with {format_size(free)} free", total > free)

    def _count_jobs(self) -> Finding:
        counts = Counter(job.step.rule for job in self.pending_jobs)
        by_rule = ", ".join(f"{count} {rule}" for rule, count in counts.most_common())
        return Finding("jobs", f"{counts.total()} to run ({by_rule})" if counts else "0 to run")

    def _estimate_time(self) -> Iterator[Finding]:
        timings, failures = {}, []
        for model, job in self.plan_trials(JobRegistry(self.study, self.plan.jobs.runtime)).items():
            if job.is_complete():
                timings[model] = read_json(job.step.directory / "trial.json")
            else:
                failures.append(describe_failure("trial", job))
        yield from dict.fromkeys(failures)
        seconds, untimed_jobs = defaultdict[str, float](float), set()
        for job in self.pending_jobs:
            for workload in estimate_workloads(job, self.study):
                if timing := timings.get(workload.model):
                    compute_seconds = workload.forwards * timing["forward"] + workload.passes * timing["pass"]
                    seconds[job.step.rule] += timing["start"] + compute_seconds
                else:
                    untimed_jobs.add(job)
        if timings:
            seconds["launching"] = LAUNCH_SECONDS * len(self.pending_jobs)
            device = " or ".join(sorted({timing["device"] for timing in timings.values()}))
            by_rule = ", ".join(f"{rule} {format_duration(value)}" for rule, value in Counter(seconds).most_common())
            yield Finding("time", f"about {format_duration(sum(seconds.values()))} on {device} ({by_rule})")
        if untimed_jobs:
            yield Finding("time", f"{len(untimed_jobs)} jobs are not counted, as their models could not be timed")


def _find_existing_parent(directory: Path) -> Path:
    return next(path for path in (directory.absolute(), *directory.absolute().parents) if path.exists())
