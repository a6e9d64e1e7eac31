"""Describe a run's failed jobs, and the corrupt files that it found."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tva.planning.jobs import Job
from tva.storage.files import read_json_or_empty

MIN_FREE_BYTES = 10**8


def describe_failures(jobs: Iterable[Job[Any]], start_time: float, work_dir: Path) -> Iterator[str]:
    """Yield each cause once, with the first job that had it."""
    causes = set()
    for job in sorted(jobs, key=lambda job: job.record):
        log_path = job.get_path("log")
        if job.record.exists() or not log_path.exists() or log_path.stat().st_mtime < start_time:
            continue
        if not (cause := job.read_error(since=start_time)):
            last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
            cause = f"it was stopped, or ran out of memory or time. Its log ends: {last_line}"
        if cause not in causes:
            causes.add(cause)
            yield f"{job.title} failed: {cause}\n  Its log is {log_path.absolute()}"
    if shutil.disk_usage(work_dir).free < MIN_FREE_BYTES:
        yield f"The disk of {work_dir.absolute()} is full. Free some space and run again: finished results are kept."


def describe_corrupt_files(jobs: Iterable[Job[Any]], start_time: float) -> Iterator[str]:
    for record in (read_json_or_empty(job.record) for job in jobs):
        if record.get("started", 0) >= start_time:
            yield from (f"{message}. It has been recomputed." for message in record["corrupt_files"])
