"""What every step does: read its ticket, run, and leave a record."""

import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tva.errors import TvaError
from tva.jobspec import TICKET_VERSION, JobHeader, JobSpec
from tva.plugins import CODE_DIRECTORY_VARIABLE
from tva.steps.common.context import JobContext, log
from tva.storage import checksums
from tva.storage.files import read_json, write_json

type Metrics = dict[str, float]

RECORDED_LIBRARIES = ("numpy", "torch", "transformers", "decord", "pandas")


def run_step[Spec: JobSpec](step: Callable[[Spec, JobContext], Metrics], spec_type: type[Spec]) -> None:
    """Run `step` on the ticket file that the command line names."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    log.setLevel(logging.INFO)
    # Ctrl-C must not wait for a thread's batch, and all writes are atomic.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    path = Path(sys.argv[1])
    ticket = read_json(path, TICKET_VERSION)
    if "header" not in ticket:
        sys.exit(f"Error: {path} was written by an earlier release: run the study again to write new tickets")
    header = JobHeader.model_validate(ticket["header"])
    os.environ[CODE_DIRECTORY_VARIABLE] = str(header.roots.code_dir)
    sys.path.insert(0, str(header.roots.code_dir))
    job, start_time = JobContext(header, path.parent), time.time()

    def write_record(kind: str, **outcome: Any) -> None:
        versions = {name: str(sys.modules[name].__version__) for name in RECORDED_LIBRARIES if name in sys.modules}
        record = {
            "rule": spec_type.rule,
            "address": f"{header.cache_key}/{header.name}",
            "labels": header.labels,
            "params": header.parameters,
            "inputs": header.inputs,
            "started": start_time,
            "seconds": time.time() - start_time,
            "working_seconds": job.working_seconds,
            "checksum_seconds": sum(checksums.hashing_seconds),
            "corrupt_files": checksums.quarantine_messages,
            "threads": get_thread_count(),
            "versions": {"python": sys.version.split()[0]} | versions,
        }
        write_json(job.directory / f"{header.name}.{kind}.json", record | outcome)

    try:
        job.read_tracker.start()
        metrics = step(spec_type.model_validate(ticket["spec"]), job)
        write_record("record", status="FINISHED", metrics=metrics, outputs=job.finish())
    except Exception as error:
        # On a full disk, this write fails too.
        with suppress(OSError):
            write_record("failed", status="FAILED", metrics={}, error=f"{type(error).__name__}: {error}")
        if isinstance(error, TvaError):
            sys.exit(f"Error: {error}")
        raise
    (job.directory / f"{header.name}.failed.json").unlink(missing_ok=True)
    # Skips the final garbage collection, which takes longer than many jobs.
    gc.freeze()


def get_thread_count() -> int:
    """Return the number of cores that Snakemake gave this job."""
    return int(os.environ.get("OMP_NUM_THREADS", 1))
