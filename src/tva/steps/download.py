"""Download and unpack a data set."""

from tva.datasets.download import download_archives
from tva.jobspec import DownloadSpec
from tva.steps.common.context import JobContext
from tva.steps.common.runner import Metrics, run_step
from tva.storage.files import write_json


def main(spec: DownloadSpec, job: JobContext) -> Metrics:
    if not spec.target.exists():
        checksums = download_archives(spec.archives, spec.target.parent / "archives", spec.target)
        write_json(job.directory / "checksums.json", checksums)
    job.add_required_paths(spec.target)
    return {"archives": len(spec.archives)}


if __name__ == "__main__":
    run_step(main, DownloadSpec)
