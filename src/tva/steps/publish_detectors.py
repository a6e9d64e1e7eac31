"""Publish an experiment's fitted attack detectors, for `tva detect`."""

from tva.jobspec import PublishDetectorsSpec
from tva.steps.common.context import JobContext
from tva.steps.common.runner import Metrics, run_step
from tva.storage.checksums import verify_artefact
from tva.storage.files import write_text


def main(spec: PublishDetectorsSpec, job: JobContext) -> Metrics:
    sources = {
        spec.target / f"{dataset}-{path.name}": verify_artefact(path, directory)
        for dataset, directory in spec.directories.items()
        for path in directory.glob("detectors/[!.]*.json")
    }
    for target, source in sources.items():
        write_text(target, source.read_text(encoding="utf-8"))
    job.add_required_paths(*sources)
    return {"detectors": len(sources)}


if __name__ == "__main__":
    run_step(main, PublishDetectorsSpec)
