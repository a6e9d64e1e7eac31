"""Download weights if necessary, and record their path, revision and checksum."""

from tva.encoders.hub import detect_family, fetch_encoder, fetch_weights, get_revision
from tva.jobspec import FetchWeightsSpec, ResolvedWeights
from tva.steps.common.context import JobContext
from tva.steps.common.runner import Metrics, run_step
from tva.storage.checksums import is_corrupt
from tva.storage.files import compute_digest, hash_file, read_json_or_empty, write_json


def main(spec: FetchWeightsSpec, job: JobContext) -> Metrics:
    weights, output_path = spec.weights, job.directory / "weights.json"
    if not weights.revision and not job.header.forced_run and output_path.exists() and not is_corrupt(output_path):
        # After the hub cache was cleared, fetch the commit that the stored results were computed with.
        weights = weights.model_copy(update={"revision": read_json_or_empty(output_path).get("revision")})
    path, files = (
        fetch_weights(weights) if weights.files else fetch_encoder(weights.model, weights.revision, spec.family)
    )
    resolved = ResolvedWeights(
        path=job.header.roots.contract(path),
        sha256=compute_digest(list(map(hash_file, files))),
        family=detect_family(path, spec.family) if spec.is_encoder else None,
        revision=get_revision(weights.model, path),
    )
    write_json(output_path, resolved.model_dump())
    job.add_artefacts(output_path)
    job.add_outputs(*files)
    return {"bytes": sum(file.stat().st_size for file in files)}


if __name__ == "__main__":
    run_step(main, FetchWeightsSpec)
