"""Job headers and ticket files, for running a step without Snakemake."""

from tva.jobspec import TICKET_VERSION, JobHeader
from tva.storage.files import write_json
from tva.storage.path_roots import PathRoots


def build_roots(directory):
    return PathRoots(cwd=directory, work_dir=directory / "work", code_dir=directory, hub_cache=directory / "hub")


def build_header(directory, **fields):
    return JobHeader(**{"cache_key": "key", "name": "all", "roots": build_roots(directory)} | fields)


def write_ticket(path, spec):
    write_json(path, {"header": build_header(path.parent).model_dump(mode="json"), "spec": spec}, TICKET_VERSION)
