"""List and check a data set's videos."""

import shutil
from pathlib import Path

from tva.datasets.catalogue import build_manifest
from tva.datasets.manifest import Manifest
from tva.jobspec import ManifestSpec
from tva.steps.common.context import JobContext
from tva.steps.common.runner import Metrics, get_thread_count, run_step
from tva.storage.checksums import verify_artefact
from tva.storage.files import read_json, write_json


def main(spec: ManifestSpec, job: JobContext) -> Metrics:
    source, generated_directory = None, job.directory / "videos"
    if spec.source_directory:
        source = Manifest.model_validate(read_json(verify_artefact(spec.source_directory / "manifest.json")))
    shutil.rmtree(generated_directory, ignore_errors=True)
    manifest = build_manifest(spec.dataset, spec.root, generated_directory, source, get_thread_count())
    write_json(path := job.directory / "manifest.json", manifest.model_dump(mode="json"))
    job.add_artefacts(path)
    job.add_outputs(*filter(Path.is_file, generated_directory.rglob("*")))
    return {"classes": len(manifest.classes), "videos": len(manifest.samples), "skipped": len(manifest.skipped)}


if __name__ == "__main__":
    run_step(main, ManifestSpec)
