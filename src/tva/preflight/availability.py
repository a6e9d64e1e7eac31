"""Whether a study's data and models are available, checked without downloading them."""

from pathlib import Path
from typing import Any, NamedTuple

from tva.datasets.download import fetch_archive_size, get_archive_password
from tva.encoders.hub import count_download_bytes
from tva.errors import TvaError
from tva.jobspec import DownloadSpec, FetchWeightsSpec, ManifestSpec
from tva.planning.jobs import Job, walk_dependencies
from tva.storage.files import read_json


class Finding(NamedTuple):
    subject: str
    text: str
    is_blocking: bool = False
    download_bytes: int = 0


def format_size(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"


def list_pending_downloads(job: Job[Any]) -> list[DownloadSpec]:
    jobs = walk_dependencies([job])
    return [job.spec for job in jobs if isinstance(job.spec, DownloadSpec) and not job.is_complete()]


def check_dataset(job: Job[ManifestSpec]) -> Finding:
    name, sources = job.labels["dataset"], job.inputs.get("source_manifest", [])
    if job.is_complete():
        counts = read_json(job.record)["metrics"]
        skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
        return Finding(name, f"{counts['videos']} videos{skipped}")
    if sources and not sources[0].is_complete():
        return Finding(name, f"is made from {sources[0].labels['dataset']}")
    for download in list_pending_downloads(job):
        errors, byte_count = [], 0
        for archive in download.archives:
            try:
                get_archive_password(archive, download.target)
                byte_count += fetch_archive_size(archive)
            except TvaError as error:
                errors.append(str(error))
        lines = [*(errors or [f"will be downloaded, {format_size(byte_count)}"]), job.spec.dataset.manual_steps]
        return Finding(name, "\n".join(lines).strip(), bool(errors), byte_count)
    return describe_failure(name, job)


def check_weights(job: Job[Any]) -> Finding:
    name = job.labels["model"]
    if job.is_complete():
        return Finding(name, "ready")
    if not isinstance(job.spec, FetchWeightsSpec) or job.read_error():
        return describe_failure(name, job)
    try:
        return Finding(name, f"will be downloaded, {format_size(get_download_bytes(job))}")
    except TvaError as error:
        return Finding(name, str(error), is_blocking=True)


def get_download_bytes(job: Job[Any]) -> int:
    if (
        not isinstance(job.spec, FetchWeightsSpec)
        or job.is_complete()
        or Path(job.spec.weights.model).expanduser().exists()
    ):
        return 0
    return count_download_bytes(job.spec.weights)


def describe_failure(subject: str, job: Job[Any]) -> Finding:
    text = job.read_error() or f"the job {job.title} did not finish: see {job.get_path('log')}"
    return Finding(subject, text, is_blocking=True)
