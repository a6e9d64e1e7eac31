"""A job's ticket: the JSON file with its header and spec, which is all that its step needs."""

from functools import cache
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from tva.jobspec import TICKET_VERSION, Device, JobHeader
from tva.planning.jobs import Job
from tva.storage.files import read_json, read_json_or_empty, write_json


def get_ticket_path(record: Path) -> Path:
    return record.with_name(record.name.replace(".record.", ".ticket."))


@cache
def list_input_records(job: Job[Any]) -> dict[str, list[str]]:
    return {
        name: list(dict.fromkeys(str(dependency.record) for dependency in jobs)) for name, jobs in job.inputs.items()
    }


def read_input_records(record: Path) -> dict[str, list[str]]:
    return read_json(get_ticket_path(record), TICKET_VERSION)["header"]["inputs"]


def write_ticket(job: Job[Any], device: Device, forced_run: str | None) -> None:
    header = JobHeader(
        cache_key=job.step.cache_key,
        name=job.name,
        labels=job.labels,
        parameters=job.step.parameters,
        inputs=list_input_records(job),
        device=device,
        roots=job.step.roots,
        custom_modules=job.step.custom_modules,
        forced_run=forced_run,
    )
    content, path = to_jsonable_python({"header": header, "spec": job.spec}), get_ticket_path(job.record)
    if read_json_or_empty(path, TICKET_VERSION) != content:
        write_json(path, content, TICKET_VERSION)
