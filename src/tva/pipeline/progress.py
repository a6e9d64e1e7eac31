"""Estimate how much of a run's work is done, and the remaining time."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tva.datasets.manifest import get_sample_path
from tva.jobspec import SampleJobSpec
from tva.planning.cost_estimate import estimate_workloads, format_duration
from tva.planning.jobs import Job
from tva.storage.files import read_json_or_empty
from tva.study.config import Study

# A job's start-up, and one frame's forward pass until one has been measured. Only their ratio matters.
START_SECONDS, FRAME_SECONDS = 5.0, 0.05
MIN_FRACTION = 0.02


@dataclass
class Progress:
    study: Study
    frame_counts: dict[Job[Any], float] = field(default_factory=dict)
    """The work of each job that this run must do, in forward passes of one frame."""
    started_records: set[Path] = field(default_factory=set)
    working_seconds: dict[Path, float] = field(default_factory=dict)
    """Of each finished job, by its record."""
    setup_seconds: float = 0
    setup_fraction: float = 0
    """The time and the fraction of the work before the first model ran."""

    def add_job(self, job: Job[Any]) -> None:
        workloads = estimate_workloads(job, self.study)
        self.frame_counts[job] = sum(workload.forwards + 2 * workload.passes for workload in workloads)

    def start_job(self, record: Path) -> None:
        self.started_records.add(record)

    def finish_job(self, record: Path) -> None:
        self.start_job(record)
        self.working_seconds[record] = read_json_or_empty(record).get("working_seconds", 0)

    def format_line(self, elapsed: float) -> str:
        frame_counts, finished = dict(self.frame_counts), dict(self.working_seconds)
        done_count = sum(job.record in finished for job in frame_counts)
        summary = f"{done_count} of {len(frame_counts)} jobs done in {format_duration(elapsed)}"
        measured = [job for job, count in frame_counts.items() if count and finished.get(job.record)]
        frame_seconds = FRAME_SECONDS
        if measured:
            frame_seconds = sum(finished[job.record] for job in measured) / sum(frame_counts[job] for job in measured)
        costs = {job: START_SECONDS + frame_seconds * count for job, count in frame_counts.items()}
        fraction = sum(cost * self._get_done_fraction(job) for job, cost in costs.items()) / max(1, sum(costs.values()))
        # Reading data and building envs say nothing about the models' speed.
        if not any(count and job.record in self.started_records for job, count in frame_counts.items()):
            self.setup_seconds, self.setup_fraction = elapsed, fraction if any(frame_counts.values()) else 0
            return f"Progress: {summary}"
        if (model_fraction := fraction - self.setup_fraction) < MIN_FRACTION:
            return f"Progress: {summary}"
        remaining_seconds = (elapsed - self.setup_seconds) * (1 - fraction) / model_fraction
        return f"Progress: {fraction:.0%}, {summary}, about {format_duration(remaining_seconds)} left"

    def _get_done_fraction(self, job: Job[Any]) -> float:
        if job.record in self.working_seconds:
            return 1
        if job.record not in self.started_records or not isinstance(job.spec, SampleJobSpec):
            return 0
        return sum(get_sample_path(job.step.directory, sample).exists() for sample in job.spec.samples) / len(
            job.spec.samples
        )
